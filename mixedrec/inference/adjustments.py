"""Adjusted p and simultaneous limits for a family of t tests.

Dunnett's test needs the largest of k correlated |t|. Write them as (A u) r / s, where the rows of A have unit
length, u is uniform on the sphere in q dimensions, and r^2 / (q s^2) is F on q and df. Then

    P(max |t_j| > t) = E_u P(F > t^2 / (q max_j (A u)_j^2))                      (Genz and Bretz 2009),

for any df, whole or not. The mean is over fixed Sobol points. It is divided by the same mean for a single t,
whose tail is known, which keeps small p accurate.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy
from scipy import special

from mixedrec import deferred
from mixedrec.errors import MixedrecError
from mixedrec.inference.tukey import tukey_p
from mixedrec.memory import require_memory
from mixedrec.solver import Array
from mixedrec.text import list_names

ADJUSTMENTS = ("tukey", "dunnett", "mvt", "holm", "bonferroni", "sidak", "fdr", "none")
Tail = Callable[[Array, Array], Array]  # from t and df to the adjusted p

_BINS = 1000
_NORMAL_DF = 1e7
_MOST_SOLVED = 24  # With more distinct df than this, critical values are interpolated.


def require_adjustment(adjust: str) -> None:
    if adjust not in ADJUSTMENTS:
        raise MixedrecError(f"adjust must be one of {list_names(ADJUSTMENTS)}, not {adjust!r}.")


def adjusted(
    tests: dict[str, Array], whitened: Array, n_means: int, adjust: str, alpha: float
) -> tuple[Array, Array]:
    """Return each test's adjusted p, and the multiple of its se that gives simultaneous limits.

    The tests' covariance is ``whitened @ whitened.T``. Holm's and the FDR's steps have no limits of their
    own, and get Bonferroni's, as in emmeans.
    """
    t, df, p = tests["t"], tests["df"], tests["p"]
    level: Array | float = -np.expm1(np.log1p(-alpha) / len(p)) if adjust == "sidak" else alpha / len(p)
    if adjust in ("tukey", "dunnett", "mvt"):
        tail = partial(_range_tail, n_means) if adjust == "tukey" else _largest_tail(whitened)
        p, level = tail(t, df), _single_level(tail, df, alpha, len(p))
    else:
        p = deferred.multipletests(p, method="fdr_bh" if adjust == "fdr" else adjust)[1]
    return p, -special.stdtrit(df, level / 2)


def _range_tail(n_means: int, t: Array, df: Array) -> Array:
    return np.minimum(tukey_p(t, df, n_means), special.stdtr(df, -abs(t)) * n_means * (n_means - 1))


def _largest_tail(whitened: Array) -> Tail:
    """Return the tail of the largest |t| among contrasts with these rows."""
    k = len(whitened)
    power = 18 if k <= 8 else 16 if k <= 64 else 14
    require_memory(40 * k * 2**power, f"The multivariate t of {k:,} contrasts", 'Use adjust="holm".')
    left, singular, _ = np.linalg.svd(_unit_rows(whitened), full_matrices=False)
    q = int((singular > 1e-8).sum())
    normal = special.ndtri(scipy.stats.qmc.Sobol(q, seed=0).random_base2(power).clip(1e-12))
    sizes = abs(_unit_rows(normal) @ (left * singular)[:, :q].T)
    largest, single = _binned(sizes.max(axis=1)), _binned(sizes.ravel())

    def tail(t: Array, df: Array) -> Array:
        df = np.minimum(df, _NORMAL_DF)
        any_one, each = (
            special.fdtrc(q, df[:, None], (t[:, None] / size) ** 2 / q) @ share
            for size, share in (largest, single)
        )
        factor = np.divide(any_one, each, out=np.full(len(t), float(k)), where=each > 0)
        return np.minimum(2 * special.stdtr(df, -abs(t)) * factor, 1)

    return tail


def _unit_rows(rows: Array) -> Array:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _binned(values: Array) -> tuple[Array, Array]:
    """Return the mean and the share of the values in each occupied bin of [0, 1]."""
    bins = (values * _BINS).astype(int)
    counts = np.bincount(bins)
    return np.bincount(bins, values)[counts > 0] / counts[counts > 0], counts[counts > 0] / len(values)


def _single_level(tail: Tail, df: Array, alpha: float, k: int) -> Array:
    """Return the unadjusted p at which the adjusted one is alpha, by secants on their logs."""
    log_df = np.log(np.minimum(df, _NORMAL_DF)).round(8)
    nodes, positions = np.unique(log_df, return_inverse=True)
    if interpolated := len(nodes) > _MOST_SOLVED:
        nodes = np.linspace(nodes[0], nodes[-1], _MOST_SOLVED)

    def excess(log_level: Array) -> Array:
        return np.log(tail(special.stdtrit(np.exp(nodes), np.exp(log_level) / 2), np.exp(nodes)) / alpha)

    x, slope = np.full(len(nodes), np.log(alpha / k)), np.ones(len(nodes))
    gap = excess(x)
    for _ in range(30):
        step = -gap / slope
        x = np.minimum(x + step, np.log(alpha))
        if abs(step).max() < 1e-5:
            break
        before, gap = gap, excess(x)
        slope = np.divide(gap - before, step, out=slope, where=abs(step) > 1e-7).clip(0.05, 2)
    return np.exp(scipy.interpolate.CubicSpline(nodes, x)(log_df) if interpolated else x[positions])
