"""The difference between two fits' log-likelihoods, where either has Monte Carlo error.

Only log|V| is sampled. Two models of the same rows have nearly the same V, so on the same probes their errors
are nearly equal, and the difference is far more precise than either log-likelihood.
"""

from __future__ import annotations

import numpy as np

from mixedrec.solver.accuracy import PROBE_ERROR
from mixedrec.solver.criterion import Criterion, Point, Probing
from mixedrec.solver.estimates import log_likelihood
from mixedrec.solver.posterior import Posterior
from mixedrec.solver.probes import log_determinant
from mixedrec.solver.threads import blas_threads

_WANTED_ERROR = 0.1
# Of a large statistic, an error of this share changes no conclusion.
_WANTED_SHARE = 0.01
_MOST_PROBES = 256


def likelihood_gain(small: Posterior, large: Posterior) -> tuple[float, float]:
    """Return twice the log-likelihood of ``large`` less that of ``small``, and its standard error."""
    if not (small.estimates.llf_se or large.estimates.llf_se):
        return 2 * (large.estimates.llf - small.estimates.llf), 0.0
    with blas_threads(False):
        points = [_probed(small), _probed(large)]
        less, more = (log_likelihood(point, point.deviance_given(0.0)) for point in points)
        known = 2 * (more - less)

        def good_enough(value: float, error: float) -> bool:
            return error <= max(_WANTED_ERROR, _WANTED_SHARE * (known + value))

        value, error = log_determinant([point.system for point in points], 0, good_enough, _MOST_PROBES)
    return known + value, float(np.hypot(error, PROBE_ERROR**2))


def _probed(fit: Posterior) -> Point:
    """Return the optimum on the iterative solver: an exact log|V| has no error to cancel the other's."""
    found = fit.estimates
    return fit.point if found.probing else Criterion(fit.problem, found.reml, Probing(()))(found.relative)
