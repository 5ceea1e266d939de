"""Whether raters have tastes of their own, beyond being harsh or lenient."""

from __future__ import annotations

from mixedrec.markup import TextTable
from mixedrec.report.content import Block, Paragraph, Section
from mixedrec.report.study import Study
from mixedrec.report.words import counted, number, numbers

_NAMES = {"reml": "Additive (REML)", "latent": "With taste"}


def finding(study: Study) -> list[Paragraph]:
    if (trial := study.taste) is None:
        return []
    summary, winner = trial.validation.summary, trial.validation.winner
    additive, latent = numbers(summary["rmse"][list(_NAMES)], 4)
    gap, se = summary.loc[summary["rmse"].idxmax(), ["rmse_diff", "rmse_diff_se"]]
    text = (
        f"On one set of {counted(trial.validation.n_test, 'held-out ' + study.row)}, a model with taste has "
        f"an RMSE of {latent}, and the additive model {additive} (difference {number(gap, 2)}, standard "
        f"error {number(se, 2)})."
    )
    if trial.n_rows < study.description.n_rows:
        whose = f", all those of randomly chosen {study.noun(trial.sampled)}s" if trial.sampled else ""
        text += (
            f" This uses a sample of {counted(trial.n_rows, study.row)}{whose}. Taste usually gains more "
            "from all of them."
        )
    how = {"latent": "improves", "reml": "does not improve", None: "does not clearly improve"}[winner]
    return [Paragraph(text, f"Allowing for personal taste {how} the predictions.")]


def section(study: Study) -> list[Section]:
    if (trial := study.taste) is None:
        return []
    user, item = map(study.noun, study.main)
    text = (
        f"The additive model puts the {item}s in the same order for every {user}. A model with taste adds a "
        f"low-rank term, so that each {user} has their own order. Both were fitted to the same four fifths "
        f"of {counted(trial.n_rows, study.row)}, and tested on the rest."
    )
    summary = trial.validation.summary.loc[list(_NAMES)]
    columns = {
        "Model": _NAMES.values(),
        "RMSE": numbers(summary["rmse"], 4),
        "MAE": numbers(summary["mae"], 4),
        "Inside the 95% interval": (f"{share:.1%}" for share in summary["coverage"]),
    }
    caption = f"Held-out errors, and the share of held-out {study.row}s inside their prediction intervals."
    blocks: list[Block] = [Paragraph(text), *finding(study), TextTable.of(caption, columns)]
    if trial.validation.winner == "latent":
        blocks.append(Paragraph("To predict or recommend with taste, use mr.latent (fit --method latent)."))
    return [Section("Personal taste", blocks)]
