"""The score of each level of a factor on the link scale, its standard error, and draws of its true value.

A level's score is the linear predictor at the row of its `LevelTraits`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mixedrec.estimators.fitted import Fitted
from mixedrec.estimators.predictor import linear_predictor
from mixedrec.estimators.record import Record
from mixedrec.estimators.traits import LevelTraits
from mixedrec.estimators.uncertainty import CELLS_AT_ONCE, EffectErrors
from mixedrec.solver import Array, Membership, Posterior, Rows, random_part

# The noise, in residual SDs, that puts levels with equal scores in a random order.
_TIE = 1e-9


def slope_traits(record: Record, factor: int, term: str, raw_means: Array) -> LevelTraits:
    """Return the rows whose predictions are one slope of each level, with its fixed part."""
    size, k = record.effects[factor].shape
    x = np.tile([float(name == term) for name in record.spec.fixed.names], (size, 1))
    unit = np.tile(np.eye(k)[record.term_index(factor, term)], (size, 1))
    return LevelTraits(raw_means, np.ones(size), x, {factor: Membership(np.arange(size), unit)})


@dataclass(frozen=True, eq=False)
class LevelScores:
    """The `values` of the `rows` that stand for the levels, in which the `factors` play a part.

    Contestants' strengths are `relative`: they are measured from their mean, as only differences are known.
    """

    record: Record
    errors: EffectErrors
    rows: Rows
    factors: list[int]
    values: Array
    relative: bool = False

    @classmethod
    def of(cls, fit: Fitted, traits: LevelTraits) -> LevelScores:
        record, errors, rows = fit.record, fit.effect_errors, traits.rows(fit.spec)
        effects = record.effects
        if record.method == "moments":
            effects, errors = _shrunk(fit)
        elif errors is None:
            errors = EffectErrors.independent(record, [fit.level_covariances(f) for f in range(len(effects))])
        values = linear_predictor(rows, record.predictor.beta, effects)
        return cls(record, errors, rows, list(traits.z), values, traits.components is not None)

    def se(self, levels: np.ndarray) -> Array:
        if not self.relative:
            return np.sqrt(self.errors.variance(self.record, self.rows[levels]))
        if not self.record.covariances[self.factors[0]].any():  # They would seem to be known equal.
            return np.full(len(levels), np.nan)
        shared, own = self.errors.loadings(self.record, self.rows)
        shared, mean = shared - shared.mean(axis=0), own.mean(axis=0)
        variance = np.vecdot(shared, shared) + own.power(2).sum(axis=1) - 2 * own @ mean + mean @ mean
        return np.sqrt(np.maximum(variance[levels], 0))

    def spread(self, levels: np.ndarray) -> tuple[Array, Array]:
        """Return the mean of the levels' shared loadings, and each level's SD about that common error."""
        shared, own = self.errors.loadings(self.record, self.rows[levels])
        shared -= (common := shared.mean(axis=0))
        variance = np.vecdot(shared, shared) + own.power(2).sum(axis=1)
        return common, np.sqrt(variance + _TIE**2 * self.record.scale)

    def draw(
        self,
        levels: np.ndarray,
        total: int,
        posterior: Posterior | None,
        rng: np.random.Generator,
        common: Array | None = None,
    ) -> Iterator[Array]:
        """Yield plausible true scores, (draws, levels), less the first level's value and a common error.

        They come from `errors`, unless the fit's `posterior` is given. `common` is that of `spread`.
        """
        record, rows, values = self.record, self.rows[levels], self.values[levels]
        shared, own = self.errors.loadings(record, rows)
        own = own[:, np.unique(own.indices[own.data != 0])]
        some_tie = any(record.covariances[f].diagonal().min() < 1e-12 * record.scale for f in self.factors)
        shared -= shared[0].copy() if common is None else common
        step = max(CELLS_AT_ONCE // len(values if posterior is None else self.values), 1)
        for start in range(0, total, step):
            count = min(step, total - start)
            if posterior is None:
                drawn = own @ rng.standard_normal((own.shape[1], count))
                drawn += shared @ rng.standard_normal((shared.shape[1], count))
            else:
                beta, errors = posterior.draw(count, rng, self.factors)
                drawn = (rows.x - rows.x[0])[:, record.kept] @ beta
                for factor, error in zip(self.factors, errors, strict=True):
                    drawn += random_part(rows.z[factor], error)
            drawn += (values - values[0])[:, None]
            if some_tie:  # levels that cannot differ take ranks at random
                drawn += _TIE * np.sqrt(record.scale) * rng.standard_normal(drawn.shape)
            yield drawn.T


def _shrunk(fit: Fitted) -> tuple[tuple[Array, ...], EffectErrors]:
    """Shrink the effects of moments, which are plain means, by their own variances."""
    record = fit.record
    noises = [fit.level_covariances(f) for f in range(len(record.effects))]
    shares = [g / np.maximum(g + noise, 1e-300) for g, noise in zip(record.covariances, noises, strict=True)]
    errors = EffectErrors.independent(record, [s * noise for s, noise in zip(shares, noises, strict=True)])
    if (raw := fit.effect_errors) is not None:
        through_beta = np.concatenate(shares)[:, 0] * raw.shared[:, : len(record.beta)]
        errors = replace(errors, fixed_root=raw.fixed_root, shared=through_beta)
    return tuple(effects * s[:, 0] for effects, s in zip(record.effects, shares, strict=True)), errors
