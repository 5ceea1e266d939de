"""Drawing a response from a model."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mixedrec.solver.linalg.blocks import square_root
from mixedrec.solver.rows import Array, Factor, Rows, random_part


def simulate_noise(
    rows: Rows,
    factors: Sequence[Factor],
    covariances: Sequence[Array],
    scale: float,
    rng: np.random.Generator | np.random.RandomState,
) -> Array:
    """Return Z b + e with new effects and residuals; add X beta for a response."""
    noise = np.zeros(len(rows))
    for z, factor, covariance in zip(rows.z, factors, covariances, strict=True):
        try:
            root = np.linalg.cholesky(covariance)
        except np.linalg.LinAlgError:
            root = square_root(covariance)
        noise += random_part(z, rng.standard_normal((factor.n_levels, factor.width)) @ root.T)
    variance = scale if rows.weights is None else scale / rows.weights
    return noise + np.sqrt(variance) * rng.standard_normal(len(rows))
