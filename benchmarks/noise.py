"""The accuracy of fits with unequal noise: ``python -m benchmarks.noise [held_out] [level]``."""

import sys

import numpy as np
import pandas as pd

import mixedrec as mr
from benchmarks.workloads import RATINGS

DRAWS = 1000


def _scores(data: pd.DataFrame, noise: str | None, seed: int) -> dict[str, float]:
    """Score an 80/20 split. The spread is among users with 50 or more test ratings."""
    tested = np.random.default_rng(seed).random(len(data)) < 0.2
    test = data[tested]
    found = mr.mixedlm(RATINGS, data[~tested], noise=noise).fit().get_prediction(test)
    errors = test["rating"] - found.linear
    row = {
        "Gaussian log loss": np.mean(np.log(2 * np.pi * found.se_obs**2) + (errors / found.se_obs) ** 2) / 2
    }
    row["RMSE"] = np.sqrt(np.mean(errors**2))
    for alpha in (0.2, 0.05):
        covered = test["rating"].between(*found.conf_int(True, alpha).T)
        users = covered.groupby(test["user"], observed=True).agg(["mean", "size"])
        row[f"Coverage of {1 - alpha:.0%} intervals"] = covered.mean()
        row[f"Spread of users' {1 - alpha:.0%} coverage"] = users["mean"][users["size"] >= 50].std()
    return row


def held_out() -> None:
    """Average over five splits of movielens."""
    data = mr.example("movielens")
    means = {
        str(noise): pd.DataFrame([_scores(data, noise, seed) for seed in range(5)]).mean()
        for noise in (None, "~ (1 | user)")
    }
    for name, (equal, own) in pd.DataFrame(means).iterrows():
        print(f"| {name} | {equal:.4f} | {own:.4f} |")


def _arms(rng: np.random.Generator) -> pd.DataFrame:
    """In each of six blocks, one noisy row of arm a and four calm ones of arm b."""
    block, x = np.repeat(np.arange(6), 5), np.tile([0, 1, 1, 1, 1], 6)
    y = rng.normal(size=6)[block] + rng.normal(size=30) * np.where(x, 1, 3)
    return pd.DataFrame({"y": y, "x": x, "g": block})


def _raters(rng: np.random.Generator) -> pd.DataFrame:
    """Forty raters with five rows each, and precisions of shape 2."""
    rater = np.repeat(np.arange(40), 5)
    y = rng.normal(size=40)[rater] + rng.normal(size=200) / np.sqrt(rng.gamma(2, 0.5, 40))[rater]
    return pd.DataFrame({"y": y, "x": rng.normal(size=200), "g": rater})


def level() -> None:
    """Count how often a 5% test of a coefficient that is zero rejects."""
    for make, noise in ((_arms, "~ x"), (_raters, "~ (1 | g)")):
        rng, rows = np.random.default_rng(0), []
        for _ in range(DRAWS):
            data = make(rng)
            fits = [mr.mixedlm("y ~ x + (1 | g)", data, noise=own).fit() for own in (None, noise)]
            rows.append([fit.coef_table().loc["x", "p"] < 0.05 for fit in fits])
        print(noise, "equal noise {:.3f}, with noise= {:.3f}".format(*np.mean(rows, axis=0)))


if __name__ == "__main__":
    for study in sys.argv[1:] or ("held_out", "level"):
        {"held_out": held_out, "level": level}[study]()
