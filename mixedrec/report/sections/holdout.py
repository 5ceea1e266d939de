"""Errors on rows that the fits did not see."""

from __future__ import annotations

from functools import partial

from mixedrec import plots
from mixedrec.markup import TextTable
from mixedrec.ratings import CrossValidation
from mixedrec.report import words
from mixedrec.report.content import Block, Chart, Figure, Paragraph, Section
from mixedrec.report.study import Study
from mixedrec.report.words import counted, number, numbers


def section(study: Study) -> Section:
    if (validation := study.validation) is None:
        return Section(
            "Held-out error", [Paragraph(f"It could not be measured. {study.refused['validation']}")]
        )
    summary, row = validation.summary.sort_values("rmse"), study.row
    text = (
        f"Each method was tested on the same {counted(validation.n_test, row)}, by "
        f"{words.design(validation)}, with predictions clipped to the range of the training {row}s."
    )
    if validation.n_unseen:
        text += f" Of these, {validation.n_unseen:,} had a level that was absent from training."
    if "reml" in summary.index:
        text += f" REML's 95% prediction intervals covered {summary['coverage']['reml']:.1%} of them."
    blocks: list[Block] = [Paragraph(text)]
    if "moments" in summary.index:
        blocks.append(Paragraph(_on_moments(validation), "Are moments the better bet?"))
    blocks += [
        Paragraph(f"Left out: {words.method(m, False)}. {why}") for m, why in validation.skipped.items()
    ]
    unit = summary["rmse"].min()
    cells = {name: numbers(summary[name], 4, unit) for name in summary}
    columns = {
        "Method": map(words.method, summary.index),
        "Verdict": [words.standing(validation, name) for name in summary.index],
        "RMSE": cells["rmse"],
        "Above the lowest": cells["rmse_diff"],
        "SE": cells["rmse_diff_se"],
        "MAE": cells["mae"],
    }
    if validation.n_unseen:
        columns |= {"RMSE, known": cells["rmse_known"], "RMSE, unseen": cells["rmse_unseen"]}
    caption = (
        "Root mean squared (RMSE) and mean absolute (MAE) errors. SE is the standard error of the paired "
        "difference from the lowest RMSE, allowing for rows that share a level."
    )
    blocks.append(TextTable.of(caption, columns, 2))
    charts = [
        Chart(
            f"error-{i + 1}", f"RMSE by the count of {name}", partial(plots.error_by_count, validation, name)
        )
        for i, name in enumerate(study.main)
        if len(validation.by_count(name)) > 2
    ]
    captions = [f"RMSE by how many training {row}s the level had."] if charts else []
    if len(charts) < 2 and len(summary) > 1:
        charts.append(Chart("holdout", "RMSE above the lowest", partial(plots.holdout, validation)))
        captions.append("Each method's RMSE above the lowest.")
    return Section("Held-out error", blocks + [Figure(" ".join(captions), charts)] * bool(charts))


def _on_moments(validation: CrossValidation) -> str:
    text = "The textbook case for them is that they assume no distribution. "
    if validation.winner == "moments":
        return text + "These data agree: moments have the lowest error, by more than the noise."
    if "moments" in validation.tied:
        return text + "These data do not settle it: moments are within noise of the best."
    gap, se = validation.summary.loc["moments", ["rmse_diff", "rmse_diff_se"]]
    return text + (
        f"For prediction, these data say no: the RMSE of moments is {number(gap, 2)} above the lowest, with "
        f"a standard error of {number(se, 2)}."
    )
