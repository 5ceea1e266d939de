"""What the kernels share with code that must load without Numba: the kinds of likelihood, and their nodes."""

from __future__ import annotations

from functools import cache
from itertools import product

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from mixedrec.solver.rows import Array, Codes

LOGIT, PROBIT, CLOGLOG, POISSON, NEGATIVE_BINOMIAL = range(5)
# Stands for infinity as a threshold, so that no product of odds overflows.
FAR = 200.0


@cache
def normal_grids(counts: tuple[int, ...], width: int) -> tuple[Array, Array, Codes]:
    """Return Gauss-Hermite grids end to end: nodes (total, width), log weights, and where each starts."""
    nodes, log_weights = [], []
    for count in counts:
        x, w = hermegauss(count)
        picks = np.array(list(product(range(count), repeat=width)))
        nodes.append(x[picks])
        log_weights.append(np.log(w / w.sum())[picks].sum(axis=1))
    return np.concatenate(nodes), np.concatenate(log_weights), np.cumsum([0, *map(len, nodes)])
