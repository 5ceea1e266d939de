"""Refits to simulated responses. Worker processes import this, so it uses the solver alone."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from mixedrec.errors import MixedrecError
from mixedrec.solver import (
    Array,
    Estimates,
    Factor,
    Family,
    Problem,
    Rows,
    blas_threads,
    random_part,
    refit,
    square_root,
)


def simulate_response(
    rows: Rows,
    factors: Sequence[Factor],
    covariances: Sequence[Array],
    family: Family,
    fixed: Array | float,
    rng: np.random.Generator,
) -> Array:
    """Draw a response with new random effects. `fixed` is the offset plus X beta."""
    linear = np.zeros(len(rows))
    for z, factor, covariance in zip(rows.z, factors, covariances, strict=True):
        try:
            root = np.linalg.cholesky(covariance)
        except np.linalg.LinAlgError:
            root = square_root(covariance)
        linear += random_part(z, rng.standard_normal((factor.n_levels, factor.width)) @ root.T)
    return family.simulate(fixed + linear, rows.weights, rng)


@dataclass(frozen=True, eq=False)
class Simulator:
    """Draw i has a random stream of its own, so it is the same in whichever process it runs."""

    problem: Problem
    rows: Rows
    estimates: Estimates
    family: Family
    fixed: Array
    entropy: int

    def response(self, draw: int) -> Array:
        rng, covariances = np.random.default_rng([self.entropy, draw]), self.estimates.covariances
        return simulate_response(self.rows, self.problem.factors, covariances, self.family, self.fixed, rng)

    def refit(self, y: Array) -> Estimates:
        return refit(self.problem.with_response(y), self.estimates)

    def __call__(self, draws: range) -> Array:
        """Return a row per draw: the covariances in theta's order, the scale and beta; NaN if it failed."""
        parameters = self.problem.parameters
        found = np.full((len(draws), parameters.size + 1 + self.problem.n_fixed), np.nan)
        with blas_threads(False):
            for row, draw in zip(found, draws, strict=True):
                with suppress(MixedrecError, np.linalg.LinAlgError):
                    fit = self.refit(self.response(draw))
                    if fit.converged:
                        theta = parameters.pack(parameters.join(fit.covariances))
                        np.concatenate([theta, [fit.scale], fit.beta], out=row)
        return found
