"""A fitted mixed model with its rows: what all inference starts from."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mixedrec.formula import Design
from mixedrec.inference.refits import Simulator
from mixedrec.solver import (
    Array,
    Estimates,
    Family,
    Gaussian,
    Posterior,
    Problem,
    expected_information,
    fit_gaussian,
    refit,
    variance_covariance,
)


@dataclass(frozen=True, eq=False)
class MixedFit:
    """A fit of another family overrides the properties that describe it, `simulator` and `fitted_to`."""

    design: Design
    problem: Problem
    estimates: Estimates

    @property
    def family(self) -> Family:
        return Gaussian(self.estimates.scale)

    @property
    def relative_noise(self) -> float:
        """The noise variance of an average row on the link scale, in the units of ``estimates.relative``."""
        return 1.0

    @property
    def n_parameters(self) -> int:
        noise = self.design.spec.noise
        return self.problem.n_fixed + self.problem.parameters.size + (noise.columns.width if noise else 1)

    @property
    def unit_weights(self) -> Array | None:
        """The rows' weights at a mean of 1, under which the solver's columns are orthonormal."""
        weights = self.design.rows.weights
        return None if weights is None else weights / weights.mean()

    @property
    def drawn_names(self) -> list[str]:
        """The names of `Simulator.others`."""
        return ["sigma", *(self.design.spec.fixed.names[column] for column in self.problem.scaling.kept)]

    def fixed_part(self) -> Array:
        """Return X beta."""
        beta = np.zeros(self.design.spec.fixed.width)
        beta[self.problem.scaling.kept] = self.estimates.beta
        return self.design.rows.x @ beta

    def simulator(self, entropy: int) -> Simulator:
        rows = self.design.rows
        fixed = self.fixed_part() + (0.0 if rows.offset is None else rows.offset)
        return Simulator(self.problem, rows, self.estimates, self.family, fixed, entropy)

    def problem_for(self, design: Design) -> Problem:
        """Return the problem of the same model on another design."""
        linked = design.spec.response_coding.kind != "number"
        return Problem(design.rows, design.spec.factors, self.problem.response, linked)

    def fitted_to(self, design: Design, problem: Problem, nearby: bool = False) -> MixedFit:
        """Fit the same model, in the same way, to other rows.

        ``nearby`` says that only the response is new, and was simulated from this fit. The search then starts
        at these estimates, and may leave out the log-likelihood.
        """
        old = self.estimates
        if nearby:
            return MixedFit(design, problem, refit(problem, old))
        solver = "iterative" if old.solver == "iterative" else "exact"
        return MixedFit(design, problem, fit_gaussian(problem, reml=old.reml, solver=solver))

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

    @cached_property
    def expected_covariance(self) -> Array:
        """The covariance of (theta, log residual variance) from the expected information."""
        point = self.posterior.point
        traces = self.problem.parameters.contract(point.traces)
        information = np.block([[self.expected_information, traces[:, None]], [traces, point.df]]) / 2
        units = (abs(information.diagonal()) + 1e-300) ** -0.5
        scales = np.outer(units, units)
        return np.linalg.pinv(information * scales, 1e-7, hermitian=True) * scales

    @cached_property
    def by_ml(self) -> MixedFit:
        """The same model at its maximum likelihood."""
        estimates = self.estimates
        if not estimates.reml:
            return self
        solver = "iterative" if estimates.solver == "iterative" else "exact"
        seed = 0 if estimates.probing is None else estimates.probing.seed
        start = None if any(estimates.singular) else estimates
        found = fit_gaussian(self.problem, reml=False, solver=solver, start=start, seed=seed)
        return MixedFit(self.design, self.problem, found)

    def regress(self, columns: Array) -> Array:
        """Return the least-squares coefficients of (n, c) columns on the fixed columns that were kept."""
        scaling, rows = self.problem.scaling, self.design.rows
        weights = self.unit_weights
        weighted = columns if weights is None else columns * weights[:, None]
        return scaling.mixing[scaling.kept, :-1] @ (scaling.columns(rows)[:-1] @ weighted)
