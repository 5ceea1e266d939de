"""Variances by each method, and inference on the fixed effects."""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd

from mixedrec import plots
from mixedrec.inference.variances import shares_on_own_rows
from mixedrec.markup import TextTable
from mixedrec.ratings import spread
from mixedrec.report import findings, words
from mixedrec.report.content import Block, Chart, Figure, Paragraph, Section
from mixedrec.report.study import Study
from mixedrec.report.words import count, number, numbers, percent

_MOST_COEFFICIENTS = 60


def variances(study: Study) -> Section:
    comparison, table = study.comparison, shares_on_own_rows(study.variances)
    text = (
        "Maximum likelihood (ML) finds the variances under which the data are most probable, if effects and "
        "residuals are Gaussian. REML also allows for having estimated the fixed effects, and the rest of "
        "this report uses it."
    )
    caption = "Variances, with standard errors in brackets."
    groups, terms = (table.index.get_level_values(level) for level in (0, 1))
    columns = {"Factor": list(groups)} | ({} if study.intercepts else {"Effect": list(terms)})
    n_text, unit = len(columns), table["variance"].max() / 10 if study.intercepts else None
    if (moments := comparison.moments) is not None:
        text = f"Moments match sums of squares to their expected values, for any distribution. {text}"
        errors, draws = spread.moment_errors(study.fit, study.seed) or ([np.nan] * len(table), 0)
        columns["Moments"] = with_errors(moments.raw_variances.clip(lower=0), errors, unit)
        if draws:
            caption += f" Those of moments come from {draws} data sets simulated from the REML fit."
        else:
            caption += " Those of moments need simulation, which is left out on data this large."
    else:
        text += f" Moments are left out. {comparison.skipped['moments']}".removesuffix(" Use mr.mixedlm.")
    for name, each in (("ML", shares_on_own_rows(comparison.ml.variance_table())), ("REML", table)):
        columns[name] = with_errors(each["variance"], each["se"], unit)
    if study.intercepts:
        limits = (numbers(study.limits[end], 3, unit) for end in ("lower", "upper"))
        columns["95% interval"] = words.ranges(*limits)
    columns["SD"] = [number(sd) for sd in table["sd"]]
    columns["Share"] = [percent(share) for share in table["share"]]
    caption += (
        " The columns after REML's belong to it." + " The intervals are approximate." * study.intercepts
    )
    if table["share"].hasnans:
        caption += " Correlated effects have one share together, since it cannot be split between them."
    if study.weighted:
        caption += " The residual variance is that of a row of weight 1."
    blocks: list[Block] = [
        Paragraph(text),
        TextTable.of(caption, columns, n_text),
        *correlations(table, "REML"),
    ]
    notes = dict.fromkeys(note for fit in (study.fit, moments) if fit is not None for note in fit.notes)
    blocks += [Paragraph(note) for note in notes if "missing values" not in note]
    if not comparison.ml.converged:
        blocks.append(Paragraph("Its column is not an optimum.", "The ML fit did not converge.", alert=True))
    if study.intercepts:
        chart = Chart("variances", "Variances by each method", partial(plots.variances, comparison))
        blocks.append(Figure("The variances, with approximate 95% intervals for ML and REML.", [chart]))
    if study.additive:
        blocks += fixed_effects(study)
    return Section("Variances" + " and fixed effects" * (study.additive and _has_covariates(study)), blocks)


def experiment(study: Study) -> Section:
    """What leads the report of an experiment."""
    return Section("Inference on the fixed effects", [*fixed_effects(study), Paragraph(_explained(study))])


def _explained(study: Study) -> str:
    r2, whole = study.fit.r2(), "latent variance" if study.generalized else "variance"
    return (
        f"The fixed effects account for {percent(r2['marginal'])} of the {whole} (marginal R²), and with "
        f"the random effects for {percent(r2['conditional'])} (conditional R²). The intraclass correlation "
        f"is {words.listed(f'{icc:.2f} for {name}' for name, icc in study.fit.icc().items())}."
    )


def inference(study: Study) -> Section:
    """What a model with slopes or nesting has in place of the sections on ratings."""
    charts = [
        Chart(
            f"effects-{i + 1}-{j + 1}",
            f"Effects of {factor.name}: {term}",
            partial(plots.effects, study.fit, factor.name, term if len(factor.names) > 1 else None),
        )
        for i, factor in enumerate(study.spec.random[:3])
        for j, term in enumerate(factor.names[:2])
    ]
    figure = Figure("Predicted effects in order, with two conditional SDs either side.", charts)
    return Section("Inference", [*fixed_effects(study), Paragraph(_explained(study)), figure])


def _has_covariates(study: Study) -> bool:
    return not study.spec.fixed.is_intercept


def with_errors(values: pd.Series, errors: object, unit: float | None) -> list[str]:
    pairs = (numbers(pair, 3, unit) for pair in np.column_stack([values, np.asarray(errors)]))
    return [value if se == words.MISSING else f"{value} ({se})" for value, se in pairs]


def correlations(table: pd.DataFrame, method: str) -> list[Block]:
    found = table.filter(like="corr ").stack().dropna()
    rows = [
        [group, f"{other[5:]} and {term}", f"{value:z.2f}"] for (group, term, other), value in found.items()
    ]
    header = ["Factor", "Effects", "Correlation"]
    return (
        [TextTable(f"Correlations between random effects ({method}).", header, rows, "llr")] if rows else []
    )


def fixed_effects(study: Study) -> list[Block]:
    if not study.fit.k_fe:
        return []
    whole = study.fit.coef_table()
    table = whole.head(_MOST_COEFFICIENTS)
    alone = study.generalized or study.experiment or study.spec.noise
    others = table[[]] if alone else study.comparison.estimates.drop(columns="reml")
    methods = [words.method(name) for name in others]
    values = np.column_stack([others.iloc[: len(table)], table[["estimate", "se", "lower", "upper"]]])
    cells = np.array([numbers(row, 2, se) for row, se in zip(values, table["se"], strict=True)]).T
    if alone and not _has_covariates(study):
        estimate, _, lower, upper = cells[:, 0]
        text = (
            f"The intercept is {estimate} on the {study.family.link} scale (95% interval {lower} to {upper})."
        )
        return [Paragraph(text)]
    if not _has_covariates(study):
        by_others = words.listed(f"{m} {cell[0]}" for m, cell in zip(methods, cells, strict=False))
        estimate, _, lower, upper = cells[-4:, 0]
        text = f"REML puts the mean at {estimate}, with a 95% interval from {lower} to {upper} ({by_others})."
        if study.comparison.moments is not None:
            text += f" Moments count every {study.row} alike, while likelihood counts levels more evenly."
        return [Paragraph(text)]
    estimate = "Estimate" if alone else "REML"
    columns = {"Coefficient": table.index, **dict(zip([*methods, estimate, "SE"], cells, strict=False))}
    columns["95% interval"] = words.ranges(*cells[-2:])
    if study.generalized:
        for name in table.filter(like="_ratio"):
            columns[words.capital(name.replace("_", " "))] = map(
                number, table[name].mask(table.index == "Intercept")
            )
        columns["z"] = numbers(table["t"], 3, 1)
        caption = (
            f"Fixed effects on the {study.family.link} scale, for given random effects, with Wald tests."
        )
    else:
        columns |= {"df": _df(table["df"]), "t": numbers(table["t"], 3, 1)}
        caption = f"Fixed effects. Errors and tests are {study.fit.method}'s, "
        caption += "with Satterthwaite's degrees of freedom."
    columns["p"] = map(words.p_value, table["p"])
    if study.term_tests is not None and study.term_tests["marginal"].any():
        caption += " Inside an interaction, a coefficient is the effect where its partners' columns are zero."
    if len(whole) > len(table):
        caption += f" These are the first {len(table)} of {len(whole):,}; fit.coef_table() has them all."
    blocks: list[Block] = [TextTable.of(caption, columns)]
    if (tests := study.term_tests) is None:
        blocks.append(Paragraph(f"There are no type III tests. {study.refused['anova']}"))
    elif len(tests):
        statistic = {"Chi-square": tests["F"] * tests["df_num"]} if study.generalized else {"F": tests["F"]}
        columns = {"Term": tests.index} | {name: numbers(own, 3, 1) for name, own in statistic.items()}
        columns["df"] = map(count, tests["df_num"])
        columns |= {} if study.generalized else {"Error df": _df(tests["df_den"])}
        columns["p"] = map(words.p_value, tests["p"])
        caption = f"Tests of each term. {findings.how_terms_are_tested(tests)}"
        if study.experiment and not study.generalized:
            explained = tests["F"] * tests["df_num"]
            columns["Partial eta²"] = numbers(explained / (explained + tests["df_den"]), 3, 1)
            caption += " Partial eta² is F df / (F df + error df)."
        blocks.append(TextTable.of(caption, columns))
    if len(table) > 2 and not study.experiment:
        chart = Chart("coefficients", "Fixed effects", partial(plots.coefficients, study.fit))
        blocks.append(Figure("Fixed effects with 95% intervals, each in its own units.", [chart]))
    return blocks


def _df(values: pd.Series) -> list[str]:
    return [f"{df:.1f}" if df < 1000 else count(df) for df in values]
