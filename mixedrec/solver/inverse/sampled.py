"""Entries of Sigma from draws, where it is too large to form.

For x ~ N(0, Sigma), a level given all the others has covariance K and mean m = -K H_off x, so its
covariance is K + E[m m']. Only that last, usually small, share is sampled (Siden, Lindgren, Bolin and
Villani 2018), and draws are added until it leaves nearly all standard errors within 3%. Likewise
Sigma = K + E[x m'], which gives the diagonal of N Sigma N' with far less noise than (N x)^2 where m is small.
"""

from __future__ import annotations

from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from mixedrec.solver.inverse.probes import batch_size, batches, white_noise
from mixedrec.solver.inverse.system import System
from mixedrec.solver.linalg.blocks import flat, times
from mixedrec.solver.rows import Array, Codes

_FEWEST_DRAWS, _FEWEST_BESIDE_NOISE = 16, 4
_MOST_TAKEN_WHOLE = 64
_KEPT_CELLS = 2**24
_STREAM = 2000
# A sampled share s gives a standard error the relative error s / sqrt(2 draws). Holding 3.3 of those
# to 3% at the 99.5th percentile of s leaves room for noise that is common to many levels.
_DRAWS_AT_FULL_SHARE = (3.3 / 0.03) ** 2 / 2


class SampledInverse:
    """The `Entries` of an iterative inverse.

    With ``beside_noise``, the accuracy is that of a variance plus the residual's, which takes fewer draws.
    """

    def __init__(self, system: System, seed: int, beside_noise: bool = False) -> None:
        self._system, self._seed, self._noise = system, seed, 1.0 if beside_noise else 1e-300
        size = system.coupling.size
        wanted = _FEWEST_BESIDE_NOISE if beside_noise else _FEWEST_DRAWS
        wanted = size if size <= _MOST_TAKEN_WHOLE else wanted
        self._restart()
        while self._count < min(wanted, size):
            if wanted >= size:  # unit vectors give Sigma exactly
                self._restart()
            self._add(min(wanted, size))
            share = self._sampled_share()
            # The share is itself an estimate, so allow for its error.
            needed = _DRAWS_AT_FULL_SHARE * min(share * (1 + 2 / np.sqrt(self._count)), 1) ** 2
            if needed > self._count:
                wanted = int(max(min(needed, 8 * self._count), 1.5 * self._count))
        self._draws, self._means, self._spills = (np.hstack(kept) for kept in zip(*self._kept, strict=True))
        del self._kept

    def _restart(self) -> None:
        self._count = 0
        self._kept: list[tuple[Array, Array, Array]] = []
        # The sums of (N x)(N x)', (N x)(N m)' and (N m)(N m)'.
        self._spill_sums = [np.zeros_like(self._system.first.shrink) for _ in range(3)]
        self._mean_sums = [np.zeros_like(levels.shrink) for levels in self._system.rest]

    def _add(self, total: int) -> None:
        system, coupling = self._system, self._system.coupling
        assert system.inverse is not None
        longest = max(coupling.size, system.first.shrink.size)
        for batch in batches(self._count, total, batch_size(longest)):
            x = system.inverse.draw(white_noise(coupling.size, total, batch, (self._seed, _STREAM)))
            means = -coupling.times([levels.shrink for levels in system.rest], system.off_diagonal(x))
            spill, passed = coupling.forward(x), coupling.forward(means)
            for sums, pair in zip(
                self._spill_sums, combinations_with_replacement((spill, passed), 2), strict=True
            ):
                sums += np.einsum("lac,lbc->lab", *pair)
            for sums, part in zip(self._mean_sums, coupling.split(means), strict=True):
                sums += np.einsum("lac,lbc->lab", part, part)
            if total == coupling.size or batch.start * longest < _KEPT_CELLS:
                self._kept.append(
                    (x.astype(np.float32), means.astype(np.float32), flat(spill).astype(np.float32))
                )
        self._count = total

    def _sampled_share(self) -> float:
        """Return the noise in nearly all variances, as the sampled share that would be as noisy."""
        shrink, count = self._system.first.shrink, self._count
        whole, _, passed = (
            _diagonals(times(times(shrink, sums), shrink)) / count for sums in self._spill_sums
        )
        pairs: list[tuple[Array, Array]] = [
            (_diagonals(shrink) + whole, np.sqrt(whole * np.minimum(whole, passed)))
        ]
        for levels, sums in zip(self._system.rest, self._mean_sums, strict=True):
            pairs.append((_diagonals(levels.shrink + sums / count), _diagonals(sums) / count))
        return float(max(np.quantile(noisy / (total + self._noise), 0.995) for total, noisy in pairs))

    @cached_property
    def spill(self) -> Array:
        whole, mixed, passed = (sums / self._count for sums in self._spill_sums)
        known = self._system.coupling.forward_diagonal([levels.shrink for levels in self._system.rest])
        quieter = _diagonals(passed).sum(axis=1) < _diagonals(whole).sum(axis=1)
        return np.where(quieter[:, None, None], known + (mixed + mixed.mT) / 2, whole)

    def level_covariances(self) -> list[Array]:
        return [lv.shrink + s / self._count for lv, s in zip(self._system.rest, self._mean_sums, strict=True)]

    def between(self, rows: Codes, columns: Codes) -> Array:
        """Return Sigma[rows, columns] for entries on different levels."""
        return np.vecdot(self._draws[rows], self._means[columns]) / self._draws.shape[1]

    def coupled(self, rows: Codes, columns: Codes) -> Array:
        """Return (N Sigma)[rows, columns], entry by entry."""
        coupling = self._system.coupling
        found = np.vecdot(self._spills[rows], self._means[columns]).astype(float) / self._draws.shape[1]
        for levels, span in zip(self._system.rest, coupling.spans, strict=True):
            inside = np.flatnonzero((columns >= span.start) & (columns < span.stop))
            k = len(levels.covariance)
            level, column = np.divmod(columns[inside] - span.start, k)
            for other in range(k if len(inside) else 0):
                direct = coupling.lookup(rows[inside], span.start + level * k + other)
                found[inside] += direct * levels.shrink[level, other, column]
        return found


def _diagonals(stack: Array) -> Array:
    return np.diagonal(stack, axis1=1, axis2=2)
