"""Each estimator's predictions for the test rows of one fold."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from mixedrec import estimators
from mixedrec.errors import ConvergenceError, MixedrecError
from mixedrec.estimators.predictor import linear_predictor
from mixedrec.formula import Spec, parse, quote
from mixedrec.ratings.factors import is_intercept
from mixedrec.ratings.splits import Fold
from mixedrec.solver.criterion import Criterion, Probing
from mixedrec.solver.estimates import estimates_at
from mixedrec.solver.fit import fit
from mixedrec.solver.moments import fit_moments
from mixedrec.solver.newton import minimise
from mixedrec.solver.posterior import Posterior
from mixedrec.solver.problem import Problem
from mixedrec.solver.rows import Array
from mixedrec.solver.starts import moment_start
from mixedrec.solver.threads import blas_threads

_MANY_ROWS = 20_000
_MANY_LEVELS = 300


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


def predict_likelihood(fold: Fold, reml: bool, solver: str, seed: int) -> tuple[Array, Array]:
    """Return the predictions, and the standard deviations of new observations about them."""
    problem = fold.problem
    posterior = _quick_fit(problem, reml, seed) if solver == "auto" else None
    posterior = posterior or Posterior(problem, fit(problem, reml=reml, solver=solver, seed=seed))
    found, weights = posterior.estimates, 1.0 if fold.test.weights is None else fold.test.weights
    variance = posterior.prediction_variance(fold.test) + found.scale / weights
    return _predict(fold, found.beta, found.effects), np.sqrt(variance)


def _predict(fold: Fold, kept_beta: Array, effects: Sequence[Array]) -> Array:
    beta = np.zeros(fold.test.x.shape[1])
    beta[fold.problem.scaling.kept] = kept_beta
    return linear_predictor(fold.test, beta, effects)


def _quick_fit(problem: Problem, reml: bool, seed: int) -> Posterior | None:
    """Fit two large sets of intercepts as closely as predictions need, without the log-likelihood.

    Predictions are flat in the variances near the optimum. The start comes from this fold's own rows, since
    another fold's estimates have seen the test rows.
    """
    large = [factor.width == 1 and factor.n_levels >= _MANY_LEVELS for factor in problem.factors]
    if problem.n_rows < _MANY_ROWS or large != [True, True] or len(problem.grouped) < 2:
        return None
    problem.check()
    criterion = Criterion(problem, reml, Probing((2, 2), seed, 1e-4))
    with blas_threads(False), suppress(ConvergenceError, np.linalg.LinAlgError):
        descent = minimise(criterion, moment_start(problem), problem.parameters, problem.level_weight, 1.0)
        if descent.converged:
            point = criterion(descent.step.landing())
            posterior = Posterior(problem, estimates_at(point, np.nan, np.nan, "iterative", True, 0))
            posterior.point = point
            return posterior
    return None
