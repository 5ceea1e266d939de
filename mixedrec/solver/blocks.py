"""Algebra on stacks of small matrices, one per level: arrays of shape (levels, k, ...)."""

from functools import cache

import numpy as np

from mixedrec.solver.rows import Array


@cache
def identity(k: int) -> Array:
    eye = np.eye(k)
    eye.flags.writeable = False
    return eye


def times(left: Array, right: Array) -> Array:
    """Multiply level by level. ``matmul`` is several times slower where the inner size is 1."""
    return left * right if left.shape[-1] == 1 else left @ right


def times_shared(stack: Array, matrix: Array) -> Array:
    """Multiply every level by one matrix, in a single BLAS call."""
    if stack.shape[-1] == 1:
        return stack * matrix[0]
    return (flat(stack) @ matrix).reshape(*stack.shape[:-1], matrix.shape[1])


def flat(stack: Array) -> Array:
    """View (levels, k, c) as (levels * k, c)."""
    return stack.reshape(stack.shape[0] * stack.shape[1], stack.shape[2])


def outer_sum(left: Array, right: Array) -> Array:
    """Return the sum over levels of ``left @ right.T``, (k, k)."""
    k = left.shape[1]
    if k == 1:
        return np.vdot(left, right).reshape(1, 1)
    return left.swapaxes(0, 1).reshape(k, -1) @ right.swapaxes(0, 1).reshape(k, -1).T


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
        determinant, inverse = np.linalg.det(stack), np.linalg.inv(stack)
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
