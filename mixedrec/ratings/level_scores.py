"""The score of each level of a factor, its standard error, and draws of its true value.

A level's score is x'beta + z'b at the average row, except that whatever belongs to the level keeps its own
value: a covariate that never varies within a level, and a factor in which the levels nest.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mixedrec.errors import MixedrecError
from mixedrec.estimators.fitted import Record
from mixedrec.estimators.predictor import linear_predictor
from mixedrec.ratings.factors import (
    codes_of,
    is_intercept,
    value_per_level,
)
from mixedrec.solver.blocks import square_root, times
from mixedrec.solver.rows import Array, Membership, Rows, entries, picked_effects

_BATCH_CELLS = 2**21


def level_profiles(record: Record, factor: int, rows: Rows | None, term: str | None) -> Rows:
    """Return one row per level, whose prediction is its score. Factors that play no part have zeros."""
    spec, size = record.spec, len(record.spec.random[factor].levels)
    x = np.ones((size, spec.fixed.width))
    z = [Membership(np.zeros(size, dtype=np.int32), np.zeros((size, len(f.names)))) for f in spec.random]
    if term is not None:
        unit = np.eye(len(spec.random[factor].names))[record.term_index(factor, term)]
        z[factor] = Membership(np.arange(size), np.tile(unit, (size, 1)))
        return Rows(np.zeros(size), x * [name == term for name in spec.fixed.names], tuple(z))
    if rows is None:
        if not (spec.fixed.is_intercept and is_intercept(spec.random[factor])):
            raise MixedrecError("Scores need the covariates, and this model holds no rows. Pass data=.")
        z[factor] = Membership(np.arange(size), np.ones((size, 1)))
        return Rows(np.zeros(size), x, tuple(z))
    codes = codes_of(rows, factor)

    def typical(matrix: Array) -> Array:
        columns = [value_per_level(codes, size, column) for column in matrix.T]
        absent = np.bincount(codes, minlength=size) == 0
        means = [np.average(column, weights=rows.weights) for column in matrix.T]
        filled = [
            np.where(absent | (c is None), m, 0 if c is None else c)
            for c, m in zip(columns, means, strict=True)
        ]
        return np.array(filled).reshape(len(filled), size).T

    for index, other in enumerate(spec.random):
        own: Any = np.arange(size) if index == factor else None
        if not other.spread and len(other.levels) < size:
            own = value_per_level(codes, size, codes_of(rows, index) + 1)
            own = None if own is None else own - 1
        if own is not None:
            values = entries(rows.z[index])[2]
            z[index] = Membership(own, np.ones((size, 1)) if values is None else typical(values))
    return Rows(np.zeros(size), x if spec.fixed.is_intercept else typical(rows.x), tuple(z))


@dataclass(frozen=True, eq=False)
class LevelScores:
    """The scores of `profiles`. `covariances` holds the levels' own, for the factors that play a part."""

    record: Record
    mixed: Any
    profiles: Rows
    values: Array
    covariances: dict[int, Array]

    @classmethod
    def of(cls, fit: Any, profiles: Rows) -> LevelScores:
        record, effects = fit.record, list(fit.record.effects)
        used = [f for f, z in enumerate(profiles.z) if np.any(entries(z)[2])]
        covariances = {f: fit.level_covariances(f) for f in used}
        for f in used if record.method == "moments" else ():
            share = record.covariances[f] / np.maximum(record.covariances[f] + covariances[f], 1e-300)
            effects[f], covariances[f] = effects[f] * share[:, 0], covariances[f] * share
        try:
            mixed = getattr(fit, "mixed_fit", None)
        except MixedrecError:
            mixed = None
        return cls(
            record, mixed, profiles, linear_predictor(profiles, record.predictor.beta, effects), covariances
        )

    def se(self, levels: np.ndarray) -> Array:
        if self.mixed is None:
            return self.independent_se(levels)
        return np.sqrt(np.maximum(self.mixed.posterior.prediction_variance(self.profiles[levels]), 0))

    def independent_se(self, levels: np.ndarray) -> Array:
        """Return the standard errors if the effects had no covariances with each other."""
        rows = self.profiles[levels]
        x = rows.x[:, self.record.kept]
        variance = np.vecdot(x @ self.record.cov_beta, x)
        for f, covariance in self.covariances.items():
            _, codes, values = entries(rows.z[f])
            variance += np.einsum("na,nab,nb->n", np.asarray(values), covariance[codes], np.asarray(values))
        return np.sqrt(variance)

    def draw(self, levels: np.ndarray, total: int, joint: bool, rng: np.random.Generator) -> Iterator[Array]:
        """Yield plausible true scores, (draws, levels), up to a shift that all levels share."""
        record, rows, values = self.record, self.profiles[levels], self.values[levels]
        x = rows.x[:, record.kept] - rows.x[0, record.kept]
        parts, roots = [], []
        for f, covariance in self.covariances.items():
            _, codes, numbers = entries(rows.z[f])
            needed, own = np.unique(codes, return_inverse=True)
            parts.append(Membership(codes if joint else own, numbers))
            roots.append(square_root(covariance[needed]))
        step = max(_BATCH_CELLS // len(self.values), 1)
        for start in range(0, total, step):
            count = min(step, total - start)
            if joint:
                beta, errors = self.mixed.posterior.draw(count, rng, list(self.covariances))
            else:
                beta = square_root(record.cov_beta) @ rng.standard_normal((len(record.kept), count))
                errors = [times(root, rng.standard_normal((*root.shape[:2], count))) for root in roots]
            drawn = (values - values[0])[:, None] + (x @ beta if x.any() else np.zeros(count))
            for z, error in zip(parts, errors, strict=True):
                drawn += picked_effects(z, error)
            if not all(root.any() for root in roots):  # levels that cannot differ take ranks at random
                drawn += 1e-9 * np.sqrt(record.scale) * rng.standard_normal(drawn.shape)
            yield drawn.T
