"""The exact inverse where C is small blocks B with a dense border: C = [[B, E], [E', D]].

With L the Cholesky factor of D - E'B^-1 E and R = [-B^-1 E; I] L^-T,

    Sigma = [[B^-1, 0], [0, 0]] + R R'.

The strip of the storage holds C's border columns, then R in their place.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mixedrec.solver.inverse.exact import ExactInverse
from mixedrec.solver.linalg.blocks import outer_sum, times
from mixedrec.solver.linalg.dense import invert_cholesky
from mixedrec.solver.rows import Array, Codes

_CELLS_PER_PIECE = 2**21


class BorderedInverse(ExactInverse):
    def _scatter(self, storage: Array) -> None:
        super()._scatter(storage)
        # An entry of E and its mirror image share a cell.
        strip, border = self.layout.strip(storage), self.layout.border
        strip /= 2
        strip[border] *= 2

    def _rotate(self, storage: Array, axes: Sequence[Array]) -> None:
        super()._rotate(storage, axes)
        strip = self.layout.strip(storage)
        for columns, own, u in zip(self.layout.level_columns, self._coupling.split(strip), axes, strict=True):
            if len(u) > 1:
                own[:] = u.T @ own
                positions = self.layout.position[columns[self.layout.block[columns[:, 0]] < 0]]
                strip.T[positions] = u.T @ strip.T[positions]

    def _factorise(self) -> None:
        super()._factorise()
        strip, border = self.layout.strip(self._root), self.layout.border
        half = self._blocks_times(strip, transposed=False)
        corner = strip[border] - half.T @ half
        invert_cholesky(corner[None])
        np.matmul(self._blocks_times(half, transposed=True), -corner.T, out=strip)
        strip[border] = corner.T

    def _root_times(self, columns: Array, transposed: bool) -> Array:
        product, strip = self._blocks_times(columns, transposed), self.layout.strip(self._root)
        if transposed:
            return product + strip @ columns[self.layout.border]
        product[self.layout.border] = strip.T @ columns
        return product

    def _square(self, sigma: Array) -> None:
        super()._square(sigma)
        strip = self.layout.strip(self._root)
        for group in self.layout.groups:
            rows = strip[group.columns]
            group.view(sigma)[:] += times(rows, rows.mT)
        np.matmul(strip, strip[self.layout.border].T, out=self.layout.strip(sigma))

    def _block_sums(self, sigma: Array) -> list[Array]:
        sums, layout = super()._block_sums(sigma), self.layout
        left, right = layout.strip(self._information), layout.strip(sigma)
        strips = zip(self._coupling.split(left), self._coupling.split(right), strict=True)
        inside = layout.block >= 0
        for total, columns, pair in zip(sums, layout.level_columns, strips, strict=True):
            total += outer_sum(*pair)
            positions = layout.position[columns[~inside[columns[:, 0]]]]
            total += outer_sum(left.T[positions] * inside, right.T[positions])
        return sums

    def between(self, rows: Codes, columns: Codes) -> Array:
        found, block = super().between(rows, columns), self.layout.block
        apart = np.flatnonzero((block[rows] != block[columns]) & (block[rows] >= 0) & (block[columns] >= 0))
        strip = np.ascontiguousarray(self._turn(self.layout.strip(self._root), back=True))
        step = _CELLS_PER_PIECE // strip.shape[1]
        for piece in np.split(apart, range(step, len(apart), step)):
            found[piece] = np.vecdot(strip[rows[piece]], strip[columns[piece]])
        return found
