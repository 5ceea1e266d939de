"""A fitted mixed model with its rows: what all inference starts from."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from mixedrec.formula import Design
from mixedrec.solver.curvature import expected_information, variance_covariance
from mixedrec.solver.estimates import Estimates
from mixedrec.solver.posterior import Posterior
from mixedrec.solver.problem import Problem
from mixedrec.solver.rows import Array


@dataclass(frozen=True, eq=False)
class MixedFit:
    design: Design
    problem: Problem
    estimates: Estimates

    @cached_property
    def posterior(self) -> Posterior:
        return Posterior(self.problem, self.estimates)

    @cached_property
    def expected_information(self) -> Array:
        """tr(P V_i P V_j) in theta, in the solver's units."""
        return expected_information(self.posterior.point)

    @cached_property
    def variance_covariance(self) -> Array:
        """The covariance of (theta, residual variance) from the observed Hessian, in the solver's units."""
        return variance_covariance(self.posterior.point, self.expected_information)
