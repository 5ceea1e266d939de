"""Weighted least squares on dense columns X and sparse dummies Z, of any rank.

With C = (Z'WZ)^- Z'W X and R the QR factor of X - Z C, a generalised inverse of the cross-products is

    G = [0, 0; 0, (Z'WZ)^-] + H H',    H = [I; -C] R^-1.

Coefficients are numbered with X first, then each factor level by level. Factors have a column for every
level, reference levels too: that keeps the iterative solve quick, and they are dropped as aliased last.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from mixedrec.memory import require_memory
from mixedrec.solver.least_squares import absorption
from mixedrec.solver.least_squares.absorption import (
    Absorbed,
    Orthonormal,
    level_sums,
    orthonormalise,
    plain_factor,
)
from mixedrec.solver.least_squares.aliasing import reduce_null_space
from mixedrec.solver.linalg.qr import (
    ALIASED_SIZE,
    ALIASED_SPREAD,
    are_independent,
    merge_triangles,
    triangle_of,
)
from mixedrec.solver.parallel.shards import LocalRows, pieces
from mixedrec.solver.rows import Array, Codes, Rows, as_matrix, take_out_effects

# The dummies are taken out by an iterative solve, which leaves more than plain rounding error.
_SOLVE_ROUNDING = 10 * ALIASED_SIZE
_FEW_COLUMNS = 30
_TOLERANCE = 1e-10


class LeastSquares:
    """The solution that R's ``lm`` gives.

    Parameters
    ----------
    rows : Rows
    sizes : sequence of int
        The number of levels of each factor.
    order : ndarray
        All columns, from the first to be kept to the first to be dropped.

    Attributes
    ----------
    beta : ndarray
        Zero on the `aliased` columns.
    null : csr_array
        One null vector of the model matrix for each aliased column.
    norms : ndarray
        The weighted length of each column.
    has_constant : bool
        Whether the columns span a constant.
    """

    def __init__(self, rows: Rows, sizes: Sequence[int], order: Codes) -> None:
        self.width = len(order)
        self.norms: Array = np.zeros(self.width)
        self.beta = np.zeros(self.width)
        self._nulls: list[tuple[sparse.csr_array, Array]] = []
        rows, self._dense, places = _arrange(rows, sizes)
        plain = next((index for index, z in enumerate(rows.z) if z.values is None), None)
        origin = np.zeros(len(self._dense))
        if plain is not None and len(origin):
            # Plain dummies absorb any offset, and measuring from the first row keeps its digits out.
            origin = rows.x[0].copy()
            constant = rows.x.strides[0] == 0
            rows = replace(rows, x=rows.x[:, :0] if constant else rows.x - origin)
        rows, factors, sums = _orthonormal_sums(rows, [len(place) for place in places])
        self._absorbed = Absorbed(rows, factors)
        self._basis = self._place(factors, places)
        self._add_nulls(self._absorbed.null @ self._basis.T, absorption.NULL_NOISE)

        # The coefficients of [X y] on Z, and of the constant unless Z is known to span it.
        sums = sums if plain is None else sums[:, :-1]
        shares = self._absorbed.solve(sums, _TOLERANCE if sums.shape[1] > 1 else 100 * _TOLERANCE)
        p = len(self._dense)
        triangle: Array
        spread: Array
        if plain is not None and not rows.x.shape[1]:
            triangle, spread = np.zeros((p + 1, p + 1)), np.zeros(p)
            self.norms[self._dense] = abs(origin) * np.linalg.norm(factors[plain].norms)
            shares = np.concatenate([np.zeros((len(shares), p)), shares], axis=1)
        else:
            triangle, spread, self.norms[self._dense] = _residual_triangle(rows, factors, shares, origin)
        on_dummies = self._basis @ shares
        if plain is not None:
            on_dummies[places[plain][factors[plain].unit > 0], :p] += origin
        on_dummies[self._dense, np.arange(p)] = -1
        self._fit_dense(triangle, spread, -on_dummies)
        self.has_constant = plain is not None or self._spans_constant(triangle, rows)

        null = sparse.vstack([sparse.csr_array((0, self.width)), *(v for v, _ in self._nulls)], format="csr")
        noise = np.concatenate([np.empty(0), *(noise for _, noise in self._nulls)])
        self.null, self.aliased = reduce_null_space(null, noise, self.norms, order)
        self.beta -= self.null.T @ self.beta[self.aliased]
        self.beta[self.aliased] = 0
        self.rank = self.width - len(self.aliased)
        del self._nulls

    def _add_nulls(self, vectors: sparse.csr_array, noise: Array | float) -> None:
        if vectors.shape[0]:
            self._nulls.append((vectors, np.broadcast_to(noise, vectors.shape[0])))

    def _place(self, factors: Sequence[Orthonormal], places: Sequence[Codes]) -> sparse.csr_array:
        """Return the map from orthonormal coordinates to coefficients, and note the levels' null vectors."""
        parts = [sparse.csr_array((0, self.width))]
        for factor, place in zip(factors, places, strict=True):
            self.norms[place] = factor.norms
            k = place.shape[1]
            entries = (
                factor.basis.mT.ravel(),
                place.repeat(k, axis=0).ravel(),
                np.arange(place.size + 1) * k,
            )
            parts.append(sparse.csr_array(entries, shape=(place.size, self.width)))
        vectors, dead = sparse.vstack(parts, format="csr"), self._absorbed.unit == 0
        if dead.any():
            null = vectors[dead]
            self._add_nulls(null, 1e-10 * (abs(null) @ self.norms))
            vectors = sparse.diags_array(1.0 - dead) @ vectors
        return vectors.T.tocsr()

    def _fit_dense(self, triangle: Array, spread: Array, residuals: Array) -> None:
        """``residuals`` holds the coefficients that make each residual column, without y's own term."""
        p = len(self._dense)
        floors = ALIASED_SPREAD * spread + _SOLVE_ROUNDING * self.norms[self._dense]
        kept = are_independent(triangle[:, :p], floors)
        self._q, r = np.linalg.qr(triangle[:, :p][:, kept])
        self._root = residuals[:, :p][:, kept] @ linalg.solve_triangular(
            r, np.eye(len(r)), check_finite=False
        )
        explained = self._root @ (self._q.T @ triangle[:, : p + 1])
        self.beta += explained[:, p] - residuals[:, p]
        self._add_nulls(
            sparse.csr_array((residuals[:, :p] - explained[:, :p])[:, ~kept].T), floors[~kept] / 10
        )

    def _spans_constant(self, triangle: Array, rows: Rows) -> bool:
        left = triangle[:, -1] - self._q @ (self._q.T @ triangle[:, -1])
        return bool(left @ left < 1e-20 * (len(rows) if rows.weights is None else rows.weights.sum()))

    @cached_property
    def _to_solution(self) -> sparse.csr_array:
        """The map from any least-squares solution to `beta`."""
        eye = sparse.eye_array(self.width, format="csr")
        return (eye - self.null.T @ eye[self.aliased]).tocsr()

    def variances(self, contrasts: sparse.csr_array) -> Array:
        """Return the variance of each row of ``contrasts @ beta``, over the residual variance."""
        contrasts = contrasts @ self._to_solution
        dense = contrasts @ self._root
        total = np.einsum("ij,ij->i", dense, dense) + self._absorbed.variances(contrasts @ self._basis)
        return np.maximum(total, 0)

    def covariances(self, contrasts: sparse.csr_array) -> Array:
        """Return the covariance of `beta` with ``contrasts @ beta``, over the residual variance."""
        count = contrasts.shape[0]
        require_memory(
            48 * self.width * count,
            f"The covariance of {self.rank:,} coefficients with {count:,} others",
            "Use bse, t_test for chosen coefficients, or compare_f_test for whole terms.",
        )
        contrasts = contrasts @ self._to_solution
        dummies = self._absorbed.solve((contrasts @ self._basis).T.toarray(order="C"), _TOLERANCE)
        return self._to_solution @ (self._basis @ dummies + self._root @ (contrasts @ self._root).T)


def _arrange(rows: Rows, sizes: Sequence[int]) -> tuple[Rows, Codes, list[Codes]]:
    """Put the largest factor first. Return the rows, and the columns of their x and of each factor."""
    places, start = [], rows.x.shape[1]
    for z, size in zip(rows.z, sizes, strict=True):
        k = 1 if z.values is None else z.values.shape[1]
        places.append(np.arange(start, start + size * k).reshape(size, k))
        start += size * k
    ranked = sorted(range(len(places)), key=lambda index: -places[index].size)
    x, dense = rows.x, np.arange(rows.x.shape[1])
    # Beside two large factors, small ones go dense, so that the graph of the two gives their rank.
    large = sum(places[index].size for index in ranked[1:]) > absorption.DENSE_RANK
    if small := [index for index in ranked[2:] if large and places[index].size < _FEW_COLUMNS]:
        dense = np.concatenate([dense, *(places[index].ravel() for index in small)])
        require_memory(24 * len(rows) * len(dense), "The dense columns", "Use fewer terms, or fewer rows.")
        x = np.hstack([x, *(as_matrix(rows.z[index], sizes[index]).toarray() for index in small)])
    ranked = [index for index in ranked if index not in small]
    return replace(rows, x=x, z=tuple(rows.z[i] for i in ranked)), dense, [places[i] for i in ranked]


def _orthonormal_sums(rows: Rows, sizes: Sequence[int]) -> tuple[Rows, list[Orthonormal], Array]:
    """Return the rows and factors in orthonormal coordinates, and Z'W [X y 1]."""
    sloped = [
        None if z.values is None else orthonormalise(z, size, rows.weights)
        for z, size in zip(rows.z, sizes, strict=True)
    ]
    rows = replace(rows, z=tuple(own.z if own else z for own, z in zip(sloped, rows.z, strict=True)))
    tables = LocalRows(rows).sum(level_sums, sizes)
    factors = [own or plain_factor(z, t[-1]) for own, z, t in zip(sloped, rows.z, tables, strict=True)]
    sums = [(table * f.unit).reshape(len(table), -1).T for table, f in zip(tables, factors, strict=True)]
    return rows, factors, np.concatenate([np.empty((0, rows.x.shape[1] + 2)), *sums])


def _residual_triangle(
    rows: Rows, factors: Sequence[Orthonormal], shares: Array, origin: Array
) -> tuple[Array, Array, Array]:
    """Return R of [X y 1] - Z shares, and the spread and the length of each column of X + origin."""
    p, width = rows.x.shape[1], shares.shape[1]
    parts = np.split(shares, np.cumsum([factor.unit.size for factor in factors]))
    effects = [
        f.unit[:, :, None] * s.reshape(*f.unit.shape, width) for f, s in zip(factors, parts, strict=False)
    ]
    triangles, squares = [], np.zeros((2, p))
    for piece in pieces(rows):
        table = np.column_stack([piece.x, piece.y_less_offset, np.ones(len(piece))])[:, :width]
        weights = np.ones(len(piece)) if piece.weights is None else piece.weights
        squares += weights @ np.stack([piece.x - rows.x[0], piece.x + origin]) ** 2
        triangles.append(triangle_of(take_out_effects(table, piece.z, effects) * np.sqrt(weights)[:, None]))
    spread, norms = np.sqrt(squares)
    return merge_triangles(triangles), spread, norms
