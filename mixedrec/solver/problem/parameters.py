"""The vector of parameters over which a likelihood is maximised: theta, then any named extras.

All factors' G sit in one block-diagonal matrix. theta lists each term's lower triangle row by row, and
E_i is the symmetric 0/1 matrix that theta_i multiplies, so G = sum_i theta_i E_i. The extras, such as
thresholds or a dispersion, may take any real value, and a change of 1 in one is large.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from mixedrec.solver.rows import Array


class Parameters:
    """``rows`` and ``columns`` place theta in G; ``factors``, ``terms`` and ``of_factor`` are slices.

    ``size`` is the length of theta, and ``length`` that of the whole vector.
    """

    def __init__(self, terms: tuple[tuple[int, ...], ...], extras: tuple[str, ...] = ()) -> None:
        self.factors: list[slice] = []
        self.terms: list[slice] = []
        self.of_factor: list[slice] = []
        cells: list[tuple[int, int]] = []
        self.width = 0
        for sizes in terms:
            first, first_cell = self.width, len(cells)
            for size in sizes:
                start = self.width
                self.width += size
                self.terms.append(slice(start, self.width))
                cells += [(i, j) for i in range(start, self.width) for j in range(start, i + 1)]
            self.factors.append(slice(first, self.width))
            self.of_factor.append(slice(first_cell, len(cells)))
        self.rows, self.columns = np.array(cells).T
        self.extras, self.size, self.length = extras, len(cells), len(cells) + len(extras)
        self.on_diagonal = np.flatnonzero(self.rows == self.columns)
        self.multiplicity = np.where(self.rows == self.columns, 1.0, 2.0)
        self.same_column = self.columns[:, None] == self.columns
        self._places, self._in_term = np.zeros((self.width,) * 2, np.intp), np.zeros((self.width,) * 2)
        for cell in ((self.rows, self.columns), (self.columns, self.rows)):
            self._places[cell], self._in_term[cell] = np.arange(self.size), 1
        basis = np.array([self.matrix(unit) for unit in np.eye(self.size)])
        self.bases = [basis[own, span, span] for own, span in zip(self.of_factor, self.factors, strict=True)]

    def pack(self, matrix: Array) -> Array:
        """Return theta for a covariance matrix."""
        return matrix[..., self.rows, self.columns]

    def matrix(self, vector: Array) -> Array:
        """Return G."""
        return vector.take(self._places) * self._in_term

    def contract(self, matrix: Array) -> Array:
        """Return tr(matrix E_i) for a symmetric matrix: its gradient form in theta."""
        return self.pack(matrix) * self.multiplicity

    def slope(self, gradient: Array) -> Array:
        """Undo `contract`: return the derivative in G, a symmetric matrix."""
        return self.matrix(gradient[: self.size] / self.multiplicity)

    def join(self, blocks: Sequence[Array]) -> Array:
        """Place one (k, k) block per factor on the diagonal."""
        matrix = np.zeros((self.width, self.width))
        for span, block in zip(self.factors, blocks, strict=False):
            matrix[span, span] = block
        return matrix

    def split(self, matrix: Array) -> list[Array]:
        return [matrix[span, span] for span in self.factors]

    def eigen(self, matrix: Array) -> tuple[Array, Array]:
        """Return eigenvalues and block-diagonal eigenvectors, term by term, largest first."""
        values, vectors = matrix.diagonal().copy(), np.eye(self.width)
        for term in self.terms:
            if term.stop - term.start > 1:
                own_values, own_vectors = np.linalg.eigh(matrix[term, term])
                values[term], vectors[term, term] = own_values[::-1], own_vectors[:, ::-1]
        return values, vectors

    def directions(self, scores: Sequence[Array]) -> list[Array]:
        """Return E_i a per factor, (levels, k, parameters * r), for a (levels, k, r); i varies slowest."""
        directions = []
        for basis, a in zip(self.bases, scores, strict=False):
            n_levels, k, r = a.shape
            if k > 1:
                products = basis.swapaxes(0, 1).reshape(-1, k) @ a.transpose(1, 2, 0).reshape(k, r * n_levels)
                a = products.reshape(k, len(basis) * r, n_levels).transpose(2, 0, 1)
            directions.append(a)
        return directions


parameters_for = lru_cache(maxsize=64)(Parameters)
