"""A weak prior that keeps a factor's SD away from zero (Chung, Rabe-Hesketh, Dorie, Gelman and Liu 2013).

An SD s with a gamma prior of shape 2 and rate r adds 2 (r s - log s) to the deviance. Where the likelihood
peaks at zero, the estimate then lies about one standard error from it. Well-determined SDs hardly move.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mixedrec.solver.problem.problem import Problem
from mixedrec.solver.rows import Array


class Penalty(NamedTuple):
    """What the priors add to the deviance, to its gradient, and to the diagonal of its information."""

    deviance: float
    gradient: Array
    information: Array


def penalty(problem: Problem, vector: Array) -> Penalty:
    """Return the penalty at theta and any extras, from the factors that have a `Factor.sd_rate`."""
    deviance, gradient, information = 0.0, np.zeros(len(vector)), np.zeros(len(vector))
    for factor, span in zip(problem.factors, problem.parameters.of_factor, strict=True):
        if factor.sd_rate:
            at = span.start
            if (variance := vector[at]) <= 0:
                raise np.linalg.LinAlgError("the prior rules out a variance of zero")
            scaled = factor.sd_rate * np.sqrt(problem.theta_to_user[at, at] * variance)
            deviance += 2 * (scaled - np.log(scaled))
            gradient[at], information[at] = (scaled - 1) / variance, variance**-2
    return Penalty(float(deviance), gradient, information)
