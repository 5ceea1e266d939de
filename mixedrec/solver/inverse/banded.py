"""The exact inverse where C is block tridiagonal.

With R_i the inverse Cholesky factor of what the stretches before i leave of its diagonal block, and
T_i = -R_i'R_i C_(i,i+1), the entries of Sigma follow from the last stretch backwards (Takahashi's equations):

    Sigma_(i,j) = T_i Sigma_(i+1,j) for j > i,        Sigma_(i,i) = R_i'R_i + Sigma_(i,i+1) T_i'.

The storage of the root holds R_i on the diagonal and R_i C_(i,i+1) after it.
"""

from __future__ import annotations

import numpy as np

from mixedrec.solver.inverse.exact import ExactInverse
from mixedrec.solver.linalg.dense import invert_cholesky
from mixedrec.solver.rows import Array, Codes

# Covariances fade along the band, and are zero once below this share of the largest variance.
_FADED = 1e-12


class BandedInverse(ExactInverse):
    def _factorise(self) -> None:
        passed: Array = np.empty((0, len(self.layout.stretches[0].columns)))
        for stretch in self.layout.stretches:
            _, own, after = stretch.view(self._root)
            left = own - passed.T @ passed
            invert_cholesky(left[None])
            own[:] = left
            after[:] = passed = left @ after

    def _root_times(self, columns: Array, transposed: bool) -> Array:
        product, stretches = np.empty(columns.shape), self.layout.stretches
        carried: Array = np.zeros((0 if transposed else len(stretches[0].columns), columns.shape[1]))
        for stretch in reversed(stretches) if transposed else stretches:
            _, own, after = stretch.view(self._root)
            if transposed:
                product[stretch.columns] = carried = own.T @ (columns[stretch.columns] - after @ carried)
            else:
                product[stretch.columns] = found = own @ (columns[stretch.columns] - carried)
                carried = after.T @ found
        return product

    def _square(self, sigma: Array) -> None:
        later: Array = np.empty((0, 0))
        back: Array = np.empty((0, len(self.layout.stretches[-1].columns)))
        for stretch in reversed(self.layout.stretches):
            before, own, after = stretch.view(sigma)
            transfer = -own.T @ after
            after[:] = transfer @ later
            own[:] = own.T @ own + after @ transfer.T
            back[:], later, back = after.T, own, before

    def _block_sums(self, sigma: Array) -> list[Array]:
        diagonal = np.empty(self.layout.size)
        for stretch in self.layout.stretches:
            rows = (
                storage[stretch.cells].reshape(len(stretch.columns), -1)
                for storage in (self._information, sigma)
            )
            diagonal[stretch.columns] = np.vecdot(*rows)
        return [diagonal[columns].sum().reshape(1, 1) for columns in self.layout.level_columns]

    def between(self, rows: Codes, columns: Codes) -> Array:
        layout, sigma = self.layout, self._inverted[0]
        apart = layout.block[columns] - layout.block[rows]
        found = sigma[layout.cell(rows, columns) * (abs(apart) <= 1)] * (abs(apart) <= 1)
        far = np.flatnonzero(abs(apart) > 1)
        first, last = (np.where((apart[far] > 0) == own, rows[far], columns[far]) for own in (True, False))
        ends = layout.block[last]
        order = ends.argsort()
        for picked in np.split(order, np.flatnonzero(np.diff(ends[order])) + 1) if len(far) else ():
            found[far[picked]] = self._back_from(ends[picked[0]], first[picked], last[picked])
        return found

    def _back_from(self, end: int, rows: Codes, columns: Codes) -> Array:
        """Return Sigma[rows, columns] for columns in the stretch ``end``, and rows in earlier ones."""
        layout, found = self.layout, np.zeros(len(rows))
        stretches, blocks = layout.stretches, layout.block[rows]
        covariance = stretches[end].view(self._inverted[0])[1]
        floor, places = (
            _FADED * covariance.max(),
            layout.position[columns] - layout.position[stretches[end].columns[0]],
        )
        for index in range(end - 1, blocks.min() - 1, -1):
            _, own, after = stretches[index].view(self._root)
            covariance, here = -own.T @ (after @ covariance), blocks == index
            found[here] = covariance[
                layout.position[rows[here]] - layout.position[stretches[index].columns[0]], places[here]
            ]
            if abs(covariance).max() < floor:
                break
        return found
