"""The one driver: it takes any likelihood to its optimum, by the stages of an `Accuracy`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from mixedrec.errors import ConvergenceError
from mixedrec.progress import progress_bar
from mixedrec.solver.inverse.system import Probing
from mixedrec.solver.likelihood.accuracy import (
    ONE_CHEAP_STEP,
    PROBE_ERROR,
    Accuracy,
    decrement_for,
    enough_probes,
    last_step,
)
from mixedrec.solver.likelihood.newton import Descent, Evaluation, errors_from_zero, minimise
from mixedrec.solver.problem.parameters import Parameters
from mixedrec.solver.problem.problem import Problem
from mixedrec.solver.rows import Array

_ROWS_WORTH_PROGRESS = 20_000

Progress = Callable[[float], object] | None


class Probed(Evaluation, Protocol):
    @property
    def trace_samples(self) -> list[Array]:
        """Per factor, the estimates whose mean enters the gradient; their spread is its error."""


PointT = TypeVar("PointT", bound=Probed)


class Likelihood(Protocol[PointT]):
    """A deviance over a vector of `parameters`."""

    @property
    def problem(self) -> Problem: ...
    @property
    def parameters(self) -> Parameters: ...
    @property
    def level_weight(self) -> Array: ...

    def at(self, vector: Array) -> PointT: ...

    def with_probing(self, probing: Probing | None) -> Self:
        """Return the same likelihood on the iterative solver, or with None on the exact one."""

    def again(self, point: PointT) -> PointT:
        """Return an evaluation that differs from ``point`` in its probes at most, without solving again."""


@dataclass(frozen=True)
class Optimum(Generic[PointT]):
    """Where a search ended. ``descent`` is as it stood before the last step, and has the derivatives."""

    point: PointT
    descent: Descent[PointT]
    deviance: float | None
    converged: bool
    n_steps: int


def optimise(
    likelihood: Likelihood[PointT],
    start: Array | PointT,
    accuracy: Accuracy,
    progress: Progress = None,
    known: Sequence[PointT] = (),
) -> Optimum[PointT]:
    """Descend from ``start``. The search gives up on entering the basin of one of the ``known`` optima."""
    parameters, n_steps = likelihood.parameters, 0

    def descend(start: Array | PointT, probing: Probing | None, decrement: float) -> Descent[PointT]:
        nonlocal likelihood, n_steps
        likelihood = likelihood.with_probing(probing)
        first = likelihood.at(start) if isinstance(start, np.ndarray) else likelihood.again(start)
        weight = likelihood.level_weight
        descent = minimise(
            likelihood.at,
            first,
            parameters,
            weight,
            decrement,
            learns_early=accuracy.learns_early,
            known=known,
            on_step=progress,
        )
        n_steps += descent.n_steps + 1
        return descent

    for stage in accuracy.approach:
        start = descend(start, stage.probing, stage.decrement).step.at(1)
    probing, decrement = accuracy.final.probing, accuracy.final.decrement
    descent = descend(start, probing, decrement)
    # A descent may stall in rounding error, or in the solves' noise, once it is as close as was promised.
    promised = ONE_CHEAP_STEP
    while probing is not None and accuracy.affordable_probes is not None:
        point, step, promised = descent.point, descent.step, decrement_for(PROBE_ERROR)
        certainty = float(errors_from_zero(point, parameters).min())
        decrement, samples = last_step(step, certainty), point.trace_samples
        counts = enough_probes(likelihood.problem, samples, step, certainty, accuracy.affordable_probes)
        if counts != tuple(map(len, samples)):
            probing = replace(probing, counts=counts)
        elif step.decrement < decrement or not descent.converged:
            break
        descent = descend(point, probing, decrement)
    point, step, deviance = descent.point, descent.step, descent.point.deviance
    converged = bool(descent.converged or step.decrement < promised)
    worthwhile = step.at_boundary.any() or step.decrement > accuracy.needless_step * decrement
    if converged and accuracy.lands and worthwhile:
        landed = likelihood.with_probing(accuracy.landing or probing).at(step.landing())
        if deviance is None or landed.deviance is None:
            point, deviance = landed, deviance and deviance - step.decrement / 2
        elif landed.deviance < deviance + ONE_CHEAP_STEP:
            point, deviance = landed, landed.deviance
    return Optimum(point, descent, deviance, converged, n_steps)


def optimise_by_first(
    schedules: Sequence[Accuracy],
    likelihood: Likelihood[PointT],
    start: Array | PointT,
    progress: Progress = None,
) -> tuple[Optimum[PointT], Accuracy]:
    """Return what the first schedule that converges finds, or else the last, and that schedule."""
    for accuracy in schedules[:-1]:
        try:
            if (optimum := optimise(likelihood, start, accuracy, progress)).converged:
                return optimum, accuracy
        except (ConvergenceError, np.linalg.LinAlgError):
            continue
    return optimise(likelihood, start, schedules[-1], progress), schedules[-1]


@contextmanager
def shown_progress(problem: Problem) -> Iterator[Progress]:
    if problem.n_rows < _ROWS_WORTH_PROGRESS:
        yield None
        return
    style = "Fitting: step {n}{postfix} [{elapsed}]"
    with progress_bar(bar_format=style) as bar:

        def show(decrement: float) -> None:
            bar.set_postfix_str(f"{np.sqrt(decrement / 2):.2g} standard errors to go", refresh=False)
            bar.update()

        yield show
