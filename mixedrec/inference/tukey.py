"""The upper tail of the studentized range, for many comparisons at once.

The range of k standard normals exceeds w with probability

    S(w) = k integral of phi(z) [Phi(z)^(k-1) - (Phi(z) - Phi(z - w))^(k-1)] dz,

and Tukey's p is the mean of S(sqrt(2) |t| s), where df s^2 is chi-squared. S is tabulated once. SciPy instead
runs an adaptive double integral for each comparison, and to an absolute error that swamps small p.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import scipy
from scipy import special

from mixedrec.solver import Array

_WIDEST = 50.0
_NODES = 400
_NORMAL_DF = 1e7


@lru_cache(maxsize=8)
def _log_tail(k: int) -> Callable[[Array], Array]:
    w = _WIDEST * np.linspace(0, 1, 500)[:, None] ** 2
    offsets, step = np.linspace(-8, 8, 161, retstep=True)
    z = w / 2 + offsets
    below = special.ndtr(z)
    spared = special.xlog1py(k - 1, -special.ndtr(z - w) / below)
    density = np.exp(-z * z / 2) / np.sqrt(2 * np.pi) * below ** (k - 1) * -np.expm1(spared)
    return scipy.interpolate.CubicSpline(w[:, 0], np.log(k * step * density.sum(axis=1)))


def tukey_p(t: Array, df: Array, k: int) -> Array:
    """Return the chance that some pair of k equal means gives a t as large."""
    df = np.minimum(df, _NORMAL_DF)
    # The trapezoid rule in log s, around the peak of the integrand.
    reach = 12 / np.sqrt(2 * df)
    first, step = -np.log1p(t * t / df) / 2 - reach - 20 / df, (2 * reach + 20 / df) / _NODES
    constant = np.log(2 * step) + df / 2 * np.log(df / 2) - special.gammaln(df / 2)
    log_tail, total = _log_tail(k), np.zeros(len(t))
    for node in range(_NODES):
        log_s = first + node * step
        s = np.exp(log_s)
        tail = log_tail(np.minimum(np.sqrt(2) * abs(t) * s, _WIDEST))
        total += np.exp(constant + df * (log_s - s * s / 2) + tail)
    return np.minimum(total, 1)
