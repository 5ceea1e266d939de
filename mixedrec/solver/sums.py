"""The cross-products that grow with the number of levels, from one pass over the rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mixedrec.solver.limits import require_memory
from mixedrec.solver.rows import Array, Codes, Factor, Rows, entries, random_part
from mixedrec.solver.scaling import Scaling
from mixedrec.solver.shards import RowShards, pieces

_COPIES_IN_A_FIT = 8


@dataclass(frozen=True)
class Sums:
    """T'WT (p + 1, p + 1) and, per factor and level, Z'WZ (k, k), Z'WT (k, p + 1) and the row count."""

    tt: Array
    zz: tuple[Array, ...]
    zt: tuple[Array, ...]
    counts: tuple[Codes, ...]


def find_sums(shards: RowShards, factors: Sequence[Factor], scaling: Scaling) -> Sums:
    width = len(scaling.triangle)
    require_memory(
        8 * _COPIES_IN_A_FIT * sum(f.n_levels * f.width * (f.width + width) for f in factors),
        f"Crossing {width - 1:,} fixed columns with {sum(f.n_levels for f in factors):,} levels",
        "Move columns with many levels from the fixed part into a random term, as (1 | column).",
    )
    tt, tables, counts = shards.sum(_sum_shard, factors, scaling)
    tables = [table.transpose(2, 0, 1) for table in tables]
    return Sums(
        tt,
        tuple(table[:, :, width:] for table in tables),
        tuple(table[:, :, :width] for table in tables),
        tuple(counts),
    )


def _sum_shard(rows: Rows, factors: Sequence[Factor], scaling: Scaling) -> tuple[Array, list, list]:
    width = len(scaling.triangle)
    tt = np.zeros((width, width))
    tables = [np.zeros((f.width, width + f.width, f.n_levels)) for f in factors]
    counts = [np.zeros(f.n_levels, dtype=np.int64) for f in factors]
    # A constant column needs no pass of its own where the rows have unit weight and value.
    constant = width == 2 and len(rows) > 0 and rows.x.strides[0] == 0
    plain = [rows.weights is None and entries(z[:0])[2] is None for z in rows.z]
    for piece in pieces(rows):
        columns, weights = scaling.columns(piece), scaling.weights(piece)
        weighted = columns if weights is None else columns * weights
        tt += np.vecdot(weighted[:, None], columns) if width <= 3 else weighted @ columns.T
        for index, (z, table) in enumerate(zip(piece.z, tables, strict=True)):
            at, codes, values = entries(scaling.whiten(index, z))
            codes = codes.astype(np.intp)
            np.add.at(counts[index], codes, 1)
            if plain[index]:
                for total, column in list(zip(table[0], columns, strict=False))[constant:]:
                    np.add.at(total, codes, column)
                continue
            slopes = np.ones((1, len(codes))) if values is None else values.T
            others = [*weighted[:, at], *(slopes if weights is None else slopes * weights[at])]
            for totals, slope in zip(table, slopes, strict=True):
                for total, column in zip(totals, others, strict=True):
                    np.add.at(total, codes, slope * column)
    for table, count, is_plain in zip(tables, counts, plain, strict=True):
        if is_plain:
            table[0, -1] = count
            if constant:
                table[0, 0] = count * columns[0, 0]
    return tt, tables, counts


def residual_products(rows: Rows, scaling: Scaling, effects: Sequence[Array]) -> Array:
    """Return R'WR for R = T - Z b, where b is (levels, k, p + 1) for each factor."""
    columns, weights = scaling.columns(rows), scaling.weights(rows)
    for index, (z, effect) in enumerate(zip(rows.z, effects, strict=True)):
        columns -= random_part(scaling.whiten(index, z), effect).T
    return (columns if weights is None else columns * weights) @ columns.T
