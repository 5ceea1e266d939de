"""A paragraph for a paper, and the code that makes the report again."""

from __future__ import annotations

import math
import platform
from importlib.metadata import version

from mixedrec.report import words
from mixedrec.report.content import Code, Paragraph, Section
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
    found, weights = study.description, study.settings["weights"]
    kind = "linear mixed model"
    if study.generalized:
        kind = study.model_name.replace("model", f"mixed model ({study.family.link} link)")
    sizes = words.listed(f"{name} ({n:,} levels)" for name, n in found.counts["levels"].items())
    text = (
        f"We analysed {counted(found.n_rows, study.row)} with the {kind} {study.formula}, which "
        f"has {'nested ' * study.nested}{'crossed ' * (study.crossed and len(found.counts) == 2)}random "
        f"{'intercepts' if study.intercepts else 'effects'} for {sizes}. "
    )
    if found.n_dropped:
        text += f"We excluded {counted(found.n_dropped, 'row')} with missing values. "
    if study.weighted and not study.generalized:
        text += "Each row's residual variance was inversely proportional to its weight. "
    elif study.weighted:
        text += "The weights gave the number of answers that each row stands for. "
    if study.spec.noise:
        text += f"The log of the residual SD was modelled as {study.spec.noise.formula}. "
    text += _fitting(study)
    if study.additive and study.ranking.sentence is not None:
        text += f"Rankings came from the model {study.ranking.fit.spec.formula}. "
    if study.scale_validation is not None:
        rival = "a Gaussian" if study.generalized else "an ordinal (cumulative logit)"
        text += f"We compared the model with {rival} one of the same formula by held-out log loss. "
    if study.validation is not None:
        text += f"Prediction error was estimated by {words.design(study.validation)}. "
    libraries = words.listed(f"{name} {version(package)}" for package, name in _LIBRARIES.items())
    text += (
        f"We used mixedrec {version('mixedrec')} on Python {platform.python_version()}, with {libraries}, "
        f"and random seed {study.seed}."
    )
    family = {"family": study.family.name, "link": study.family.link} if study.generalized else {}
    model, builder = family | {"weights": weights}, "glmm" if study.generalized else "mixedlm"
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
        f"fit = mr.{builder}({_arguments(model, 'formula', 'data')}).fit({_arguments(fitting)})\n"
        f"mr.report({_arguments(model | fitting | rest, 'formula', 'data', repr('report.html'))})"
    )
    if study.given is not None:  # How it was built, such as with groups= or noise=, is the caller's.
        call = _arguments(rest | {"seed": study.seed}, "fit", repr("report.html"))
        code = f"import mixedrec as mr\n\n# fit is the fitted model of {study.formula!r}\nmr.report({call})"
    return Section("Methods", [Paragraph(text), Code(code)])


def _fitting(study: Study) -> str:
    fit = study.fit
    error = f", Monte Carlo standard error {number(fit.llf_se, 2)}" if fit.llf_se else ""
    llf = "without a maximum" if math.isnan(fit.llf) else f"{fit.llf:,.2f}{error}"
    facts = f"{fit.solver} solver, log-likelihood {llf}"
    if study.generalized:
        how, tests = (
            f"maximum likelihood (ML) with {study.approximation} ({facts})",
            "the normal approximation",
        )
    elif study.spec.noise:
        how, tests = f"{fit.method} ({facts})", "Satterthwaite's degrees of freedom"
    else:
        others = " and the method of moments" * (study.comparison.moments is not None)
        how = (
            f"restricted maximum likelihood (REML; {facts}), and for comparison by maximum likelihood{others}"
        )
        tests = "Satterthwaite's degrees of freedom"
    text = f"The model was fitted by {how}. " + f"The {fit.method} fit was singular. " * fit.is_singular
    text += "It did not converge. " * (not fit.converged)
    return f"{text}Tests and intervals for fixed effects used {tests}. "


def _arguments(options: dict[str, object], *first: str) -> str:
    """Write a call's arguments. One that is data, such as an array of weights, goes by its own name."""
    written = (
        f"{name}={value!r}" if type(value) in (str, int) else f"{name}={name}"
        for name, value in options.items()
        if value is not None
    )
    return ", ".join([*first, *written])
