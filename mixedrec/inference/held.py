"""The ML deviance with one quantity psi held near a value c, as a criterion for the optimiser.

A coefficient is held exactly: moving it by d whitened units from its best value adds d^2 to r. A variance
s e'theta, or a correlation, is pulled by a penalty k (psi - c)^2. Whatever k and c are, the minimum lies
exactly on the profile, at the psi that it reaches, and there the profile's slope is 2 k (c - psi). A value
of c beyond a boundary is allowed, and presses the fit against it. The residual variance s is minimised out.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import scipy

from mixedrec.solver import Array, Point, inner, outer_sum, times_shared


class Held:
    """The criterion at one G. ``value`` is psi, ``plain`` the deviance and ``rise`` its slope in psi."""

    value: float
    rise: float
    plain: float
    deviance: float
    gradient: Array

    def __init__(self, point: Point) -> None:
        assert point.deviance is not None
        self.point, self.vector = point, point.vector
        self.parameters = point.problem.parameters
        self.plain = point.deviance

    @cached_property
    def information(self) -> Array:
        raise NotImplementedError


class HeldCoefficient(Held):
    def __init__(self, point: Point, row: Array, centre: float) -> None:
        super().__init__(point)
        whitened = row @ point.solution.fixed_root
        size = np.linalg.norm(whitened)
        self._direction, shift = whitened[:, None] / size, (centre - row @ point.solution.beta) / size
        self._scores = [
            a - times_shared(u, shift * self._direction)
            for a, u in zip(point.solution.residual_scores, point.solution.fixed_scores, strict=True)
        ]
        self._rss = point.solution.penalised_rss + shift**2
        self._squares = self.parameters.join([outer_sum(a, a) for a in self._scores])
        self.value, self.rise = centre, 2 * shift * point.df / (size * self._rss)
        self.deviance = self.plain = self.plain + point.df * np.log1p(shift**2 / point.solution.penalised_rss)
        self.gradient = self.parameters.contract(point.traces - self._squares * point.df / self._rss)

    @cached_property
    def information(self) -> Array:
        point, directions = self.point, self.parameters.directions(self._scores)
        fixed = np.concatenate(
            [inner(d, u) for d, u in zip(directions, point.solution.fixed_scores, strict=True)]
        )
        free = fixed - fixed @ self._direction @ self._direction.T
        h = self.parameters.contract(self._squares)
        products = point.solution.system.gram(directions, 0.0) - free @ free.T
        return (products - np.outer(h, h) / self._rss) * point.df / self._rss


class HeldVariance(Held):
    def __init__(self, point: Point, row: Array, centre: float, stiffness: float) -> None:
        """psi is s times ``row @ (theta, 1)``."""
        super().__init__(point)
        self._row, self._stiffness = row[:-1], stiffness
        ratio = max(self._row @ self.vector + row[-1], 0.0)
        pull = 2 * stiffness * ratio * point.scale / point.df

        def gradient(log_growth: float) -> float:
            growth = np.exp(log_growth)
            return 1 - 1 / growth + pull * growth * (ratio * point.scale * growth - centre)

        try:
            growth = np.exp(scipy.optimize.brentq(gradient, -30, 30, xtol=1e-14))
        except (ValueError, RuntimeError) as error:
            raise np.linalg.LinAlgError("no residual variance fits this step") from error
        self._scale = point.scale * growth
        self.value = self._scale * ratio
        self.rise = 2 * stiffness * (centre - self.value)
        self.plain += point.df * (np.log(growth) + 1 / growth - 1)
        self.deviance = self.plain + stiffness * (centre - self.value) ** 2
        self.gradient = self.parameters.contract(point.traces - point.solution.squares / self._scale)
        self.gradient -= self.rise * self._scale * self._row

    @cached_property
    def information(self) -> Array:
        point, scale, weight = self.point, self._scale, 2 * self._stiffness
        h, moves = self.parameters.contract(point.solution.squares), scale * self._row
        products = point.information * point.scale + np.outer(h, h) / point.solution.penalised_rss
        with_scale = h / scale + weight * self.value * moves
        of_scale = point.solution.penalised_rss / scale + weight * self.value**2
        return (
            products / scale + weight * np.outer(moves, moves) - np.outer(with_scale, with_scale) / of_scale
        )


class HeldCorrelation(Held):
    def __init__(self, point: Point, rows: Array, centre: float, stiffness: float) -> None:
        """``rows @ theta`` are the covariance and the two variances."""
        super().__init__(point)
        self._stiffness = stiffness
        self.value, self._tilt = correlation(rows, self.vector)
        self.rise = 2 * stiffness * (centre - self.value)
        self.deviance = self.plain + stiffness * (centre - self.value) ** 2
        self.gradient = point.gradient - self.rise * self._tilt

    @cached_property
    def information(self) -> Array:
        return self.point.information + 2 * self._stiffness * np.outer(self._tilt, self._tilt)


def correlation(rows: Array, theta: Array) -> tuple[float, Array]:
    """Return the correlation and its gradient in theta."""
    covariance, first, second = rows @ theta
    if not (first > 0 and second > 0):
        raise np.linalg.LinAlgError("a variance is zero, so the correlation is undefined")
    sds = np.sqrt(first * second)
    value = float(np.clip(covariance / sds, -1, 1))
    return value, np.array([1 / sds, -value / (2 * first), -value / (2 * second)]) @ rows


@dataclass(frozen=True)
class Coefficient:
    """A quantity to profile. ``power`` of the searched value is psi, and ``bounds`` limit that value."""

    rows: Array
    power: ClassVar[int] = 1
    bounds: ClassVar[tuple[float, float]] = (-np.inf, np.inf)

    def estimate(self, point: Point, covariance: Array) -> tuple[float, float]:
        """Return psi and its standard error, given the covariance of (theta, log s)."""
        return self.rows @ point.solution.beta, np.sqrt(point.scale) * np.linalg.norm(
            self.rows @ point.solution.fixed_root
        )

    def held(self, point: Point, target: float, rise: float, stiffness: float) -> Held:
        """Return the criterion whose minimum is at ``target`` if the profile's slope there is ``rise``."""
        return HeldCoefficient(point, self.rows, target)


@dataclass(frozen=True)
class Deviation:
    rows: Array
    power: ClassVar[int] = 2
    bounds: ClassVar[tuple[float, float]] = (0.0, np.inf)

    def estimate(self, point: Point, covariance: Array) -> tuple[float, float]:
        ratio = max(self.rows @ np.append(point.vector, 1), 0.0)
        gradient = np.append(self.rows[:-1], ratio)
        return point.scale * ratio, point.scale * np.sqrt(gradient @ covariance @ gradient)

    def held(self, point: Point, target: float, rise: float, stiffness: float) -> Held:
        return HeldVariance(point, self.rows, target + rise / (2 * stiffness), stiffness)


@dataclass(frozen=True)
class Correlation:
    rows: Array
    power: ClassVar[int] = 1
    bounds: ClassVar[tuple[float, float]] = (-1.0, 1.0)

    def estimate(self, point: Point, covariance: Array) -> tuple[float, float]:
        value, gradient = correlation(self.rows, point.vector)
        return value, float(np.sqrt(gradient @ covariance[:-1, :-1] @ gradient))

    def held(self, point: Point, target: float, rise: float, stiffness: float) -> Held:
        return HeldCorrelation(point, self.rows, target + rise / (2 * stiffness), stiffness)


Quantity = Coefficient | Deviation | Correlation
