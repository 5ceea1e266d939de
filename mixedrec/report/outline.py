"""Which sections a model's report has."""

from __future__ import annotations

from mixedrec.formula.columns.matrix import used_columns
from mixedrec.report import findings, means, taste, words
from mixedrec.report.sections import (
    assumptions,
    checks,
    data,
    differences,
    estimates,
    generalized,
    holdout,
    methods,
    ranks,
    scale,
)
from mixedrec.report.study import Study
from mixedrec.report.writers import Document


def outline(study: Study, title: str | None, source: str | None) -> Document:
    linear = not study.generalized
    variances = means.noise_section if study.spec.noise else (estimates if linear else generalized).variances
    if study.experiment:
        sections = [estimates.experiment(study), *means.section(study), data.section(study, source)]
    else:
        sections = [data.section(study, source), *([ranks.section(study)] if study.additive else [])]
    sections += [variances(study)]
    if not study.experiment and (study.spec.noise or not study.additive):
        sections += [estimates.inference(study)]
    sections += [checks.section(study)]
    if linear and study.additive and not study.spec.noise and study.comparison.moments is not None:
        sections += [differences.section(study)]
    sections += [holdout.section(study) if linear else generalized.holdout(study), *taste.section(study)]
    sections += [assumptions.section(study), *scale.section(study), methods.section(study, title)]
    results: dict[str, object] = {"comparison": study.comparison} if linear else {}
    results |= {
        "fit": study.fit,
        "description": study.description,
        "cross_validation": study.validation,
        "diagnostics": study.diagnostics,
    }
    results |= {"ranking_fit": study.ranking.fit, "reliability": study.reliability} if study.additive else {}
    if study.additive and study.screening is not None:
        results["screening"] = study.screening
    if study.scale_validation is not None:
        results["scale_validation"] = study.scale_validation
    if study.taste is not None:
        results["taste_validation"] = study.taste.validation
    kind = (
        "A mixed model" if linear else f"{'An' if study.family.name == 'ordinal' else 'A'} {study.model_name}"
    )
    names = " and ".join(factor.name for factor in study.spec.random)
    if study.experiment:
        columns = [str(name) for name in used_columns(study.spec.fixed.expressions)] or [names]
        names = words.listed(columns if len(columns) < 6 else [*columns[:4], f"{len(columns) - 4} more"])
    return Document(
        f"{kind} of {study.spec.response} by {names}" if title is None else str(title),
        study.formula,
        findings.findings(study),
        sections,
        results,
        study.failed_checks,
    )
