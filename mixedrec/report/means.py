"""An experiment's marginal means, slopes and figures, and the findings that quote them."""

from __future__ import annotations

from functools import partial

import pandas as pd

from mixedrec import plots
from mixedrec.markup import TextTable
from mixedrec.ratings.experiment import Estimated
from mixedrec.report import words
from mixedrec.report.content import Block, Chart, Figure, Paragraph, Section
from mixedrec.report.study import Study
from mixedrec.report.words import number, numbers

_MOST_ROWS = 30
_MOST_QUOTED = 4


def section(study: Study) -> list[Section]:
    found = study.effects
    if not found.tables and not found.figures:
        return []
    text = (
        "A marginal mean is the model's prediction, averaged with equal weight over the other factors, with "
        "covariates at their means and random effects at zero."
    )
    if found.logged:
        text += " Means are geometric ones on the original scale, so they are compared by ratios."
    blocks: list[Block] = [Paragraph(text)]
    charts = [
        Chart(
            f"predictions-{i + 1}", f"Predicted values by {x}", partial(plots.predictions, study.fit, x, by)
        )
        for i, (x, by) in enumerate(found.figures)
    ]
    if charts:
        dots = "averages of the data" if study.family.name in ("binomial", "ordinal") else "the data"
        caption = (
            f"Predicted values with 95% intervals. The faint dots are {dots}, not adjusted for other terms."
        )
        blocks.append(Figure(caption, charts))
    for each in found.tables:
        blocks.append(_table(f"{_subject(study, each)}.", each.table, "Slope" if each.covariate else "Mean"))
        if each.pairs is not None and len(each.pairs) <= _MOST_ROWS:
            caption = f"Comparisons of these {'slopes' if each.covariate else 'means'}."
            if each.table.index.unique(0).size > 2:
                caption += " Intervals and p have Tukey's adjustment"
                caption += f", within each level of {each.columns[1]}." if len(each.columns) > 1 else "."
            if "d" in each.pairs:
                caption += " d is the difference over the total SD of the random effects and the residual."
            blocks.append(_table(caption, each.pairs, words.capital(_comparison(each.pairs))))
    return [Section("Marginal means", blocks)]


def findings(study: Study) -> list[Paragraph]:
    """Quote the slopes and means that are most worth it: those of the terms with the smallest p."""
    tables = [
        each for each in study.effects.tables if len(each.columns) == 1 and each.table["estimable"].all()
    ]
    return [_finding(study, each) for each in sorted(tables, key=lambda each: each.p)[:_MOST_QUOTED]]


def _finding(study: Study, each: Estimated) -> Paragraph:
    table = each.table.sort_values("estimate")
    values = numbers(table["estimate"], 2, table["se"].min())
    # A bare number, as in "264 for 1", would not read as a level.
    names = [f"{each.columns[0]} {level}" if str(level)[:1].isdigit() else level for level in table.index]
    quoted = [f"{value} for {name}" for name, value in zip(names, values, strict=True)]
    text = (
        f"They run from {quoted[0]} to {quoted[-1]}."
        if len(table) > 4
        else f"They are {words.listed(quoted)}."
    )
    if each.pairs is not None and len(each.pairs) == 1:
        pair = each.pairs.iloc[0]
        estimate, lower, upper = numbers(pair[["estimate", "lower", "upper"]], 2, pair["se"])
        text += (
            f" The {_comparison(each.pairs)}, {pair.name}, is {estimate} (95% interval {lower} to {upper}, "
            f"p {words.p_relation(pair['p'])}" + (f", d = {pair['d']:z.2f})." if "d" in pair else ").")
        )
    elif each.pairs is not None:
        clear = int((each.pairs["p"] < 0.05).sum())
        differ = f"{clear or 'none'} differ{'s' * (clear < 2)}"
        text += f" Of the {len(each.pairs)} pairs, {differ} at Tukey's p < 0.05."
    if study.generalized and each.covariate is None:
        text += " All hold for random effects of zero."
    if each.partners:
        text += (
            f" These are averages: the model lets the differences change with {words.listed(each.partners)}."
        )
    return Paragraph(text, f"{_subject(study, each)}.")


def _subject(study: Study, each: Estimated) -> str:
    columns = words.listed(map(str, each.columns))
    if each.covariate is not None:
        where = f" on the {study.family.link} scale" if study.generalized else f" of {study.spec.response}"
        return f"Slopes{where} per unit of {each.covariate}{', at its mean,' * each.curved} by {columns}"
    if study.family.name == "binomial":
        return f"Probabilities of {study.event}, by {columns}"
    kind = "Geometric means" if study.effects.logged else "Marginal means"
    return f"{kind} of {study.effects.logged or study.spec.response} by {columns}"


def _comparison(pairs: pd.DataFrame) -> str:
    return next((name.replace("_", " ") for name in pairs if name.endswith("ratio")), "difference")


def _table(caption: str, whole: pd.DataFrame, estimate: str) -> TextTable:
    table = whole.head(_MOST_ROWS)
    keys = table.index.to_frame(index=False).rename(columns={"contrast": "Contrast"})
    rows = table[["estimate", "se", "lower", "upper"]].to_numpy()
    cells = list(zip(*(numbers(row, 2, table["se"].min()) for row in rows), strict=True))
    columns = {estimate: cells[0], "SE": cells[1], "95% interval": words.ranges(*cells[2:])}
    if (table["df"] < float("inf")).any():
        columns["df"] = [number(df) for df in table["df"]]
    if "p" in table:
        columns["p"] = [words.p_value(p) for p in table["p"]]
    if "d" in table:
        columns["d"] = numbers(table["d"], 3, 1)
    if not table["estimable"].all():
        caption += " A dash marks what rests on an empty cell."
    if len(whole) > len(table):
        caption += f" These are the first {len(table)} of {len(whole):,}."
    body = zip(*(keys[name].map(str) for name in keys), *columns.values(), strict=True)
    header = [*map(str, keys), *columns]
    return TextTable(caption, header, [list(row) for row in body], "l" * keys.shape[1] + "r" * len(columns))


def spread_findings(study: Study) -> list[Paragraph]:
    if (found := study.unequal_spread) is None:
        return []
    low, high = (
        f"{number(found.sds[level], 2)} for {level}" for level in found.sds.sort_values().index[[0, -1]]
    )
    text = (
        f"The residuals' SD runs from {low} to {high} (Brown-Forsythe p "
        f"{words.p_relation(found.p)}). The model takes it as equal, so some intervals may be too narrow and "
        f'others too wide. Fit with mr.mixedlm(..., noise="~ {found.term}") and pass that fit to mr.report.'
    )
    return [Paragraph(text, "The spread looks unequal.")]


def noise_section(study: Study) -> Section:
    """The variances of a fit with ``noise=``, for which moments have no counterpart."""
    table, noise = study.variances, study.fit.noise_table()
    columns = {"Factor": table.index.get_level_values(0), "Effect": table.index.get_level_values(1)}
    columns |= {name: map(number, table[key]) for name, key in (("Variance", "variance"), ("SD", "sd"))}
    values = {key: numbers(noise[key], 3, 1) for key in ("estimate", "se", "lower", "upper")}
    terms = {"Term": noise.index, "Estimate": values["estimate"], "SE": values["se"]}
    terms["95% interval"] = words.ranges(values["lower"], values["upper"])
    assert study.spec.noise is not None
    return Section(
        "Variances and noise",
        [
            TextTable.of("Variances. The residual's differs between rows, as below.", columns, 2),
            TextTable.of(f"The model of the log residual SD, {study.spec.noise.formula}.", terms),
        ],
    )
