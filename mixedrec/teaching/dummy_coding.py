"""Least squares on dummies, small enough to do by hand."""

from __future__ import annotations

from functools import partial

import numpy as np

from mixedrec import plots
from mixedrec.report.content import Chart, Figure, Paragraph, Section
from mixedrec.report.writers import Document
from mixedrec.teaching.listing import Listing, whole


def dummies(*, seed: int = 0) -> Document:
    """Show why ``rating ~ user - 1`` equals moments, and why adding items ends that.

    Parameters
    ----------
    seed : int
        Varies the six ratings.
    """
    jitter = np.random.default_rng(whole("seed", seed, 0)).integers(0, 2, 6)
    # Z is always liked less than X and Y, so that the lesson holds for every seed.
    ratings = (np.array([4, 3, 1, 4, 3, 1]) + jitter).tolist()
    listing = Listing()
    table = listing.run(f"""
        import numpy as np
        import pandas as pd
        import mixedrec as mr

        data = pd.DataFrame({{
            "user": ["Ann", "Ann", "Ann", "Bo", "Bo", "Cy"],
            "item": ["X", "Y", "Z", "X", "Y", "Z"],
            "rating": {ratings},
        }})
        A, y = pd.get_dummies(data.user, dtype=int), data.rating
        print(pd.concat([data, A], axis=1))
    """)
    algebra = listing.run("""
        print("A'A", A.T @ A, sep="\\n")
        print("its inverse", np.linalg.inv(A.T @ A).round(3), sep="\\n")
        print("A'y", (A.T @ y).to_dict())
    """)
    same = listing.run("""
        mm = mr.moments("rating ~ 1 + (1 | user)", data).fit()
        by_user = pd.DataFrame({
            "by hand": np.linalg.inv(A.T @ A) @ (A.T @ y),
            "lm": mr.ols("rating ~ user - 1", data).fit().params.to_numpy(),
            "mu + alpha": mm.fe_params["Intercept"] + mm.effects("user").estimate,
        })
        print(by_user.round(3))
    """)
    crossed = listing.run("""
        B = pd.get_dummies(data.item, dtype=int)
        print(A.T @ B)

        both = mr.ols("rating ~ user + item", data).fit()
        grid = pd.merge(data[["user"]].drop_duplicates(), data[["item"]].drop_duplicates(), how="cross")
        adjusted = grid.assign(p=both.predict(grid)).groupby("user").p.mean()
        levels = pd.DataFrame({"Moments": by_user["mu + alpha"], "Least squares": adjusted})
        print(levels.round(3))
    """)
    by_user, levels = listing["by_user"], listing["levels"]
    gap = float((by_user["lm"] - by_user["mu + alpha"]).abs().max())
    chart = partial(plots.dot_chart, levels, title="Each user's level", xlabel="Rating", reference=None)
    findings = [
        Paragraph(
            "Least squares gives each user's mean, which is what moments give. Here the largest difference "
            f"is {gap:.6f}.",
            "With users alone.",
        ),
        Paragraph(
            f"The two part company. Moments put Cy at {levels.loc['Cy', 'Moments']:.2f}; least squares, "
            f"allowing for what Cy rated, at {levels.loc['Cy', 'Least squares']:.2f}.",
            "With items too.",
        ),
    ]
    coding = (
        "A regression cannot use a name, so each user gets a column of their own: 1 in the rows that they "
        "rated, 0 elsewhere. These columns are the dummies, and together they are the matrix A."
    )
    counting = (
        "Least squares solves (A'A) b = A'y. No row belongs to two users, so two different columns of A "
        "multiply to zero, and a column times itself counts that user's ratings. A'A is therefore diagonal, "
        "and its inverse holds 1 over each count. A'y adds up each user's ratings."
    )
    identity = (
        "A sum divided by a count is a mean. Moments estimate mu by the grand mean, and a user's effect "
        "alpha by that user's mean less mu, so mu + alpha is the same number. R's lm is mr.ols here."
    )
    unbalanced = (
        "Give the items dummies too, B. The cross-product now has a block A'B that says who rated what, so "
        "it is no longer diagonal, and each user's coefficient depends on the others. To compare like with "
        "like, average each user's predictions over all three items."
    )
    moral = (
        "Cy rated only Z, which Ann also liked least. Moments blame Cy for the low rating; least squares "
        "blames Z. Had everyone rated everything, each user's mean would hold the same mix of items, that "
        "mix would cancel, and the two methods would agree again."
    )
    figure = Figure(
        "The methods agree for Ann, who rated every item, and need not for the others.",
        [Chart("levels", "Users' levels by moments and by least squares", chart)],
    )
    sections = [
        Section("A column for each user", [Paragraph(coding), table]),
        Section("The normal equations count and add", [Paragraph(counting), algebra]),
        Section("So lm equals moments", [Paragraph(identity), same]),
        Section("Until items enter unbalanced", [Paragraph(unbalanced), crossed, Paragraph(moral), figure]),
    ]
    results = {"by_user": by_user, "levels": levels}
    return Document("Dummies", "Why a regression on users is a table of means", findings, sections, results)
