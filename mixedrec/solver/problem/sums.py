"""The cross-products that grow with the number of levels, from one pass over the rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mixedrec.memory import require_memory
from mixedrec.solver.linalg.blocks import add_at
from mixedrec.solver.parallel.shards import RowShards, pieces
from mixedrec.solver.problem.dummies import sparse_columns, sparse_triangle
from mixedrec.solver.problem.scaling import Scaling
from mixedrec.solver.rows import Array, Codes, Factor, Rows, as_matrix, entries, take_out_effects

_COPIES_IN_A_FIT = 8
_LONG_RUN = 8


@dataclass(frozen=True)
class Sums:
    """T'WT (p + 1, p + 1) and, per factor and level, Z'WZ (k, k), Z'WT (k, p + 1) and the row count."""

    tt: Array
    zz: tuple[Array, ...]
    zt: tuple[Array, ...]
    counts: tuple[Codes, ...]


def find_sums(
    shards: RowShards,
    factors: Sequence[Factor],
    scaling: Scaling,
    counts: tuple[Codes, ...] | None = None,
    sorted_by: int | None = None,
) -> Sums:
    """Rows are counted too, unless ``counts`` has them. The shards may be ``sorted_by`` a factor."""
    width = len(scaling.triangle)
    require_memory(
        8 * _COPIES_IN_A_FIT * sum(f.n_levels * f.width * (f.width + width) for f in factors),
        f"Crossing {width - 1:,} fixed columns with {sum(f.n_levels for f in factors):,} levels",
        "Move columns with many levels from the fixed part into a random term, as (1 | column).",
    )
    tt, tables, counted = shards.sum(_sum_shard, factors, scaling, counts is None, sorted_by)
    tables = [table.transpose(2, 0, 1) for table in tables]
    return Sums(
        tt,
        tuple(table[:, :, width:] for table in tables),
        tuple(table[:, :, :width] for table in tables),
        counts or tuple(own.astype(np.int64) for own in counted),
    )


def add_by_level(
    table: Array, codes: Codes, values: Array | None, columns: Sequence[Array | float], in_order: bool = False
) -> None:
    """Add Z' times each column to ``table`` (k, columns, levels), given Z's codes and values (n, k).

    Codes that are ``in_order`` are added run by run, which is several times as fast where runs are long.
    """
    starts = None
    if in_order and len(codes) > _LONG_RUN * (codes[-1] - codes[0] + 1):
        starts = np.unique(codes.searchsorted(np.arange(codes[0], codes[-1] + 1, dtype=codes.dtype)))
    places = (codes if starts is None else codes[starts]).astype(np.intp, copy=False)
    for totals, slope in zip(table, [None] if values is None else values.T, strict=True):
        for total, column in zip(totals, columns, strict=True):
            terms = column if slope is None else slope * column
            add_at(total, places, terms if starts is None else np.add.reduceat(terms, starts))


def _sum_shard(
    rows: Rows, factors: Sequence[Factor], scaling: Scaling, count: bool, sorted_by: int | None
) -> tuple[Array, list, list]:
    width = len(scaling.triangle)
    tt = np.zeros((width, width))
    tables = [np.zeros((f.width, width + f.width, f.n_levels)) for f in factors]
    intercepts = [entries(z[:0])[2] is None for z in rows.z]
    # An intercept's Z'WZ gives its sums of a constant column and, without weights, its counts.
    constant = width == 2 and len(rows) > 0 and rows.x.strides[0] == 0
    free = [intercept and rows.weights is None for intercept in intercepts]
    counts = [
        table[0, -1] if own else np.zeros(table.shape[2] * count)
        for table, own in zip(tables, free, strict=True)
    ]
    x = sparse_columns(rows)
    for piece in pieces(rows) if x is None else [rows]:
        columns, weights = (
            scaling.columns(piece) if x is None else np.empty((0, len(rows))),
            scaling.weights(piece),
        )
        weighted = columns if weights is None else columns * weights
        if x is None:
            tt += np.vecdot(weighted[:, None], columns) if width <= 3 else weighted @ columns.T
        for index, (z, table) in enumerate(zip(piece.z, tables, strict=True)):
            at, codes, values = entries(scaling.whiten(index, z))
            own: list = [1.0 if weights is None else weights[at]]
            if values is not None:
                own = list(values.T * own[0])
            skipped = int(constant and values is None) if x is None else width
            add_by_level(
                table[:, skipped:],
                codes,
                values,
                [*weighted[skipped:, at], *own],
                index == sorted_by and weights is not None,
            )
            if count and not free[index]:
                np.add.at(counts[index], codes.astype(np.intp), 1.0)
    for table, intercept in zip(tables, intercepts, strict=True):
        if constant and intercept:
            table[0, 0] = table[0, -1] * columns[0, 0]
    return tt if x is None else _sum_sparse(rows, x, scaling, tables), tables, counts


def _sum_sparse(rows: Rows, x: sparse.csr_array, scaling: Scaling, tables: Sequence[Array]) -> Array:
    """Fill in Z'WT and return T'WT, by summing the user's sparse columns and only then mixing them."""
    weights, y, width = scaling.weights(rows), rows.y_less_offset, len(scaling.triangle)
    columns = sparse.hstack([x, y[:, None]], format="csr")
    weighted = columns if weights is None else sparse.diags_array(weights) @ columns
    for index, (z, table) in enumerate(zip(rows.z, tables, strict=True)):
        k, _, n_levels = table.shape
        sums = (weighted.T @ as_matrix(scaling.whiten(index, z), n_levels)).T @ scaling.mixing
        table[:, :width] = sums.reshape(n_levels, k, width).transpose(1, 2, 0)
    root = sparse_triangle(x, y, weights)[:, 1:] @ scaling.mixing
    return root.T @ root


def residual_products(rows: Rows, scaling: Scaling, effects: Sequence[Array]) -> Array:
    """Return R'WR for R = T - Z b, where b is (levels, k, p + 1) for each factor."""
    z = [scaling.whiten(index, own) for index, own in enumerate(rows.z)]
    left, weights = take_out_effects(scaling.columns(rows).T, z, effects).T, scaling.weights(rows)
    return (left if weights is None else left * weights) @ left.T


def log_weights(rows: Rows, scaling: Scaling) -> float:
    weights = scaling.weights(rows)
    return 0.0 if weights is None else float(np.log(weights).sum())
