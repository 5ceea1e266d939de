"""Refits to simulated responses. Worker processes import this, so it uses the solver alone."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mixedrec.errors import MixedrecError
from mixedrec.solver import (
    Array,
    Codes,
    Estimates,
    Factor,
    Family,
    GeneralizedEstimates,
    Noise,
    Ordinal,
    Problem,
    Rows,
    blas_threads,
    fit_generalized,
    fit_noise,
    ordinal_family,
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
    return family.simulate(fixed + linear, rows.weights if rows.trials is None else rows.trials, rng)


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

    def others(self, fit: Estimates) -> Array:
        """Return what is kept of a refit besides its covariances."""
        return np.append(np.sqrt(fit.scale), fit.beta)

    def __call__(self, draws: range) -> Array:
        """Return a row per draw: the covariances in theta's order, and the `others`; NaN if it failed."""
        parameters = self.problem.parameters
        width = parameters.size + len(self.others(self.estimates)) + len(self.extra_names)
        found = np.full((len(draws), width), np.nan)
        with blas_threads(False):
            for row, draw in zip(found, draws, strict=True):
                with suppress(MixedrecError, np.linalg.LinAlgError):
                    fit, extras = self.refit_with_extras(self.response(draw))
                    if fit.converged:
                        theta = parameters.pack(parameters.join(fit.covariances))
                        np.concatenate([theta, self.others(fit), extras], out=row)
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


@dataclass(frozen=True, eq=False)
class GeneralizedSimulator(Simulator):
    """For a discrete response, on rows without weights."""

    estimates: GeneralizedEstimates

    def refit(self, y: Array) -> Estimates:
        problem, first = self.problem.with_response(y), self.estimates
        family = first.family
        if y.min() == y.max():
            raise MixedrecError("The simulated response is constant.")
        if isinstance(family, Ordinal):
            family = ordinal_family(problem, family.link)
        start = None if any(first.singular) else first
        options: dict[str, Any] = {"solver": first.solver, "approximation": first.approximation}
        return fit_generalized(problem, family, start=start, quick=True, **options)

    def others(self, fit: Estimates) -> Array:
        """Return beta, and the family's own parameters."""
        assert isinstance(fit, GeneralizedEstimates)
        if not (isinstance(drawn := fit.family, Ordinal) and isinstance(self.family, Ordinal)):
            return np.append(fit.beta, list(drawn.values.values()))
        # The thresholds around a category that was not drawn coincide, and at either end have no value.
        below = drawn.categories.searchsorted(self.family.categories[:-1], "right")
        return np.append(fit.beta[1:], np.r_[np.nan, drawn.thresholds, np.nan][below])
