"""The noise of levels that are folded in, from their own rows.

A row's residual r, about the folded-in effects, holds its noise (variance s) and the errors of the fitted
levels (variance v). With c the variance of the folded-in effects, the noise's part of r is r s / (s + v),
on (1 - c / (s + v)) s / (s + v) degrees of freedom. The effects and the noise are found in turn.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np

from mixedrec.estimators.noise import noise_parts, with_new_levels
from mixedrec.estimators.record import Record
from mixedrec.ratings.factors import codes_of
from mixedrec.solver import Array, Noise, Rows, entries

_MOST_ROUNDS = 50
_SETTLED = 1e-4


def own_noise(
    rows: Rows,
    x: Array,
    record: Record,
    covariances: Sequence[Array],
    n_fitted: Mapping[int, int],
    absorb: Callable[[Rows, Record, list[Array]], object],
) -> tuple[Noise, Rows]:
    """Return the noise with that of the new levels, and the rows with the weights that it gives them.

    `x` has the rows' noise columns. `absorb` updates the effects and their covariances in place.
    """
    spec, noise = noise_parts(record)
    codes, given = spec.codes(rows), 1.0 if rows.weights is None else rows.weights
    if spec.factor is None or codes is None:
        return noise, replace(rows, weights=given * record.scale / noise.variance(x, None))
    size, free = len(record.effects[spec.factor]), codes >= n_fitted[spec.factor]
    noise = before = with_new_levels(noise, x, codes, size)
    unit, variance = noise.variance(x, None) / given, noise.variance(x, codes, expected=False) / given
    for _ in range(_MOST_ROUNDS if len(rows) else 0):
        trial = replace(record, effects=deepcopy(record.effects), counts=deepcopy(record.counts))
        errors = [own.copy() for own in covariances]
        absorb(replace(rows, weights=record.scale / variance), trial, errors)
        fitted, folded = _effect_variances(rows, errors, n_fitted)
        share = variance / (variance + fitted)
        squares = np.square(share * (rows.y - trial.predictor.linear(rows))) / unit
        df = share * np.maximum(1 - folded / (variance + fitted), 0)
        noise = replace(
            before,
            df=before.df + np.bincount(codes, df * free, size),
            squares=before.squares + np.bincount(codes, squares * free, size),
        )
        earlier, variance = variance, noise.variance(x, codes, expected=False) / given
        if abs(variance / earlier - 1).max() < _SETTLED:
            break
    return noise, replace(rows, weights=record.scale / variance)


def _effect_variances(rows: Rows, covariances: Sequence[Array], n_fitted: Mapping[int, int]) -> Array:
    """Return each row's error variance from fitted levels, and from folded-in ones: (2, n)."""
    variances = np.zeros((2, len(rows)))
    for factor, size in n_fitted.items():
        codes, values = codes_of(rows, factor), entries(rows.z[factor])[2]
        values = np.ones((len(rows), 1)) if values is None else values
        own = np.einsum("na,nab,nb->n", values, covariances[factor][codes], values)
        variances += own * np.array([codes < size, codes >= size])
    return variances
