"""A paragraph for a paper, and the code that makes the report again."""

from __future__ import annotations

import math
import platform
from importlib.metadata import version

from mixedrec.report import words
from mixedrec.report.content import Code, Paragraph, Section
from mixedrec.report.sections.holdout import design
from mixedrec.report.study import Study
from mixedrec.report.words import counted, number

_LIBRARIES = {
    "statsmodels": "statsmodels",
    "numpy": "NumPy",
    "scipy": "SciPy",
    "pandas": "pandas",
    "patsy": "patsy",
}


def section(study: Study, title: str | None) -> Section:
    fit, found, weights = study.fit, study.description, study.settings["weights"]
    sizes = words.listed(f"{name} ({n:,} levels)" for name, n in found.counts["levels"].items())
    text = (
        f"We analysed {counted(found.n_rows, study.row)} with the linear mixed model {study.formula}, which "
        f"has {'nested ' * study.nested}{'crossed ' * (study.crossed and len(found.counts) == 2)}random "
        f"{'intercepts' if study.intercepts else 'effects'} for {sizes}. "
    )
    if found.n_dropped:
        text += f"We excluded {counted(found.n_dropped, 'row')} with missing values. "
    if study.weighted:
        text += "Each row's residual variance was inversely proportional to its weight. "
    error = f", Monte Carlo standard error {number(fit.llf_se, 2)}" if fit.llf_se else ""
    llf = "without a maximum" if math.isnan(fit.llf) else f"{fit.llf:,.2f}{error}"
    others = " and the method of moments" * (study.comparison.moments is not None)
    text += (
        f"The model was fitted by restricted maximum likelihood (REML; {fit.solver} solver, log-likelihood "
        f"{llf}), and for comparison by maximum likelihood{others}. "
    )
    text += "The REML fit was singular. " * fit.is_singular + "It did not converge. " * (not fit.converged)
    text += "Tests and intervals for fixed effects used Satterthwaite's degrees of freedom. "
    if study.additive and study.ranking.sentence is not None:
        text += f"Rankings came from the model {study.ranking.fit.spec.formula}. "
    if study.validation is not None:
        text += f"Prediction error was estimated by {design(study.validation)}. "
    libraries = words.listed(f"{name} {version(package)}" for package, name in _LIBRARIES.items())
    text += (
        f"We used mixedrec {version('mixedrec')} on Python {platform.python_version()}, with {libraries}, "
        f"and random seed {study.seed}."
    )
    model = {"weights": weights}
    fitting = {
        "solver": None if study.settings["solver"] == "auto" else study.settings["solver"],
        "seed": study.seed,
    }
    rest = {"folds": study.settings["folds"], "labels": study.given_labels, "title": title}
    rest |= study.given_roles
    rest["top"] = None if study.top == 10 else study.top
    code = (
        "import mixedrec as mr\n\n"
        '# data is the table of rows, such as mr.read_ratings("ratings.csv")\n'
        f"formula = {study.formula!r}\n"
        f"fit = mr.mixedlm({_arguments(model, 'formula', 'data')}).fit({_arguments(fitting)})\n"
        f"mr.report({_arguments(model | fitting | rest, 'formula', 'data', repr('report.html'))})"
    )
    return Section("Methods", [Paragraph(text), Code(code)])


def _arguments(options: dict[str, object], *first: str) -> str:
    """Write a call's arguments. One that is data, such as an array of weights, goes by its own name."""
    written = (
        f"{name}={value!r}" if type(value) in (str, int) else f"{name}={name}"
        for name, value in options.items()
        if value is not None
    )
    return ", ".join([*first, *written])
