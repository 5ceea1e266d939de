"""The sections that differ for an ordinal, binomial or count response."""

from __future__ import annotations

import numpy as np
import pandas as pd

from mixedrec.inference.variances import shares_on_own_rows
from mixedrec.markup import TextTable
from mixedrec.report import words
from mixedrec.report.content import Block, Paragraph, Section
from mixedrec.report.sections import estimates, scale
from mixedrec.report.study import Study
from mixedrec.report.words import counted, number, numbers, percent
from mixedrec.solver import NegativeBinomial, Ordinal, Poisson


def variances(study: Study) -> Section:
    table = shares_on_own_rows(study.variances)
    groups, terms = (table.index.get_level_values(level) for level in (0, 1))
    columns = {"Factor": list(groups)} | ({} if study.intercepts else {"Effect": list(terms)})
    n_text, unit = len(columns), table["variance"].max() / 10 if study.intercepts else None
    columns["Variance"] = estimates.with_errors(table["variance"], table["se"], unit)
    if study.intercepts:
        limits = study.limits[["lower", "upper"]].iloc[:-1]
        columns["95% interval"] = [
            *words.ranges(*(numbers(limits[e], 3, unit) for e in limits)),
            words.MISSING,
        ]
    columns |= {"SD": [number(sd) for sd in table["sd"]], "Share": [percent(s) for s in table["share"]]}
    caption = (
        f"Variances on the {study.family.link} scale, with standard errors in brackets. The residual's is "
        "not estimated freely: " + _residual(study) + " The intervals are approximate." * study.intercepts
    )
    blocks: list[Block] = [Paragraph(_model(study)), TextTable.of(caption, columns, n_text)]
    blocks += estimates.correlations(table, "ML") + _own_parameters(study)
    said = ("missing values", "The categories are", "is for the chance that")
    blocks += [Paragraph(note) for note in study.fit.notes if not any(text in note for text in said)]
    if study.additive:
        blocks += estimates.fixed_effects(study)
    return Section("The model and its estimates", blocks)


def _model(study: Study) -> str:
    family, row = study.fit.family, study.row
    if isinstance(family, Poisson):
        text = "The effects add up to the logarithm of the expected count, so each multiplies that count."
    elif isinstance(family, Ordinal):
        noise = "logistic" if family.link == "logit" else "Gaussian"
        text = (
            f"The effects and some {noise} noise add up to a latent score, and thresholds cut it into "
            f"the {len(family.categories)} categories. Only the order of the {row}s is used, so the steps "
            "between them need not be equal. A positive effect favours the higher categories."
        )
    else:
        sums = {"logit": "log odds", "probit": "probit", "cloglog": "complementary log-log"}[family.link]
        text = f"The effects add up to the {sums} of {study.event}."
    return f"{text} The estimates are those of maximum likelihood (ML), by {study.approximation}."


def _residual(study: Study) -> str:
    if isinstance(study.fit.family, Poisson):
        return "it is the noise of a count of average size, on this scale."
    return "the link fixes it, and the shares are those of the latent score."


def _own_parameters(study: Study) -> list[Block]:
    fit = study.fit
    values = fit.record.family_params
    if values.empty:
        return []
    errors = pd.Series(fit.facts["family_se"], values.index)
    if isinstance(fit.family, NegativeBinomial):
        cell = estimates.with_errors(values, errors, None)[0].replace("(", "(standard error ")
        return [
            Paragraph(f"It is {cell}: a count of mean m has variance m + m² / dispersion.", "Dispersion.")
        ]
    columns = {
        "Between": [name.replace("|", " and ") for name in values.index],
        "Threshold": numbers(values, 3, 1),
        "SE": numbers(errors, 3, 1),
        "Step from the last": numbers(values.diff(), 3, 1),
    }
    caption = "Thresholds on the latent scale. A step is the width of the category between two of them."
    return [TextTable.of(caption, columns)]


def holdout(study: Study) -> Section:
    title, row = "Held-out predictions", study.row
    if (validation := study.validation) is None:
        return Section(title, [Paragraph(f"They could not be tested. {study.refused['validation']}")])
    summary = validation.summary.sort_values("log_loss")
    text = (
        f"Each model was tested on the same {counted(validation.n_test, row)}, by {words.design(validation)}."
    )
    if validation.n_unseen:
        text += f" Of these, {validation.n_unseen:,} had a level that was absent from training."
    names = {"glmm": words.capital(study.model_name), "reml": "Gaussian model", "mean": "Baseline"}
    cells = {name: numbers(summary[name], 4, summary["log_loss"].min()) for name in summary}
    columns = {
        "Model": [names[method] for method in summary.index],
        "Verdict": [words.standing(validation, method) for method in summary.index],
        "Log loss": cells["log_loss"],
        "Above the lowest": cells["log_loss_diff"],
        "SE": cells["log_loss_diff_se"],
        "RMSE": numbers(summary["rmse"], 4),
    }
    caption = (
        "Log loss is the mean of -log p, where p is the probability given to what occurred; lower is better. "
        "SE is that of the paired difference from the lowest, allowing for rows that share a level. RMSE is "
        f"the root mean squared error of the {study.expected}. The baseline knows only {study.baseline}."
    )
    blocks: list[Block] = [Paragraph(text), TextTable.of(caption, columns, 2)]
    blocks += [Paragraph(f"Left out: {names[m]}. {why}") for m, why in validation.skipped.items()]
    return Section(title, blocks + [scale.calibration(validation)] * ("glmm" in summary.index))


def assumed(study: Study) -> str:
    """Say what the model assumes, and how far simulated responses are from the observed ones."""
    shares = study.diagnostics.ratings
    gap = np.abs(shares["observed"] - shares["simulated"]).max()
    return (
        f"The {study.model_name} takes the effects as Gaussian on the {study.family.link} scale. The "
        "residuals are randomised quantile ones, which are Gaussian too if the family is right. Observed and "
        f"simulated shares of the {study.row}s differ by at most {100 * gap:.1f} percentage points. "
    )
