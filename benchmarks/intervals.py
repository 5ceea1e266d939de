"""How well prediction intervals cover with few levels, and how close a saved model's are to the live fit's.

Run ``python -m benchmarks.intervals``.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtr

import mixedrec as mr
from mixedrec.data import example


def coverage(sites: int, rows: int, sd: float, replicates: int = 400, method: str = "reml") -> pd.Series:
    """Return the coverage of 95% intervals in ``y ~ (1 | site)``, and how often zero is fitted."""
    rng, site, found = np.random.default_rng(sites), np.repeat(np.arange(sites), rows), []
    for _ in range(replicates):
        truth = sd * rng.normal(size=sites)
        data = pd.DataFrame({"site": site, "y": truth[site] + rng.normal(size=len(site))})
        if method == "moments":
            fit = mr.moments("y ~ (1 | site)", data).fit()
        else:
            fit = mr.mixedlm("y ~ (1 | site)", data).fit(reml=method == "reml")
        prediction = fit.get_prediction({"site": np.arange(sites + 1)})
        means, rows_limits = prediction.conf_int(), prediction.conf_int(obs=True)
        board = mr.leaderboard(fit, "site", None, draws=200).sort_index()
        ranks = pd.Series(truth).rank(ascending=False)
        found.append(
            {
                "new mean": np.diff(ndtr(means[-1] / sd))[0],
                "new row": np.diff(ndtr(rows_limits[-1] / np.hypot(sd, 1)))[0],
                "known mean": np.mean((means[:-1, 0] < truth) & (truth < means[:-1, 1])),
                "rank": ranks.between(board.rank_lower, board.rank_upper).mean(),
                "fitted zero": float(fit.varcorr["site"].iloc[0, 0] < 1e-9),
            }
        )
    return pd.DataFrame(found).mean()


def teams() -> pd.DataFrame:
    """Return ratings by 150 teams of 5 users, each team with 10 items of its own."""
    rng, n = np.random.default_rng(0), 15_000
    team = rng.integers(150, size=n)
    user, item = 5 * team + rng.integers(5, size=n), 10 * team + rng.integers(10, size=n)
    rating = rng.normal(0, 0.5, 750)[user] + rng.normal(0, 0.5, 1500)[item] + rng.normal(size=n)
    return pd.DataFrame({"user": user, "item": item, "rating": rating})


def saved_errors(data: pd.DataFrame, estimator: Callable) -> dict[str, float]:
    """Return the relative errors of a loaded model's intervals on fitted rows."""
    fit, rows = (
        estimator("rating ~ 1 + (1 | user) + (1 | item)", data).fit(),
        data.sample(3000, random_state=0),
    )
    with tempfile.TemporaryDirectory() as folder:
        fit.save(Path(folder) / "model")
        loaded = mr.load(Path(folder) / "model").get_prediction(rows)
    live = fit.get_prediction(rows)
    errors = abs(loaded.se_mean / live.se_mean - 1)
    widths = abs(np.diff(loaded.conf_int(obs=True)) / np.diff(live.conf_int(obs=True)) - 1)
    return {
        "median in mean_se": np.median(errors),
        "largest": errors.max(),
        "largest in a row's": widths.max(),
    }


if __name__ == "__main__":
    for design in ((3, 40, 0.5), (3, 40, 0.15), (4, 10, 0.4), (5, 40, 0.2), (5, 40, 1)):
        print(design, "; ".join(f"{label} {value:.1%}" for label, value in coverage(*design).items()))
    for name in ("movielens", "insteval", "teams"):
        data = teams() if name == "teams" else example(name)
        for method, estimator in (("REML", mr.mixedlm), ("moments", mr.moments)):
            figures = saved_errors(data, estimator).items()
            print(name, method, "; ".join(f"{label} {value:.1%}" for label, value in figures))
