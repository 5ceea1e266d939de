"""The deviance of a Gaussian response, -2 log-likelihood, and its derivatives in the relative covariance G.

With r and a as in `solution`, nu = n - p for REML or n for ML, and the residual variance s = r / nu:

    deviance = log|V| + nu log(2 pi s) + r / s     [+ log|X'V^-1 X| for REML]
    slope    = sum over levels of (Z'PZ)_ll - a_l a_l' / s     [V^-1 in place of P for ML]
    AI_ij    = (a'E_i Z'PZ E_j a - h_i h_j / r) / s,  h_i = a'E_i a     [no term in h where s is held]

AI is the average information of Gilmour, Thompson and Cullis (1995), on the scale of the deviance.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mixedrec.solver.inverse.system import Probing
from mixedrec.solver.likelihood.solution import Solution
from mixedrec.solver.linalg.blocks import outer_sum
from mixedrec.solver.problem.parameters import Parameters
from mixedrec.solver.problem.problem import Problem
from mixedrec.solver.rows import Array


@dataclass(frozen=True)
class Criterion:
    """The function to minimise: exact, or iterative if ``probing`` is given. Call it with G.

    ``held_scale`` is the residual variance in the solver's units, where it is not to be estimated. A
    working model has the ``shift`` that turns its deviance into that of the model it stands for.
    """

    problem: Problem
    reml: bool
    probing: Probing | None = None
    held_scale: float | None = None
    shift: float = 0.0

    def __call__(self, relative: Array, beta: Array | None = None, from_rows: bool = False) -> Point:
        return Point(self, Solution(self.problem, relative, self.probing, beta, from_rows))

    @property
    def parameters(self) -> Parameters:
        return self.problem.parameters

    @property
    def level_weight(self) -> Array:
        return self.problem.level_weight

    def at(self, vector: Array) -> Point:
        return self(self.parameters.matrix(vector))

    def with_probing(self, probing: Probing | None) -> Criterion:
        return replace(self, probing=probing)

    def again(self, point: Point) -> Point:
        return Point(self, point.solution)


class Point:
    """The criterion at one G, in the solver's units. Derivatives are computed on first use."""

    def __init__(self, criterion: Criterion, solution: Solution) -> None:
        self.criterion, self.solution = criterion, solution
        self.problem, self.relative = solution.problem, solution.relative
        self.vector = self.problem.parameters.pack(self.relative)
        self.df = self.problem.n_rows - self.problem.n_fixed * criterion.reml
        self.scale = criterion.held_scale or solution.penalised_rss / self.df
        log_determinant = solution.system.log_determinant
        self.deviance = None if log_determinant is None else self.deviance_given(log_determinant)

    def deviance_given(self, log_determinant: float) -> float:
        """Return the deviance, given log|V|."""
        noise = self.df * np.log(2 * np.pi * self.scale) + self.solution.penalised_rss / self.scale
        fixed = self.criterion.reml * self.solution.fixed_log_determinant
        return float(log_determinant + noise + fixed + self.criterion.shift)

    @property
    def trace_samples(self) -> list[Array]:
        return self.solution.trace_samples(self.criterion.probing)

    @cached_property
    def traces(self) -> Array:
        """The derivative in G of log|V|, plus that of log|X'V^-1 X| for REML."""
        blocks = [samples[0] if len(samples) == 1 else samples.mean(axis=0) for samples in self.trace_samples]
        if self.criterion.reml:
            blocks = [
                own - outer_sum(u, u) for own, u in zip(blocks, self.solution.fixed_scores, strict=True)
            ]
        return self.problem.parameters.join(blocks)

    @cached_property
    def gradient(self) -> Array:
        return self.problem.parameters.contract(self.traces - self.solution.squares / self.scale)

    @cached_property
    def information(self) -> Array:
        products = self.solution.products
        if self.criterion.held_scale is None:
            h = self.problem.parameters.contract(self.solution.squares)
            products = products - h[:, None] * h / self.solution.penalised_rss
        return products / self.scale
