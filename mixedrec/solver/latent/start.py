"""A rough additive fit, which gives the chain its start and its unit.

The priors on taste are stated in that unit, so they mean the same however much the levels differ.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mixedrec.solver.latent.sides import Side
from mixedrec.solver.rows import Array, Codes

_PASSES = 4
# Single precision cannot follow residuals that are smaller beside the response.
_LEAST_SD = 1e-3


def additive_start(sides: Sequence[Side], codes: Sequence[Codes], y: Array) -> tuple[float, list[Array]]:
    """Return the residual SD of `y`, whose variance is 1, and each side's shrunken effects in that unit."""
    residuals, effects = y.copy(), [np.zeros(len(side.counts)) for side in sides]
    weights = [side.sums(np.ones_like(y)) for side in sides]
    for s in (0, 1) * _PASSES:
        step = sides[s].sums(residuals[sides[s].order]) / weights[s]
        effects[s] += step
        residuals -= step.astype(y.dtype)[codes[s]]
    df, squares = len(y) - sum(map(len, effects)), sides[0].sums(residuals[sides[0].order] ** 2).sum()
    # With about as many levels as rows, the residuals say nothing.
    noise = np.clip(squares / df, _LEAST_SD**2, 1) if df > len(y) / 10 else 1.0
    starts = []
    for own, weight in zip(effects, weights, strict=True):
        variance = max(np.average(own**2 - noise / weight, weights=weight), 0)
        starts.append(own * variance / (variance + noise / weight) / np.sqrt(noise))
    return float(np.sqrt(noise)), starts
