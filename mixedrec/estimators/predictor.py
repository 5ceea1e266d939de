"""Predictions from fixed effects and per-level effects, shared by all estimators."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mixedrec.data.distributed import is_partitioned
from mixedrec.errors import MixedrecError
from mixedrec.formula import Spec
from mixedrec.solver import Array, Rows, random_part

Bounds = tuple[float | None, float | None] | None


@dataclass(frozen=True)
class Family:
    """The distribution of the response, and the link between its mean and x'beta + z'b."""

    name: str
    link: str

    def mean(self, linear: Array) -> Array:
        """Convert from the link scale to the response's."""
        return linear


GAUSSIAN = Family("gaussian", "identity")


def linear_predictor(rows: Rows, beta: Array, effects: Sequence[Array]) -> Array:
    """Return X beta, plus Z b for each factor in ``rows``. An unseen level adds nothing."""
    values = rows.x[:, 0] * beta[0] if len(beta) == 1 else rows.x @ beta
    for z, effect in zip(rows.z, effects, strict=False):
        values += random_part(z, effect)
    return values


def read_bounds(bounds: Bounds) -> tuple[float, float]:
    """Return the two ends, of which a missing one is infinite. Callers use it to refuse bad bounds early."""
    if bounds is None:
        return -np.inf, np.inf
    try:
        low, high = (
            sign * np.inf if end is None else float(end) for sign, end in zip((-1, 1), bounds, strict=True)
        )
    except (TypeError, ValueError):
        low = high = np.nan
    if not low <= high:
        raise MixedrecError(f"bounds must be (lowest, highest), such as (1, 5), not {bounds!r}.")
    return low, high


def clip(values: Array, bounds: Bounds) -> Array:
    return values if bounds is None else np.clip(values, *read_bounds(bounds))


def labelled(values: Array, new: Any) -> pd.Series:
    """Give one value per row of ``new`` that data's row labels."""
    index = new.index if isinstance(new, pd.DataFrame) else None
    return pd.Series(values, index=index, copy=False)


@dataclass(frozen=True, eq=False)
class Predictor:
    """``beta`` covers all fixed columns, with zero for aliased ones; effects are (levels, k)."""

    spec: Spec
    beta: Array
    effects: tuple[Array, ...]

    def predict(self, new: Any, random: bool = True, bounds: Bounds = None) -> pd.Series:
        if is_partitioned(new):
            from mixedrec.formula.designs.partitioned import predict_partitioned

            each = partial(self.predict, random=random, bounds=bounds)
            return predict_partitioned(each, self.spec, random, new)
        rows = self.spec.encode(new, random=random)
        return labelled(clip(linear_predictor(rows, self.beta, self.effects), bounds), new)
