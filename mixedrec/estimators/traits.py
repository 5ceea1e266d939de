"""What the rows say of each level of a factor: its raw mean, and the row that stands for it.

That row is the average row, except that whatever belongs to the level keeps its own value: a covariate that
never varies within a level, and a factor in which the levels nest.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mixedrec.formula import Spec
from mixedrec.solver import Array, Codes, Membership, Rows, entries

# Values that vary within a level nearly always do so this early, which saves a pass over all rows.
_FIRST_LOOK = 100_000


@dataclass(frozen=True, eq=False)
class LevelTraits:
    """Arrays with a row per level; `weights` is the total behind each raw mean.

    `z` is keyed by factor, and has only those that belong to the level. For the contestants of ``vs``,
    `components` numbers the sets that chains of games link.
    """

    raw_means: Array
    weights: Array
    x: Array
    z: dict[int, Membership]
    offset: Array | None = None
    components: Codes | None = None

    def rows(self, spec: Spec) -> Rows:
        return replace(rows_with(spec, self.x, self.z), offset=self.offset)


def rows_with(spec: Spec, x: Array, z: dict[int, Membership]) -> Rows:
    """Return rows in which only the factors in `z` play a part."""
    n = len(x)
    absent = [Membership(np.zeros(n, dtype=np.int32), np.zeros((n, len(f.names)))) for f in spec.random]
    return Rows(np.zeros(n), x, tuple(z.get(index, nothing) for index, nothing in enumerate(absent)))


def value_per_level(codes: Codes, n_levels: int, values: np.ndarray) -> np.ndarray | None:
    """Return each level's value if all its rows share one, and otherwise None."""
    own = np.zeros(n_levels, dtype=values.dtype)
    for stop in (_FIRST_LOOK, None)[len(codes) <= _FIRST_LOOK :]:
        own[codes[:stop]] = values[:stop]
        if not np.array_equal(own[codes[:stop]], values[:stop]):
            return None
    return own


def level_means(codes: Codes, n_levels: int, values: Array, weights: Array | None = None) -> Array:
    """Return each level's weighted mean; NaN for a level without rows."""
    sums = np.bincount(codes, values if weights is None else values * weights, n_levels)
    with np.errstate(invalid="ignore"):
        return sums / np.bincount(codes, weights, n_levels)


def answers_behind(rows: Rows) -> Array | None:
    """Return how much each row counts in a raw mean: its weight times its trials, or None for ones."""
    if rows.trials is None or rows.weights is None:
        return rows.weights if rows.trials is None else rows.trials
    return rows.weights * rows.trials


def outer_levels(spec: Spec, factor: int, rows: Rows) -> dict[int, Codes]:
    """For each factor in which the levels of `factor` nest, return the outer level of each; -1 for none."""
    size, found = len(spec.random[factor].levels), {}
    for index, other in enumerate(spec.random):
        if not (other.is_sparse or spec.random[factor].is_sparse) and len(other.levels) < size:
            own = value_per_level(entries(rows.z[factor])[1], size, entries(rows.z[index])[1] + 1)
            if own is not None:
                found[index] = own - 1
    return found


def level_traits(spec: Spec, factor: int, rows: Rows) -> LevelTraits:
    """Describe the levels of a grouping factor by `rows`. A level that has none gets the average row."""
    size, codes = len(spec.random[factor].levels), entries(rows.z[factor])[1]
    answers = answers_behind(rows)
    raw_means = level_means(codes, size, rows.y, answers)

    def typical(matrix: Array) -> Array:
        table = np.empty((size, matrix.shape[1]))
        for filled, column in zip(table.T, matrix.T, strict=True):
            own, mean = value_per_level(codes, size, column), np.average(column, weights=rows.weights)
            filled[:] = mean if own is None else np.where(np.isnan(raw_means), mean, own)
        return table

    z = {}
    for index, levels in ({factor: np.arange(size)} | outer_levels(spec, factor, rows)).items():
        values = entries(rows.z[index])[2]
        z[index] = Membership(levels, np.ones((size, 1)) if values is None else typical(values))
    x = np.ones((size, 1)) if spec.fixed.is_intercept else typical(rows.x)
    offset = None if rows.offset is None else typical(rows.offset[:, None])[:, 0]
    return LevelTraits(raw_means, np.bincount(codes, answers, size).astype(float), x, z, offset)
