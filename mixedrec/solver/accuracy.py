"""When an iterative fit is close enough to the exact optimum. Errors are in standard errors."""

from __future__ import annotations

import numpy as np
from scipy import special

from mixedrec.solver.criterion import Point
from mixedrec.solver.newton import Descent

# The promise is 0.05; the rest is left for the last step and the solves.
PROBE_ERROR = 0.04
LONGEST_LAST_STEP = 0.01
# The clarity from which the average information is good for the longest last step.
_CLEAR = 35.0


def _wanted_error(descent: Descent[Point]) -> float:
    """A faint variance sets its effects' standard errors alone, so it should be right to 5% of itself."""
    if descent.step.at_boundary.any():
        return PROBE_ERROR
    return float(np.clip(0.05 * descent.point.clarity, PROBE_ERROR / 40, PROBE_ERROR))


def decrement_for(error: float) -> float:
    """Return the Newton decrement at a quarter of this distance from the optimum."""
    return error**2 / 8


def last_step(descent: Descent[Point]) -> float:
    """Return the Newton decrement from which one more step is enough.

    The average information, and so that step, is off by a share of about 1 / clarity.
    """
    reach = LONGEST_LAST_STEP * min(descent.point.clarity / _CLEAR, 1) ** 2
    return max(reach, decrement_for(_wanted_error(descent)))


def enough_probes(descent: Descent[Point], counts: tuple[int, ...], affordable: int) -> tuple[int, ...]:
    """Return the counts at which each factor's probes move no estimate by more than is allowed.

    `PROBE_ERROR` is met at any cost, and the error wanted for a faint variance with ``affordable`` probes.
    """
    problem, enough = descent.point.problem, []
    parameters = problem.parameters
    for index, (count, samples) in enumerate(zip(counts, descent.point.trace_samples, strict=True)):
        levels = problem.factors[index].n_levels
        if count < levels:
            gradients = np.einsum("sab,iab->si", samples - samples.mean(axis=0), parameters.bases[index])
            moves = gradients @ descent.step.response[:, parameters.of_factor[index]].T
            spread = float(np.linalg.norm(moves, 2) / np.sqrt(count - 1))
            wanted = min(_probes_for(_wanted_error(descent), spread, count), affordable)
            count = min(max(_probes_for(PROBE_ERROR, spread, count), wanted), levels)
        enough.append(count)
    return tuple(enough)


def _probes_for(error: float, spread: float, count: int) -> int:
    if special.stdtrit(count - 1, 0.999) * spread / np.sqrt(count) <= error:
        return count
    return max(2 * count, int((3.6 * spread / error) ** 2))
