"""The opening sentences. None claims a difference that lies within the noise."""

from __future__ import annotations

import pandas as pd

from mixedrec.errors import MixedrecError
from mixedrec.estimators.generalized.results import GLMMResults
from mixedrec.ratings import CrossValidation
from mixedrec.ratings.spread import larger_variance
from mixedrec.report import best, means, raters, taste, words
from mixedrec.report.content import Paragraph
from mixedrec.report.study import Study
from mixedrec.report.words import counted, number, numbers, percent

# A ranking counts as the same if it correlates this well and keeps this share of the top.
_SAME_ORDER, _SAME_TOP = 0.98, 0.8


def findings(study: Study) -> list[Paragraph]:
    effects = [] if study.spec.fixed.is_intercept else _fixed_effects(study)
    if study.experiment:
        found = [*effects, *means.findings(study), *means.spread_findings(study), _variation(study)]
    else:
        found = [*(best.findings(study) if study.additive else []), _variation(study), *effects]
    if study.validation is not None and not study.experiment:
        found += (_probabilities if study.generalized else _prediction)(study, study.validation)
    found += taste.finding(study)
    found += raters.finding(study) if study.additive else []
    found += scale_verdict(study) + _overdispersion(study)
    found.append(checks_verdict(study))
    if study.given is not None and study.given.method != study.fit.method:
        found.append(Paragraph("The fit that was given used ML.", "This report refits the model by REML."))
    if study.spec.noise:
        text = "The cross-checks and held-out errors are those of the same formula with equal noise."
        found.append(Paragraph(text, f"The residual SD has its own model, {study.spec.noise.formula}."))
    if not study.fit.converged:
        text = "Its estimates are not an optimum, so nothing below should be relied on."
        found.insert(0, Paragraph(text, f"The {study.fit.method} fit did not converge.", alert=True))
    if study.fit.is_singular:
        note = next(note for note in study.fit.notes if "singular" in note)
        found.append(Paragraph(note, "An estimate lies on the boundary."))
    return sorted(found, key=lambda finding: not finding.alert)


def _variation(study: Study) -> Paragraph:
    shares = study.fit.icc()
    whole = "the latent variance" if study.generalized else "the variance"
    whole += " left by the fixed effects" * (not study.spec.fixed.is_intercept)
    parts = [f"{percent(share)} lies between {study.noun(name)}s" for name, share in shares.items()]
    text = (
        f"Of {whole}, {words.listed([*parts, percent(study.variances['share'].iloc[-1]) + ' is residual'])}."
    )
    if study.experiment or not (study.intercepts and study.crossed):
        return Paragraph(text, "Where the variation lies.")
    user, item = study.main
    sds = [number(study.variances["sd"][name].iloc[0], 2) for name in study.main]
    spreads = words.listed(f"{sd} for {study.noun(name)}s" for sd, name in zip(sds, study.main, strict=True))
    where = f" on the {study.family.link} scale" * study.generalized
    text = f"The standard deviation{where} is {spreads}. {text}"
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


def _overdispersion(study: Study) -> list[Paragraph]:
    """A Poisson's tests and intervals rest on its variance, so the reader must hear if that fails."""
    if not isinstance(fit := study.fit, GLMMResults) or fit.family.name != "poisson":
        return []
    try:
        chisq, p, _ = fit.overdispersion()
    except MixedrecError as error:
        return [Paragraph(str(error), "Overdispersion was not tested.")]
    text = f"Against the negative binomial, chi-square is {chisq:.2f} (p {words.p_relation(p)})."
    if p >= 0.05:
        return [Paragraph(text, "There is no evidence of overdispersion.")]
    text += " The intervals and p-values here may be too small. Fit the family negative_binomial instead."
    return [Paragraph(text, "The counts vary more than a Poisson model allows.", alert=True)]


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


def _probabilities(study: Study, validation: CrossValidation) -> list[Paragraph]:
    if "glmm" not in (losses := validation.summary["log_loss"]):
        return []
    gain, se = validation.log_loss_gain("glmm", "mean")
    text = (
        f"On held-out {study.row}s its log loss is {number(losses['glmm'])}, against "
        f"{number(losses['mean'])} for knowing only {study.baseline}. Lower is better."
    )
    clear = gain > 2 * se and "mean" not in validation.tied
    how = "predicts better" if clear else "does not clearly predict better"
    return [Paragraph(text, f"The {study.model_name} {how} than the baseline.")]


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


def scale_verdict(study: Study) -> list[Paragraph]:
    """Ordered categories against numbers, if both models could be tested."""
    if (validation := study.scale_validation) is None:
        return []
    gain, se = validation.log_loss_gain("glmm", "reml")
    losses = numbers(validation.summary["log_loss"][["glmm", "reml"]], 4)
    text = (
        f"On held-out {study.row}s the ordinal model has a log loss of {losses[0]}, and the Gaussian model "
        f"{losses[1]} (difference {number(abs(gain), 2)}, standard error {number(se, 2)})."
    )
    how = "about equally good"
    if validation.winner is not None and abs(gain) > 2 * se:
        how = "better" if gain > 0 else "worse"
    lead = f"Taking the {study.row}s as ordered categories gives {how} probabilities"
    if (ranks := study.scale_ranks) is not None:
        top = max(min(study.top, len(ranks) // 3), 1)
        kept, correlation = int((ranks <= top).all(axis=1).sum()), ranks.corr().to_numpy()[0, 1]
        same = correlation >= _SAME_ORDER and kept >= _SAME_TOP * top
        lead += ", and much the same ranking" if same else ", and a somewhat different ranking"
        text += (
            f" Their rankings of {counted(len(ranks), study.noun(study.main[-1]))} correlate at "
            f"{correlation:.3f}, and share {kept} of the top {top}."
        )
    return [Paragraph(text + _sample(study), f"{lead}.")]


def _sample(study: Study) -> str:
    if study.scales is None or (n := len(study.scales.rows)) == study.description.n_rows:
        return ""
    whose = (
        ""
        if study.scales.sampled is None
        else f", all those of randomly chosen {study.noun(study.scales.sampled)}s"
    )
    what = "The rankings use" if study.generalized else "This uses"
    return f" {what} a sample of {counted(n, study.row)}{whose}."


def checks_verdict(study: Study) -> Paragraph:
    total, failed, skipped = len(study.checks), study.failed_checks, study.skipped_checks
    missing = f" Some could not be run. {' '.join(skipped)}" if skipped else ""
    if failed:
        text = f"Do not rely on these results until that is explained. Failed: {'; '.join(failed)}.{missing}"
        return Paragraph(text, f"{len(failed)} of {total} cross-checks failed.", alert=True)
    if not total:
        return Paragraph(" ".join(skipped), "No cross-check could be run.", alert=True)
    if skipped:
        return Paragraph(missing.strip(), f"The {total} cross-checks that ran passed.")
    other = "SciPy's" if study.generalized else "statsmodels'"
    text = f"Numbers reached by separate routes agree, {other} own code among them."
    return Paragraph(text, f"All {total} cross-checks passed.")
