"""Which sections a model's report has."""

from __future__ import annotations

from mixedrec.report import findings
from mixedrec.report.sections import (
    assumptions,
    checks,
    data,
    differences,
    estimates,
    holdout,
    methods,
    ranks,
)
from mixedrec.report.study import Study
from mixedrec.report.writers import Document


def outline(study: Study, title: str | None, source: str | None) -> Document:
    comparison = study.comparison
    sections = [data.section(study, source), estimates.variances(study)]
    sections += [] if study.additive else [estimates.inference(study)]
    sections += [checks.section(study)]
    sections += [differences.section(study)] if study.additive and comparison.moments is not None else []
    sections += [holdout.section(study)]
    sections += [ranks.section(study)] if study.additive else []
    sections += [assumptions.section(study), methods.section(study, title)]
    results = {
        "comparison": comparison,
        "fit": study.fit,
        "description": study.description,
        "cross_validation": study.validation,
        "diagnostics": study.diagnostics,
    }
    results |= {"ranking_fit": study.ranking.fit, "reliability": study.reliability} if study.additive else {}
    names = " and ".join(factor.name for factor in study.spec.random)
    return Document(
        f"A mixed model of {study.spec.response} by {names}" if title is None else str(title),
        study.formula,
        findings.findings(study),
        sections,
        results,
        study.failed_checks,
    )
