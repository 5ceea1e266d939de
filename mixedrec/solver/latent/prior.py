"""The prior of one side's vectors, which is itself sampled.

The rows of V (levels, k) are normal about F W with the precision Lambda, which has a Wishart prior. F holds a
constant, and groups of features. A row of W is normal about zero with the precision ridge * Lambda, and each
group's ridge has a gamma prior, so features that say nothing are shrunk away (Simm et al. 2017, "Macau").
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mixedrec.solver.rows import Array

# The Wishart prior's sum of squares. Without it a dimension that shrinks to nothing never grows back; with
# more, a few dozen levels are forced to have tastes that they lack.
_SCALE = 0.1
_RIDGE_RATE = 0.01


class Prior:
    """`precision` is Lambda, and `pulls` (levels, k) are the prior means times Lambda."""

    precision: Array
    pulls: Array

    def __init__(self, groups: Sequence[Array]) -> None:
        self._features = np.hstack([np.ones((len(groups[0]), 1)), *groups]).astype(np.float32)
        self._products = self._features.T.astype(float) @ self._features
        self._sizes = np.array([group.shape[1] for group in groups])
        self._group_of = np.arange(len(groups)).repeat(self._sizes)
        self._ridges = np.full(len(groups), 10.0)

    def draw(self, vectors: Array, rng: np.random.Generator) -> None:
        """Draw Lambda and W given the vectors, and then the ridges."""
        (n, k), ridges = vectors.shape, np.r_[1e-3, self._ridges[self._group_of]]
        root = np.linalg.inv(np.linalg.cholesky(self._products + np.diag(ridges))).T
        slopes = root @ (root.T @ (self._features.T @ vectors))
        left = vectors - self._features @ slopes.astype(np.float32)
        scatter = left.T @ left + slopes.T @ (ridges[:, None] * slopes) + _SCALE * np.eye(k)
        # Bartlett's decomposition of a Wishart matrix.
        triangle = np.tril(rng.standard_normal((k, k)), -1) + np.diag(
            rng.chisquare(n + k - np.arange(k)) ** 0.5
        )
        half = np.linalg.solve(np.linalg.cholesky(scatter).T, triangle)
        whitened = slopes @ half + root @ rng.standard_normal(slopes.shape)
        squares = np.bincount(self._group_of, np.square(whitened[1:]).sum(axis=1), len(self._sizes))
        self._ridges = rng.gamma(1 + self._sizes * k / 2) / (_RIDGE_RATE + squares / 2)
        self.precision = half @ half.T
        self.pulls = self._features @ (whitened @ half.T).astype(np.float32)
