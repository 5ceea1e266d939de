"""Moments against REML in simulation, with and without their assumptions."""

from __future__ import annotations

from functools import partial

import pandas as pd

from mixedrec import plots
from mixedrec.markup import TextTable
from mixedrec.report import words
from mixedrec.report.content import Block, Chart, Figure, Paragraph, Section
from mixedrec.report.writers import Document
from mixedrec.teaching.listing import Listing, whole

_NOISE = 3  # Standard errors. A dozen comparisons are made, so two would be too few.
_TRIAL = """
    import time
    import pandas as pd
    import mixedrec as mr
    from mixedrec.data import simulate_with_truth

    WORLDS = {{
        "Gaussian": {{}},
        "Rounded to 1-5": {{"bounds": (1, 5)}},
        "Heavy tails": {{"tail_df": 5}},
        "Users choose": {{"selection": 1.0}},
    }}

    def trial(world, seed):
        data, truth = simulate_with_truth(300, 200, 3000, seed, skew=0.5, **WORLDS[world])
        for method, model in [("Moments", mr.moments), ("REML", mr.mixedlm)]:
            start = time.perf_counter()
            fit = model("rating ~ 1 + (1 | user) + (1 | item)", data).fit()
            ms = 1000 * (time.perf_counter() - start)
            miss = (fit.effects("item").estimate - truth.item_effects).dropna()
            yield dict(world=world, method=method, seed=seed, ms=ms, effects=miss.std(),
                       mean=fit.fe_params["Intercept"] - truth.mean,
                       user=fit.varcorr["user"].iloc[0, 0] - truth.user_sd**2,
                       item=fit.varcorr["item"].iloc[0, 0] - truth.item_sd**2)

    runs = pd.DataFrame(row for w in WORLDS for s in range({first}, {last}) for row in trial(w, s))
    errors = runs.groupby(["world", "method"], sort=False)[["mean", "user", "item", "effects"]]
    print(errors.mean().round(3))   # the bias of the mean and the two variances, and the effects' error
"""


def moments_vs_likelihood(*, repeats: int = 50, seed: int = 0) -> Document:
    """Compare the bias, error and time of moments and REML in four simulated worlds.

    Parameters
    ----------
    repeats : int
        Data sets in each world.
    seed : int
    """
    repeats, listing = whole("repeats", repeats, 10, 10_000), Listing()
    first = whole("seed", seed, 0) * repeats
    code = listing.run(_TRIAL.format(first=first, last=first + repeats))
    runs = listing["runs"].set_index(["world", "method", "seed"])
    groups = runs.groupby(["world", "method"], sort=False)
    mean, se = groups.mean(), groups.sem()
    rmse = (runs**2).groupby(["world", "method"], sort=False).mean() ** 0.5
    findings = [
        Paragraph(_verdict(runs["effects"]), "Item effects."),
        Paragraph(_verdict(runs["item"] ** 2), "Item variance."),
        Paragraph(
            f"When users choose what they like, moments miss the mean by "
            f"{mean.loc[('Users choose', 'Moments'), 'mean']:+.2f} and REML by "
            f"{mean.loc[('Users choose', 'REML'), 'mean']:+.2f}. Neither sees the ratings nobody gave.",
            "A shared blind spot.",
        ),
    ]

    def chart(column: str, title: str, xlabel: str) -> Chart:
        centre, half = (frame[column].unstack(sort=False) for frame in (mean, 2 * se))
        draw = partial(plots.dot_chart, centre, centre - half, centre + half, title=title, xlabel=xlabel)
        return Chart(column, title, draw)

    names = {"World": mean.index.get_level_values(0), "Method": mean.index.get_level_values(1)}
    subjects = {"mean": "Mean", "user": "User variance", "item": "Item variance"}
    bias = {
        name: map("{} ({})".format, words.numbers(mean[key], unit=0.5), words.numbers(se[key], unit=0.5))
        for key, name in subjects.items()
    }
    error = {name: words.numbers(rmse[key], unit=0.5) for key, name in subjects.items()}
    error["Item effects"] = words.numbers(mean["effects"], unit=0.5)
    error["Time (ms)"] = words.numbers(groups["ms"].median(), 2)
    assumptions = (
        "Moments assume no particular distribution, but need who rates to be unrelated to what is rated. "
        "Likelihood, here REML, assumes Gaussian effects and noise, which whole stars cannot be. Which "
        f"assumption costs more? Simulate {repeats} data sets in each of four worlds, and give both methods "
        "the same ones. The true mean is 3.5, and the user and item variances are 0.16 and 0.25."
    )
    biased = (
        "Bias is the average miss. Rounding to five stars cuts off the ends of the scale, so the ratings "
        "really do vary less than the effects behind them: a bias that both methods share there belongs to "
        "the scale. When users choose, good items are rated more often and disappointments go unrecorded."
    )
    erring = (
        "An unbiased method can still miss widely each time. Moments weight every rating alike, so a few "
        "popular items dominate their variances, and they take each item's mean at face value. REML weights "
        "items by what is known of them and shrinks the uncertain ones. The price is time: moments need one "
        "pass over the ratings, while REML also iterates."
    )
    bias_blocks: list[Block] = [
        Paragraph(biased),
        Figure(
            "Average miss, with two standard errors either side.",
            [chart("mean", "Bias of the mean", "Bias"), chart("item", "Bias of the item variance", "Bias")],
        ),
        TextTable.of("Bias, with its standard error in brackets.", names | bias, text=2),
    ]
    error_blocks: list[Block] = [
        Paragraph(erring),
        Figure(
            "How far the estimated item effects lie from the true ones, apart from a common shift.",
            [chart("effects", "Error of the item effects", "SD of the misses")],
        ),
        TextTable.of("Root mean squared errors, and the median time of a fit.", names | error, text=2),
    ]
    sections = [
        Section("Four worlds", [Paragraph(assumptions), code]),
        Section("Bias", bias_blocks),
        Section("Error and time", error_blocks),
    ]
    subtitle = "Which assumptions matter, by simulation"
    return Document("Moments against likelihood", subtitle, findings, sections, {"runs": runs})


def _verdict(loss: pd.Series) -> str:
    """Say in which worlds each method has the smaller loss, by paired differences."""
    paired = (loss.xs("Moments", level="method") - loss.xs("REML", level="method")).groupby(
        "world", sort=False
    )
    z = paired.mean() / paired.sem()
    outcomes = {
        "REML has the smaller error": z > _NOISE,
        "Moments have the smaller error": z < -_NOISE,
        "The difference is within the simulation's noise": ~(z.abs() > _NOISE),
    }
    return " ".join(
        f"{claim} in all four worlds." if worlds.all() else f"{claim} in: {'; '.join(z.index[worlds])}."
        for claim, worlds in outcomes.items()
        if worlds.any()
    )
