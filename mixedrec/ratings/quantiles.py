"""Residuals of a discrete response that are standard normal if the model holds (Dunn and Smyth 1996).

A row's response covers a span of its distribution function. A uniform draw from that span is uniform overall.
"""

from __future__ import annotations

import numpy as np
from scipy import special

from mixedrec.solver import Array, Binomial, Discrete, NegativeBinomial, Ordinal, Rows


def quantile_residuals(family: Discrete, rows: Rows, linear: Array, rng: np.random.Generator) -> Array:
    chance = np.exp(family.log_density(rows.y, linear, 0.0, rows.trials))
    place = _at_most(family, rows, linear) - chance * rng.random(len(rows))
    return special.ndtri(np.clip(place, 1e-12, 1 - 1e-12))


def _at_most(family: Discrete, rows: Rows, linear: Array) -> Array:
    """Return the chance of each row's response or a lower one."""
    if isinstance(family, Ordinal):
        return (family.probabilities(linear) * (family.categories <= rows.y[:, None])).sum(axis=1)
    mean = family.mean(linear)
    if isinstance(family, Binomial):
        trials = 1.0 if rows.trials is None else rows.trials
        failures = np.rint(trials * (1 - rows.y))
        return np.where(failures > 0, special.betainc(failures, trials - failures + 1, 1 - mean), 1.0)
    if isinstance(family, NegativeBinomial):
        return special.betainc(family.dispersion, rows.y + 1, family.dispersion / (family.dispersion + mean))
    return special.pdtr(rows.y, mean)
