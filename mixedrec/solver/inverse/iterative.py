"""The iterative inverse: Sigma is applied by conjugate gradients and never formed.

With P P' = K for the levels of the other factors, Sigma = P S^-1 P' and S = I + P' H_off P. Adding a
constant to all levels of a factor is almost free, since Z1 can take it back, so S has one small eigenvalue
per column of each factor. The preconditioner R rescales just those directions, and the solves are with RSR.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mixedrec.solver.inverse.probes import log_determinant_probes, trace_samples
from mixedrec.solver.inverse.sampled import SampledInverse
from mixedrec.solver.inverse.system import Probing, System
from mixedrec.solver.linalg.blocks import square_root, times
from mixedrec.solver.linalg.krylov import Krylov, conjugate_gradients
from mixedrec.solver.rows import Array


class IterativeInverse:
    log_determinant: float | None = None

    def __init__(self, system: System) -> None:
        self._coupling = coupling = system.coupling
        self._off_diagonal = system.off_diagonal
        self._roots = [square_root(levels.shrink) for levels in system.rest]
        self.size = coupling.size
        shifts = np.zeros((self.size, sum(k for _, k in coupling.shapes)))
        column = 0
        for levels, root, own, block in zip(
            system.rest, self._roots, system.own, coupling.split(shifts), strict=True
        ):
            k = len(levels.covariance)
            # P'A is the cheapest way for the levels to follow a common shift.
            block[:, :, column : column + k] = times(root, own)
            column += k
        shifts = np.linalg.qr(shifts)[0]
        values, vectors = np.linalg.eigh(shifts.T @ self._unconditioned(shifts))
        if not values.min() > 0:
            raise np.linalg.LinAlgError("the Schur complement is not positive definite")
        self._shifts, self._shift_values = shifts @ vectors, values

    def _unconditioned(self, v: Array) -> Array:
        scale = self._coupling.times
        product = scale(self._roots, self._off_diagonal(scale(self._roots, v)))
        product += v
        return product

    def _rescale(self, v: Array) -> Array:
        return v + self._shifts @ ((self._shift_values**-0.5 - 1)[:, None] * (self._shifts.T @ v))

    def _product(self, v: Array) -> Array:
        return self._rescale(self._unconditioned(self._rescale(v)))

    def _to_effects(self, v: Array) -> Array:
        return self._coupling.times(self._roots, self._rescale(v))

    def solve(self, c: Array, ceiling: Array, tolerance: float) -> tuple[Array, Array]:
        rhs = self._rescale(self._coupling.times(self._roots, c))
        done = conjugate_gradients(self._product, rhs, tolerance, ceiling)
        # With the residual's term, the error in the product is of second order.
        explained = rhs.T @ done.solution + done.solution.T @ done.residual
        return self._to_effects(done.solution), (explained + explained.T) / 2

    def draw(self, noise: Array) -> Array:
        return self._to_effects(self._lanczos(noise, keep_basis=True).apply(lambda x: x**-0.5))

    def trace_samples(self, system: System, probing: Probing | None, earlier: Sequence[Array]) -> list[Array]:
        assert probing is not None
        return trace_samples(system, probing, earlier)

    def log_determinant_samples(self, system: System, probes: range, seed: int) -> Array:
        """Of log|S|, the first-order part tr(RSR - I) is known, so only the small rest is sampled."""
        known = sum(levels.log_determinant for levels in system.rest)
        known += (np.log(self._shift_values) + 1 - self._shift_values).sum()
        noise = log_determinant_probes(system, probes, seed)
        return known + self._lanczos(noise).quadrature(lambda x: np.log(x) - (x - 1))

    def entries(self, system: System, seed: int) -> SampledInverse:
        return SampledInverse(system, seed)

    def _lanczos(self, noise: Array, keep_basis: bool = False) -> Krylov:
        tolerance = min(1e-3, 0.1 / np.sqrt(self.size))
        return conjugate_gradients(self._product, noise, tolerance, keep_basis=keep_basis)
