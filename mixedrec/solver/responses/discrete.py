"""The families of discrete responses. Their likelihoods are in `kernels`."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy import special

from mixedrec.solver.responses.families import Family
from mixedrec.solver.responses.nodes import CLOGLOG, FAR, LOGIT, NEGATIVE_BINOMIAL, POISSON, PROBIT
from mixedrec.solver.rows import Array, Codes

# By link: the kernels' kind, the inverse link, the link, and the variance of the latent noise.
_LINKS = {
    "logit": (LOGIT, special.expit, special.logit, np.pi**2 / 3),
    "probit": (PROBIT, special.ndtr, special.ndtri, 1.0),
    "cloglog": (CLOGLOG, lambda eta: -np.expm1(-np.exp(eta)), lambda p: np.log(-np.log1p(-p)), np.pi**2 / 6),
}

# A constant slope against the log dispersion, which gives counts without overdispersion a finite optimum,
# this far below the Poisson's log L. Without it the dispersion runs off, and stalls the other parameters.
_PULL = 1e-4


class Discrete(Family):
    """A family that is fitted by reweighting. Its own parameters are the likelihood's ``extras``."""

    links: ClassVar[tuple[str, ...]]

    @property
    @abstractmethod
    def table(self) -> tuple[int, Array]:
        """The kernels' kind and shape."""

    @abstractmethod
    def first_guess(self, y: Array, power: Array, overall: float) -> Array:
        """Return an eta for each row from which to start, given the mean response."""

    @abstractmethod
    def bounds(self, y: Array) -> tuple[Codes, Codes]:
        """Return, for each row, the thresholds above and below which eta makes it likely; -1 for none."""

    def coded(self, y: Array) -> Array:
        """Return responses as the kernels take them."""
        return y

    def log_constant(self, y: Array, trials: Array | None) -> Array | float:
        """Return the part of log p that no parameter changes."""
        return 0.0

    @property
    def values(self) -> dict[str, float]:
        """The family's own parameters as they are reported, by name."""
        return {}

    @property
    def extras(self) -> Array:
        return np.empty(0)

    def at(self, extras: Array) -> Self:
        return self

    def jacobian(self) -> Array:
        """Return the derivative of `values` in `extras`."""
        return np.empty((0, 0))

    def derivatives(self, scores: Array) -> tuple[Array, Array]:
        """Return the slope of log L in `extras` and its information, given the kernels' summed scores."""
        return np.empty(0), np.empty((0, 0))

    def log_density(self, y: Array, linear: Array, variance: Array | float, weights: Array | None) -> Array:
        """A binomial's ``weights`` are its trials. Other families' say nothing of one row's probability."""
        from mixedrec.solver.responses.kernels import log_predictive

        trials = weights if isinstance(self, Binomial) else None
        coded, *rest = np.broadcast_arrays(self.coded(y), 1.0 if trials is None else trials, linear, variance)
        known = ~np.isnan(coded + rest[1] + rest[2])
        found = np.where(np.isnan(y + rest[1] + rest[2]), np.nan, -np.inf)
        found[known] = log_predictive(*self.table, *(a[known].astype(float) for a in (coded, *rest)))
        return found + self.log_constant(y, trials)


class Categorical(Discrete):
    """A response that falls in one of a few ``categories``, by where eta and some noise fall."""

    categories: Array

    @property
    @abstractmethod
    def cuts(self) -> Array: ...

    @cached_property
    def table(self) -> tuple[int, Array]:
        edges = np.concatenate([[-FAR], self.cuts, [FAR]])
        a, b = edges[:-1], edges[1:]
        shape = np.column_stack([a, b, np.exp(-a), np.exp(-b), -np.expm1(a - b), 1 / np.expm1(b - a)])
        return _LINKS[self.link][0], shape

    def probabilities(self, linear: Array, variance: Array | float = 0.0) -> Array:
        """Return the chance of each category in one trial, along a new last axis."""
        if not np.any(variance):
            above = _LINKS[self.link][1](np.asarray(linear)[..., None] - self.cuts)
            return -np.diff(above, prepend=1, append=0)
        linear = np.clip(linear, self.cuts[0] - FAR / 2, self.cuts[-1] + FAR / 2)
        each = [self.log_density(value, linear, variance, None) for value in self.categories]
        return special.softmax(np.stack(each, axis=-1), axis=-1)

    def mean(self, linear: Array, variance: Array | float = 0.0) -> Array:
        return self.probabilities(linear, variance) @ self.categories

    def noise_variance(self, linear: Array | float, weights: Array | None) -> Array | float:
        return _LINKS[self.link][3]


@dataclass(frozen=True, eq=False)
class Binomial(Categorical):
    """The response is a share of successes, and ``weights`` are the trials."""

    name: ClassVar[str] = "binomial"
    links: ClassVar[tuple[str, ...]] = ("logit", "probit", "cloglog")
    link: str = "logit"
    categories: Array = field(default_factory=lambda: np.arange(2.0), init=False, repr=False)

    @property
    def cuts(self) -> Array:
        return np.zeros(1)

    def first_guess(self, y: Array, power: Array, overall: float) -> Array:
        return _LINKS[self.link][2]((power * y + 8 * overall) / (power + 8))

    def bounds(self, y: Array) -> tuple[Codes, Codes]:
        return np.where(y > 0, 0, -1), np.where(y < 1, 0, -1)

    def log_constant(self, y: Array, trials: Array | None) -> Array | float:
        if trials is None:
            return 0.0
        return -special.betaln(trials * y + 1, trials * (1 - y) + 1) - np.log1p(trials)

    def simulate(self, linear: Array, weights: Array | None, rng: np.random.Generator) -> Array:
        trials = 1 if weights is None else np.maximum(np.rint(weights), 1).astype(np.int64)
        return rng.binomial(trials, _LINKS[self.link][1](linear)) / trials


@dataclass(frozen=True, eq=False)
class Ordinal(Categorical):
    """P(y <= category k) = F(threshold k - eta).

    While fitting, an intercept places the middle threshold, and the extras are the logs of the gaps.
    """

    name: ClassVar[str] = "ordinal"
    links: ClassVar[tuple[str, ...]] = ("logit", "probit")
    categories: Array
    thresholds: Array
    link: str = "logit"

    @classmethod
    def matching(cls, categories: Array, counts: Array, link: str) -> Ordinal:
        """Return the family in which an eta of zero gives the categories these frequencies."""
        return cls(categories, _LINKS[link][2](np.cumsum(counts)[:-1] / counts.sum()), link)

    @property
    def cuts(self) -> Array:
        return self.thresholds

    def log_density(self, y: Array, linear: Array, variance: Array | float, weights: Array | None) -> Array:
        """A covariate such as the year moves eta and the thresholds far from zero, and past `FAR`."""
        middle = self.thresholds[len(self.thresholds) // 2]
        centred = replace(self, thresholds=self.thresholds - middle)
        return Discrete.log_density(centred, y, linear - middle, variance, weights)

    def coded(self, y: Array) -> Array:
        codes = np.minimum(self.categories.searchsorted(y), len(self.thresholds))
        return np.where(self.categories[codes] == y, codes, np.nan)

    def first_guess(self, y: Array, power: Array, overall: float) -> Array:
        return np.zeros(len(y))

    def bounds(self, y: Array) -> tuple[Codes, Codes]:
        codes = y.astype(int)
        return codes - 1, np.where(codes < len(self.thresholds), codes, -1)

    @property
    def values(self) -> dict[str, float]:
        names = (f"{low:g}|{high:g}" for low, high in zip(self.categories, self.categories[1:], strict=False))
        return dict(zip(names, self.thresholds.tolist(), strict=True))

    @property
    def extras(self) -> Array:
        return np.log(np.diff(self.thresholds))

    def at(self, extras: Array) -> Self:
        places, middle = np.cumsum([0, *np.exp(extras)]), len(extras) // 2
        return replace(self, thresholds=places - places[middle] + self.thresholds[middle])

    def jacobian(self) -> Array:
        after = np.tri(len(self.thresholds), len(self.thresholds) - 1, -1)
        return (after - after[after.shape[1] // 2]) * np.diff(self.thresholds)

    def derivatives(self, scores: Array) -> tuple[Array, Array]:
        beside = np.diag(scores[1:-1, 3], 1)
        products = np.diag(scores[1:, 2] + scores[:-1, 4]) + beside + beside.T
        # The intercept follows, and takes up any shift of all thresholds.
        shift, slope = products.sum(axis=0), scores[1:, 0] + scores[:-1, 1]
        products -= np.outer(shift, shift) / shift.sum()
        jacobian = self.jacobian()
        return (slope - shift * slope.sum() / shift.sum()) @ jacobian, jacobian.T @ products @ jacobian

    def simulate(self, linear: Array, weights: Array | None, rng: np.random.Generator) -> Array:
        latent = linear + _LINKS[self.link][2](rng.random(len(linear)))
        return self.categories[self.thresholds.searchsorted(latent)]


@dataclass(frozen=True, eq=False)
class Poisson(Discrete):
    name: ClassVar[str] = "poisson"
    links: ClassVar[tuple[str, ...]] = ("log",)
    link: str = "log"

    @property
    def table(self) -> tuple[int, Array]:
        return POISSON, np.zeros((1, 1))

    def first_guess(self, y: Array, power: Array, overall: float) -> Array:
        return np.log(y + min(overall, 0.5))

    def bounds(self, y: Array) -> tuple[Codes, Codes]:
        return np.where(y > 0, 0, -1), np.zeros(len(y), dtype=int)

    def log_constant(self, y: Array, trials: Array | None) -> Array | float:
        return special.xlogy(y, y) - y - special.gammaln(y + 1)

    def mean(self, linear: Array, variance: Array | float = 0.0) -> Array:
        return np.exp(linear + variance / 2)

    def simulate(self, linear: Array, weights: Array | None, rng: np.random.Generator) -> Array:
        return rng.poisson(np.exp(linear)) * 1.0

    def noise_variance(self, linear: Array | float, weights: Array | None) -> Array | float:
        """As if counts of this mean were log-normal (Nakagawa, Johnson and Schielzeth 2017)."""
        return np.log1p(np.exp(-linear))


@dataclass(frozen=True, eq=False)
class NegativeBinomial(Poisson):
    """The variance is mean + mean^2 / dispersion, as in lme4 and glmmTMB's nbinom2."""

    name: ClassVar[str] = "negative_binomial"
    dispersion: float = 2.0

    @property
    def table(self) -> tuple[int, Array]:
        return NEGATIVE_BINOMIAL, np.full((1, 1), self.dispersion)

    def log_constant(self, y: Array, trials: Array | None) -> Array | float:
        return -special.gammaln(y + 1)

    @property
    def values(self) -> dict[str, float]:
        return {"dispersion": self.dispersion}

    @property
    def extras(self) -> Array:
        return np.log([self.dispersion])

    def at(self, extras: Array) -> Self:
        return replace(self, dispersion=float(np.exp(extras[0])))

    def jacobian(self) -> Array:
        return np.full((1, 1), self.dispersion)

    def derivatives(self, scores: Array) -> tuple[Array, Array]:
        # On the way to a Poisson, the curvature in the log is the slope itself.
        return scores[0, :1] - _PULL, scores[:, 2:3] + np.clip(abs(scores[0, 0]), _PULL, 1)

    def simulate(self, linear: Array, weights: Array | None, rng: np.random.Generator) -> Array:
        return rng.poisson(rng.gamma(self.dispersion, np.exp(linear) / self.dispersion)) * 1.0

    def noise_variance(self, linear: Array | float, weights: Array | None) -> Array | float:
        return np.log1p(np.exp(-linear) + 1 / self.dispersion)
