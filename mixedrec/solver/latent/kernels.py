"""The compiled loops. Importing this loads Numba, so it is done on first use.

A level's vector is v = [bias, factors]. A row of it with the other side's vector t has the regressors
x = [1, t[1:]] and the response r = y - t[0]. Given the other side, v is normal with the precision
A = Lambda + tau sum w x x' and the mean A^-1 (Lambda m + tau sum w x r).
"""

import numpy as np
from numba import njit

from mixedrec.solver.rows import Array, Codes

kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "arcp", "reassoc", "nsz"})

# One level's matrix is too small for vector instructions, so this many are factorised side by side.
_LANES = 64
# The rows that are gathered for one matrix product stay in the fastest cache.
_GATHERED = 256
# A draw leans to the far side of its mean from the last one (Adler 1981), so their errors cancel sooner.
CARRIED = -0.55
_FRESH = (1 - CARRIED**2) ** 0.5


@kernel
def _factorise(a: Array, least: Array) -> None:
    """Replace each lane's A by its Cholesky factor L, and each row b below A by L^-1 b.

    The diagonal is stored inverted. No pivot can be under the prior's, `least`, except by rounding.
    """
    lanes, total = a.shape[2], np.empty(a.shape[2])
    for j in range(a.shape[1]):
        for i in range(j, len(a)):
            for lane in range(lanes):
                total[lane] = a[i, j, lane]
            for m in range(j):
                for lane in range(lanes):
                    total[lane] -= a[i, m, lane] * a[j, m, lane]
            if i == j:
                for lane in range(lanes):
                    a[j, j, lane] = 1 / np.sqrt(max(total[lane], least[j]))
            else:
                for lane in range(lanes):
                    a[i, j, lane] = total[lane] * a[j, j, lane]


@kernel
def _solve_back(a: Array, z: Array) -> None:
    """Replace each lane's z by L'^-1 z."""
    for i in range(len(z) - 1, -1, -1):
        for j in range(i + 1, len(z)):
            for lane in range(z.shape[1]):
                z[i, lane] -= a[j, i, lane] * z[j, lane]
        for lane in range(z.shape[1]):
            z[i, lane] *= a[i, i, lane]


@kernel
def draw_levels(
    starts: Codes,
    others: Codes,
    y: Array,
    roots: Array,
    theirs: Array,
    tau: float,
    precision: Array,
    least: Array,
    pulls: Array,
    typical: Array,
    normals: Array,
    draws: Array,
    means: Array,
    doubts: Array,
) -> None:
    """Draw the vectors of the levels whose rows begin at `starts`.

    `roots` are the square roots of the weights, or empty; `precision` is Lambda, and `pulls` are Lambda m.
    `draws` come in as the last ones. `doubts` get the variance of each v'`typical`.
    """
    n_levels, k = draws.shape
    gathered, product = np.empty((_GATHERED, k + 1), np.float32), np.empty((k + 1, k + 1), np.float32)
    a, mean, noise = np.ones((k + 2, k, _LANES)), np.zeros((k, _LANES)), np.zeros((k, _LANES))
    for first in range(0, n_levels, _LANES):
        used = min(_LANES, n_levels - first)
        for j in range(k):
            for i in range(j, k):
                a[i, j] = precision[i, j]
            a[k + 1, j] = typical[j]
        for lane in range(used):
            level = first + lane
            for j in range(k):
                a[k, j, lane], noise[j, lane] = pulls[level, j], normals[level, j]
            for start in range(starts[level], starts[level + 1], _GATHERED):
                count = min(_GATHERED, starts[level + 1] - start)
                for row in range(count):
                    other = np.uint32(others[start + row])
                    root = roots[start + row] if len(roots) else np.float32(1)
                    for j in range(k):
                        gathered[row, j] = root * theirs[other, j]
                    gathered[row, 0], gathered[row, k] = root, root * (y[start + row] - theirs[other, 0])
                np.dot(gathered[:count].T, gathered[:count], product)
                for i in range(k + 1):
                    for j in range(min(i + 1, k)):
                        a[i, j, lane] += tau * product[i, j]
        _factorise(a, least)
        for j in range(k):
            for lane in range(_LANES):
                mean[j, lane] = a[k, j, lane]
        _solve_back(a, mean)
        _solve_back(a, noise)
        for lane in range(used):
            doubt = 0.0
            for j in range(k):
                away = CARRIED * (draws[first + lane, j] - mean[j, lane]) + _FRESH * noise[j, lane]
                means[first + lane, j], draws[first + lane, j] = mean[j, lane], mean[j, lane] + away
                doubt += a[k + 1, j, lane] ** 2
            doubts[first + lane] = doubt


@kernel
def find_residuals(starts: Codes, others: Codes, y: Array, ours: Array, theirs: Array, out: Array) -> None:
    """Write y less both biases and the product of the factors, for the rows of the levels in `ours`."""
    for level in range(len(ours)):
        for row in range(starts[level], starts[level + 1]):
            other, product = np.uint32(others[row]), np.float32(0)
            for j in range(ours.shape[1]):
                product += ours[level, j] * theirs[other, j]
            bias, their_bias = ours[level, 0], theirs[other, 0]
            out[row] = y[row] - bias - their_bias - (product - bias * their_bias)
