"""Questions about a slightly different model, which a fit answers for less than a new one would cost."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from mixedrec.errors import ConvergenceError
from mixedrec.solver.inverse.choice import choose_solver
from mixedrec.solver.likelihood import accuracy
from mixedrec.solver.likelihood.criterion import Criterion, Point
from mixedrec.solver.likelihood.driver import optimise
from mixedrec.solver.likelihood.estimates import Estimates, estimates_at
from mixedrec.solver.likelihood.fit import fit_gaussian
from mixedrec.solver.linalg.blocks import inner
from mixedrec.solver.parallel.threads import blas_threads
from mixedrec.solver.problem.identifiability import agreeing_factor, check_identified
from mixedrec.solver.problem.problem import Problem
from mixedrec.solver.rows import Array

# From here on a standard error is so small that the quick schedule, which errs by a part of one, will do.
_VERY_MANY_ROWS = 200_000


def fit_from_nearby(problem: Problem, reml: bool, ratios: Sequence[Array]) -> Estimates:
    """Fit rows much like those whose covariances over the residual variance were `ratios`.

    The result may lack a log-likelihood.
    """
    with blas_threads(False):
        quick = accuracy.for_prediction(problem, 0) if problem.n_rows >= _VERY_MANY_ROWS else None
        solver = "iterative" if quick else choose_solver(problem, "auto")
        if solver == "iterative" and agreeing_factor(problem) is None:
            check_identified(problem)
            schedule = quick or accuracy.from_nearby(accuracy.iterative_schedule(problem, 0))
            start = problem.parameters.pack(problem.to_relative(ratios))
            with suppress(ConvergenceError, np.linalg.LinAlgError):
                if (found := optimise(Criterion(problem, reml), start, schedule)).converged:
                    return estimates_at(found.point, np.nan, np.nan, solver, True, found.n_steps)
    return fit_gaussian(problem, reml=reml)


def added_covariate_z(point: Point, factor: int, values: Array) -> float:
    """Return the z of a further covariate with one value for each level of a factor of intercepts.

    The variances stay as they are at `point`. NaN if the fixed columns already span the covariate.
    """
    solution = point.solution
    directions: list[Array] = [np.empty((*scores.shape[:2], 0)) for scores in solution.residual_scores]
    directions[factor] = own = values[:, None, None]
    with blas_threads(False):
        whole = solution.system.gram(directions, 1e-3).item()
    left = whole - np.square(inner(own, solution.fixed_scores[factor])).sum()
    score = inner(own, solution.residual_scores[factor]).item()
    return float(score / np.sqrt(point.scale * left)) if left > 1e-3 * whole else np.nan
