"""What the pattern of the dummies gives away: their null space, or a band that makes the solve direct."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from mixedrec.solver.linalg.graph import components
from mixedrec.solver.rows import Array, Codes

# In a thin design, this many steps from any level reach no more than this many others.
_STEPS, _MOST_REACHED = 6, 3000
_MOST_BAND_CELLS = 2**26
# Added to a singular matrix with eigenvalues up to about 1. Refinement takes its effect out again.
_RIDGE, _MOST_REFINEMENTS = 1e-12, 20


def plain_null_space(codes: Sequence[Codes], sizes: Sequence[int]) -> sparse.csr_array | None:
    """Return the null vectors of plain dummies, if all but two factors hold whole levels of another.

    The factors go from the largest to the smallest. Levels without rows are in no vector.
    """
    starts = np.cumsum([0, *sizes])
    used = [np.flatnonzero(np.bincount(own)) for own in codes]

    def opposed(a: int, b: int, labels_a: Codes, labels_b: Codes) -> sparse.csr_array:
        """A constant moves from the levels of a to those of b with the same label."""
        labels = np.r_[labels_a[used[a]], labels_b[used[b]]]
        rows = (np.cumsum(np.bincount(labels) > 0) - 1)[labels]
        signs = np.repeat([-1.0, 1.0], [len(used[a]), len(used[b])])
        columns = np.r_[starts[a] + used[a], starts[b] + used[b]]
        return sparse.csr_array((signs, (rows, columns)), (rows.max() + 1, starts[-1]))

    left, vectors = list(range(len(codes))), []
    for outer in range(len(codes) - 1, 0, -1):
        for inner in range(outer) if len(left) > 2 else ():
            enclosing = np.zeros(sizes[inner], dtype=codes[outer].dtype)
            enclosing[codes[inner]] = codes[outer]
            if np.array_equal(enclosing[codes[inner]], codes[outer]):
                vectors.append(opposed(inner, outer, enclosing, np.arange(sizes[outer])))
                left.remove(outer)
                break
    if len(left) > 2:
        return None
    a, b = left
    labels = components(codes[a], codes[b], (sizes[a], sizes[b]))
    return sparse.vstack([opposed(a, b, labels[: sizes[a]], labels[sizes[a] :]), *vectors], format="csr")


def is_thin(product: Callable[[Array], Array], size: int, start: int) -> bool:
    """Tell whether a few products with a matrix spread one entry over only a small part of it."""
    reached = np.zeros((size, 1))
    reached[start] = 1
    for _ in range(_STEPS):
        reached += abs(product(reached))
        if np.count_nonzero(reached) > min(size / 4, _MOST_REACHED):
            return False
    return True


def solve_in_band(matrix: sparse.csr_array, rhs: Array, negligible: Array) -> Array | None:
    """Solve consistent equations with a positive semidefinite matrix; None unless it has a narrow band.

    Refinement ends with a step whose energy x'Ax is `negligible` in every column.
    """
    order = reverse_cuthill_mckee(matrix, symmetric_mode=True)
    matrix, rhs = matrix[order][:, order], rhs[order]
    lower = sparse.tril(matrix, format="coo")
    rows, columns = lower.coords
    width = int((rows - columns).max(initial=0)) + 1
    if width * len(order) > _MOST_BAND_CELLS:
        return None
    band = np.zeros((width, len(order)), order="F")
    band[rows - columns, columns] = lower.data
    band[0] += _RIDGE
    try:
        factor = linalg.cholesky_banded(band, overwrite_ab=True, lower=True, check_finite=False)
    except np.linalg.LinAlgError:
        return None
    solution, residual = np.zeros_like(rhs), rhs
    for _ in range(_MOST_REFINEMENTS):
        step = linalg.cho_solve_banded((factor, True), residual, check_finite=False)
        solution += step
        residual = rhs - matrix @ solution
        # Energies leave out the null directions, in which rounding error never settles.
        if (np.vecdot(step.T, (matrix @ step).T) <= negligible).all():
            return solution[order.argsort()]
    return None
