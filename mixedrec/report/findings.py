"""The opening sentences. None claims a difference that lies within the noise."""

from __future__ import annotations

import pandas as pd

from mixedrec.ratings import CrossValidation
from mixedrec.ratings.spread import larger_variance
from mixedrec.report import words
from mixedrec.report.content import Paragraph
from mixedrec.report.study import Study
from mixedrec.report.words import number, percent


def findings(study: Study) -> list[Paragraph]:
    found = [_variation(study)]
    if not study.spec.fixed.is_intercept:
        found += _fixed_effects(study)
    if study.validation is not None:
        found += _prediction(study, study.validation)
    found.append(checks_verdict(study))
    if not study.fit.converged:
        text = "Its estimates are not an optimum, so nothing below should be relied on."
        found.insert(0, Paragraph(text, "The REML fit did not converge.", alert=True))
    if study.fit.is_singular:
        found.append(Paragraph(study.fit.singular_note, "An estimate lies on the boundary."))
    return sorted(found, key=lambda finding: not finding.alert)


def _variation(study: Study) -> Paragraph:
    shares = study.fit.icc()
    whole = "the variance" if study.spec.fixed.is_intercept else "the variance left by the fixed effects"
    parts = [f"{percent(share)} lies between {study.noun(name)}s" for name, share in shares.items()]
    text = (
        f"Of {whole}, {words.listed([*parts, percent(study.variances['share'].iloc[-1]) + ' is residual'])}."
    )
    if not (study.intercepts and study.crossed):
        return Paragraph(text, "Where the variation lies.")
    user, item = study.main
    sds = [number(study.variances["sd"][name].iloc[0], 2) for name in study.main]
    spreads = words.listed(f"{sd} for {study.noun(name)}s" for sd, name in zip(sds, study.main, strict=True))
    text = f"The standard deviation is {spreads}. {text}"
    if (larger := larger_variance(study.limits, user, item)) is None:
        lead = f"These data cannot say whether {study.noun(user)}s or {study.noun(item)}s vary more."
    else:
        more, less = study.noun(larger), study.noun(user if larger == item else item)
        the = "the " * more.endswith(" level")  # A column's name keeps its case.
        lead = words.capital(f"{the}{more}s vary more than {the}{less}s.")
    return Paragraph(text, lead)


def _fixed_effects(study: Study) -> list[Paragraph]:
    if study.term_tests is None or (tests := study.term_tests.dropna(subset="p")).empty:
        return []
    clear = tests.index[tests["p"] < 0.05]
    names = [f"{name} (p {words.p_relation(tests['p'][name])})" for name in clear[:6]]
    names += [f"{len(clear) - 6} more"] * (len(clear) > 6)
    text = f"There is evidence of an effect of {words.listed(names)}" if names else "No term reaches p < 0.05"
    text += ", and not of the other terms. " if 0 < len(clear) < len(tests) else ". "
    if untested := list(study.term_tests.index.difference(tests.index)):
        text += f"The data allow no test of {words.listed(untested)}. "
    text += how_terms_are_tested(tests) + " No p is corrected for the number of tests." * (len(tests) > 1)
    return [Paragraph(text, "Fixed effects.")]


def how_terms_are_tested(tests: pd.DataFrame) -> str:
    if not tests["marginal"].any():
        return "The tests are type III."
    return (
        "A term inside an interaction is tested on its marginal means, which average over the other factors "
        "and hold covariates at their means. The other tests are type III."
    )


def _prediction(study: Study, validation: CrossValidation) -> list[Paragraph]:
    rmse = validation.summary["rmse"]
    if len(rmse) < 2:
        return []
    method = "reml" if "reml" in rmse else rmse.drop("mean").idxmin()
    text = f"On held-out {study.row}s, {words.method(method, False)} has a root mean squared error (RMSE) of "
    text += f"{number(rmse[method])}, against {number(rmse['mean'])} for always guessing the mean"
    # Both errors are paired with the best method's, so their sum bounds that of this difference.
    noise = 2 * validation.summary["rmse_diff_se"][["mean", method]].sum()
    if "mean" in validation.tied or rmse["mean"] - rmse[method] <= noise:
        how = Paragraph(f"{text}.", "The model does not clearly predict better than the mean.")
    else:
        gain = percent(1 - rmse[method] / rmse["mean"])
        how = Paragraph(f"{text}.", f"The model cuts prediction error by {gain}.")
    return [how, holdout_verdict(validation)] if {"moments", "ols"} & set(rmse.index) else [how]


def holdout_verdict(validation: CrossValidation) -> Paragraph:
    summary, winner = validation.summary.sort_values("rmse"), validation.winner
    if winner is None:
        tied = words.listed(words.method(name, False) for name in validation.tied)
        return Paragraph(
            f"The held-out errors of {tied} are within noise of each other.", "No estimator wins."
        )
    rival = summary.drop(["ml", "reml"] if winner in ("ml", "reml") else winner, errors="ignore").index[0]
    gap, se = summary.loc[rival, ["rmse_diff", "rmse_diff_se"]]
    text = f"The nearest rival, {words.method(rival, False)}, has an RMSE higher by {number(gap, 2)} "
    text += f"(standard error {number(se, 2)})."
    if winner == "reml" and "ml" in validation.tied:
        text += " ML is as good as REML."
    return Paragraph(text, f"Held-out error is lowest with {words.method(winner, False)}.")


def checks_verdict(study: Study) -> Paragraph:
    total, failed, skipped = len(study.comparison.checks), study.failed_checks, study.skipped_checks
    missing = f" Some could not be run. {' '.join(skipped)}" if skipped else ""
    if failed:
        text = f"Do not rely on these results until that is explained. Failed: {'; '.join(failed)}.{missing}"
        return Paragraph(text, f"{len(failed)} of {total} cross-checks failed.", alert=True)
    if not total:
        return Paragraph(" ".join(skipped), "No cross-check could be run.", alert=True)
    if skipped:
        return Paragraph(missing.strip(), f"The {total} cross-checks that ran passed.")
    text = "Numbers reached by separate routes agree, statsmodels' own code among them."
    return Paragraph(text, f"All {total} cross-checks passed.")
