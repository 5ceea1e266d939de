"""How well the model's distributions fit."""

from __future__ import annotations

from functools import partial

from mixedrec import plots
from mixedrec.markup import TextTable
from mixedrec.ratings.spread import departures_from_gaussian
from mixedrec.report import words
from mixedrec.report.content import Chart, Figure, Paragraph, Section
from mixedrec.report.sections.generalized import assumed
from mixedrec.report.study import Study
from mixedrec.report.words import numbers, percent


def section(study: Study) -> Section:
    found, row = study.diagnostics, study.row
    text = "Likelihood treats effects and residuals as Gaussian. "
    if study.generalized:
        text = assumed(study)
    elif found.discrete:
        text += (
            f"These {row}s take only {len(found.ratings)} values, so that cannot be exact: "
            f"{percent(found.outside)} of those simulated from the fit fall outside the observed range. "
        )
    shapes = [_shape(study, name) for name in found.shape.index]
    if departures := [shape for shape in shapes if shape]:
        text += (
            f"{words.capital('; '.join(departures))}. Estimates usually survive that better than intervals."
        )
    else:
        text += "No skewness or kurtosis is both sizeable and beyond chance, though small samples hide much."
    residuals = Figure(
        "Residuals should centre on zero with an even spread; a Gaussian's middle 95% lies within ±1.96. "
        f"Simulated {row}s should match the observed ones"
        + (
            "; they are rounded to the nearest observed value."
            if found.discrete and not study.generalized
            else "."
        ),
        [
            Chart("residuals", "Residuals against fitted values", partial(plots.residuals, found)),
            Chart("simulated", f"Observed and simulated {row}s", partial(plots.observed_vs_simulated, found)),
        ],
    )
    charts = (
        [Chart("qq-effects", "Q-Q plot of the effects", partial(plots.qq, found))] if found.effects else []
    )
    charts.append(Chart("qq-residuals", "Q-Q plot of the residuals", partial(plots.qq, found, "Residual")))
    caption = "Gaussian values follow the line. Each effect is divided by its own standard deviation."
    if not study.intercepts:
        caption += " Only each factor's first effect is shown."
    if len(found.residuals) < study.description.n_rows:
        caption += f" Residuals are from a random sample of {len(found.residuals):,} rows."
    columns = {
        "Values": found.shape.index,
        "Skewness": numbers(found.shape["skewness"], 3, 1),
        "Excess kurtosis": numbers(found.shape["kurtosis"], 3, 1),
    }
    table = TextTable.of("The shape of the standardised values. Both measures are 0 for a Gaussian.", columns)
    title = "The model's assumptions" if study.generalized else "The Gaussian assumption"
    return Section(title, [Paragraph(text), residuals, Figure(caption, charts), table])


def _shape(study: Study, name: str) -> str:
    found = study.diagnostics
    skew, tails = departures_from_gaussian(
        found.shape.loc[name], len(found.effects.get(name, found.residuals))
    )
    traits = [f"are skewed to the {'high' if skew > 0 else 'low'} side"] if skew else []
    traits += [f"have {'heavy' if tails > 0 else 'light'} tails"] if tails else []
    subject = f"the effects of {study.noun(name)}s" if name in found.effects else "the residuals"
    return f"{subject} {' and '.join(traits)}" if traits else ""
