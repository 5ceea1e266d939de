"""The linear solve at one G: the fixed effects, the random effects, and what they leave of the response.

With P = V^-1 - V^-1 X (X'V^-1 X)^-1 X'V^-1, the penalised residual sum of squares is r = y'Py and the scores
are a = Z'Py. G a is the predicted effect, and -a a' the derivative of r in G.
Every likelihood is built on this.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from mixedrec.solver.inverse.choice import exact_inverse
from mixedrec.solver.inverse.iterative import IterativeInverse
from mixedrec.solver.inverse.system import Probing, System
from mixedrec.solver.linalg.blocks import inner, outer_sum, times_shared
from mixedrec.solver.problem.problem import Problem
from mixedrec.solver.rows import Array


class Solution:
    """In the solver's units. It is exact without ``probing``, and ``from_rows`` gets the last digits of r.

    Attributes
    ----------
    gram, scores
        T'V^-1 T, and Z'V^-1 T per factor, for T = [X y].
    fixed_root
        R with R R' = (X'V^-1 X)^-1.
    beta, penalised_rss, residual_scores
        The fixed effects (the best for this G unless given), r, and a per factor as (levels, k, 1).

    Raises
    ------
    numpy.linalg.LinAlgError
        If G is so large that rounding destroys the equations.
    """

    def __init__(
        self,
        problem: Problem,
        relative: Array,
        probing: Probing | None = None,
        beta: Array | None = None,
        from_rows: bool = False,
    ) -> None:
        self.problem, self.relative = problem, relative
        self.tolerance = 0.0 if probing is None else probing.tolerance
        self.system = System(problem, relative, exact_inverse if probing is None else IterativeInverse)
        self.gram, self.scores = self.system.solve_data(self.tolerance, from_rows)
        del self.scores[len(problem.factors) :]
        triangle, failed = lapack.dpotrf(self.gram)
        if failed:
            raise np.linalg.LinAlgError("the fixed effects' information is not positive definite")
        inverse = lapack.dtrtri(triangle)[0]
        self.fixed_root = inverse[:-1, :-1]
        self.penalised_rss = float(triangle[-1, -1] ** 2)
        combination = inverse[:, -1:] * triangle[-1, -1]
        if beta is not None:
            combination = np.append(-beta, 1)[:, None]
            self.penalised_rss = float(np.square(triangle @ combination).sum())
        self.beta = -combination[:-1, 0]
        self.residual_scores = [times_shared(scores, combination) for scores in self.scores]
        self.fixed_log_determinant = 2 * float(np.log(triangle.diagonal()[:-1]).sum())
        self._trace_samples: dict[Probing | None, list[Array]] = {}

    def trace_samples(self, probing: Probing | None) -> list[Array]:
        """Return, per factor, (samples, k, k) estimates of the summed blocks of Z'V^-1 Z; one if exact."""
        if probing not in self._trace_samples:
            alike = [
                found
                for own, found in self._trace_samples.items()
                if own and probing and own.seed == probing.seed
            ]
            self._trace_samples[probing] = self.system.trace_samples(probing, alike[-1] if alike else ())
        return self._trace_samples[probing]

    @cached_property
    def fixed_scores(self) -> list[Array]:
        """Z'V^-1 X R per factor, so that Z'PZ is Z'V^-1 Z less their outer product."""
        padded = np.zeros((len(self.gram), len(self.fixed_root)))
        padded[:-1] = self.fixed_root
        return [times_shared(scores, padded) for scores in self.scores]

    @cached_property
    def squares(self) -> Array:
        """The sums of a_l a_l' over each factor's levels."""
        return self.problem.parameters.join([outer_sum(a, a) for a in self.residual_scores])

    @cached_property
    def products(self) -> Array:
        """a'E_i Z'PZ E_j a, which is half the second derivative of r in theta. Iterative to 1e-4."""
        directions = self.problem.parameters.directions(self.residual_scores)
        fixed = np.concatenate([inner(d, u) for d, u in zip(directions, self.fixed_scores, strict=True)])
        return self.system.gram(directions, min(1000 * self.tolerance, 3e-2)) - fixed @ fixed.T
