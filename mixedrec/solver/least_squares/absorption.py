"""Least squares on sparse dummies alone.

Each level's columns are made orthonormal, so that with Z1 the largest factor and Zr the rest,

    Z'WZ = [[I, F], [F', I + links]]    and    S = I + links - F'F

is what remains once Z1 is eliminated. S is singular wherever the factors overlap. With V a basis of its
null space, S + VV' is positive definite and its inverse is a generalised inverse of S. For two plain
factors V has one vector per connected component of their graph, and each level of a further factor in which
another nests adds one. Otherwise it comes from a pivoted Cholesky factor of S or, where S is large, from what
a solve leaves of random vectors.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from mixedrec.errors import ConvergenceError, MixedrecError
from mixedrec.memory import require_memory
from mixedrec.solver.least_squares.structure import is_thin, plain_null_space, solve_in_band
from mixedrec.solver.linalg.blocks import identity
from mixedrec.solver.linalg.dense import add_sparse_product
from mixedrec.solver.linalg.krylov import conjugate_gradients
from mixedrec.solver.parallel.shards import LocalRows, pieces
from mixedrec.solver.parallel.threads import SMALLEST_FOR_THREADS, blas_threads
from mixedrec.solver.problem.coupling import Coupling
from mixedrec.solver.problem.scaling import Scaling
from mixedrec.solver.problem.sums import add_by_level
from mixedrec.solver.rows import Array, Factor, Membership, Rows

# The sizes of S up to which it is factorised: for a solve, for its rank or many solves, and at all.
DENSE_SOLVE = 200
DENSE_RANK = 2000
MOST_INVERTED = 20_000
NULL_NOISE = 1e-8
_ZERO_PIVOT = 1e-10
_ALIASED_IN_LEVEL = 1e-11
_ROWS_PER_PIECE = 256
_MANY_COLUMNS = 64
_SPARSE_PRODUCTS = 50


@dataclass(frozen=True)
class Orthonormal:
    """A factor whose columns ``z * unit`` are orthonormal, or zero where a level cannot estimate them.

    ``basis`` (levels, k, k) gives those columns in terms of the original ones, which have lengths
    ``norms``. Where ``unit`` (levels, k) is zero it gives a null vector instead.
    """

    z: Membership
    unit: Array
    basis: Array
    norms: Array


def level_sums(rows: Rows, sizes: Sequence[int]) -> list[Array]:
    """Return Z'W [X y 1] for each factor, (p + 2, levels, k)."""
    widths = [1 if z.values is None else z.values.shape[1] for z in rows.z]
    tables = [np.zeros((k, rows.x.shape[1] + 2, size)) for size, k in zip(sizes, widths, strict=True)]
    for piece in pieces(rows):
        columns: list = [*piece.x.T, piece.y_less_offset, 1.0]
        if piece.weights is not None:
            columns = [column * piece.weights for column in columns]
        for z, table in zip(piece.z, tables, strict=True):
            add_by_level(table, z.codes.astype(np.intp), z.values, columns)
    return [table.transpose(1, 2, 0) for table in tables]


def plain_factor(z: Membership, weight: Array) -> Orthonormal:
    """Return a factor of plain dummies, given each level's total weight, (levels, 1)."""
    norms = np.sqrt(weight)
    unit = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)
    return Orthonormal(z, unit, np.where(norms > 0, unit, 1.0)[:, :, None], norms)


def orthonormalise(z: Membership, size: int, weights: Array | None) -> Orthonormal:
    """Run Gram-Schmidt within all levels at once."""
    assert z.values is not None
    codes, columns = z.codes.astype(np.intp), np.array(z.values.T, order="C")
    k = len(columns)
    basis, live, norms = np.tile(identity(k), (size, 1, 1)), np.empty((size, k)), np.empty((size, k))

    def dot(left: Array, right: Array) -> np.ndarray:
        return np.bincount(codes, left * right if weights is None else left * right * weights, size)

    for j, column in enumerate(columns):
        norms[:, j] = np.sqrt(dot(column, column))
        for i in [*range(j)] * 2:  # a second sweep removes what rounding left behind
            share = dot(columns[i], column)
            column -= share[codes] * columns[i]
            basis[:, :, j] -= share[:, None] * basis[:, :, i]
        length = np.sqrt(dot(column, column))
        live[:, j] = length > _ALIASED_IN_LEVEL * norms[:, j]
        length[live[:, j] == 0] = 1
        column *= (live[:, j] / length)[codes]
        basis[:, :, j] /= length[:, None]
    return Orthonormal(Membership(z.codes, columns.T), live, basis, norms)


class Absorbed:
    """Solves with Z'WZ, in orthonormal coordinates. The first factor is the one eliminated."""

    def __init__(self, rows: Rows, factors: Sequence[Orthonormal]) -> None:
        self.factors = factors
        self.unit = np.concatenate([np.empty(0), *(factor.unit.ravel() for factor in factors)])
        self.split = factors[0].unit.size if factors else 0
        self.size = len(self.unit) - self.split
        self.null = sparse.csr_array((0, len(self.unit)))
        if not self.size:
            return
        shapes = [Factor("", len(factor.unit), factor.unit.shape[1:]) for factor in factors]
        whitening = tuple(identity(shape.width) for shape in shapes)
        unscaled = Scaling(len(rows), 1.0, np.arange(0), identity(1), identity(1), whitening)
        # The counts only balance the shards, for which a sample will do.
        counts = np.bincount(factors[0].z.codes[::64], minlength=shapes[0].n_levels)
        self._coupling = Coupling(LocalRows(rows), shapes, unscaled, 0, counts)
        self._first, self._rest = self.unit[: self.split, None], self.unit[self.split :, None]
        self._shrink = factors[0].unit[:, :, None] ** 2 * identity(shapes[0].width)
        self.null = self._find_null()
        rest = self.null[:, self.split :]
        self._deflation = sparse.diags_array(rest.power(2).sum(axis=1) ** -0.5) @ rest

    def solve(self, c: Array, tolerance: float) -> Array:
        """Return a generalised inverse of Z'WZ times c."""
        if not self.size:
            return c
        first = c[: self.split]
        stack = (self._first * first).reshape(*self._shrink.shape[:2], -1)
        rhs = c[self.split :] - self._rest * self._coupling.backward(stack)
        rest = self._solve_rest(rhs, tolerance, np.vecdot(c.T, c.T))
        return np.concatenate([first - self._forward(rest), rest])

    def variances(self, contrasts: sparse.csr_array) -> Array:
        """Return the diagonal of L (Z'WZ)^- L'."""
        first = contrasts[:, : self.split]
        total = first.power(2).sum(axis=1)
        if not self.size:
            return total
        inverse = self.inverse
        to_rest = sparse.vstack([-self._pairs[0], sparse.eye_array(self.size)], format="csr")
        # Rows on the same eliminated levels go together, and share those levels' products with the inverse.
        order = ((first != 0) @ np.arange(self.split)).argsort(kind="stable")
        for piece in np.array_split(order, len(order) // _ROWS_PER_PIECE + 1):
            rows = contrasts[piece]
            used, columns = np.unique(rows.indices, return_inverse=True)
            if len(used) > 3 * _ROWS_PER_PIECE:
                left, rows = rows @ to_rest, sparse.eye_array(len(piece), format="csr")
            else:
                left = to_rest[used]
                rows = sparse.csr_array((rows.data, columns, rows.indptr), (len(piece), len(used)))
            total[piece] += rows.multiply(rows @ (left @ (left @ inverse).T)).sum(axis=1)
        return total

    @cached_property
    def inverse(self) -> Array:
        """The inverse of S + VV'."""
        matrix = self._schur(
            f"Inverting the cross-products of {self.size:,} dummies, as standard errors require,",
            "Use t_test for chosen coefficients, effects(se=False), or mr.mixedlm.",
        )
        add_sparse_product(matrix, self._deflation, self._deflation)
        with blas_threads(self.size >= SMALLEST_FOR_THREADS):
            factor = linalg.cholesky(matrix.T, overwrite_a=True, check_finite=False)
            inverse = linalg.lapack.dpotri(factor, overwrite_c=True)[0]
        inverse += np.triu(inverse, 1).T
        return inverse.T

    def _solve_rest(self, rhs: Array, tolerance: float, squares: Array) -> Array:
        def product(v: Array) -> Array:
            return self._product(v) + self._deflation.T @ (self._deflation @ v)

        if self.size > (DENSE_RANK if rhs.shape[1] > _MANY_COLUMNS else DENSE_SOLVE):
            if (found := self._solve_if_thin(rhs, tolerance**2 * squares)) is not None:
                return found
            with suppress(ConvergenceError):  # what is too weakly connected is left to the factorisation
                return conjugate_gradients(product, rhs, tolerance).solution
        return self.inverse @ rhs

    def _solve_if_thin(self, rhs: Array, negligible: Array) -> Array | None:
        """Iteration takes a step for each link of a long chain, where a banded factorisation is quick."""
        busiest = np.where(self._rest > 0, self._rest, np.inf).argmin()
        if not is_thin(self._product, self.size, int(busiest)):
            return None
        pairs, links = self._pairs
        if np.square(np.diff(pairs.indptr), dtype=float).sum() > _SPARSE_PRODUCTS * pairs.nnz:
            return None
        schur = sparse.eye_array(self.size) - pairs.T @ pairs
        return solve_in_band(sparse.csr_array(schur if links is None else schur + links), rhs, negligible)

    def _forward(self, v: Array) -> Array:
        return self._first * self._coupling.forward(self._rest * v).reshape(self.split, -1)

    def _product(self, v: Array) -> Array:
        return v + self._rest * self._coupling.through(self._shrink, self._rest * v)

    @cached_property
    def _pairs(self) -> tuple[sparse.csr_array, sparse.coo_array | None]:
        """F and the links."""
        pairs, links = self._coupling.gather()
        first, rest = sparse.diags_array(self._first[:, 0]), sparse.diags_array(self._rest[:, 0])
        return first @ pairs @ rest, None if links is None else (rest @ links @ rest).tocoo()

    def _schur(self, what: str, way_out: str) -> Array:
        if self.size > MOST_INVERTED:
            raise MixedrecError(
                f"{what} takes time with the cube of their number, and {18 * self.size**2 / 2**30:,.1f} GiB. "
                f"The limit is {MOST_INVERTED:,}. {way_out}"
            )
        require_memory(18 * self.size**2 + 40 * self._coupling.n_entries, what, way_out)
        pairs, links = self._pairs
        matrix = np.eye(self.size)
        if links is not None:
            np.add.at(matrix, links.coords, links.data)
        add_sparse_product(matrix, -pairs, pairs)
        return matrix

    def _find_null(self) -> sparse.csr_array:
        null = None
        if all(factor.z.values is None for factor in self.factors):
            null = plain_null_space([f.z.codes for f in self.factors], [len(f.unit) for f in self.factors])
        if null is not None:
            null.data /= self.unit[null.indices]
        else:
            rest = self._null_by_probing() if self.size > DENSE_RANK else None
            rest = self._null_by_pivoting() if rest is None else rest
            vectors = sparse.csr_array(np.where(abs(rest) > NULL_NOISE / 100, rest, 0).T)
            null = sparse.hstack([-vectors @ self._pairs[0].T, vectors], format="csr")
            null.data[abs(null.data) < NULL_NOISE / 100] = 0
            null.eliminate_zeros()
        return sparse.diags_array(1 / abs(null).max(axis=1).toarray()) @ null if null.shape[0] else null

    def _null_by_pivoting(self) -> Array:
        matrix = self._schur(
            f"Finding which of {self.size:,} overlapping dummies are aliased",
            "Leave out a factor that is nested in another, or use mr.mixedlm.",
        )
        if matrix.diagonal().max() <= _ZERO_PIVOT:
            return np.eye(self.size)
        with blas_threads(self.size >= SMALLEST_FOR_THREADS):
            factor, order, rank, _ = linalg.lapack.dpstrf(matrix.T, tol=_ZERO_PIVOT, overwrite_a=True)
        null = np.empty((self.size, self.size - rank))
        null[order[:rank] - 1] = -linalg.solve_triangular(factor[:rank, :rank], factor[:rank, rank:])
        null[order[rank:] - 1] = np.eye(self.size - rank)
        return null

    def _null_by_probing(self) -> Array | None:
        """Return None where the null space is large, or the solve cannot be trusted."""
        generator = np.random.default_rng(0)
        for count in (len(self.factors) + 2, 64):
            probes = generator.standard_normal((self.size, count))
            try:
                left = probes - conjugate_gradients(self._product, self._product(probes), 1e-13).solution
            except ConvergenceError:
                return None
            vectors, values, _ = linalg.svd(left, full_matrices=False)
            null = vectors[:, values > 1e-3]
            if null.shape[1] <= count - 2:
                if values[null.shape[1]] > 1e-8:
                    return None
                if not null.size:
                    return null
                if abs(self._product(null)).max() > _ZERO_PIVOT:
                    return None
                order = linalg.qr(null.T, mode="r", pivoting=True)[1]
                return null @ np.linalg.inv(null[order[: null.shape[1]]])
        return None
