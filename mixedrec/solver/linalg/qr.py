"""QR factors of tall tables, merged piece by piece. Unlike sums of squares, they lose no digits."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from mixedrec.solver.rows import Array

# A column is aliased when the earlier ones leave less than this share of its spread (as in R's lm),
# or only the rounding error of its size.
ALIASED_SPREAD = 1e-7
ALIASED_SIZE = 1e-14


def triangle_of(table: Array) -> Array:
    """Return R. A table in Fortran order is overwritten."""
    return np.triu(lapack.dgeqrf(table, lwork=64 * table.shape[1], overwrite_a=True)[0][: table.shape[1]])


def merge_triangles(triangles: Sequence[Array]) -> Array:
    """Return R of the pieces stacked, given each piece's."""
    if len(triangles) == 1:
        return triangles[0]
    middle = len(triangles) // 2
    return triangle_of(
        np.concatenate([merge_triangles(triangles[:middle]), merge_triangles(triangles[middle:])])
    )


def are_independent(columns: Array, floors: Array) -> np.ndarray:
    """Mark the columns of which the earlier ones leave more than their floor."""
    kept = np.zeros(len(floors), dtype=bool)
    basis, rank = np.empty(columns.shape[::-1]), 0
    for index, left in enumerate(columns.T):
        for _ in range(2):  # a second sweep removes what rounding left behind
            left = left - (basis[:rank] @ left) @ basis[:rank]
        if (size := np.linalg.norm(left)) > floors[index]:
            basis[rank], kept[index] = left / size, True
            rank += 1
    return kept
