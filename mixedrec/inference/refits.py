"""Refits to simulated responses. Worker processes import this, so it uses the solver alone."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from mixedrec.errors import MixedrecError
from mixedrec.solver.criterion import Criterion
from mixedrec.solver.estimates import Estimates, estimates_at
from mixedrec.solver.fit import fit
from mixedrec.solver.newton import minimise
from mixedrec.solver.problem import Problem
from mixedrec.solver.rows import Array, Rows
from mixedrec.solver.simulation import simulate_noise
from mixedrec.solver.threads import blas_threads

# Stops within 0.01 standard errors of each optimum, far below the Monte Carlo error of any interval.
_DECREMENT = 2e-4
_COSTLY_FACTORISATION = 0.004


@dataclass(frozen=True, eq=False)
class Simulator:
    """Draw i has a random stream of its own, so it is the same in whichever process it runs."""

    problem: Problem
    rows: Rows
    estimates: Estimates
    mean: Array
    entropy: int

    def response(self, draw: int) -> Array:
        rng, truth = np.random.default_rng([self.entropy, draw]), self.estimates
        return self.mean + simulate_noise(
            self.rows, self.problem.factors, truth.covariances, truth.scale, rng
        )

    def __call__(self, draws: range) -> Array:
        """Return a row per draw: the covariances in theta's order, the scale and beta; NaN if it failed."""
        parameters = self.problem.parameters
        found = np.full((len(draws), parameters.size + 1 + self.problem.n_fixed), np.nan)
        with blas_threads(False):
            for row, draw in zip(found, draws, strict=True):
                with suppress(MixedrecError, np.linalg.LinAlgError):
                    refit = self._refit(self.problem.with_response(self.response(draw)))
                    if refit.converged:
                        theta = parameters.pack(parameters.join(refit.covariances))
                        np.concatenate([theta, [refit.scale], refit.beta], out=row)
        return found

    def _refit(self, problem: Problem) -> Estimates:
        reml, start = self.estimates.reml, self.estimates.relative
        solver = "exact" if self.estimates.probing is None else "iterative"
        if problem.coupling is None or (solver == "exact" and problem.layout.seconds < _COSTLY_FACTORISATION):
            criterion = Criterion(problem, reml)
            with suppress(np.linalg.LinAlgError):
                descent = minimise(criterion, start, problem.parameters, problem.level_weight, _DECREMENT)
                if descent.converged:
                    step = descent.step
                    point = criterion(step.landing()) if step.at_boundary.any() else descent.point
                    return estimates_at(point, 0.0, 0.0, solver, True, descent.n_steps)
            return fit(problem, reml=reml, solver=solver)
        return fit(problem, reml=reml, solver=solver, start=start, search=False)
