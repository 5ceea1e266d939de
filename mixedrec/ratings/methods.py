"""Each estimator's predictions for the test rows of one fold."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from mixedrec import estimators
from mixedrec.errors import MixedrecError
from mixedrec.estimators.error_sources import fixed_loadings, variance_errors
from mixedrec.estimators.predictor import linear_predictor
from mixedrec.estimators.uncertainty import Margin
from mixedrec.formula import Spec, parse, quote
from mixedrec.inference.contrasts import tester_for
from mixedrec.inference.fit import MixedFit
from mixedrec.ratings.factors import is_intercept
from mixedrec.ratings.splits import Fold
from mixedrec.solver import Array, fit_for_prediction, fit_moments

# With more levels in every factor, allowing for the variances' errors adds under 0.6 points of coverage,
# which does not repay its cost in each fold.
_FEW_LEVELS = 50


def why_not(method: str, spec: Spec) -> str | None:
    """Say why a method cannot fit the formula, if that is plain from the formula alone."""
    for factor in spec.random if method in ("moments", "ols") else ():
        if not is_intercept(factor):
            return f"It fits one effect per level, and {factor.name} has a random slope."
        if method == "ols" and len(factor.keys) != 1:
            return f"Least squares cannot separate {factor.name} from the factors that it is nested in."
    return None


def least_squares_formula(spec: Spec) -> str:
    """Return the formula with dummies in place of the random intercepts."""
    parsed = parse(str(spec.formula))
    keys = (factor.keys[0] for factor in spec.random)
    dummies = (f"C({quote(key.columns[0]) if key.code is None else key.name})" for key in keys)
    return f"{parsed.response} ~ {parsed.fixed} + {' + '.join(dummies)}"


def predict_mean(fold: Fold) -> Array:
    return np.full(len(fold.test), np.average(fold.train.y, weights=fold.train.weights))


def predict_moments(fold: Fold) -> Array:
    found = fit_moments(fold.problem)
    return _predict(fold, found.beta, [effects[:, None] for effects in found.effects])


def predict_least_squares(fold: Fold, env: Any) -> Array:
    formula = least_squares_formula(fold.design.spec)
    found = estimators.ols(formula, fold.train_table, weights=fold.train.weights, eval_env=env).fit()
    predicted = np.asarray(found.predict(fold.test_table, unseen="mean"))
    if not np.isfinite(predicted).all():
        raise MixedrecError("Least squares has no prediction for some test rows.")
    return predicted


def predict_likelihood(fold: Fold, reml: bool, solver: str, seed: int) -> tuple[Array, Margin]:
    """Return the predictions, and the margins of new observations about them."""
    problem, test = fold.problem, fold.test
    found = fit_for_prediction(problem, reml, solver, seed)
    fit = MixedFit(fold.design, problem, found)
    linear = _predict(fold, found.beta, found.effects)
    variance = fit.posterior.prediction_variance(test) + fit.family.noise_variance(linear, test.weights)
    margin = Margin(variance)
    if min(factor.n_levels for factor in problem.factors) <= _FEW_LEVELS:
        errors = variance_errors(fit, tester_for(fit, "satterthwaite"))
        loadings = fixed_loadings(fit, test)
        (margin,) = errors.margins(test, loadings, [variance], found.covariances, problem.sums.counts)
    return fit.family.mean(linear), margin


def _predict(fold: Fold, kept_beta: Array, effects: Sequence[Array]) -> Array:
    beta = np.zeros(fold.test.x.shape[1])
    beta[fold.problem.scaling.kept] = kept_beta
    return linear_predictor(fold.test, beta, effects)
