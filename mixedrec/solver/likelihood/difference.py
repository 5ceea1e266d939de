"""Deviances on the iterative solver, where log|V| is sampled, and differences between them.

Two models of the same rows have nearly the same V. On the same probes their errors are then nearly equal, and
the difference is far more precise than either deviance.
"""

from __future__ import annotations

import numpy as np

from mixedrec.solver.inverse.probes import log_determinant
from mixedrec.solver.inverse.system import Probing
from mixedrec.solver.likelihood.accuracy import PROBE_ERROR, affordable_probes
from mixedrec.solver.likelihood.criterion import Point
from mixedrec.solver.likelihood.estimates import log_likelihood
from mixedrec.solver.parallel.threads import blas_threads

_WANTED_ERROR = 0.1
# Of a large difference, an error of this share changes no conclusion.
_WANTED_SHARE = 0.01
_MOST_PROBES, _MOST_PAIRED_PROBES = 512, 256


def sampled_deviance(point: Point, seed: int) -> tuple[float, float]:
    """Return the deviance at an optimum, and its standard error."""
    most = int(np.clip(affordable_probes(point.problem), 8, _MOST_PROBES))
    value, error = log_determinant([point.solution.system], seed, lambda _, e: e <= _WANTED_ERROR, most)
    # Unfinished solves, and the distance left to the exact optimum, also move the deviance.
    errors = [error, point.df * point.solution.tolerance**2, PROBE_ERROR**2]
    return point.deviance_given(value), float(np.linalg.norm(errors))


def deviance_difference(first: Point, second: Point) -> tuple[float, float]:
    """Return the deviance of ``first`` less that of ``second``, in the user's units, and its error."""
    with blas_threads(False):
        # An exact log|V| would have no error to cancel the other's.
        points = [
            p if p.criterion.probing else p.criterion.with_probing(Probing(())).at(p.vector)
            for p in (first, second)
        ]
        less, more = (log_likelihood(point, point.deviance_given(0.0)) for point in points)
        known, systems = 2 * (more - less), [point.solution.system for point in points]

        def good_enough(value: float, error: float) -> bool:
            return error <= max(_WANTED_ERROR, _WANTED_SHARE * abs(known + value))

        value, error = log_determinant(systems, 0, good_enough, _MOST_PAIRED_PROBES)
    return known + value, float(np.hypot(error, PROBE_ERROR**2))
