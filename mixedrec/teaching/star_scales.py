"""Stars as numbers against stars as ordered categories, where the truth is known."""

from __future__ import annotations

from functools import partial

from mixedrec import plots
from mixedrec.report.content import Chart, Figure, Paragraph, Section
from mixedrec.report.writers import Document
from mixedrec.teaching.listing import Listing, whole


def stars(*, seed: int = 0) -> Document:
    """Show what is lost, and what is not, by fitting stars as numbers.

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
        user, item = np.divmod(rng.choice(150 * 60, 4000, replace=False), 60)
        quality, leniency = rng.normal(0, 1, 60), rng.normal(0, 1, 150)
        fan, sequel = user % 2, rng.integers(0, 2, 4000)
        liking = quality[item] + leniency[user] + 3 * fan - 1.5 * sequel + rng.logistic(size=4000)
        stars = 1 + np.searchsorted([-2.5, -2, -1, 0.5], liking)   # the true thresholds
        data = pd.DataFrame(dict(user=user, item=item, fan=fan, sequel=sequel, stars=stars))
        print(data.stars.value_counts(normalize=True).sort_index().round(2).to_dict())
    """)
    fitting = listing.run("""
        formula = "stars ~ fan * sequel + (1 | user) + (1 | item)"
        fits = {
            "numbers": mr.mixedlm(formula, data).fit(),
            "categories": mr.glmm(formula, data, family="ordinal").fit(),
        }
        print(fits["categories"].thresholds.round(2).to_dict())
    """)
    ranking = listing.run("""
        effects = pd.DataFrame({name: fit.effects("item").estimate for name, fit in fits.items()})
        agreement = effects.corrwith(pd.Series(quality), method="spearman")
        print(agreement.round(3).to_dict())
    """)
    scoring = listing.run("""
        result = mr.cross_validate(formula, data, folds=3, family="ordinal")
        print(result.summary[["rmse", "log_loss", "calibration_error"]].round(3))
    """)
    testing = listing.run("""
        tests = pd.DataFrame({name: fit.coef_table().loc["fan:sequel"] for name, fit in fits.items()})
        print(tests.loc[["estimate", "se", "p"]].round(4))
    """)
    agreement, summary, p = listing["agreement"], listing["result"].summary, listing["tests"].loc["p"]
    found = {name: "finds one" if p[name] < 0.05 else "finds none" for name in p.index}
    findings = [
        Paragraph(
            f"Against the true quality, the ranks of the items correlate at {agreement['numbers']:.2f} with "
            f"stars as numbers, and at {agreement['categories']:.2f} with stars as categories.",
            "For ranking, numbers will do.",
        ),
        Paragraph(
            f"The held-out log loss is {summary.log_loss['reml']:.3f} for numbers and "
            f"{summary.log_loss['glmm']:.3f} for categories. Lower is better.",
            "For probabilities, use categories.",
        ),
        Paragraph(
            f"The liking has no interaction. At the 5% level, the model of numbers {found['numbers']}, and "
            f"the model of categories {found['categories']}.",
            "A ceiling can look like an interaction.",
        ),
    ]
    world = (
        "Is the step from one star to two as large as the step from four to five? Make up a world where it "
        "is not. Each viewing has a hidden liking: the film's quality and the viewer's leniency, plus 3 for "
        "a fan, less 1.5 for a sequel, plus noise. Four thresholds cut it into stars. As on most sites, five "
        "stars are the commonest, and there is no sixth."
    )
    models = (
        "The Gaussian model takes the stars as measurements. The ordinal model takes only their order, and "
        "estimates the thresholds. Their common shift depends on the viewers and films that were drawn, so "
        "compare the steps between them with the true 0.5, 1 and 1.5."
    )
    ranks = "More liking means more stars on average, so both models put the films in nearly the same order."
    chances = (
        "A Gaussian model can give a probability for four stars too: that of the values from 3.5 to 4.5. Log "
        "loss is the mean of -log p for the stars that were really given. Below, reml is the Gaussian model, "
        "glmm the ordinal one, and mean knows only how common each rating is. The root mean squared error "
        "(rmse) looks only at the expected stars, so it shows less of the difference."
    )
    ceiling = (
        "A sequel costs fans as much liking as anyone else. But fans lie so far past the top threshold that "
        "many still give five stars, so their stars fall by less. That is true of the stars, but not "
        "of the liking. The two estimates are in different units: stars, and log odds."
    )
    chart = Chart("calibration", "Observed against predicted", partial(plots.calibration, listing["result"]))
    figure = Figure(
        "Each mark is one rating at one level of probability. True ones follow the line.", [chart]
    )
    sections = [
        Section("Stars from a hidden liking", [Paragraph(world), setup]),
        Section("Two models", [Paragraph(models), fitting]),
        Section("Ranks", [Paragraph(ranks), ranking]),
        Section("Probabilities", [Paragraph(chances), scoring, figure]),
        Section("An interaction that is not there", [Paragraph(ceiling), testing]),
    ]
    results = {name: listing[name] for name in ("fits", "agreement", "tests")} | {"scores": summary}
    return Document("Stars", "Numbers, or ordered categories?", findings, sections, results)
