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
from mixedrec.solver import Array, Family, Rows, Taste, random_part

Bounds = tuple[float | None, float | None] | None


def linear_predictor(rows: Rows, beta: Array, effects: Sequence[Array]) -> Array:
    """Return the offset and X beta, plus Z b for each factor in ``rows``. An unseen level adds nothing."""
    values = rows.x[:, 0] * beta[0] if len(beta) == 1 else rows.x @ beta
    for z, effect in zip(rows.z, effects, strict=False):
        values += random_part(z, effect)
    return with_offset(values, rows)


def with_offset(values: Array, rows: Rows) -> Array:
    return values if rows.offset is None else values + rows.offset


def refuse_bare_matrix(spec: Spec) -> None:
    """Refuse ``transform=False`` where a row of the fixed matrix is not enough to predict from."""
    if spec.offsets.width:
        raise MixedrecError(
            "transform=False would leave out the model's offset. Pass the rows as a DataFrame."
        )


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
    family: Family
    taste: Taste | None = None

    def linear(self, rows: Rows, random: bool = True) -> Array:
        values = linear_predictor(rows, self.beta, self.effects if random else ())
        return values + self.taste.linear(rows) if random and self.taste else values

    def mean(self, rows: Rows, random: bool = True, bounds: Bounds = None) -> Array:
        """Return the expected responses."""
        return clip(self.family.mean(self.linear(rows, random)), bounds)

    def predict(self, new: Any, random: bool = True, bounds: Bounds = None) -> pd.Series:
        if is_partitioned(new):
            from mixedrec.formula.designs.partitioned import predict_partitioned

            each = partial(self.predict, random=random, bounds=bounds)
            return predict_partitioned(each, self.spec, random, new)
        return labelled(self.mean(self.spec.encode(new, random=random), random, bounds), new)
