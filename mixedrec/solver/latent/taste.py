"""What is kept of the low-rank term, and its predictions.

The term of a pair of levels is p'q. With independent errors of variances s and t in the entries of p and q,
its variance is the sum over the entries of s q^2 + t p^2 + s t.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from mixedrec.solver.rows import Array, Codes, Rows, entries

_ROWS_AT_ONCE = 2**13
NORMAL_LIMITS = np.linspace(0.1, 3, 30)


@dataclass(frozen=True, eq=False)
class Taste:
    """Tuples have an entry for each of the two factors, and are in the response's units.

    Attributes
    ----------
    means, variances
        Of each level's factors, (levels + 1, rank). The last row, which code -1 picks, is an unseen level's.
    unseen_effects
        The additive effect of an unseen level.
    unseen_covariances
        Of an unseen level's [effect, factors], (rank + 1, rank + 1).
    folded_covariances
        The same for each level that was folded in, so that its further ratings can be added.
    explained, unresolved
        The variance among the ratings of the estimated term, and of its error. Sparse data can hardly tell
        the second from noise.
    error_limits
        The sizes, in SDs, that hold the same shares of the errors as `NORMAL_LIMITS` do of a normal's.
    """

    means: tuple[Array, ...]
    variances: tuple[Array, ...]
    unseen_effects: tuple[float, ...]
    unseen_covariances: tuple[Array, ...]
    folded_covariances: tuple[Array, ...]
    explained: float
    unresolved: float
    error_limits: Array

    @property
    def rank(self) -> int:
        return self.means[0].shape[1]

    @cached_property
    def variance_parts(self) -> tuple[Array, Array]:
        """A table for each factor, such that the product of two rows is the variance of the pair's term."""
        (p, q), (s, t) = self.means, self.variances
        return np.hstack([s, p**2]), np.hstack([q**2 + t, t])

    def linear(self, rows: Rows) -> Array:
        """Return what the term and the unseen levels add to each row's linear predictor."""
        codes = [entries(z)[1] for z in rows.z]
        values = _products(self.means[0], self.means[1], *codes)
        for own, effect in zip(codes, self.unseen_effects, strict=True):
            values[own < 0] += effect
        return values

    def error_variance(self, rows: Rows) -> Array:
        """Return the variance of each row's term about its estimate."""
        return _products(*self.variance_parts, *(entries(z)[1] for z in rows.z))

    def stretch(self, alpha: float) -> float:
        """Return how much wider than a normal one is the interval that misses this share of new ratings."""
        return float(
            np.interp(special.ndtri(1 - alpha / 2), NORMAL_LIMITS, self.error_limits / NORMAL_LIMITS)
        )


def _products(left: Array, right: Array, left_codes: Codes, right_codes: Codes) -> Array:
    values = np.empty(len(left_codes))
    for start in range(0, len(values), _ROWS_AT_ONCE):
        at = slice(start, start + _ROWS_AT_ONCE)
        values[at] = np.einsum("nk,nk->n", left.take(left_codes[at], 0), right.take(right_codes[at], 0))
    return values
