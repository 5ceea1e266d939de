"""Raw means against predicted effects, where the truth is known."""

from __future__ import annotations

from functools import partial

import numpy as np

from mixedrec import plots
from mixedrec.markup import TextTable
from mixedrec.report import words
from mixedrec.report.content import Chart, Figure, Paragraph, Section
from mixedrec.report.writers import Document
from mixedrec.teaching.listing import Listing, whole


def shrinkage(*, seed: int = 0) -> Document:
    """Show how far a mean of few ratings should be trusted.

    Parameters
    ----------
    seed : int
    """
    listing = Listing()
    setup = listing.run(f"""
        import numpy as np
        import pandas as pd
        import mixedrec as mr

        rng = np.random.default_rng({whole("seed", seed, 0)})
        n = np.repeat([1, 2, 5, 10, 20, 50, 100], 150)   # ratings of each item
        truth = rng.normal(0, 0.5, len(n))
        item = np.repeat(np.arange(len(n)), n)
        data = pd.DataFrame({{"item": item, "rating": 3.5 + truth[item] + rng.normal(0, 1, len(item))}})
        fit = mr.mixedlm("rating ~ 1 + (1 | item)", data).fit()
        print(fit.variance_table().sd.round(2).to_string())   # the truth is 0.5 and 1
    """)
    formula = listing.run("""
        k = fit.scale / fit.varcorr["item"].iloc[0, 0]
        raw = data.groupby("item").rating.mean() - fit.fe_params["Intercept"]
        predicted = fit.effects("item").estimate
        print(round(k, 2), np.allclose(predicted, raw * n / (n + k)))
    """)
    scoring = listing.run("""
        effects = pd.DataFrame({"Raw mean": raw.to_numpy(), "REML": predicted.to_numpy()})
        rmse = (effects.sub(truth, axis=0) ** 2).groupby(n).mean() ** 0.5
        print(rmse.round(2))
    """)
    fit, k, n, truth = (listing[name] for name in ("fit", "k", "n", "truth"))
    effects, rmse = listing["effects"], listing["rmse"]
    tops = {name: effects[name].nlargest(20).index for name in effects}
    findings = [
        Paragraph(
            f"The model keeps {words.percent(1 / (1 + k))} of what a single rating says about an item, and "
            f"{words.percent(100 / (100 + k))} of what a hundred say.",
            "Trust grows with the count.",
        ),
        Paragraph(
            f"For items rated once, the raw mean misses the truth by {rmse.iloc[0, 0]:.2f} (RMSE) and the "
            f"predicted effect by {rmse.iloc[0, 1]:.2f}. At a hundred ratings the errors are "
            f"{rmse.iloc[-1, 0]:.2f} and {rmse.iloc[-1, 1]:.2f}.",
            "What that buys.",
        ),
    ]
    problem = (
        "Is a film with one perfect rating better than one that a hundred people nearly all loved? To find "
        "out, make up items whose true effects are known, with a standard deviation of 0.5, and rate each "
        "between once and a hundred times, with noise of standard deviation 1."
    )
    weight = (
        "A mean of n ratings is the item's effect plus noise whose variance falls as 1 / n. The mixed model "
        "multiplies the mean's distance from the centre by n / (n + k), where k is the noise variance over "
        "the item variance: 4 in truth, and estimated from the data. It is as if every item started with k "
        "average ratings."
    )
    ranking = (
        "It matters most at the top of a ranking, which collects whatever was lucky. Of the best 20 items by "
        f"raw mean, {np.sum(n[tops['Raw mean']] <= 2)} have only one or two ratings, and their true effects "
        f"average {truth[tops['Raw mean']].mean():.2f}. Of the best 20 by predicted effect, "
        f"{np.sum(n[tops['REML']] <= 2)} do, and the true average is {truth[tops['REML']].mean():.2f}."
    )
    columns = {
        "Ratings": rmse.index,
        "Share kept": [words.percent(size / (size + k)) for size in rmse.index],
        "Raw mean": words.numbers(rmse["Raw mean"], unit=0.5),
        "Predicted effect": words.numbers(rmse["REML"], unit=0.5),
    }
    labels: dict = {"title": "Distance from the truth", "xlabel": "Ratings per item", "ylabel": "RMSE"}
    errors = partial(plots.curves, rmse.set_axis(["Moments", "REML"], axis=1), counts=True, **labels)
    figure = Figure(
        "Raw means, which are the moment estimates, fan out where ratings are few, although the true effects "
        "are equally spread at every count. Predicted means (REML) draw in instead.",
        [
            Chart("shrinkage", "Spread of means by the number of ratings", partial(plots.shrinkage, fit)),
            Chart("error", "Error by the number of ratings", errors),
        ],
    )
    table = TextTable.of("Root mean squared error (RMSE) of 150 items at each count.", columns, text=0)
    sections = [
        Section("Items with few ratings and with many", [Paragraph(problem), setup]),
        Section("A weighted compromise", [Paragraph(weight), formula, figure]),
        Section("Closer to the truth", [scoring, table, Paragraph(ranking)]),
    ]
    results = {"fit": fit, "rmse": rmse}
    return Document("Shrinkage", "How far to trust a mean of few ratings", findings, sections, results)
