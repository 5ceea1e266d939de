"""Refits to simulated responses. Worker processes import this, so it uses the solver alone."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from mixedrec.errors import MixedrecError
from mixedrec.solver import (
    Array,
    Codes,
    Estimates,
    Factor,
    Family,
    Noise,
    Problem,
    Rows,
    blas_threads,
    fit_noise,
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

    @property
    def extra_names(self) -> tuple[str, ...]:
        """The names of any further parameters, which end each row of draws."""
        return ()

    def refit_with_extras(self, y: Array) -> tuple[Estimates, Array]:
        return self.refit(y), np.zeros(0)

    def __call__(self, draws: range) -> Array:
        """Return a row per draw: the covariances in theta's order, the scale and beta; NaN if it failed."""
        parameters = self.problem.parameters
        found = np.full(
            (len(draws), parameters.size + 1 + self.problem.n_fixed + len(self.extra_names)), np.nan
        )
        with blas_threads(False):
            for row, draw in zip(found, draws, strict=True):
                with suppress(MixedrecError, np.linalg.LinAlgError):
                    fit, extras = self.refit_with_extras(self.response(draw))
                    if fit.converged:
                        theta = parameters.pack(parameters.join(fit.covariances))
                        np.concatenate([theta, [fit.scale], fit.beta, extras], out=row)
        return found


@dataclass(frozen=True, eq=False, kw_only=True)
class NoisySimulator(Simulator):
    """Draws with unequal noise, in which each level of ``factor`` gets a new precision."""

    noise: Noise
    x: Array
    factor: int | None
    codes: Codes | None
    names: tuple[str, ...]

    @property
    def extra_names(self) -> tuple[str, ...]:
        return self.names

    def response(self, draw: int) -> Array:
        rng, own = np.random.default_rng([self.entropy, draw]), self.rows.weights
        weights = (
            (1.0 if own is None else own) * self.estimates.scale / self.noise.draw(self.x, self.codes, rng)
        )
        rows, covariances = replace(self.rows, weights=weights), self.estimates.covariances
        return simulate_response(rows, self.problem.factors, covariances, self.family, self.fixed, rng)

    def refit_with_extras(self, y: Array) -> tuple[Estimates, Array]:
        old, problem = self.estimates, self.problem.with_response(y)
        start = None if any(old.singular) else old.relative
        found = fit_noise(problem, self.x, self.factor, reml=old.reml, solver=old.solver, start=start)
        return found.estimates, found.noise.parameters

    def refit(self, y: Array) -> Estimates:
        return self.refit_with_extras(y)[0]
