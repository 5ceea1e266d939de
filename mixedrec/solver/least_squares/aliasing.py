"""Which columns R's ``lm`` would drop, found from the null space of the model matrix.

Column j is a combination of earlier ones exactly when some null vector has its last nonzero entry at j.
So the aliased columns are the pivots of the null space in echelon form, taken from the right. With B the
reduced form, 1 at each vector's own pivot and 0 at the others, ``beta - B' beta[pivots]`` is the one
least-squares solution that is zero on the aliased columns.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from mixedrec.solver.rows import Array, Codes

_ROUNDING = 1e-13
_USABLE_PIVOT = 0.1
_MOST_NOISE = 1e-4


def reduce_null_space(
    null: sparse.csr_array, noise: Array, norms: Array, order: Codes
) -> tuple[sparse.csr_array, Codes]:
    """Return B and its pivots.

    Parameters
    ----------
    null : (vectors, columns)
        Independent null vectors, the most accurate first.
    noise : (vectors,)
        The size below which an entry times its column's norm counts as zero.
    norms : (columns,)
    order : (columns,)
        The columns, from the first to be kept to the first to be dropped.
    """
    if not null.shape[0]:
        return null, np.empty(0, dtype=np.intp)
    norms = np.where(norms > 0, norms, 1.0)
    place = np.empty_like(order)
    place[order] = np.arange(len(order))
    vectors = sparse.csr_array(
        (null.data * norms[null.indices], place[null.indices], null.indptr), null.shape
    )
    count = len(noise)
    while True:
        vectors, noise, largest = _without_noise(vectors, noise)
        ends = vectors.indptr[1:] - 1
        pivots, values = vectors.indices[ends], vectors.data[ends]
        # Of the vectors that end at one column, the first with a usable entry clears it from the others.
        ranked = np.lexsort((np.fmax(_USABLE_PIVOT - abs(values) / largest, 0), pivots))
        leads = np.concatenate([[True], np.diff(pivots[ranked]) > 0])
        if leads.all():
            break
        others, keepers = ranked[~leads], ranked[leads][np.cumsum(leads) - 1][~leads]
        steps = sparse.csr_array((values[others] / values[keepers], (others, keepers)), (count, count))
        vectors, noise = _subtract(vectors, noise, steps)
    vectors, noise = sparse.diags_array(1 / values) @ vectors, noise / abs(values)
    while (steps := _off_diagonal(vectors[:, pivots])).nnz:
        vectors, noise, _ = _without_noise(*_subtract(vectors, noise, steps), spared=pivots)
    columns, pivots = order[vectors.indices], order[pivots]
    data = vectors.data / norms[columns] * norms[pivots].repeat(np.diff(vectors.indptr))
    return sparse.csr_array((data, columns, vectors.indptr), null.shape), pivots


def _off_diagonal(matrix: sparse.csr_array) -> sparse.csr_array:
    return matrix - sparse.diags_array(matrix.diagonal())


def _subtract(
    vectors: sparse.csr_array, noise: Array, steps: sparse.csr_array
) -> tuple[sparse.csr_array, Array]:
    return vectors - steps @ vectors, np.maximum(noise, abs(steps) @ noise)


def _without_noise(
    vectors: sparse.csr_array, noise: Array, spared: Codes | None = None
) -> tuple[sparse.csr_array, Array, Array]:
    """Also return the noise, raised to the rounding error of each vector, and its largest entry."""
    vectors.sort_indices()
    sizes, lengths = abs(vectors.data), np.diff(vectors.indptr)
    largest = np.maximum.reduceat(sizes, vectors.indptr[:-1])
    noise = np.clip(noise, _ROUNDING * largest, _MOST_NOISE * largest)
    small = sizes <= noise.repeat(lengths)
    if spared is not None:
        small &= vectors.indices != spared.repeat(lengths)
    vectors.data[small] = 0
    vectors.eliminate_zeros()
    return vectors, noise, largest
