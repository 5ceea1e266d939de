"""Refits to simulated responses. Worker processes import this, so it uses the solver alone."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from mixedrec.errors import MixedrecError
from mixedrec.solver import Array, Estimates, Problem, Rows, blas_threads, refit, simulate_noise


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
                    fit = refit(self.problem.with_response(self.response(draw)), self.estimates)
                    if fit.converged:
                        theta = parameters.pack(parameters.join(fit.covariances))
                        np.concatenate([theta, [fit.scale], fit.beta], out=row)
        return found
