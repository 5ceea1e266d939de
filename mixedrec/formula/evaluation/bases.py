"""R's ``poly`` and ``ns``, as transforms that give R's own columns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mixedrec.solver import Array

HIGHEST_DEGREE = 100


def inner_knots(x: Any, count: int) -> Array:
    """Return `count` quantiles that cut x into equal parts."""
    return np.quantile(np.asarray(x, dtype=float), np.linspace(0, 1, max(count, 0) + 2)[1:-1])


@dataclass(frozen=True, eq=False)
class Polynomial:
    """``poly``: polynomials that are orthonormal on the fitted rows, or plain powers if `centres` is None.

    From a constant p[0], ``norms[k+1] p[k+1] = (x - centres[k]) p[k] - norms[k] p[k-1]``.
    """

    degree: int
    centres: Array | None = None
    norms: Array | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.degree, int | np.integer) or not 1 <= self.degree <= HIGHEST_DEGREE:
            raise ValueError(
                f"write poly(x, degree), with one variable and a degree from 1 to {HIGHEST_DEGREE}"
            )

    @classmethod
    def learn(cls, x: Any, degree: int = 1, *, raw: bool = False) -> Self:
        powers, x = cls(degree), np.asarray(x, dtype=float)
        if raw:
            return powers
        if degree >= len(np.unique(x)):
            raise ValueError("the degree must be less than the number of different values")
        centres, norms = np.empty(degree), np.full(degree + 1, np.sqrt(len(x)))
        before, last = np.zeros_like(x), np.full_like(x, 1 / norms[0])
        for k in range(degree):
            centres[k] = x @ last**2
            column = (x - centres[k]) * last - norms[k] * before
            norms[k + 1] = np.linalg.norm(column)
            before, last = last, column / norms[k + 1]
        return cls(degree, centres, norms)

    def __call__(self, x: Any, *args: Any, **options: Any) -> Array:
        x = np.asarray(x, dtype=float)
        if self.centres is None or self.norms is None:
            return x[:, None] ** np.arange(1, self.degree + 1)
        p = [np.zeros_like(x), np.full_like(x, 1 / self.norms[0])]
        for k in range(self.degree):
            p.append(((x - self.centres[k]) * p[-1] - self.norms[k] * p[-2]) / self.norms[k + 1])
        return np.column_stack(p[2:])


@dataclass(frozen=True, eq=False)
class NaturalBSpline:
    """``ns``: cubic B-splines without curvature at the bounds, and straight beyond them."""

    knots: Array
    lower_bound: float
    upper_bound: float
    intercept: bool

    @classmethod
    def learn(
        cls,
        x: Any,
        df: int | None = None,
        knots: Any = None,
        intercept: bool = False,
        Boundary_knots: Any = None,
    ) -> Self:
        x = np.asarray(x, dtype=float)
        lower, upper = (x.min(), x.max()) if Boundary_knots is None else sorted(Boundary_knots)
        if df is not None and df not in range(1, HIGHEST_DEGREE + 1):
            raise ValueError(f"df must be a whole number from 1 to {HIGHEST_DEGREE}")
        if knots is None:
            knots = inner_knots(x[(x >= lower) & (x <= upper)], int(df or 0) - 1 - intercept)
        knots = np.sort(np.array(knots, dtype=float, ndmin=1))
        if not (lower < upper and ((knots > lower) & (knots < upper)).all()):
            raise ValueError(f"the knots must lie between {lower:g} and {upper:g}. Lower df, or give knots=")
        return cls(knots, lower, upper, bool(intercept))

    def __call__(self, x: Any, *args: Any, **options: Any) -> Array:
        from scipy.interpolate import BSpline  # slow to import, and seldom needed

        x, bounds = np.asarray(x, dtype=float), [self.lower_bound, self.upper_bound]
        knots = np.sort(np.r_[bounds * 4, self.knots])
        splines = np.eye(len(knots) - 4)[:, 0 if self.intercept else 1 :]
        curvature = BSpline(knots, splines, 3)(bounds, nu=2)
        natural = BSpline(knots, splines @ np.linalg.qr(curvature.T, mode="complete").Q[:, 2:], 3)
        inside = x.clip(*bounds)
        return natural(inside) + (x - inside)[:, None] * natural(inside, nu=1)
