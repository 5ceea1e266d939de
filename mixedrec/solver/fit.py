"""From a problem to its estimates: iterative first, exact last."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
from tqdm import tqdm

from mixedrec.errors import ConvergenceError, MixedrecError
from mixedrec.solver import accuracy
from mixedrec.solver.choice import choose_solver
from mixedrec.solver.criterion import Criterion, Point, Probing
from mixedrec.solver.estimates import Estimates, estimates_at
from mixedrec.solver.newton import Descent, minimise
from mixedrec.solver.probes import log_determinant
from mixedrec.solver.problem import Problem
from mixedrec.solver.rows import Array
from mixedrec.solver.starts import may_have_rival_peak, moment_start, one_step_reach, other_starts
from mixedrec.solver.threads import blas_threads

# Newton decrements, each twice a squared distance in standard errors.
_CONVERGED = 1e-10
_ONE_CHEAP_STEP = 1e-5
_ONE_COSTLY_STEP = 1e-4
_STALLED_AT_OPTIMUM = 1e-5
_ONE_EXACT_STEP = 2e-3

_WANTED_LLF_SE = 0.05
_SECONDS_PER_PRODUCT_ENTRY = 1e-9
_RESTART_SECONDS = 0.004
_NO_RESIDUAL = 1e13
_MOST_ITERATIVE_SIGNAL = 1e11
_LARGE_ROWS = 20_000

Progress = Callable[[float], object] | None


def fit(
    problem: Problem,
    *,
    reml: bool = True,
    solver: str = "auto",
    start: Array | Point | None = None,
    seed: int = 0,
    search: bool = True,
) -> Estimates:
    """Maximise the likelihood.

    Parameters
    ----------
    solver : {"auto", "exact", "iterative"}
    start : ndarray or Point, optional
        A relative covariance G to start from, or the ``point`` of an iterative fit of the same problem.
    seed : int
        Seeds the iterative solver's probes.
    search : bool
        Whether to try other starts where the data could have a second peak.
    """
    with blas_threads(False), _progress(problem) as progress:
        solver = choose_solver(problem, solver)
        problem.check()
        run = _Run(problem, reml, seed, progress)
        try:
            if solver == "exact" or problem.coupling is None:
                return replace(run.exact(start, search), solver=solver)
            return run.iterative(start)
        except np.linalg.LinAlgError as error:
            raise _no_residual(problem) from error


@contextmanager
def _progress(problem: Problem) -> Iterator[Progress]:
    if problem.n_rows < _LARGE_ROWS:
        yield None
        return
    style = "Fitting: step {n}{postfix} [{elapsed}]"
    with tqdm(disable=None, delay=1, leave=False, bar_format=style) as bar:

        def show(decrement: float) -> None:
            bar.set_postfix_str(f"{np.sqrt(decrement / 2):.2g} standard errors to go", refresh=False)
            bar.update()

        yield show


def _no_residual(problem: Problem) -> MixedrecError:
    return MixedrecError(
        f"The fixed and random effects reproduce the response {problem.response} exactly, or to within "
        "rounding error: the residual variance is zero, so the likelihood has no maximum. Simplify the model."
    )


class _Run:
    def __init__(self, problem: Problem, reml: bool, seed: int, progress: Progress) -> None:
        self.problem, self.reml, self.seed, self.progress = problem, reml, seed, progress
        self.n_steps = 0

    def _descend(
        self, start: Array | Point, probing: Probing | None, tolerance: float, **options: Any
    ) -> Descent[Point]:
        problem = self.problem
        criterion = Criterion(problem, self.reml, probing)
        descent = minimise(
            criterion,
            start,
            problem.parameters,
            problem.level_weight,
            tolerance,
            on_step=self.progress,
            **options,
        )
        self.n_steps += descent.n_steps + 1
        return descent

    def _probing(self, count: int, tolerance: float) -> Probing:
        # A factor with few levels gains little from averaging, so it gets a probe for each level.
        counts = (f.n_levels if f.n_levels <= 32 else count for f in self.problem.factors)
        return Probing(tuple(counts), self.seed, tolerance)

    def _product_seconds(self) -> float:
        """A rough cost of one iterative evaluation, per column."""
        coupling = self.problem.coupling
        assert coupling is not None
        iterations = 10 if len(coupling.rest) == 1 else 60
        return iterations * (_SECONDS_PER_PRODUCT_ENTRY * coupling.n_entries + 2e-5)

    def _search(self, best: Descent[Point], tolerance: float) -> Descent[Point]:
        """Descend from other starts, and keep the lowest deviance."""
        peaks = [best.point] if best.converged else []
        for start in other_starts(self.problem, best.point.relative):
            with suppress(np.linalg.LinAlgError):
                other = self._descend(start, None, tolerance, known=peaks)
                assert other.point.deviance is not None and best.point.deviance is not None
                if other.converged:
                    peaks.append(other.point)
                if other.point.deviance < best.point.deviance - 1e-6:
                    best = other
        return best

    def exact(self, start: Array | Point | None, search: bool) -> Estimates:
        problem = self.problem
        if start is None:
            start = moment_start(problem)
        elif isinstance(start, Point):
            start = start.relative
        seconds = 0.0 if problem.coupling is None else problem.layout.seconds
        if seconds > _RESTART_SECONDS and seconds > 4 * problem.parameters.width * self._product_seconds():
            with suppress(ConvergenceError, np.linalg.LinAlgError):
                return self._exact_last(start)
        cheap = seconds + 2e-8 * sum(zz.size for zz in problem.sums.zz) < _RESTART_SECONDS
        tolerance = _ONE_CHEAP_STEP if cheap else _ONE_COSTLY_STEP
        descent = self._descend(start, None, tolerance)
        if search and cheap and (not descent.converged or may_have_rival_peak(descent.point)):
            descent = self._search(descent, tolerance)
        point, step = descent.point, descent.step
        converged = descent.converged or step.decrement < _STALLED_AT_OPTIMUM
        if point.relative.max() > _NO_RESIDUAL and not descent.converged:
            raise _no_residual(problem)
        # The last step needs no derivatives at its end.
        if converged and (step.at_boundary.any() or step.decrement > _CONVERGED):
            landed = point.criterion(step.landing())
            assert landed.deviance is not None and point.deviance is not None
            point = landed if landed.deviance < point.deviance + _STALLED_AT_OPTIMUM else point
        assert point.deviance is not None
        return estimates_at(point, point.deviance, 0.0, "exact", converged, self.n_steps)

    def _exact_last(self, start: Array) -> Estimates:
        """Come close with probes, so that one factorisation and one Newton step usually finish the fit."""
        near = self._descend(start, self._probing(2, 1e-3), one_step_reach(self.problem))
        near = self._descend(near.step.covariance(1), self._probing(16, 1e-4), 0.1)
        descent = self._descend(near.step.covariance(1), None, _ONE_EXACT_STEP)
        if not descent.converged:
            raise ConvergenceError("the exact steps stalled")
        assert descent.point.deviance is not None
        deviance = descent.point.deviance - descent.step.decrement / 2
        point = Criterion(self.problem, self.reml, self._probing(1, 1e-7))(descent.step.landing())
        return estimates_at(point, deviance, 0.0, "exact", True, self.n_steps)

    def iterative(self, start: Array | Point | None) -> Estimates:
        problem = self.problem
        affordable = int(0.2 / self._product_seconds())
        if start is None:
            rough = self._descend(moment_start(problem), self._probing(1, 1e-3), one_step_reach(problem))
            start = rough.step.covariance(1)
        if isinstance(start, Point):
            point = start.under(replace(start.criterion, reml=self.reml))
        else:
            first_probes = self._probing(int(np.clip(affordable // 8, 4, 16)), 1e-5)
            point = Criterion(problem, self.reml, first_probes)(start)
        probing, tolerance = point.criterion.probing, accuracy.LONGEST_LAST_STEP
        assert probing is not None
        while True:
            descent = self._descend(point, probing, tolerance)
            point, tolerance = descent.point, accuracy.last_step(descent)
            counts = accuracy.enough_probes(descent, probing.counts, 8 * affordable)
            if counts != probing.counts:
                probing = replace(probing, counts=counts)
                point = point.under(Criterion(problem, self.reml, probing))
            elif descent.step.decrement < tolerance or not descent.converged:
                break
        if (point.relative.diagonal() * problem.level_weight).max() > _MOST_ITERATIVE_SIGNAL:
            raise ConvergenceError(
                "The residual variance is zero, or too small beside the others for the iterative solver's "
                'precision. Try solver="exact", or a simpler model.'
            )
        # A faint variance asks for more than is promised, and may stall in the solves' noise on the way.
        if not descent.converged and descent.step.decrement > accuracy.decrement_for(accuracy.PROBE_ERROR):
            raise ConvergenceError(
                "The iterative solver did not reach an optimum: the data may not determine every variance. "
                'Try solver="exact", or a simpler model.'
            )
        if descent.step.decrement > tolerance / 100 or descent.step.at_boundary.any():
            point = point.criterion(descent.step.landing())
        del descent
        value, error = log_determinant(
            [point.system], self.seed, lambda _, e: e <= 2 * _WANTED_LLF_SE, int(np.clip(affordable, 8, 512))
        )
        # Unfinished solves, and the distance left to the exact optimum, also move the deviance.
        error = float(np.linalg.norm([error, point.df * probing.tolerance**2, accuracy.PROBE_ERROR**2]))
        return estimates_at(point, point.deviance_given(value), error / 2, "iterative", True, self.n_steps)
