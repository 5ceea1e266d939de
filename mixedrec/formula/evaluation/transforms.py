"""The functions that every formula can call, and transforms that learn from the fitted rows.

A transform is a dataclass whose fields are all that it learns, and all that a saved model holds of it.
``learn`` and the call itself both take the arguments written in the formula.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from mixedrec.data import encode, lookup
from mixedrec.formula.evaluation.bases import HIGHEST_DEGREE, NaturalBSpline, Polynomial, inner_knots
from mixedrec.formula.evaluation.spellings import NthLevel
from mixedrec.solver import Array


@dataclass(frozen=True, eq=False)
class Center:
    """patsy's ``center``, in double precision."""

    mean: Any

    @classmethod
    def learn(cls, x: Any) -> Self:
        return cls(np.asarray(x, dtype=float).mean(axis=0))

    def __call__(self, x: Any) -> Any:
        return x - self.mean


@dataclass(frozen=True, eq=False)
class Standardize:
    """patsy's ``standardize``, without its loop over rows. `scale` is R's name for `rescale`."""

    mean: Any
    sd: Any

    @classmethod
    def learn(
        cls, x: Any, center: bool = True, rescale: bool = True, ddof: int = 0, scale: bool = True
    ) -> Self:
        x = np.asarray(x, dtype=float)
        return cls(x.mean(axis=0) if center else 0.0, x.std(axis=0, ddof=ddof) if rescale and scale else 1.0)

    def __call__(self, x: Any, *args: Any, **options: Any) -> Any:
        return (x - self.mean) / self.sd


@dataclass(frozen=True, eq=False)
class Count:
    """``count(g)``: the number of fitted rows at each row's level of g, and 1 for an unseen ID."""

    levels: pd.Index
    counts: np.ndarray

    @classmethod
    def learn(cls, ids: pd.Series) -> Self:
        codes, levels = encode(ids)
        return cls(levels, np.bincount(codes[codes >= 0] if codes.min(initial=0) < 0 else codes))

    def __call__(self, ids: pd.Series) -> pd.Series:
        return pd.Series(np.append(self.counts, 1.0)[lookup(self.levels, ids)], ids.index, copy=False)


def _bounds(x: Any, lower: float | None, upper: float | None) -> tuple[float, float]:
    x = np.asarray(x, dtype=float)
    return x.min() if lower is None else lower, x.max() if upper is None else upper


def _is_centring(constraints: Any) -> bool:
    return isinstance(constraints, str) and constraints == "center"


@dataclass(frozen=True, eq=False)
class BSpline:
    """patsy's ``bs``. `knots` are the inner ones."""

    knots: Array
    lower_bound: float
    upper_bound: float
    degree: int

    @classmethod
    def learn(
        cls,
        x: Any,
        df: int | None = None,
        knots: Any = None,
        degree: int = 3,
        include_intercept: bool = False,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
    ) -> Self:
        if knots is None and df is not None:
            knots = inner_knots(x, df - degree - include_intercept)
        knots = knots if knots is None else np.asarray(knots, dtype=float)
        return cls(knots, *_bounds(x, lower_bound, upper_bound), degree)

    def __call__(
        self,
        x: Any,
        df: int | None = None,
        knots: Any = None,
        degree: int = 3,
        include_intercept: bool = False,
        *args: Any,
        **options: Any,
    ) -> Any:
        lowest, highest = _bounds(x, None, None)
        if lowest < self.lower_bound or highest > self.upper_bound:
            raise ValueError(
                f"a value lies outside the spline's range, {self.lower_bound:g} to {self.upper_bound:g}. "
                "Fit with a wider lower_bound= and upper_bound="
            )
        if self.degree > HIGHEST_DEGREE:
            raise ValueError(f"the degree may be {HIGHEST_DEGREE} at most")
        return patsy.bs(x, df, include_intercept=include_intercept, **vars(self))


@dataclass(frozen=True, eq=False)
class NaturalSpline:
    """patsy's ``cr``. `knots` are the inner ones, and `constraints` a matrix or None."""

    knots: Array
    lower_bound: float
    upper_bound: float
    constraints: Array | None
    cyclic: ClassVar[bool] = False

    @classmethod
    def learn(
        cls,
        x: Any,
        df: int | None = None,
        knots: Any = None,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        constraints: Any = None,
    ) -> Self:
        lower, upper = _bounds(x, lower_bound, upper_bound)
        constraints = (
            constraints if constraints is None or _is_centring(constraints) else np.atleast_2d(constraints)
        )
        if knots is None and df is not None:
            n_constraints = 0 if constraints is None else len(np.atleast_2d(constraints))
            distinct = np.unique(x)
            inside = distinct[(distinct >= lower) & (distinct <= upper)]
            knots = inner_knots(inside, df - 2 + n_constraints + cls.cyclic)
        knots = knots if knots is None else np.asarray(knots, dtype=float)
        if _is_centring(constraints):
            constraints = np.asarray(cls(knots, lower, upper, None)(x)).mean(axis=0, keepdims=True)
        return cls(knots, lower, upper, constraints)

    def __call__(self, x: Any, df: int | None = None, *args: Any, **options: Any) -> Any:
        return (patsy.cc if self.cyclic else patsy.cr)(x, df, **vars(self))


class CyclicSpline(NaturalSpline):
    """patsy's ``cc``."""

    cyclic = True


@dataclass(frozen=True, eq=False)
class TensorProduct:
    """patsy's ``te``."""

    constraints: Array | None

    @classmethod
    def learn(cls, *bases: Any, constraints: Any = None) -> Self:
        if _is_centring(constraints):
            constraints = patsy.te(*bases).mean(axis=0)
        return cls(None if constraints is None else np.atleast_2d(constraints))

    def __call__(self, *bases: Any, **options: Any) -> Any:
        return patsy.te(*bases, constraints=self.constraints)


@dataclass(frozen=True)
class _CallersTransform:
    """A class that the caller has passed through ``patsy.stateful_transform``."""

    worker: type

    def learn(self, *args: Any, **options: Any) -> Any:
        worker = self.worker()
        worker.memorize_chunk(*args, **options)
        worker.memorize_finish()
        return worker.transform


def cbind(successes: Any, failures: Any) -> Array:
    """The two columns of a binomial response."""
    return np.column_stack(np.broadcast_arrays(*(np.asarray(x, dtype=float) for x in (successes, failures))))


STATEFUL: dict[str, type] = {
    "center": Center,
    "standardize": Standardize,
    "count": Count,
    "bs": BSpline,
    "cr": NaturalSpline,
    "cc": CyclicSpline,
    "te": TensorProduct,
    "poly": Polynomial,
    "ns": NaturalBSpline,
}
BUILTINS: dict[str, Any] = {name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__}
BUILTINS |= {"np": np, "pd": pd, "log": np.log, "exp": np.exp, "sqrt": np.sqrt, "cbind": cbind}
BUILTINS |= {"poly": Polynomial, "ns": NaturalBSpline, "_nth": NthLevel}


@dataclass
class Transform:
    """One call of a stateful transform. It learns when first called, and only applies from then on."""

    kind: Any
    learned: Any = None

    @classmethod
    def of(cls, function: Any) -> Transform | None:
        """Return a fresh transform if `function` is stateful."""
        for name, kind in STATEFUL.items():
            if function is BUILTINS.get(name):
                return cls(kind)
        worker = getattr(function, "__patsy_stateful_transform__", None)
        return None if worker is None else cls(_CallersTransform(worker))

    def __call__(self, *args: Any, **options: Any) -> Any:
        if self.learned is None:
            self.learned = self.kind.learn(*args, **options)
        return self.learned(*args, **options)
