"""The profiled deviance, -2 log-likelihood, and its derivatives in the relative covariance G.

With P the usual REML projection, r = y'Py, a = Z'Py, and nu = n - p for REML or n for ML:

    deviance = log|V| + nu (1 + log(2 pi r / nu))  [+ log|X'V^-1 X| for REML]
    slope    = sum over levels of (Z'PZ)_ll - a_l a_l' nu / r       [V^-1 in place of P for ML]
    AI_ij    = (nu / r) (a'E_i Z'PZ E_j a - h_i h_j / r),  h_i = a'E_i a

AI is the average information of Gilmour, Thompson and Cullis (1995), on the scale of the deviance.
"""

from __future__ import annotations

import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from mixedrec.solver.blocks import inner, outer_sum, times_shared
from mixedrec.solver.bordered import exact_inverse
from mixedrec.solver.exact import ExactInverse
from mixedrec.solver.iterative import IterativeInverse
from mixedrec.solver.probes import trace_samples
from mixedrec.solver.problem import Problem
from mixedrec.solver.rows import Array
from mixedrec.solver.system import System


@dataclass(frozen=True)
class Probing:
    """How the iterative solver evaluates: probes per factor, their seed, and the accuracy of its solves."""

    counts: tuple[int, ...]
    seed: int = 0
    tolerance: float = 1e-5


@dataclass(frozen=True)
class Criterion:
    """The function to minimise: exact, or iterative if ``probing`` is given. Call it with G.

    ``from_rows`` spends a pass over the rows to get the last digits of the deviance right.
    """

    problem: Problem
    reml: bool
    probing: Probing | None = None
    from_rows: bool = False

    def __call__(self, relative: Array, beta: Array | None = None) -> Point:
        return Point(self, relative, beta)


class Point:
    """The criterion at one G, in the solver's units. Derivatives are computed on first use.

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

    def __init__(self, criterion: Criterion, relative: Array, beta: Array | None = None) -> None:
        self.criterion, self.relative = criterion, relative
        self.problem = problem = criterion.problem
        probing = criterion.probing
        self.tolerance = 0.0 if probing is None else probing.tolerance
        self.system = System(problem, relative, exact_inverse if probing is None else IterativeInverse)
        self.gram, self.scores = self.system.solve_data(self.tolerance, criterion.from_rows)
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

    def under(self, criterion: Criterion) -> Point:
        """Return the same G for REML or ML, or with other numbers of probes, without solving again."""
        other = copy.copy(self)
        other.criterion, stale = criterion, ["traces", "slope"]
        stale += ["deviance", "information", "eigenvalue_precisions"] * (
            criterion.reml != self.criterion.reml
        )
        stale += ["trace_samples"] * (criterion.probing != self.criterion.probing)
        for name in stale:
            other.__dict__.pop(name, None)
        return other

    @property
    def df(self) -> int:
        return self.problem.n_rows - self.problem.n_fixed * self.criterion.reml

    @property
    def scale(self) -> float:
        return self.penalised_rss / self.df

    @cached_property
    def eigenvalue_precisions(self) -> Array:
        """One over the standard error of each eigenvalue of G, were the others known."""
        parameters = self.problem.parameters
        axes = parameters.eigen(self.relative)[1].T
        pieces = parameters.pack(axes[:, :, None] * axes[:, None, :])
        return np.sqrt(abs(np.vecdot(pieces @ self.information, pieces)) / 2)

    @property
    def clarity(self) -> float:
        """How many of its standard errors the least certain eigenvalue of G lies from zero."""
        return max(
            float((self.problem.parameters.eigen(self.relative)[0] * self.eigenvalue_precisions).min()), 0
        )

    @property
    def log_determinant(self) -> float | None:
        """log|V|, or None where it is not known exactly."""
        inverse, first = self.system.inverse, self.system.first.log_determinant
        if inverse is None:
            return first
        return first + inverse.log_determinant if isinstance(inverse, ExactInverse) else None

    def deviance_given(self, log_determinant: float) -> float:
        profiled = self.df * (1 + np.log(2 * np.pi * self.scale))
        return float(log_determinant + profiled + self.criterion.reml * self.fixed_log_determinant)

    @cached_property
    def deviance(self) -> float | None:
        log_determinant = self.log_determinant
        return None if log_determinant is None else self.deviance_given(log_determinant)

    @cached_property
    def fixed_scores(self) -> list[Array]:
        """Z'V^-1 X R per factor, so that Z'PZ is Z'V^-1 Z less their outer product."""
        padded = np.zeros((len(self.gram), len(self.fixed_root)))
        padded[:-1] = self.fixed_root
        return [times_shared(scores, padded) for scores in self.scores]

    @cached_property
    def trace_samples(self) -> list[Array]:
        """Per factor, (samples, k, k) estimates of the summed blocks of Z'V^-1 Z; one sample if exact."""
        system, probing = self.system, self.criterion.probing
        first = system.first.information.sum(axis=0)
        rest: list[Array] = []
        if isinstance(system.inverse, ExactInverse):
            taken, rest = system.inverse.traces()
            first = first - taken
        elif system.inverse is not None:
            assert probing is not None
            return trace_samples(system, probing.counts, probing.seed, min(100 * self.tolerance, 1e-2))
        return [trace[None] for trace in system.in_order(first, rest)[: len(self.scores)]]

    @cached_property
    def traces(self) -> Array:
        """The derivative in G of log|V|, plus that of log|X'V^-1 X| for REML."""
        blocks = [samples[0] if len(samples) == 1 else samples.mean(axis=0) for samples in self.trace_samples]
        if self.criterion.reml:
            blocks = [block - outer_sum(u, u) for block, u in zip(blocks, self.fixed_scores, strict=True)]
        return self.problem.parameters.join(blocks)

    @cached_property
    def squares(self) -> Array:
        """The sums of a_l a_l', which are minus the derivative of r in G."""
        return self.problem.parameters.join([outer_sum(a, a) for a in self.residual_scores])

    @cached_property
    def slope(self) -> Array:
        """The derivative of the deviance in G, a symmetric matrix."""
        return self.traces - self.squares / self.scale

    def products_within(self, tolerance: float) -> Array:
        """Return a'E_i Z'PZ E_j a, which is half the second derivative of r in theta."""
        directions = self.problem.parameters.directions(self.residual_scores)
        fixed = np.concatenate([inner(d, u) for d, u in zip(directions, self.fixed_scores, strict=True)])
        return self.system.gram(directions, tolerance) - fixed @ fixed.T

    @cached_property
    def information(self) -> Array:
        """AI, in theta."""
        h = self.problem.parameters.contract(self.squares)
        products = self.products_within(min(1000 * self.tolerance, 3e-2))
        return (products - h[:, None] * h / self.penalised_rss) / self.scale
