"""The cross-checks."""

from __future__ import annotations

import numpy as np

from mixedrec.markup import TextTable
from mixedrec.plots.levels import level_names
from mixedrec.report import findings
from mixedrec.report.content import Block, Paragraph, Section
from mixedrec.report.study import Study
from mixedrec.report.words import count, counted

_ON_THE_CORE = (
    "The core is a few levels of one factor, with the rest of the fitted model held, so that its likelihood "
    "can be summed on a plain grid. These checks test the family's arithmetic and the search for a maximum. "
    "They do not measure the error of expectation propagation, which models of several factors use."
)


def section(study: Study) -> Section:
    checks = study.checks
    blocks: list[Block] = [findings.checks_verdict(study)]
    if len(checks):
        columns = {
            "Check": checks.index,
            "Result": ["passed" if passed else "FAILED" for passed in checks["passed"]],
            "Difference": map(_small, checks["difference"]),
            "Tolerance": map(_small, checks["tolerance"]),
        }
        caption = "Each check must hold on any data, so a failure is a numerical fault and not a poor fit."
        blocks.append(TextTable.of(caption, columns, 2, np.flatnonzero(~checks["passed"]).tolist()))
    return Section(
        "Cross-checks", blocks + ([Paragraph(_ON_THE_CORE)] if study.generalized else _linear(study))
    )


def _linear(study: Study) -> list[Block]:
    comparison = study.comparison
    blocks: list[Block] = []
    if comparison.core is not None and "statsmodels" not in comparison.skipped:
        text = f"statsmodels' MixedLM is slow, so both programs fit a core of the data: {comparison.core}."
        blocks.append(Paragraph(text))
    if comparison.dummies is not None and (corner := comparison.corner) is not None:
        factor = comparison.dummies.spec.name
        noun, ids = study.noun(factor), level_names(corner.index)
        text = (
            f"Let A have one column of zeros and ones for each {noun}. Then A'A is diagonal and holds their "
            f"counts n, so least squares on these dummies gives each {noun}'s mean, which is mu + alpha by "
            f"moments. The checks on dense matrices use {counted(len(comparison.dummies.sampled), noun)}."
        )
        rows = [
            [name, *(f"{value:.4g}" for value in values[:-2]), count(values[-2]), f"{values[-1]:.4g}"]
            for name, values in zip(ids, corner.to_numpy(), strict=True)
        ]
        caption = "A corner of (A'A)⁻¹, found by inverting the matrix, beside the counts."
        header = [str(factor), *ids, "n", "1/n"]
        blocks += [Paragraph(text), TextTable(caption, header, rows, "l".ljust(len(header), "r"))]
    return blocks


def _small(value: float) -> str:
    return "0" if value == 0 else f"{value:.1e}"
