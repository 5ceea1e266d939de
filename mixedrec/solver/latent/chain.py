"""Blocked Gibbs sampling of y = x'beta + a[u] + b[i] + p[u]'q[i] + e, after Salakhutdinov and Mnih (2008).

A sweep draws, for each side in turn, its `Prior`, then beta, then every level's vector [bias, factors]; and
last the precision tau of the noise. y is in units of an additive fit's residual SD, and X'WX = n I.
"""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module

import numpy as np

from mixedrec.solver.latent.prior import Prior
from mixedrec.solver.latent.sides import Side
from mixedrec.solver.latent.wild import WildRows
from mixedrec.solver.parallel.threads import in_threads
from mixedrec.solver.rows import Array

# Factors that start too small take hundreds of sweeps to find a weak taste; too large ones fade harmlessly.
_START_SD = 0.25
# Single precision cannot follow a noise variance below this share of an additive fit's.
_LEAST_NOISE = 1e-6


class Chain:
    """The present state. Lists have an entry for each side.

    Attributes
    ----------
    draws, means
        The vectors (levels, k), and the means of the distributions that they were drawn from.
    doubts
        The variance, in that distribution, of each level's effect on a typical row.
    """

    def __init__(
        self,
        sides: Sequence[Side],
        priors: Sequence[Prior],
        wild: WildRows,
        x: Array,
        rank: int,
        seed: int,
    ) -> None:
        """`x` is (p, n). It is empty for a lone intercept, which the priors' means then stand for."""
        self._kernels = import_module("mixedrec.solver.latent.kernels")
        self._wild, y = wild, wild.y
        self._sides, self._priors, self._y, self._x = sides, priors, y, x
        self._rng = rng = np.random.default_rng(seed)
        self._pieces = [list(zip(own := side.pieces(), rng.spawn(len(own)), strict=True)) for side in sides]
        self._targets = [y[side.order] for side in sides]
        self._residuals = np.empty_like(y)
        self._level_x = [np.array([side.sums(column[side.order]) for column in x]) for side in sides]
        self._level_weights = [side.sums(np.ones_like(y)) for side in sides]
        self.shares = [(side.counts / len(y)).astype(np.float32) for side in sides]
        self.beta, self.noise, self.tau = np.zeros(len(x)), 1.0, 1.0
        self.draws = [_START_SD * rng.standard_normal((len(s.counts), rank + 1), np.float32) for s in sides]
        for vectors, start in zip(self.draws, wild.biases, strict=True):
            vectors[:, 0] += start
        self.means = [own.copy() for own in self.draws]
        self.doubts = [np.zeros(len(own)) for own in self.draws]

    def sweep(self) -> None:
        for s, prior in enumerate(self._priors):
            prior.draw(self.draws[s], self._rng)
            if len(self.beta):
                self._draw_beta(s)
            self._draw_side(s)
        squares, n = self._find_residuals(0), len(self._y)
        self.noise = max(squares, n * _LEAST_NOISE) / 2 / self._rng.gamma(n / 2)
        self.tau = 1 / max(self.noise, self._wild.least_noise)
        suspects = self._residuals[self._wild.places[0]]
        self.noise += self._wild.cross_term(suspects) / n
        steps = self._wild.pull_in(suspects)
        for target, places in zip(self._targets, self._wild.places, strict=True):
            target[places] += steps

    def _draw_side(self, s: int) -> None:
        side, prior, theirs = self._sides[s], self._priors[s], self.draws[1 - s]
        typical = np.r_[1.0, self.shares[1 - s] @ theirs[:, 1:]].astype(float)
        least = np.linalg.cholesky(prior.precision).diagonal() ** 2
        shared = side.others, self._targets[s], side.roots, theirs, self.tau, prior.precision, least

        def draw(piece: tuple[slice, np.random.Generator]) -> None:
            levels, rng = piece
            normals = rng.standard_normal(self.draws[s][levels].shape, np.float32)
            found = self.draws[s][levels], self.means[s][levels], self.doubts[s][levels]
            starts = side.starts[levels.start : levels.stop + 1]
            self._kernels.draw_levels(starts, *shared, prior.pulls[levels], typical, normals, *found)

        list(in_threads(draw, self._pieces[s]))

    def _find_residuals(self, s: int) -> float:
        """Renew the residuals, in the order of one side, and return their weighted sum of squares."""
        side, ours, theirs = self._sides[s], self.draws[s], self.draws[1 - s]

        def find(piece: tuple[slice, np.random.Generator]) -> float:
            levels, out = piece[0], self._residuals
            starts = side.starts[levels.start : levels.stop + 1]
            self._kernels.find_residuals(starts, side.others, self._targets[s], ours[levels], theirs, out)
            rows = slice(starts[0], starts[-1])
            return float(np.square(out[rows] * side.roots[rows] if len(side.roots) else out[rows]).sum())

        return sum(in_threads(find, self._pieces[s]))

    def _draw_beta(self, s: int) -> None:
        """Draw beta with one side's biases integrated out, or a trait of its levels would hardly move."""
        side, prior, level_x, tau = self._sides[s], self._priors[s], self._level_x[s], self.tau
        self._find_residuals(s)
        weighted = np.empty_like(self._y)
        weighted[side.order] = self._residuals * side.roots**2 if len(side.roots) else self._residuals
        bias_slopes = (
            tau * side.sums(self._residuals) + prior.pulls[:, 0] - self.draws[s] @ prior.precision[0]
        )
        through_biases = tau * level_x / (tau * self._level_weights[s] + prior.precision[0, 0])
        information = tau * (len(self._y) * np.eye(len(self.beta)) - through_biases @ level_x.T)
        slopes = tau * (self._x @ weighted) - through_biases @ bias_slopes
        values, vectors = np.linalg.eigh(information)
        root = vectors / np.sqrt(np.maximum(values, 1e-6 * tau * len(self._y)))
        step = root @ (root.T @ slopes + self._rng.standard_normal(len(slopes)))
        self.beta = self.beta + step
        self.draws[s][:, 0] -= step @ through_biases
        target = self._y - self.beta.astype(np.float32) @ self._x
        self._targets = [target[own.order] for own in self._sides]
