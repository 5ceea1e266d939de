"""The distribution of a response given its linear predictor, eta = offset + x'beta + z'b."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mixedrec.solver.rows import Array


class Family(ABC):
    """A fitted distribution, which predicts, simulates and scores.

    Everywhere, eta is normal about ``linear`` with the ``variance`` of what is unknown, and ``weights`` are
    the rows' own, or None for ones.
    """

    name: ClassVar[str]
    link: str

    @abstractmethod
    def mean(self, linear: Array, variance: Array | float = 0.0) -> Array:
        """Return the expected response."""

    @abstractmethod
    def log_density(self, y: Array, linear: Array, variance: Array | float, weights: Array | None) -> Array:
        """Return the log of each response's probability or density."""

    @abstractmethod
    def simulate(self, linear: Array, weights: Array | None, rng: np.random.Generator) -> Array:
        """Draw a response for each known eta."""

    @abstractmethod
    def noise_variance(self, linear: Array | float, weights: Array | None) -> Array | float:
        """Return the variance on the scale of eta that no effect explains."""


@dataclass(frozen=True)
class Gaussian(Family):
    """``scale`` is the residual variance at weight 1."""

    name: ClassVar[str] = "gaussian"
    scale: float
    link: str = "identity"

    def mean(self, linear: Array, variance: Array | float = 0.0) -> Array:
        return linear

    def log_density(self, y: Array, linear: Array, variance: Array | float, weights: Array | None) -> Array:
        total = variance + self.noise_variance(linear, weights)
        return -(np.log(2 * np.pi * total) + (y - linear) ** 2 / total) / 2

    def simulate(self, linear: Array, weights: Array | None, rng: np.random.Generator) -> Array:
        return linear + np.sqrt(self.noise_variance(linear, weights)) * rng.standard_normal(len(linear))

    def noise_variance(self, linear: Array | float, weights: Array | None) -> Array | float:
        return self.scale if weights is None else self.scale / weights
