"""Operations in place on dense symmetric and triangular matrices."""

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from mixedrec.solver.linalg.blocks import times
from mixedrec.solver.parallel.threads import in_threads
from mixedrec.solver.rows import Array

_SMALLEST_FOR_LAPACK = 24
_TILE = 128


def add_sparse_product(matrix: Array, left: sparse.csr_array, right: sparse.csr_array) -> None:
    """Add ``left.T @ right``, in strips that stay in cache."""
    columns = left.T.tocsr()

    def add_strip(start: int) -> None:
        matrix[start : start + _TILE] += (columns[start : start + _TILE] @ right).toarray()

    list(in_threads(add_strip, range(0, len(matrix), _TILE)))


def invert_cholesky(stack: Array) -> None:
    """Replace each block C by the inverse of its lower Cholesky factor."""
    if len(stack) > 1 and stack.shape[1] < _SMALLEST_FOR_LAPACK:
        stack[:] = np.linalg.inv(np.linalg.cholesky(stack))
        return
    for block in stack:
        # LAPACK sees the transpose, so its upper triangle is our lower one.
        if lapack.dpotrf(block.T, overwrite_a=True)[1] or lapack.dtrtri(block.T, overwrite_c=True)[1]:
            raise np.linalg.LinAlgError("the Schur complement is not positive definite")


def square_triangles(stack: Array) -> None:
    """Replace each lower triangular block R by R'R."""
    if stack.shape[1] < _TILE:
        stack[:] = times(stack.mT, stack)
        return
    for block in stack:
        lapack.dlauum(block.T, overwrite_c=True)
        mirror(block)


def mirror(block: Array) -> None:
    """Copy the lower triangle to the upper, in strips that stay in cache."""
    for start in range(0, len(block), _TILE):
        strip = slice(start, start + _TILE)
        block[:start, strip] = block[strip, :start].T
        corner = block[strip, strip]
        corner[:] = np.where(np.tri(len(corner), dtype=bool), corner, corner.T)
