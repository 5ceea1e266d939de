"""Algebra on stacks of small matrices, one per level: arrays of shape (levels, k, ...).

NumPy's loops are fast only along a long, contiguous axis, so large stacks are best stored with the levels
last in memory. These functions accept either order, and return that one where it pays.
"""

from functools import cache

import numpy as np

from mixedrec.solver.rows import Array, Codes

_MANY_LEVELS = 100
_SMALL_PRODUCT = 100


@cache
def identity(k: int) -> Array:
    eye = np.eye(k)
    eye.flags.writeable = False
    return eye


def add_at(total: Array, places: Codes, terms: Array | float) -> None:
    """Add each term to its place in ``total``. Places may repeat."""
    # An array that was sent to a worker has a copy of its dtype, on which `at` is some 40 times as slow.
    np.add.at(np.asarray(total, float, copy=False), places, np.asarray(terms, float))


def by_level(stack: Array) -> Array:
    """Return the same stack with the levels last in memory."""
    if stack.strides[0] == stack.itemsize:
        return stack
    return np.ascontiguousarray(stack.transpose(1, 2, 0)).transpose(2, 0, 1)


def times(left: Array, right: Array) -> Array:
    """Multiply level by level. ``left`` may be one matrix for all levels."""
    if left.shape[-1] == 1:
        return left * right
    if len(right) < _MANY_LEVELS or left.shape[-2] * left.shape[-1] * right.shape[-1] > _SMALL_PRODUCT:
        return left @ right
    if left.ndim == 2:
        return times_shared(right.mT, left.T).mT
    return np.einsum("lab,lbc->acl", by_level(left), by_level(right), order="C").transpose(2, 0, 1)


def times_shared(stack: Array, matrix: Array) -> Array:
    """Multiply every level by one matrix."""
    if stack.shape[-1] == 1:
        return stack * matrix[0]
    return (matrix.T @ stack.transpose(1, 2, 0)).transpose(2, 0, 1)


def flat(stack: Array) -> Array:
    """Return (levels, k, c) as (levels * k, c)."""
    return stack.reshape(stack.shape[0] * stack.shape[1], stack.shape[2])


def inner(left: Array, right: Array) -> Array:
    """Return the sum over levels of ``left.T @ right``."""
    if left.shape[1] == 1:
        return left[:, 0].T @ right[:, 0]
    return (left.transpose(1, 2, 0) @ right.transpose(1, 0, 2)).sum(axis=0)


def outer_sum(left: Array, right: Array) -> Array:
    """Return the sum over levels of ``left @ right.T``, (k, k)."""
    if left.shape[1] == 1:
        return np.einsum("lac,lbc->ab", left, right)
    return inner(left.mT, right.mT)


def invert(stack: Array) -> tuple[Array, float]:
    """Return the inverses, and the sum of the log-determinants, which must be positive."""
    k = stack.shape[-1]
    inverse: Array
    if k == 1:
        determinant, inverse = stack, 1 / stack
    elif k == 2:
        determinant = stack[:, :1, :1] * stack[:, 1:, 1:] - stack[:, :1, 1:] * stack[:, 1:, :1]
        inverse = stack[:, ::-1, ::-1].mT * _ADJUGATE_SIGNS / determinant
    else:
        determinant, inverse = np.linalg.det(stack), by_level(np.linalg.inv(stack))
    if not determinant.min() > 0:
        raise np.linalg.LinAlgError("a level's block is not positive definite")
    return inverse, float(np.log(determinant).sum())


def square_root(stack: Array) -> Array:
    """Return R with ``R @ R.T`` equal to each positive semidefinite matrix; R is symmetric."""
    if stack.shape[-1] == 1:
        return np.sqrt(np.maximum(stack, 0))
    values, vectors = np.linalg.eigh(stack)
    return (vectors * np.sqrt(np.maximum(values, 0))[..., None, :]) @ vectors.mT


_ADJUGATE_SIGNS = np.array([[1.0, -1.0], [-1.0, 1.0]])
