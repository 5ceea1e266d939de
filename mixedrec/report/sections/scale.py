"""Ratings as numbers against ratings as ordered categories."""

from __future__ import annotations

from functools import partial

import numpy as np

from mixedrec import plots
from mixedrec.markup import TextTable
from mixedrec.ratings import CrossValidation
from mixedrec.report import findings, words
from mixedrec.report.content import Block, Chart, Figure, Paragraph, Section
from mixedrec.report.study import Study
from mixedrec.report.words import counted, numbers, percent

_NAMES = {"reml": "Numbers (Gaussian)", "glmm": "Categories (ordinal)"}


def section(study: Study) -> list[Section]:
    if study.scales is None:
        return []
    title, row = "Numbers or ordered categories?", study.row
    if (validation := study.scale_validation) is None:
        return [Section(title, [Paragraph(f"The two could not be compared. {study.refused['scales']}")])]
    text = (
        f"A Gaussian model takes the {row}s as numbers, with equal noise everywhere on the scale. An ordinal "
        "model uses only their order, and estimates where one category gives way to the next. Both were "
        f"fitted with the formula as given, and tested on the same {counted(validation.n_test, row)}, by "
        f"{words.design(validation)}. The Gaussian model's probability for a {row} is that of the values "
        "which round to it, and the two ends of the scale take the tails."
    )
    blocks: list[Block] = [Paragraph(text), *findings.scale_verdict(study), _table(validation, row)]
    if not study.generalized:
        blocks.append(
            Paragraph('For a report of the ordinal model, use family="ordinal" (--family ordinal).')
        )
        blocks.append(calibration(validation))
    return [Section(title, blocks)]


def calibration(validation: CrossValidation) -> Figure:
    caption = "Held-out responses against their predictions, in bins of equal size."
    if validation.categories is not None:
        caption = "How often a category occurred in held-out rows, against the probability it was given."
    chart = Chart("calibration", "Observed against predicted", partial(plots.calibration, validation))
    return Figure(f"{caption} A calibrated model follows the line. Larger marks hold more rows.", [chart])


def _table(validation: CrossValidation, row: str) -> TextTable:
    summary = validation.summary.loc[list(_NAMES)]
    columns = {
        f"{row.capitalize()}s as": _NAMES.values(),
        "Log loss": numbers(summary["log_loss"], 4),
        "Typical probability": (f"{chance:.1%}" for chance in np.exp(-summary["log_loss"])),
        "Calibration error": map(percent, summary["calibration_error"]),
        "RMSE": numbers(summary["rmse"], 4),
    }
    caption = (
        f"Log loss is the mean of -log p, where p is the probability given to the {row} that occurred; lower "
        "is better. The typical probability is the geometric mean of p. The calibration error is the mean "
        "gap between a category's predicted probability and its frequency."
    )
    return TextTable.of(caption, columns)
