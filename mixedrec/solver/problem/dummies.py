"""Fixed columns that are mostly dummies, whose cross-products cost a few entries a row instead of p^2."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from mixedrec.solver.linalg.qr import triangle_of
from mixedrec.solver.parallel.shards import pieces
from mixedrec.solver.rows import Array, Rows

_FEWEST_COLUMNS, _FEWEST_ROWS, _MOST_FILLED = 32, 5000, 0.15
# Counts of rows are exact, so an eigenvalue of the dummies' correlations below this is a true zero.
_ZERO_EIGENVALUE = 1e-11


def sparse_columns(rows: Rows) -> sparse.csr_array | None:
    """Return X as a sparse matrix, or None where that would save nothing."""
    n, p = rows.x.shape
    if p < _FEWEST_COLUMNS or n < _FEWEST_ROWS or (rows.x[:: n // 100] != 0).mean() > _MOST_FILLED:
        return None
    parts = []
    for piece in pieces(rows):
        at = np.divmod(np.flatnonzero(piece.x != 0), p)
        parts.append(sparse.csr_array((piece.x[at], at), shape=piece.x.shape))
    return sparse.vstack(parts, format="csr")


def sparse_triangle(x: sparse.csr_array, y: Array, weights: Array | None) -> Array:
    """Return R of the weighted [1 X y].

    The dummies' part comes from their cross-products. The other columns would lose digits that way, so what
    the dummies leave of them is factorised as usual.
    """
    n, p = x.shape
    is_dummy = np.bincount(x.indices[abs(x.data) != 1], minlength=p) == 0
    root = np.ones((n, 1)) if weights is None else np.sqrt(weights)[:, None]
    dummies = (sparse.hstack([np.ones((n, 1)), x[:, is_dummy]], format="csr") * root).tocsr()
    others = np.c_[x[:, ~is_dummy].toarray(), y]
    origin = others[0].copy()
    others = (others - origin) * root
    products = (dummies.T @ dummies).toarray()
    lengths = np.sqrt(np.maximum(products.diagonal(), 1e-300))
    values, vectors = np.linalg.eigh(products / lengths / lengths[:, None])
    kept = values > _ZERO_EIGENVALUE
    upper = (vectors[:, kept] * np.sqrt(values[kept])).T * lengths
    inverse = vectors[:, kept] / np.sqrt(values[kept]) / lengths[:, None]
    shares = np.zeros((len(upper), others.shape[1]))
    for _ in range(2):  # a second sweep removes what rounding left behind
        step = inverse.T @ (dummies.T @ others)
        others -= dummies @ (inverse @ step)
        shares += step
    lower = triangle_of(others)
    table, first = np.zeros((p + 2, p + 2), order="F"), np.r_[True, is_dummy, False]
    table[: len(upper), first], table[: len(upper), ~first] = upper, shares
    table[len(upper) : len(upper) + len(lower), ~first] = lower
    triangle = triangle_of(table)
    triangle[0, ~first] += triangle[0, 0] * origin
    return triangle
