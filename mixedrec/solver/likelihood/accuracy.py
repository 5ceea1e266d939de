"""How closely a fit seeks its optimum, and by what stages. Errors are in standard errors.

A Newton *decrement* is twice the squared distance to the optimum, in standard errors.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from mixedrec.solver.inverse.system import Probing
from mixedrec.solver.likelihood.newton import Step
from mixedrec.solver.problem.problem import Problem
from mixedrec.solver.rows import Array

# The promise is 0.05; the rest is left for the last step and the solves.
PROBE_ERROR = 0.04
# Decrements from which one more Newton step is enough. A costly step is worth less than a cheap one.
ONE_CHEAP_STEP = 1e-5
ONE_COSTLY_STEP = 1e-4
_ONE_FACTORISATION = 2e-3
ONE_ITERATIVE_STEP = 0.01
_NEGLIGIBLE_STEP = 1e-10
# Within 0.01 standard errors of each optimum, far below the Monte Carlo error of any bootstrap interval.
CLOSE_FOR_A_REFIT = 2e-4
# The average information errs by about one over the standard errors between zero and the least certain
# variance. With fewer than this many, a last step from `ONE_ITERATIVE_STEP` could end too far out.
_ERRORS_FOR_A_LONG_STEP = 35.0

# Below this many seconds an exact evaluation is cheap: worth repeating from other starts, and never probed.
CHEAP_SECONDS = 0.004
_SECONDS_PER_PRODUCT_ENTRY = 1e-9
_MOST_LEVELS_PROBED_ONE_BY_ONE = 32
_MANY_ROWS, _MANY_LEVELS = 20_000, 300


@dataclass(frozen=True)
class Stage:
    """A descent on the exact solver, or the iterative one with ``probing``, until below ``decrement``."""

    probing: Probing | None
    decrement: float


@dataclass(frozen=True)
class Accuracy:
    """A schedule for `driver.optimise`.

    Attributes
    ----------
    approach, final
        Cheap stages that only come close, and the one that decides the optimum.
    needless_step
        The last step is left out below this share of the final decrement, unless it leads to a boundary.
    affordable_probes
        If given, probes are added until their error is within `PROBE_ERROR`, and up to this many for more.
    landing
        An iterative solve that takes the last step, where the final stage's factorisation is too costly.
    lands
        False leaves the last step to the caller.
    learns_early
        Whether short steps correct the information even many standard errors from the optimum, as they must
        where it is only roughly right.
    """

    final: Stage
    approach: tuple[Stage, ...] = ()
    needless_step: float = 0.0
    affordable_probes: int | None = None
    landing: Probing | None = None
    lands: bool = True
    learns_early: bool = False


def probing_for(problem: Problem, count: int, seed: int, tolerance: float) -> Probing:
    """A factor with few levels gains little from averaging, so it gets a probe for each level."""
    counts = (f.n_levels if f.n_levels <= _MOST_LEVELS_PROBED_ONE_BY_ONE else count for f in problem.factors)
    return Probing(tuple(counts), seed, tolerance)


def exact_seconds(problem: Problem) -> float:
    """Return a rough cost of one factorisation."""
    return 0.0 if problem.coupling is None else problem.layout.seconds


def is_cheap(problem: Problem) -> bool:
    return exact_seconds(problem) + 2e-8 * sum(zz.size for zz in problem.sums.zz) < CHEAP_SECONDS


def _probe_seconds(problem: Problem) -> float:
    coupling = problem.coupling
    assert coupling is not None
    iterations = 10 if len(coupling.rest) == 1 else 60
    return iterations * (_SECONDS_PER_PRODUCT_ENTRY * coupling.n_entries + 2e-5)


def affordable_probes(problem: Problem) -> int:
    """Return how many probes take about a fifth of a second."""
    return int(0.2 / _probe_seconds(problem))


def _one_step_reach(problem: Problem) -> float:
    """Return the decrement from which one step ends near the optimum: more levels, more nearly quadratic."""
    return max(8.0, min(factor.n_levels for factor in problem.factors) ** 0.5 / 2)


def exact_schedules(problem: Problem, seed: int) -> list[Accuracy]:
    """Return schedules to try in turn. Probes come close first where a factorisation is costly."""
    decrement = ONE_CHEAP_STEP if is_cheap(problem) else ONE_COSTLY_STEP
    plain = Accuracy(Stage(None, decrement), needless_step=_NEGLIGIBLE_STEP / decrement)
    seconds = exact_seconds(problem)
    if seconds <= CHEAP_SECONDS or seconds <= 4 * problem.parameters.width * _probe_seconds(problem):
        return [plain]
    approach = (
        Stage(probing_for(problem, 2, seed, 1e-3), _one_step_reach(problem)),
        Stage(probing_for(problem, 16, seed, 1e-4), 0.1),
    )
    return [Accuracy(Stage(None, _ONE_FACTORISATION), approach, landing=Probing((), seed, 1e-7)), plain]


def iterative_schedule(problem: Problem, seed: int) -> Accuracy:
    affordable = affordable_probes(problem)
    final = Stage(probing_for(problem, int(np.clip(affordable // 8, 4, 16)), seed, 1e-5), ONE_ITERATIVE_STEP)
    rough = Stage(probing_for(problem, 1, seed, 1e-3), _one_step_reach(problem))
    return Accuracy(final, (rough,), needless_step=0.01, affordable_probes=8 * affordable)


def by_messages(problem: Problem, seed: int, quick: bool) -> Accuracy | None:
    """Return a schedule without probes where message passing is likely to be right: two large factors."""
    if problem.grouped != [0, 1] or len(problem.factors) != 2:
        return None
    if min(factor.n_levels for factor in problem.factors) <= _MOST_LEVELS_PROBED_ONE_BY_ONE:
        return None
    if quick:
        return Accuracy(Stage(Probing((), seed, 1e-4), _one_step_reach(problem) / 8))
    # The Hessian is taken before the last step, which must thus move no variance by much over 1%.
    decrement = np.clip(min(factor.n_levels for factor in problem.factors) / 8000, ONE_ITERATIVE_STEP, 0.25)
    return Accuracy(Stage(Probing((), seed, 1e-5), float(decrement)))


def from_nearby(accuracy: Accuracy, probing: Probing | None = None) -> Accuracy:
    """Return the iterative schedule for a start near the optimum, with an earlier fit's probes if given."""
    return replace(
        accuracy, approach=(), final=replace(accuracy.final, probing=probing or accuracy.final.probing)
    )


FOR_A_REFIT = Accuracy(Stage(None, CLOSE_FOR_A_REFIT), needless_step=1.0)


def for_prediction(problem: Problem, seed: int) -> Accuracy | None:
    """Return a quick schedule where predictions are flat in the variances: two large sets of intercepts."""
    large = [factor.width == 1 and factor.n_levels >= _MANY_LEVELS for factor in problem.factors]
    if problem.n_rows < _MANY_ROWS or large != [True, True] or problem.grouped != [0, 1]:
        return None
    return Accuracy(Stage(Probing((2, 2), seed, 1e-4), _one_step_reach(problem) / 8))


def decrement_for(error: float) -> float:
    """Return the decrement at a quarter of this distance from the optimum."""
    return error**2 / 8


def _wanted_error(step: Step, errors_from_zero: float) -> float:
    """A faint variance sets its effects' standard errors alone, so it should be right to 5% of itself."""
    if step.at_boundary.any():
        return PROBE_ERROR
    return float(np.clip(0.05 * errors_from_zero, PROBE_ERROR / 40, PROBE_ERROR))


def last_step(step: Step, errors_from_zero: float) -> float:
    """Return the decrement from which one more step on the iterative solver is enough."""
    reach = ONE_ITERATIVE_STEP * min(errors_from_zero / _ERRORS_FOR_A_LONG_STEP, 1) ** 2
    return max(reach, decrement_for(_wanted_error(step, errors_from_zero)))


def enough_probes(
    problem: Problem, trace_samples: Sequence[Array], step: Step, errors_from_zero: float, affordable: int
) -> tuple[int, ...]:
    """Return the counts at which each factor's probes move no estimate by more than is allowed.

    `PROBE_ERROR` is met at any cost, and the error wanted for a faint variance with ``affordable`` probes.
    """
    parameters, enough = problem.parameters, []
    for index, (factor, samples) in enumerate(zip(problem.factors, trace_samples, strict=True)):
        if 1 < (count := len(samples)) < factor.n_levels:
            gradients = np.einsum("sab,iab->si", samples - samples.mean(axis=0), parameters.bases[index])
            moves = gradients @ step.response[:, parameters.of_factor[index]].T
            spread = float(np.linalg.norm(moves, 2) / np.sqrt(count - 1))
            wanted = min(_probes_for(_wanted_error(step, errors_from_zero), spread, count), affordable)
            count = min(max(_probes_for(PROBE_ERROR, spread, count), wanted), factor.n_levels)
        enough.append(count)
    return tuple(enough)


def _probes_for(error: float, spread: float, count: int) -> int:
    if special.stdtrit(count - 1, 0.999) * spread / np.sqrt(count) <= error:
        return count
    return max(2 * count, int((3.6 * spread / error) ** 2))
