"""Conjugate gradients on many columns at once, and the Lanczos quadrature that comes with them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh_tridiagonal

from mixedrec.errors import ConvergenceError
from mixedrec.solver.rows import Array

MOST_ITERATIONS = 5000


class BreakdownError(ConvergenceError, np.linalg.LinAlgError):
    """The matrix is not positive definite as computed. The optimiser answers with a shorter step."""


@dataclass(frozen=True)
class Krylov:
    """A finished solve. ``steps`` and ``ratios`` (iterations, c) are zero once a column has converged.

    ``basis`` holds each iteration's residuals, if they were asked for.
    """

    solution: Array
    residual: Array
    start_norms: Array
    steps: Array
    ratios: Array
    basis: list[Array]

    def spectrum(self, column: int) -> tuple[Array, Array]:
        """Return the eigenvalues and eigenvectors of one column's Lanczos matrix."""
        steps = np.trim_zeros(self.steps[:, column], "b")
        ratios = self.ratios[: len(steps) - 1, column]
        diagonal = 1 / steps
        diagonal[1:] += ratios / steps[:-1]
        return eigh_tridiagonal(diagonal, -np.sqrt(ratios) / steps[:-1])

    def quadrature(self, function: Callable[[Array], Array]) -> Array:
        """Return b' f(A) b for each right-hand side b."""
        spectra = map(self.spectrum, range(len(self.start_norms)))
        return self.start_norms * np.array(
            [vectors[0] ** 2 @ function(values) for values, vectors in spectra]
        )

    def apply(self, function: Callable[[Array], Array]) -> Array:
        """Return f(A) b for each right-hand side b."""
        weights = np.zeros_like(self.steps)
        for column in range(weights.shape[1]):
            values, vectors = self.spectrum(column)
            relative_norms = np.cumprod(np.r_[1, self.ratios[: len(values) - 1, column]])
            weights[: len(values), column] = (
                vectors @ (function(values) * vectors[0]) / np.sqrt(relative_norms)
            )
        total = np.zeros_like(self.solution)
        for residual, weight in zip(self.basis, weights, strict=True):
            total += residual * weight
        return total


def conjugate_gradients(
    product: Callable[[Array], Array],
    rhs: Array,
    tolerance: float,
    ceiling: Array | None = None,
    keep_basis: bool = False,
) -> Krylov:
    """Solve A x = rhs (q, c) for a positive semidefinite A whose eigenvalues cluster near 1.

    A column stops when the estimated error in its energy x'Ax is below ``tolerance ** 2`` times that
    energy or, if given, times what the energy leaves of ``ceiling``.
    """
    solution, residual, direction = np.zeros_like(rhs), rhs.copy(), rhs.copy()
    norms = start_norms = np.einsum("ij,ij->j", rhs, rhs)
    energy, longest = np.zeros_like(norms), np.ones_like(norms)
    steps: list[Array] = []
    ratios: list[Array] = []
    basis: list[Array] = []
    active = norms > 0
    for _ in range(MOST_ITERATIONS):
        if not active.any():
            shape = (-1, len(norms))
            return Krylov(
                solution, residual, start_norms, np.reshape(steps, shape), np.reshape(ratios, shape), basis
            )
        if keep_basis:
            basis.append(residual.astype(np.float32))
        if active.all():
            image = product(direction)
        else:
            image = np.zeros_like(direction)
            image[:, active] = product(direction.compress(active, axis=1))
        curvature = np.einsum("ij,ij->j", direction, image)
        if not (curvature[active] > 0).all():
            raise BreakdownError(
                "Rounding error broke the iterative solver's equations. Try a simpler model."
            )
        step = np.divide(norms, curvature, out=np.zeros_like(norms), where=active)
        solution += step * direction
        image *= step
        residual -= image
        energy += step * norms
        previous, norms = norms, np.einsum("ij,ij->j", residual, residual)
        ratio = np.divide(norms, previous, out=np.zeros_like(norms), where=active)
        direction *= ratio
        direction += residual
        steps.append(step)
        ratios.append(ratio)
        # The longest step so far estimates 1 / the smallest eigenvalue, which turns a residual into an error.
        longest = np.maximum(longest, step)
        size = energy if ceiling is None else np.maximum(ceiling - energy, 1e-13 * energy)
        active &= norms * longest > tolerance**2 * size
    raise ConvergenceError(
        f"The iterative solver did not converge in {len(steps):,} iterations: the design is too weakly "
        'connected, or a variance too large beside the residual. Try solver="exact", or a simpler model.'
    )
