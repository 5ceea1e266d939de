"""Each estimator's predictions for the test rows of one fold."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from mixedrec.errors import MixedrecError
from mixedrec.estimators.dummies.numbering import Numbering
from mixedrec.estimators.dummies.predictor import DummyPredictor
from mixedrec.estimators.dummies.solution import solve_dummies
from mixedrec.estimators.error_sources import fixed_loadings, variance_errors
from mixedrec.estimators.generalized.families import FamilyChoice
from mixedrec.estimators.latent.model import why_not_latent
from mixedrec.estimators.latent.results import LatentResults
from mixedrec.estimators.noise import RowNoise
from mixedrec.estimators.predictor import linear_predictor
from mixedrec.estimators.uncertainty import Margin
from mixedrec.formula import Design, NoiseSpec, Spec, build_dummy_design, parse, quote
from mixedrec.inference.contrasts import tester_for
from mixedrec.inference.fit import MixedFit
from mixedrec.inference.noise import NoisyFit
from mixedrec.ratings.factors import is_intercept
from mixedrec.ratings.forecasts import Forecast, family_chances, normal_chances
from mixedrec.ratings.splits import Fold
from mixedrec.solver import (
    Array,
    Binomial,
    Discrete,
    NegativeBinomial,
    Poisson,
    Posterior,
    Problem,
    distinct_columns,
    fit_for_prediction,
    fit_generalized,
    fit_latent,
    fit_moments,
    fit_noise,
)

# With more levels in every factor, allowing for the variances' errors adds under 0.6 points of coverage,
# which does not repay its cost in each fold.
_FEW_LEVELS = 50


def why_not(method: str, design: Design) -> str | None:
    """Say why a method cannot fit the formula, if that is plain from the formula alone."""
    spec, coding = design.spec, design.spec.response_coding
    if method == "glmm" and coding.kind == "number":
        return 'It needs a family, such as family="ordinal".'
    if (
        method not in ("mean", "glmm")
        and coding.kind != "number"
        and (spec.offsets.width or not coding.values)
    ):
        return "It has no link, so it cannot fit counts, trials, or an offset on the link scale."
    if method not in ("mean", "glmm") and coding.kind != "number" and design.rows.weights is not None:
        return "It would take the weights as precisions, and with a family they count repeats of a row."
    for factor in spec.random if method in ("moments", "ols") else ():
        if factor.is_sparse:
            return f"It fits one effect per level, and {factor.name} gives a row several effects."
        if not is_intercept(factor):
            return f"It fits one effect per level, and {factor.name} has a random slope."
        if method == "ols" and len(factor.keys) != 1:
            return f"Least squares cannot separate {factor.name} from the factors that it is nested in."
    return why_not_latent(spec, design.rows) if method == "latent" else None


def least_squares_formula(spec: Spec) -> str:
    """Return the formula with dummies in place of the random intercepts."""
    parsed = parse(str(spec.formula))
    keys = (factor.keys[0] for factor in spec.random)
    dummies = (f"C({quote(key.columns[0]) if key.code is None else key.name})" for key in keys)
    return f"{parsed.response} ~ {parsed.fixed} + {' + '.join(dummies)}"


def predict_mean(fold: Fold) -> Forecast:
    """Forecast every row alike: by the training rows' shares of the categories, or their mean and spread."""
    train, test, categories = fold.train, fold.test, fold.categories
    if categories is None and fold.design.spec.response_coding.kind != "number":
        return _common_rate(fold)
    mean = np.full(len(test), np.average(train.y, weights=train.weights))
    if categories is None:
        variance = np.mean((train.y - mean[0]) ** 2 * (1 if train.weights is None else train.weights))
        variances = np.full(len(test), variance) / (1 if test.weights is None else test.weights)
        return Forecast(mean, normal_chances(mean, variances, None))
    totals = np.bincount(categories.searchsorted(train.y), train.weights, len(categories))
    with np.errstate(divide="ignore"):
        logs = np.log(totals / totals.sum())
    return Forecast(mean, lambda y, at: logs[categories.searchsorted(y)])


def _common_rate(fold: Fold) -> Forecast:
    """Forecast trials by the overall share, and counts by the overall rate and its overdispersion."""
    train, test = fold.train, fold.test
    family: Discrete = Binomial()
    if train.trials is not None:
        share = np.average(train.y, weights=train.trials * (1 if train.weights is None else train.weights))
        linear = np.full(len(test), special.logit(np.clip(share, 1e-12, 1 - 1e-12)))
    else:
        exposure, ahead = (np.zeros(len(r)) if r.offset is None else r.offset for r in (train, test))
        average = partial(np.average, weights=train.weights)
        rate = max(average(train.y), 1e-12) / average(np.exp(exposure))
        expected, linear = rate * np.exp(exposure), np.log(rate) + ahead
        excess = average((train.y - expected) ** 2 - expected) / average(expected**2)
        family = NegativeBinomial(dispersion=1 / excess) if excess > 1e-6 else Poisson()
    return Forecast(family.mean(linear), family_chances(family, linear, np.zeros(len(test)), test))


def predict_moments(fold: Fold) -> Forecast:
    found = fit_moments(fold.problem)
    return Forecast(_predict(fold, fold.problem, found.beta, [effects[:, None] for effects in found.effects]))


def predict_least_squares(fold: Fold, env: Any) -> Forecast:
    formula = least_squares_formula(fold.design.spec)
    design = build_dummy_design(formula, fold.train_table, weights=fold.train.weights, env=env)
    numbering = Numbering(design.spec.fixed)
    found = DummyPredictor.of(design.spec, numbering, solve_dummies(numbering, design.rows), design.rows)
    predicted = np.asarray(found.predict(fold.test_table, unseen="mean"))
    if not np.isfinite(predicted).all():
        raise MixedrecError("Least squares has no prediction for some test rows.")
    return Forecast(predicted)


def predict_likelihood(fold: Fold, reml: bool, solver: str, seed: int) -> Forecast:
    problem, test = fold.problem, fold.test
    if fold.design.spec.noise is None:
        fit, unequal = MixedFit(fold.design, problem, fit_for_prediction(problem, reml, solver, seed)), None
    else:
        fit, unequal = _fit_with_noise(fold, fold.design.spec.noise, reml, solver, seed)
    found = fit.estimates
    linear = _predict(fold, problem, found.beta, found.effects)
    rough = found.probing is not None and unequal is None and test.weights is None
    variance = (Posterior(problem, found, beside_noise=True) if rough else fit.posterior).prediction_variance(
        test
    )
    variance += fit.family.noise_variance(linear, test.weights) if unequal is None else unequal.typical
    margin = Margin(variance)
    if min(factor.n_levels for factor in problem.factors) <= _FEW_LEVELS:
        errors = variance_errors(fit, tester_for(fit, "satterthwaite"))
        loadings = fixed_loadings(fit, test)
        (margin,) = errors.margins(test, loadings, [variance], found.covariances, problem.sums.counts)
    if unequal is not None:
        margin, variance = unequal.widened(margin), variance + (unequal.expected - unequal.typical)
    return Forecast(linear, normal_chances(linear, variance, fold.categories), margin.half_width)


def _fit_with_noise(
    fold: Fold, spec: NoiseSpec, reml: bool, solver: str, seed: int
) -> tuple[MixedFit, RowNoise]:
    """Also return the noise of the test rows. A category without training rows takes the reference's."""
    x = spec.columns.matrix(fold.design.table)
    x = x[:, distinct_columns(x[fold.train_at])]
    found = fit_noise(fold.problem, x[fold.train_at], spec.factor, reml=reml, solver=solver, seed=seed)
    noise = RowNoise.of(found.noise, x[fold.test_at], spec.codes(fold.test), fold.test.weights)
    return NoisyFit.of(fold.design, found), noise


def predict_latent(fold: Fold, seed: int) -> Forecast:
    found, test = fit_latent(fold.problem, fold.train, seed=seed), fold.test
    fit = LatentResults(fold.design, fold.problem, found)
    linear = fit.record.predictor.linear(test)
    variance = fit.prediction_variance(test) + fit.family.noise_variance(linear, test.weights)
    margin = Margin(variance, stretch=found.taste.stretch)
    return Forecast(linear, normal_chances(linear, variance, fold.categories), margin.half_width)


def predict_generalized(fold: Fold, family: FamilyChoice, solver: str, seed: int) -> Forecast:
    problem = Problem(fold.train, fold.factors, fold.design.spec.response, linked=True)
    found = fit_generalized(problem, family.start(problem), solver=solver, seed=seed, quick=True)
    linear = _predict(fold, problem, found.beta, found.effects)
    variance = Posterior(found.working, found).prediction_variance(fold.test)
    mean = found.family.mean(linear, variance)
    return Forecast(mean, family_chances(found.family, linear, variance, fold.test))


def _predict(fold: Fold, problem: Problem, kept_beta: Array, effects: Sequence[Array]) -> Array:
    beta = np.zeros(fold.test.x.shape[1])
    beta[problem.scaling.kept] = kept_beta
    return linear_predictor(fold.test, beta, effects)
