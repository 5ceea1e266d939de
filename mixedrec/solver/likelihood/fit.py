"""From a Gaussian problem to its estimates."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from mixedrec.errors import ConvergenceError, MixedrecError
from mixedrec.solver.inverse.choice import choose_solver
from mixedrec.solver.likelihood import accuracy
from mixedrec.solver.likelihood.accuracy import Accuracy
from mixedrec.solver.likelihood.criterion import Criterion, Point
from mixedrec.solver.likelihood.difference import deviance_difference, sampled_deviance
from mixedrec.solver.likelihood.driver import Optimum, Progress, optimise, optimise_by_first, shown_progress
from mixedrec.solver.likelihood.estimates import Estimates, estimates_at
from mixedrec.solver.likelihood.starts import moment_start, other_starts
from mixedrec.solver.parallel.threads import blas_threads
from mixedrec.solver.problem.identifiability import agreeing_factor, check_identified
from mixedrec.solver.problem.problem import Problem
from mixedrec.solver.rows import Array, Rows

# Ratios of a variance to the residual's, and to the noise in a level's mean, beyond which digits run out.
_NO_RESIDUAL = 1e13
_MOST_ITERATIVE_SIGNAL = 1e11
# The share of the response's variance that stands for no noise at all, where all rows of a level agree.
_PERFECT_AGREEMENT = 1e-8
_LEAST_GAIN = 1e-6


class _NoResidualError(MixedrecError):
    """The likelihood grows without limit as the residual variance falls."""


def fit_gaussian(
    problem: Problem,
    *,
    reml: bool = True,
    solver: str = "auto",
    start: Array | Estimates | None = None,
    seed: int = 0,
    search: bool = True,
) -> Estimates:
    """Maximise the likelihood.

    Parameters
    ----------
    solver : {"auto", "exact", "iterative"}
    start : ndarray or Estimates, optional
        A relative covariance G to start from, or an earlier fit of the same problem.
    seed : int
        Seeds the iterative solver's probes.
    search : bool
        Whether to try other starts where the data could have a second peak.
    """
    with blas_threads(False), shown_progress(problem) as progress:
        solver = choose_solver(problem, solver)
        check_identified(problem)
        criterion = Criterion(problem, reml)
        if (agreeing := agreeing_factor(problem)) is not None:
            varying = np.arange(problem.parameters.width) == problem.parameters.factors[agreeing].start
            return _fit_without_noise(criterion, solver, varying, seed)
        try:
            return _fit(criterion, solver, start, seed, search, progress)
        except (np.linalg.LinAlgError, _NoResidualError) as error:
            # Raters who differ only by a constant leave no noise, yet each factor's variance has an estimate.
            # A measurement that is so exact was more likely computed from the factors, and is refused.
            if 1 < len(problem.factors) == problem.parameters.width and not problem.rows.sum(_off_scale):
                return _fit_without_noise(criterion, solver, np.ones(len(problem.factors), bool), seed)
            raise _no_residual(problem) from error


def _off_scale(rows: Rows) -> bool:
    """Whether any response is not a score in whole or half points."""
    return bool((rows.y % 0.5).any())


def _fit_without_noise(criterion: Criterion, solver: str, varying: np.ndarray, seed: int) -> Estimates:
    """Hold the residual variance at a negligible value, and start with the effects that are ``varying``."""
    problem = criterion.problem
    held = replace(criterion, held_scale=_PERFECT_AGREEMENT / problem.n_rows)
    try:
        return _fit(held, solver, np.diag(varying / _PERFECT_AGREEMENT), seed, False, None)
    except np.linalg.LinAlgError as error:
        raise _no_residual(problem) from error


def refit(problem: Problem, earlier: Estimates) -> Estimates:
    """Fit a response that was simulated from ``earlier``, on the same design, without a log-likelihood."""
    reml, solver = earlier.reml, "exact" if earlier.probing is None else "iterative"
    if problem.coupling is not None and (
        solver != "exact" or problem.layout.seconds > accuracy.CHEAP_SECONDS
    ):
        return fit_gaussian(problem, reml=reml, solver=solver, start=earlier.relative, search=False)
    found = _quick_fit(Criterion(problem, reml), earlier.relative, accuracy.FOR_A_REFIT, solver)
    return found or fit_gaussian(problem, reml=reml, solver=solver)


def fit_for_prediction(problem: Problem, reml: bool, solver: str, seed: int) -> Estimates:
    """Fit as closely as predictions need, without a log-likelihood.

    The start comes from the problem's own rows, since in cross-validation any other has seen the test rows.
    """
    found = None
    if solver == "auto" and (quick := accuracy.for_prediction(problem, seed)):
        check_identified(problem)
        with blas_threads(False):
            found = _quick_fit(Criterion(problem, reml), moment_start(problem), quick, "iterative")
    return found or fit_gaussian(problem, reml=reml, solver=solver, seed=seed)


def _quick_fit(criterion: Criterion, start: Array, schedule: Accuracy, solver: str) -> Estimates | None:
    with suppress(ConvergenceError, np.linalg.LinAlgError):
        if (found := optimise(criterion, criterion.parameters.pack(start), schedule)).converged:
            return estimates_at(found.point, np.nan, np.nan, solver, True, found.n_steps)
    return None


def _fit(
    criterion: Criterion,
    solver: str,
    start: Array | Estimates | None,
    seed: int,
    search: bool,
    progress: Progress,
) -> Estimates:
    problem, pack = criterion.problem, criterion.parameters.pack
    iterative = solver == "iterative" and problem.coupling is not None
    schedules = (
        [accuracy.iterative_schedule(problem, seed)] if iterative else accuracy.exact_schedules(problem, seed)
    )
    first: Array | Point
    if isinstance(start, Estimates):
        first = start.point if iterative and start.point else pack(start.relative)
    else:
        first = pack(moment_start(problem) if start is None else start)
    if iterative and start is not None:
        schedules = [
            accuracy.from_nearby(schedules[0], start.probing if isinstance(start, Estimates) else None)
        ]
    best, schedule = optimise_by_first(schedules, criterion, first, progress)
    signal = (best.point.relative.diagonal() * problem.level_weight).max()
    if iterative and signal > _MOST_ITERATIVE_SIGNAL and criterion.held_scale is None:
        raise ConvergenceError(
            "The residual variance is zero, or too small beside the others for the iterative solver's "
            'precision. Try solver="exact", or a simpler model.'
        )
    if search:
        best = _search(criterion, best, schedule, not iterative and accuracy.is_cheap(problem), progress)
    if iterative:
        require_converged(best)
    elif best.point.relative.max() > _NO_RESIDUAL and not best.descent.converged:
        raise _no_residual(problem)
    point, deviance, error, converged, n_steps = best.point, best.deviance, 0.0, best.converged, best.n_steps
    del best
    if criterion.held_scale is not None:
        deviance = np.nan  # it has no minimum
    elif deviance is None:
        deviance, error = sampled_deviance(point, seed)
    return estimates_at(point, deviance, error / 2, solver, converged, n_steps)


def require_converged(optimum: Optimum) -> None:
    if not optimum.converged:
        raise ConvergenceError(
            "The iterative solver did not reach an optimum: the data may not determine every variance. "
            'Try solver="exact", or a simpler model.'
        )


def _search(
    criterion: Criterion, best: Optimum[Point], schedule: Accuracy, widely: bool, progress: Progress
) -> Optimum[Point]:
    """Descend from other starts, and keep the lowest deviance."""
    peaks, n_steps = [best.descent.point] * best.converged, best.n_steps
    for start in other_starts(best.descent.point, widely, stalled=not best.descent.converged):
        with suppress(ConvergenceError, np.linalg.LinAlgError):
            other = optimise(criterion, criterion.parameters.pack(start), schedule, progress, peaks)
            n_steps += other.n_steps
            peaks += [other.descent.point] * other.converged
            if other.deviance is not None and best.deviance is not None:
                better = other.deviance < best.deviance - _LEAST_GAIN
            else:
                gain, error = deviance_difference(best.point, other.point) if other.converged else (0, 0)
                better = gain > error
            best = other if better else best
    return replace(best, n_steps=n_steps)


def _no_residual(problem: Problem) -> MixedrecError:
    return _NoResidualError(
        f"The fixed and random effects reproduce the response {problem.response} exactly, or to within "
        "rounding error: the residual variance is zero, so the likelihood has no maximum. Simplify the model."
    )
