"""How many of very many levels come ahead of a score, without a draw for each level.

Given the error that they share, levels pass a score nearly independently, each with its own normal chance.
Their number is drawn from the binomial distribution with that mean and variance.
"""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import special

from mixedrec.solver import Array

# Levels count as one where their SDs agree to this share, and their keys to this share of the SD.
_ALIKE = 0.04
_GRID_POINTS = 129


class Crowd:
    """Levels whose true keys are normal about `keys`, with positive SDs. A lower key is ahead."""

    def __init__(self, keys: Array, sd: Array) -> None:
        bands = np.round(np.log(sd) / _ALIKE)
        places = pd.factorize(np.round(keys / (_ALIKE * np.exp(_ALIKE * bands))))[0]
        kinds = pd.factorize(pd.factorize(bands)[0] * len(keys) + places)[0]
        self._sizes = np.bincount(kinds).astype(float)
        self._keys, self._sd = (np.bincount(kinds, values) / self._sizes for values in (keys, sd))

    def ahead_of(self, keys: Array, rng: np.random.Generator) -> np.ndarray:
        """Draw, for each of `keys` on its own, the number of levels that come ahead of it."""
        # Quantiles follow the keys into clusters, and even steps follow them into the tails.
        shares = np.linspace(0, 1, _GRID_POINTS)
        grid = np.union1d(np.quantile(keys, shares), keys.min() + shares * np.ptp(keys))
        sums = np.empty((2, len(grid)))
        for column, point in zip(sums.T, grid, strict=True):
            chances = special.ndtr((point - self._keys) / self._sd)
            column[:] = self._sizes @ chances, self._sizes @ chances**2
        mean, squares = (np.exp(np.interp(keys, grid, np.log(row + 1e-100))) for row in sums)
        trials = np.maximum(np.round(mean**2 / squares), np.ceil(mean - 1e-6)).clip(1, self._sizes.sum())
        return rng.binomial(trials.astype(np.int64), np.minimum(mean / trials, 1))
