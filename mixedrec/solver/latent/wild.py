"""Keep wild values, such as a 99 among stars, out of the taste.

Under normal noise it pays to spend a whole dimension on one such row, which spoils the predictions for its
user and its item. So the chain sees a suspect row pulled in towards its fitted value, the more the farther
off it is. A strong taste that other rows bear out comes within reach, and then counts in full. What stays
beyond, the excess, is left to the additive part and the noise.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mixedrec.solver.latent.sides import Side
from mixedrec.solver.latent.start import additive_start
from mixedrec.solver.rows import Array, Codes

# A row is suspect if its additive residual is this many times the quantile of their sizes: 5 SDs of a normal.
_QUANTILE, _TIMES = 0.97, 2.3
_MOST_FOR_QUANTILE, _PASSES = 200_000, 4
# Smaller residuals are single precision's rounding.
_LEAST_LIMIT = 1e-5
# Where more rows have one value, the others are all the noise there is, so the unit keeps them.
_MOST_TIED = 0.9
# In additive residual SDs.
_REACH = 3.0


class WildRows:
    """The suspect `rows` of a response of variance 1, and the start that `additive_start` finds without them.

    Attributes
    ----------
    y
        The response with those rows pulled in, in the unit `sd`. `pull_in` changes it.
    least_noise
        The least noise variance, in that unit, with which the vectors are drawn.
    """

    def __init__(
        self, sides: Sequence[Side], codes: Sequence[Codes], y: Array, roots: Array | None, tied: float
    ) -> None:
        """`tied` is the share of the responses that equal their median."""
        # Taste can match a few exceptions to one value exactly, and would then take the noise for zero.
        self.least_noise = tied**4
        tamed, suspect, some = y, np.zeros(len(y), bool), slice(None, None, -(-len(y) // _MOST_FOR_QUANTILE))
        self.sd, self.biases = additive_start(sides, codes, y)
        for _ in range(_PASSES):
            effects = [(self.sd * own).astype(y.dtype) for own in self.biases]
            residuals = y - effects[0][codes[0]] - effects[1][codes[1]]
            residuals -= np.median(residuals[some])
            sizes = abs(residuals if roots is None else residuals * roots)
            limit = _TIMES * np.quantile(sizes[some], _QUANTILE)
            if tied > _MOST_TIED:
                suspect = sizes > _REACH * self.sd
                tamed = y - suspect * residuals
                break
            if limit < _LEAST_LIMIT or sizes.max() <= limit:
                break
            suspect, tamed = sizes > limit, y.copy()
            tamed[suspect] -= residuals[suspect] * (1 - limit / _TIMES / sizes[suspect])
            mean, spread = tamed.mean(), tamed.std()
            sd, self.biases = additive_start(sides, codes, (tamed - mean) / spread)
            self.sd = float(sd * spread)
            self.biases[0] += mean / self.sd
        self.rows = np.flatnonzero(suspect)
        self.y = tamed / self.sd
        self._observed = y[self.rows] / self.sd
        self._reach = _REACH if roots is None else _REACH / roots[self.rows]
        # Where the rows stand in each side's order.
        self.places = [np.flatnonzero(suspect[side.order]) for side in sides]
        self.places = [at[side.order[at].argsort()] for at, side in zip(self.places, sides, strict=True)]

    def cross_term(self, residuals: Array) -> float:
        """Return the part of the rows' squared errors that is in neither these residuals nor the excess."""
        weights = (_REACH / self._reach) ** 2
        return max(2 * float(np.sum(weights * residuals * (self._observed - self.y[self.rows]))), 0)

    def pull_in(self, residuals: Array) -> Array:
        """Move the rows to within reach of the fit that left these residuals of `y`, and return the steps."""
        whole = residuals + self._observed - self.y[self.rows]
        steps = whole / np.maximum(np.square(whole / self._reach), 1) - residuals
        self.y[self.rows] += steps
        return steps

    @property
    def excess(self) -> Array:
        """What the chain does not see of each row, in the unit `sd`."""
        excess = np.zeros_like(self.y)
        excess[self.rows] = self._observed - self.y[self.rows]
        return excess
