"""The exact inverse: Cholesky factors of the dense blocks of C = H + Gr^-1.

Each factor is rotated to the eigenvectors of its G, and a zero eigenvalue is replaced by a tiny one. The
huge entries of Gr^-1 then lie on C's diagonal, where they cost Cholesky no accuracy. In those axes

    log|V| = sum log|I + A G1| + log|C| + log|Gr|,        Zr'V^-1 Zr = H Sigma Gr^-1,

and the blocks of Z1'V^-1 Z1 are JA - J (N Sigma N') J'.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from mixedrec.solver.inverse.system import Probing, System
from mixedrec.solver.linalg.blocks import add_at, identity, outer_sum, square_root, times
from mixedrec.solver.linalg.dense import add_sparse_product, invert_cholesky, mirror, square_triangles
from mixedrec.solver.parallel.threads import SMALLEST_FOR_THREADS, blas_threads, in_threads
from mixedrec.solver.problem.layout import Bucket
from mixedrec.solver.rows import Array, Codes

_TINY_VARIANCE = 1e-40
# From this size of block, adding entries one by one mostly waits for memory.
_BEYOND_CACHE = 1500
_WORTH_THREADS = 0.01  # seconds


class ExactInverse:
    def __init__(self, system: System) -> None:
        self._filling = system.problem.filling
        self.layout = layout = self._filling.layout
        self._first, self._coupling = system.first, system.coupling
        spectra = [_spectrum(levels.covariance) for levels in system.rest]
        self._variances = [np.maximum(values, _TINY_VARIANCE) for values, _ in spectra]
        self._axes = [axes for _, axes in spectra]
        prior = np.empty(layout.size)
        for columns, variances in zip(layout.level_columns, self._variances, strict=True):
            prior[columns] = variances
        with self._threads():
            self._information = self._assemble([system.problem.sums.zz[i] for i in self._coupling.rest])
            self._rotate(self._information, self._axes)
            self._root = self._information.copy()
            diagonal = layout.cell(np.arange(layout.size), np.arange(layout.size))
            self._root[diagonal] += 1 / prior
            self._factorise()
        self.log_determinant: float | None = float(np.log(prior / self._root[diagonal] ** 2).sum())

    def _factorise(self) -> None:
        for group in self.layout.groups:
            invert_cholesky(group.view(self._root))

    def _threads(self) -> AbstractContextManager:
        return blas_threads(True) if self.layout.largest_block >= SMALLEST_FOR_THREADS else nullcontext()

    def _assemble(self, own: Sequence[Array]) -> Array:
        layout, storage = self.layout, np.zeros(self.layout.n_cells)
        self._scatter(storage)
        for cells, blocks in zip(layout.level_cells, own, strict=True):
            storage[cells] += blocks
        return storage

    def _scatter(self, storage: Array) -> None:
        """Fill the storage with the links less N'KN."""
        layout, filling, shrink = self.layout, self._filling, self._first.shrink
        if filling.links is not None:
            add_at(storage, filling.link_cells, filling.links.data)
        if layout.largest_block == layout.size >= _BEYOND_CACHE:
            levels, rows = filling.sparse_rows
            places = np.arange(len(levels) + 1)
            stack = sparse.bsr_array((-shrink[levels], places[:-1], places), shape=(rows.shape[0],) * 2)
            add_sparse_product(storage.reshape(layout.size, -1), stack.tocsr() @ rows, rows)
        else:
            for bucket, values in filling.buckets:
                products = times(values.mT, times(-shrink[bucket.levels], values))
                add_at(storage, bucket.cells().ravel(), products.ravel())
        dense_blocks = {}
        for panel, own in filling.panels:
            size = panel.size
            rows = own.toarray().reshape(len(panel.levels), -1, size)
            rows = times(square_root(shrink[panel.levels]), rows).reshape(-1, size)
            block = dense_blocks[panel.cells.start] = storage[panel.cells].reshape(size, size)
            blas.dsyrk(-1.0, rows.T, 1.0, block.T, overwrite_c=True)
        for block in dense_blocks.values():
            mirror(block)

    def _rotate(self, storage: Array, axes: Sequence[Array]) -> None:
        """Replace M by U'MU."""
        for factor, group, blocks, positions in self.layout.wide_levels:
            stack = group.view(storage)
            for side in (stack, stack.mT):
                side[blocks, positions] = axes[factor].T @ side[blocks, positions]

    def _turn(self, columns: Array, back: bool) -> Array:
        if all(len(u) == 1 for u in self._axes):
            return columns
        return self._coupling.times([u if back else u.T for u in self._axes], columns)

    def _root_times(self, columns: Array, transposed: bool) -> Array:
        return self._blocks_times(columns, transposed)

    def _blocks_times(self, columns: Array, transposed: bool) -> Array:
        product = np.zeros(columns.shape)
        for group in self.layout.groups:
            root = group.view(self._root)
            product[group.columns] = times(root.mT if transposed else root, columns[group.columns])
        return product

    def solve(self, c: Array, ceiling: Array, tolerance: float) -> tuple[Array, Array]:
        half = self._root_times(self._turn(c, back=False), transposed=False)
        return self.draw(half), half.T @ half

    def draw(self, noise: Array) -> Array:
        return self._turn(self._root_times(noise, transposed=True), back=True)

    @cached_property
    def _inverted(self) -> tuple[Array, list[Array]]:
        """Sigma in the original axes, and the summed diagonal blocks of Zr'V^-1 Zr."""
        sigma = self._root.copy()
        with self._threads():
            self._square(sigma)
        sums = self._block_sums(sigma)
        traces: list[Array] = [
            u @ (s / g) @ u.T for u, s, g in zip(self._axes, sums, self._variances, strict=True)
        ]
        self._rotate(sigma, [u.T for u in self._axes])
        del self._information
        return sigma, traces

    def _square(self, sigma: Array) -> None:
        for group in self.layout.groups:
            square_triangles(group.view(sigma))

    def _block_sums(self, sigma: Array) -> list[Array]:
        """Return the summed diagonal blocks of H Sigma."""
        layout = self.layout
        diagonal = np.zeros(layout.size)
        for group in layout.groups:
            diagonal[group.columns] = np.vecdot(group.view(self._information), group.view(sigma))
        sums = [
            diagonal[columns].sum().reshape(1, 1) if columns.shape[1] == 1 else np.zeros_like(axes)
            for columns, axes in zip(layout.level_columns, self._axes, strict=True)
        ]
        for factor, group, blocks, positions in layout.wide_levels:
            rows = (group.view(storage)[blocks, positions] for storage in (self._information, sigma))
            sums[factor] += outer_sum(*rows)
        return sums

    @cached_property
    def spill(self) -> Array:
        """The diagonal blocks of N Sigma N'."""
        layout, sigma = self.layout, self._inverted[0]
        spill = np.zeros_like(self._first.shrink)

        def scattered(filled: tuple[Bucket, Array]) -> None:
            bucket, values = filled
            spill[bucket.levels] = times(times(values, sigma.take(bucket.cells())), values.mT)

        list((in_threads if layout.seconds > _WORTH_THREADS else map)(scattered, self._filling.buckets))
        with self._threads():
            for panel, own in self._filling.panels:
                rows, size = own.toarray(), panel.size
                if layout.wide_levels:
                    left, right = blas.dgemm(1.0, sigma[panel.cells].reshape(size, size).T, rows.T).T, rows
                else:
                    root = self._root[panel.cells].reshape(size, size)
                    left = right = blas.dtrmm(1.0, root.T, rows.T, trans_a=True, overwrite_b=True).T
                shape = (len(panel.levels), -1, size)
                spill[panel.levels] = np.einsum("lac,lbc->lab", left.reshape(shape), right.reshape(shape))
        return spill

    def trace_samples(self, system: System, probing: Probing | None, earlier: Sequence[Array]) -> list[Array]:
        taken = outer_sum(times(self._first.damp, self.spill), self._first.damp)
        traces = system.in_order(self._first.information.sum(axis=0) - taken, self._inverted[1])
        return [trace[None] for trace in traces]

    def log_determinant_samples(self, system: System, probes: range, seed: int) -> Array:
        return np.full(len(probes), self.log_determinant)

    def entries(self, system: System, seed: int) -> ExactInverse:
        return self

    def level_covariances(self) -> list[Array]:
        return [self._inverted[0][cells] for cells in self.layout.level_cells]

    def between(self, rows: Codes, columns: Codes) -> Array:
        """Return Sigma[rows, columns], entry by entry."""
        layout = self.layout
        first, second = layout.block[rows], layout.block[columns]
        joined = (first == second) | (first < 0) | (second < 0)
        return self._inverted[0][layout.cell(rows, columns) * joined] * joined

    @cached_property
    def _coupled_on_pattern(self) -> Array:
        """N Sigma wherever N has an entry, in the order of N's data."""
        found = np.empty(self._filling.matrix.nnz)
        for bucket, values in self._filling.buckets:
            real = np.broadcast_to(bucket.real, values.shape)
            found[bucket.places[real]] = times(values, self._inverted[0].take(bucket.cells()))[real]
        return found

    def coupled(self, rows: Codes, columns: Codes) -> Array:
        """Return (N Sigma)[rows, columns], entry by entry."""
        matrix = self._filling.matrix
        if not self.layout.panels and len(rows) > len(self.layout.degree) // 4:
            places = self.layout.find_entries(rows, columns)
            if places is not None:
                return self._coupled_on_pattern[places]
        found = np.empty(len(rows))
        step = max(2**21 // int(self.layout.degree.max()), 1)
        for start in range(0, len(rows), step):
            piece = slice(start, start + step)
            picked = matrix[rows[piece]]
            picked.data *= self.between(columns[piece].repeat(np.diff(picked.indptr)), picked.indices)
            found[piece] = picked @ np.ones(matrix.shape[1])
        return found


def _spectrum(covariance: Array) -> tuple[Array, Array]:
    return (covariance[0], identity(1)) if len(covariance) == 1 else np.linalg.eigh(covariance)
