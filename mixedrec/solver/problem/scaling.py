"""The change of units in which the solver works.

With weights scaled to mean 1, the columns T = [X y] M are orthonormal, so the last is the least-squares
residual, and each term's slope columns Z W have unit mean squares and no correlation. Raw years, epoch
milliseconds and huge units then do no harm. M and W come from QR factors merged over the rows, which,
unlike sums of squares, lose no digits to an offset.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag, lapack

from mixedrec.errors import MixedrecError
from mixedrec.solver.linalg.blocks import identity
from mixedrec.solver.linalg.qr import (
    ALIASED_SIZE,
    ALIASED_SPREAD,
    are_independent,
    merge_triangles,
    triangle_of,
)
from mixedrec.solver.parallel.shards import RowShards, pieces
from mixedrec.solver.problem.dummies import sparse_columns, sparse_triangle
from mixedrec.solver.rows import Array, Codes, Factor, FactorRows, Membership, Rows


@dataclass(frozen=True)
class Scaling:
    """The maps from the user's units to the solver's.

    ``kept`` lists the columns of X that are not aliased. ``triangle`` is the inverse of M on those and y,
    and ``mixing`` is M with zero rows for the others. ``whitening`` holds each factor's W.
    """

    n_rows: int
    mean_weight: float
    kept: Codes
    triangle: Array
    mixing: Array
    whitening: tuple[Array, ...]

    def columns(self, rows: Rows) -> Array:
        """Return T transposed, (p + 1, n)."""
        spread = self.triangle[-1, -1]
        weights = self.mixing[:-1].T.copy()
        weights[-1] *= spread
        columns = np.empty((len(weights), len(rows)))
        if rows.x.shape[1] == 1:
            np.multiply(weights, rows.x.T, out=columns)
        else:
            np.matmul(weights, rows.x.T, out=columns)
        columns[-1] += rows.y_less_offset
        columns[-1] /= spread
        return columns

    def beta_to_solver(self, beta: Array) -> Array:
        """Return the coefficients of T's fixed columns that match ``beta`` on the kept columns of X."""
        return (self.triangle[:-1, :-1] @ beta - self.triangle[:-1, -1]) / self.triangle[-1, -1]

    def weights(self, rows: Rows, picked: slice | Codes = slice(None)) -> Array | None:
        if rows.weights is None:
            return None
        return rows.weights[picked] if self.mean_weight == 1 else rows.weights[picked] / self.mean_weight

    def whiten(self, factor: int, z: FactorRows) -> FactorRows:
        if not isinstance(z, Membership):
            return z * self.whitening[factor][0, 0]
        return z if z.values is None else Membership(z.codes, z.values @ self.whitening[factor])


def find_scaling(shards: RowShards, factors: Sequence[Factor], response: str, linked: bool) -> Scaling:
    """Pass over the rows once; refuse a response or a slope that carries no information.

    A ``linked`` response gives way to working ones, whose units and weights are fixed by the link.
    """
    parts = [part for shard in shards.map(_summarise, linked) for part in shard]
    n_rows, weight = (sum(part[0][i] for part in parts) for i in range(2))
    if not n_rows:
        raise MixedrecError("There are no rows to fit.")
    mean_weight = weight / n_rows
    data, *slopes = (
        None if stack[0] is None else merge_triangles(stack) / np.sqrt(mean_weight)
        for stack in zip(*(part[1] for part in parts), strict=True)
    )
    assert data is not None
    last = data.shape[1] - 2
    constant = np.linalg.norm(data[1:, -1]) <= ALIASED_SIZE * abs(data[0, -1])
    if constant and n_rows > 1:
        raise MixedrecError(f"The response {response} is constant, so there is no variation to model.")
    if linked:
        data, mean_weight = block_diag(data[:, :-1], 1.0), 1.0
    independent, triangle = _independent_columns(data, spread_share=ALIASED_SPREAD, last_share=0)
    if linked:
        triangle[-1, -1] = 1
    if last not in independent:
        cause = f"there are only {n_rows} rows" if n_rows <= len(independent) else "no residual is left"
        raise MixedrecError(f"The fixed effects reproduce the response {response} exactly: {cause}.")
    mixing = np.zeros((last + 1, len(independent)))
    mixing[independent] = lapack.dtrtri(triangle)[0]
    return Scaling(
        n_rows,
        mean_weight,
        np.array(independent[:-1], dtype=np.intp),
        triangle,
        mixing,
        tuple(_whitening(factor, r, n_rows) for factor, r in zip(factors, slopes, strict=True)),
    )


def _summarise(rows: Rows, linked: bool) -> list[tuple[tuple[int, float], list[Array | None]]]:
    """For each piece: (rows, sum of weights), and R of [1 X y] and of each [1 Z]."""
    parts, x = [], sparse_columns(rows)
    for piece in pieces(rows) if x is None else [rows]:
        n, weights = len(piece), piece.weights
        root = None if weights is None else np.sqrt(weights)
        totals = n, n if weights is None else weights.sum()
        y = piece.y if linked else piece.y_less_offset
        fixed = (
            _weighted_triangle((piece.x, y[:, None]), root) if x is None else sparse_triangle(x, y, weights)
        )
        factors: list[Array | None] = [fixed]
        for z in piece.z:
            values = z.values if isinstance(z, Membership) else np.sqrt(z.power(2).sum(axis=1))[:, None]
            factors.append(None if values is None else _weighted_triangle((values,), root))
        parts.append((totals, factors))
    return parts


def _weighted_triangle(columns: tuple[Array, ...], root_weights: Array | None) -> Array:
    table = np.empty((len(columns[0]), 1 + sum(c.shape[1] for c in columns)), order="F")
    table[:, 0] = 1
    np.concatenate(columns, axis=1, out=table[:, 1:])
    # Measuring from the first row keeps a constant column exactly constant.
    origin = table[0, 1:].copy()
    table[:, 1:] -= origin
    if root_weights is not None:
        table *= root_weights[:, None]
    r = triangle_of(table)
    r[0, 1:] += r[0, 0] * origin
    return r


def _independent_columns(r: Array, spread_share: float, last_share: float) -> tuple[list[int], Array]:
    """Given R of [1 A], return the columns of A that earlier ones do not explain, and their own R."""
    columns = r[:, 1:]
    floors = spread_share * np.linalg.norm(columns[1:], axis=0)
    floors[-1] *= last_share
    floors += ALIASED_SIZE * np.linalg.norm(columns, axis=0)
    triangle = triangle_of(np.array(columns, order="F"))
    if len(triangle) == len(floors) and (abs(triangle.diagonal()) > floors).all():
        return list(range(len(floors))), triangle
    kept = np.flatnonzero(are_independent(columns, floors)).tolist()
    return kept, triangle_of(np.array(columns[:, kept], order="F")) if kept else triangle[:0, :0]


def _whitening(factor: Factor, r: Array | None, n_rows: int) -> Array:
    if r is None:
        return identity(1)
    whitening = np.zeros((factor.width, factor.width))
    start = 0
    for size in factor.terms:
        term = slice(start, start + size)
        kept, triangle = _independent_columns(
            r[:, [0, *range(start + 1, start + size + 1)]], ALIASED_SPREAD, 1
        )
        if len(kept) < size:
            column = start + min(set(range(size)) - set(kept))
            raise MixedrecError(
                f"The random effect {factor.column_name(column)} of {factor.name} is zero, constant or a "
                "combination of the others in its term, so its variance cannot be estimated. Remove it."
            )
        whitening[term, term] = lapack.dtrtri(triangle * np.sign(triangle.diagonal())[:, None])[0]
        start += size
    return whitening * np.sqrt(n_rows)
