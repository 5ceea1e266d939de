"""False positives from counting rows as subjects, and from leaving out a random slope."""

from __future__ import annotations

from functools import partial

import numpy as np

from mixedrec import plots
from mixedrec.report import words
from mixedrec.report.content import Chart, Figure, Paragraph, Section
from mixedrec.report.writers import Document
from mixedrec.teaching.listing import Listing, whole


def pseudoreplication(*, repeats: int = 200, seed: int = 0) -> Document:
    """Show how often each analysis of repeated measures finds an effect that is not there.

    Parameters
    ----------
    repeats : int
        The number of simulated experiments.
    seed : int
    """
    repeats, listing = whole("repeats", repeats, 10, 10_000), Listing()
    setup = listing.run(f"""
        import numpy as np
        import pandas as pd
        from scipy import stats
        import mixedrec as mr

        rng = np.random.default_rng({whole("seed", seed, 0)})
        subject, trial = np.divmod(np.arange(12 * 40), 40)
        design = pd.DataFrame(dict(subject=subject, drug=subject % 2, cue=trial % 2 - 0.5))

        def experiment():
            level, slope = rng.normal(0, 0.7, (2, 12))   # each subject's own; both average zero
            noise = rng.normal(0, 1, len(design))
            return design.assign(y=level[subject] + slope[subject] * design.cue + noise)

        experiments = [experiment() for _ in range({repeats})]
        print(experiments[0].head(4).round(2))
    """)
    between = listing.run("""
        def p_of(term, formula, data):
            return mr.mixedlm(formula, data).fit().coef_table().p[term]

        def t_test(y, drug):
            return stats.ttest_ind(y[drug == 1], y[drug == 0]).pvalue

        def test_drug(data):
            means = data.groupby("subject").mean()
            return {
                "Rows": t_test(data.y, data.drug),
                "Subjects' means": t_test(means.y, means.drug),
                "(1 | subject)": p_of("drug", "y ~ drug + (1 | subject)", data),
            }

        drug = pd.DataFrame(map(test_drug, experiments))
        print((drug < 0.05).mean().round(3).to_string())
    """)
    within = listing.run("""
        def test_cue(data):
            means = data.groupby(["subject", "cue"]).y.mean().unstack()
            return {
                "(1 | subject)": p_of("cue", "y ~ cue + (1 | subject)", data),
                "Subjects' differences": stats.ttest_rel(means[0.5], means[-0.5]).pvalue,
                "(cue | subject)": p_of("cue", "y ~ cue + (cue | subject)", data),
            }

        cue = pd.DataFrame(map(test_cue, experiments))
        print((cue < 0.05).mean().round(3).to_string())
    """)
    p = {name: listing[name] for name in ("drug", "cue")}
    drug, cue = ((own < 0.05).mean() for own in p.values())
    findings = [
        Paragraph(
            f"A t test on the rows finds that a useless drug works in {words.percent(drug['Rows'])} of "
            f"{repeats:,} experiments. A random intercept makes that {words.percent(drug['(1 | subject)'])}.",
            "Rows are not subjects.",
        ),
        Paragraph(
            "A cue that does nothing on average is significant in "
            f"{words.percent(cue['(1 | subject)'])} of the experiments with a random intercept alone, and in "
            f"{words.percent(cue['(cue | subject)'])} with a random slope too.",
            "An intercept is not enough.",
        ),
    ]
    world = (
        "Twelve subjects do forty trials each. Six take a drug, and everyone sees a cue on half of the "
        "trials. The drug does nothing. The cue helps some people and hinders others, and on average does "
        "nothing either. A sound test at the 5% level should find each effect in 5% of such experiments, "
        f"give or take {200 * np.sqrt(0.05 * 0.95 / repeats):.0f} points when only {repeats:,} are run."
    )
    rows = (
        "There are 480 rows, but the drug was given only six times. A test on the rows takes forty looks at "
        "one person for forty people, so chance differences between people pass for the drug's effect. That "
        "is pseudoreplication. Averaging each subject's rows cures it, and so does a random intercept, which "
        "also copes with unequal numbers of trials. Each line gives the share of false positives."
    )
    slopes = (
        "The cue varies within subjects, so their levels cancel out of its effect. Their own responses to it "
        "do not. A model with only a random intercept assumes that everyone responds alike, and counts every "
        "trial as fresh evidence about that one response. A random slope counts twelve responses, as the "
        "paired t test does."
    )
    moral = (
        "Ask what was sampled. Give each sampled factor, such as subjects or items, a random intercept, and "
        "a random slope for each tested effect that varies within it. More trials make the wrong tests "
        "worse, since they shrink a standard error that was already too small. To see what more subjects "
        "would buy, use mr.power."
    )
    labels: dict = {"xlabel": "False positives (%); the line is at 5%", "reference": 5}
    charts = [
        Chart(
            name, f"False positives for the {name}", partial(plots.dot_chart, shares, title=title, **labels)
        )
        for name, title, shares in [
            ("drug", "Between subjects: the drug", 100 * drug.to_frame()),
            ("cue", "Within subjects: the cue", 100 * cue.to_frame()),
        ]
    ]
    figure = Figure("How often each analysis finds an effect that is not there.", charts)
    sections = [
        Section("Experiments with nothing to find", [Paragraph(world), setup]),
        Section("Between subjects: count the subjects", [Paragraph(rows), between]),
        Section("Within subjects: let the effect vary", [Paragraph(slopes), within]),
        Section("What to fit", [figure, Paragraph(moral)]),
    ]
    return Document("Pseudoreplication", "Why repeated measures need random slopes", findings, sections, p)
