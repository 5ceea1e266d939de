"""Moments and likelihood on one unknown number.

A fair coin is tossed until r heads. The number of tosses K has

    P(K = u) = C(u - 1, r - 1) / 2^u,    E K = 2 r,    Var K = 2 r.

From K_1 .. K_n, L(r + 1) / L(r) = prod (K_i - r) / r, which falls with r, so L has one peak.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from mixedrec import plots
from mixedrec.errors import MixedrecError
from mixedrec.markup import TextTable
from mixedrec.report import words
from mixedrec.report.content import Chart, Figure, Paragraph, Section
from mixedrec.report.writers import Document
from mixedrec.teaching.listing import Listing, whole

_MOST_TOSSES, _MOST_GAMES, _MOST_DRAWS = 100_000, 200, 5_000_000
_SIMULATION = """
    import pandas as pd

    def most_likely(K):   # for each row of K, bisect for the first r at which L stops rising
        low, high = np.ones(len(K), dtype=int), K.min(axis=1)
        while (low < high).any():
            middle = (low + high) // 2
            with np.errstate(divide="ignore"):
                rising = np.log(K / middle[:, None] - 1).sum(axis=1) > 1e-9   # L(r + 1) > L(r)
            low, high = np.where(rising, middle + 1, low), np.where(rising, high, middle)
        return low

    def trial(r, games):
        K = r + nbinom.rvs(r, 0.5, size=({repeats}, games), random_state=rng)
        errors = pd.DataFrame(dict(Moments=K.mean(axis=1) / 2, ML=most_likely(K))) - r
        return pd.DataFrame(dict(bias=errors.mean(), bias_se=errors.sem(),
                                 variance=errors.var(), rmse=(errors**2).mean() ** 0.5))

    rng = np.random.default_rng({seed})
    trials = pd.concat({{games: trial({r}, games) for games in {sizes}}}, names=["games", None])
    print(trials.rmse.unstack().round(3))
"""


def coin(tosses: Sequence[int] = (7, 10, 9), *, repeats: int = 20_000, seed: int = 0) -> Document:
    """Estimate how many heads a player was waiting for, by moments and by likelihood.

    Parameters
    ----------
    tosses : sequence of int
        K for each game: up to 200 games of up to 100,000 tosses.
    repeats : int
        The number of simulated data sets on which the two estimators are compared.
    seed : int
    """
    if np.ndim(tosses) > 1 or not 1 <= np.size(tosses) <= _MOST_GAMES:
        raise MixedrecError(f"tosses must hold 1 to {_MOST_GAMES} counts, such as (7, 10, 9).")
    games = [whole("Each number of tosses", k, 1, _MOST_TOSSES) for k in np.ravel(tosses).tolist()]
    repeats = whole("repeats", repeats, 100, _MOST_DRAWS // max(len(games), 50))
    seed, listing = whole("seed", seed, 0), Listing()
    by_moments = listing.run(f"""
        import numpy as np

        K = np.array({games})
        print(round(K.mean() / 2, 2))
    """)
    by_likelihood = listing.run("""
        from scipy.stats import nbinom

        r = np.arange(1, K.min() + 1)   # r heads take at least r tosses
        log_l = sum(nbinom.logpmf(u - r, r, 0.5) for u in K)   # log of C(u-1, r-1) / 2^u
        print(r[log_l > log_l.max() - 1e-9])
    """)
    log_l = pd.Series(listing["log_l"], pd.Index(listing["r"], name="r, the heads waited for"))
    peaks, moment = log_l.index[log_l > log_l.max() - 1e-9].tolist(), float(np.mean(games)) / 2
    shown = np.exp(log_l - log_l.max())
    shown = shown if len(shown) <= 25 else shown[shown > 1e-4]
    sizes = sorted({1, 3, 10, 50, len(games)})
    simulation = listing.run(_SIMULATION.format(seed=seed, r=peaks[0], repeats=repeats, sizes=sizes))
    trials = listing["trials"]
    here = trials.loc[len(games)]
    marks = {"Moments": moment, "ML": peaks[0]}
    rmse = trials["rmse"].unstack()[["Moments", "ML"]]
    chart = partial(plots.curves, rmse, title="Typical error", xlabel="Games", ylabel="RMSE", counts=True)
    columns = {
        "Estimator": trials.index.get_level_values(1),
        "Games": trials.index.get_level_values(0),
        "Bias": words.numbers(trials["bias"], unit=trials["rmse"].max(), digits=4),
        "SE of bias": words.numbers(trials["bias_se"], unit=trials["rmse"].max(), digits=4),
        "Variance": words.numbers(trials["variance"], 4),
        "RMSE": words.numbers(trials["rmse"], 4),
    }
    findings = [
        Paragraph(
            f"From K = {', '.join(map(str, games))}, moments give r = {moment:.2f} and the likelihood peaks "
            f"at {' and equally at '.join(map(str, peaks))}.",
            "Two estimates.",
        ),
        Paragraph(
            f"With a true r of {peaks[0]} and {words.counted(len(games), 'game')}, the simulated RMSE is "
            f"{here.rmse['Moments']:.2f} for moments and {here.rmse['ML']:.2f} for maximum likelihood (ML).",
            "Their errors.",
        ),
    ]
    game = (
        "A friend picks a number r and tosses a fair coin until it has shown r heads. You are told only K, "
        "how many tosses that took. They play several games with the same r. What is r?"
    )
    moments = (
        "A head takes two tosses on average, so the mean of K is 2r. Set that equal to the mean you saw, and "
        "solve. Nothing else about the distribution is used, and the answer need not be a whole number."
    )
    likelihood = (
        "For a game to last u tosses, the last must be a head, and the other r-1 heads can fall anywhere "
        "among the first u-1. So P(K = u) = C(u-1, r-1) / 2^u. Multiply these over the games to get "
        "the chance of your data under each r, and take the r that makes it largest."
    )
    trial = (
        f"One data set cannot say which method is better. So fix r at {peaks[0]}, simulate {repeats:,} data "
        "sets of each size, and estimate r from each. Moments are unbiased in theory, with variance "
        "r / 2n for n games. ML uses more of what is known, but it has to answer in whole numbers, which "
        "costs accuracy until the games are many enough for it to hit r exactly. Where two values tie, it "
        "takes the smaller."
    )
    sections = [
        Section("Match the mean", [Paragraph(game), Paragraph(moments), by_moments]),
        Section(
            "Make the data likely",
            [
                Paragraph(likelihood),
                by_likelihood,
                Figure(
                    "The chance of these games under each r, with the two estimates.",
                    [Chart("likelihood", "The likelihood of r", partial(plots.likelihood, shown, marks))],
                ),
            ],
        ),
        Section(
            "Which is better?",
            [
                Paragraph(trial),
                simulation,
                TextTable.of("Errors of the two estimators. RMSE is the root mean squared error.", columns),
                Figure("More games help both.", [Chart("error", "RMSE by the number of games", chart)]),
            ],
        ),
    ]
    results = {"moments": moment, "ml": peaks[0], "log_likelihood": log_l, "simulation": trials}
    return Document("Coin tosses", "Two ways to estimate one number", findings, sections, results)
