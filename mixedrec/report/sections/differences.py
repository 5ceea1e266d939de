"""Why moments and likelihood give different answers on these data."""

from __future__ import annotations

from functools import partial

import pandas as pd

from mixedrec import plots
from mixedrec.markup import TextTable
from mixedrec.report.content import Block, Chart, Figure, Paragraph, Section
from mixedrec.report.study import Study
from mixedrec.report.words import number, numbers, percent


def section(study: Study) -> Section:
    comparison, row = study.comparison, study.row
    text = (
        f"Moments take each level's mean at face value, whether it rests on one {row} or on a thousand. The "
        "mixed model pulls it towards the centre, the more so the less is known."
    )
    if study.crossed:
        text += f" It also allows for which {study.noun(study.item)}s each {study.noun(study.user)} met."
    variances = study.limits["variance"]
    for name in study.main:
        if study.has_no_variance(name):
            text += f" For {study.noun(name)}s, whose variance is estimated as zero, it keeps nothing."
            continue
        needed = number(variances.iloc[-1] / variances[name], 2)
        amount = f"a total weight of about {needed}" if study.weighted else f"about {needed} {row}s"
        agreement = comparison.comparisons["reml"][f"{name} effects: correlation"]
        text += (
            f" For {study.noun(name)}s, half of the effect is kept at {amount}, and the two sets of effects "
            f"correlate at {agreement:.2f}."
        )
    charts = [
        Chart(
            f"shrinkage-{position + 1}",
            f"Raw and predicted means of {name}",
            partial(plots.shrinkage, study.fit, name),
        )
        for position, name in enumerate(study.main)
    ]
    caption = (
        f"Each level's raw mean, which moments use, and the mean that REML predicts for the same {row}s. "
        "The gap between them is the shrinkage."
    )
    blocks: list[Block] = [Paragraph(text, "Shrinkage."), Figure(caption, charts)]
    if study.description.selection is not None:
        blocks += _selection(study, study.description.selection)
    return Section("Why the estimators differ here", blocks)


def _selection(study: Study, table: pd.DataFrame) -> list[Block]:
    user, item = map(study.noun, study.main)
    text = (
        f"Moments assume that which {user} meets which {item} has nothing to do with their effects. If so, "
        f"every {user} sees a similar mix of high and low {item}s, and the reverse."
    )
    popular = table["popularity"].abs() > table["popularity_chance"]
    for name, other in (study.main, study.main[::-1]):
        own, found = study.noun(name), table.loc[name]
        if found["dependent"]:
            text += (
                f" The {own}s differ in the {study.noun(other)}s they meet: {percent(found['share'])} of "
                f"the variance of {study.noun(other)} effects lies between {own}s, where chance would give "
                f"{percent(found['chance'])}. Moments credit that to the {own}s."
            )
        if popular[name]:
            text += (
                f" The {own}s with more {study.row}s tend to score "
                f"{'higher' if found['popularity'] > 0 else 'lower'}"
                f" (rank correlation {found['popularity']:.2f})."
            )
    if not (table["dependent"].any() or popular.any()):
        text += " These data show no departure from that beyond chance."
    else:
        text += (
            f" Neither method can correct for {study.row}s that are missing because of what they would be."
        )
    columns = {
        "Factor": table.index,
        "Share of the other's effects": map(percent, table["share"]),
        "By chance": map(percent, table["chance"]),
        "Chance limit": map(percent, table["chance_upper"]),
        "Count against effect": numbers(table["popularity"], 3, 1),
        "Its chance limit": (f"±{limit:.2f}" for limit in table["popularity_chance"]),
    }
    caption = (
        "Two measures of selection: the share of the other factor's effect variance that lies between this "
        "factor's levels, and the rank correlation of its own counts and effects. Chance stays within each "
        "limit 99 times in 100."
    )
    return [Paragraph(text, "Who rates what."), TextTable.of(caption, columns)]
