"""Fits that stop early, for callers that need many of them and no log-likelihood."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from mixedrec.errors import ConvergenceError
from mixedrec.solver.criterion import Criterion, Point, Probing
from mixedrec.solver.estimates import Estimates, estimates_at
from mixedrec.solver.fit import fit
from mixedrec.solver.newton import Descent, minimise
from mixedrec.solver.problem import Problem
from mixedrec.solver.rows import Array
from mixedrec.solver.starts import moment_start, one_step_reach
from mixedrec.solver.threads import blas_threads

# Within 0.01 standard errors of each optimum, far below the Monte Carlo error of any bootstrap interval.
_REFIT_DECREMENT = 2e-4
_COSTLY_FACTORISATION = 0.004
_MANY_ROWS, _MANY_LEVELS = 20_000, 300


def _descend(criterion: Criterion, start: Array, decrement: float) -> Descent[Point] | None:
    problem = criterion.problem
    with suppress(ConvergenceError, np.linalg.LinAlgError):
        descent = minimise(criterion, start, problem.parameters, problem.level_weight, decrement)
        return descent if descent.converged else None
    return None


def refit(problem: Problem, earlier: Estimates) -> Estimates:
    """Fit a response that was simulated from ``earlier``, on the same design."""
    reml, solver = earlier.reml, "exact" if earlier.probing is None else "iterative"
    if problem.coupling is not None and (solver != "exact" or problem.layout.seconds > _COSTLY_FACTORISATION):
        return fit(problem, reml=reml, solver=solver, start=earlier.relative, search=False)
    criterion = Criterion(problem, reml)
    if (descent := _descend(criterion, earlier.relative, _REFIT_DECREMENT)) is None:
        return fit(problem, reml=reml, solver=solver)
    point = criterion(descent.step.landing()) if descent.step.at_boundary.any() else descent.point
    return estimates_at(point, np.nan, np.nan, solver, True, descent.n_steps)


def fit_for_prediction(problem: Problem, reml: bool, solver: str, seed: int) -> Estimates:
    """Fit as closely as predictions need. They are flat in the variances of two large sets of intercepts.

    The start comes from the problem's own rows, since in cross-validation any other has seen the test rows.
    """
    large = [factor.width == 1 and factor.n_levels >= _MANY_LEVELS for factor in problem.factors]
    if (
        solver == "auto"
        and problem.n_rows >= _MANY_ROWS
        and large == [True, True]
        and problem.grouped == [0, 1]
    ):
        problem.check()
        criterion = Criterion(problem, reml, Probing((2, 2), seed, 1e-4))
        with blas_threads(False):
            descent = _descend(criterion, moment_start(problem), one_step_reach(problem) / 8)
            if descent is not None:
                point = criterion(descent.step.landing())
                return estimates_at(point, np.nan, np.nan, "iterative", True, 0)
    return fit(problem, reml=reml, solver=solver, seed=seed)
