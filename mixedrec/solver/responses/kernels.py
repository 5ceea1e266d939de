"""The compiled loops: each family's p(y | eta), and its integrals over a row's or a level's uncertainty.

Importing this loads Numba, so it is done on first use. All kernels are in one file, because Numba's cache
does not notice a change in another.

A family reaches the kernels as a ``kind`` and a ``shape`` table. Categories have a row each: the lower and
upper threshold a and b, exp(-a), exp(-b), 1 - exp(a - b) and 1 / (exp(b - a) - 1). A negative binomial has
its size. A row's likelihood is raised to its ``power``, which is its weight times its trials.
"""

from math import erfc, exp, expm1, lgamma, log, log1p, pi, sqrt

import numpy as np
from numba import njit

from mixedrec.solver.responses.nodes import (
    CLOGLOG,
    FAR,
    LOGIT,
    NEGATIVE_BINOMIAL,
    POISSON,
    PROBIT,
    normal_grids,
)
from mixedrec.solver.rows import Array, Codes

_FAST_MATH = {"contract", "arcp", "reassoc", "nsz"}
# The error model spares a test for zero at every division.
kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath=_FAST_MATH)
inlined = njit(forceinline=True, error_model="numpy", fastmath=_FAST_MATH)

# More nodes for a wider normal: these keep a logistic's integral right to about 1e-5.
_WIDTHS = np.array([0.1, 0.8, 3.0, 12.0])
_NODES, _LOG_WEIGHTS, _FIRST_NODE = normal_grids((3, 7, 15, 41, 101), 1)
_WEIGHTS = np.exp(_LOG_WEIGHTS)
# A site's precision is kept above this share of its slope, so that its working response stays finite.
_LEAST_PRECISION = 1e-8
_LEAST_VARIANCE = 1e-10
# The logit again, in a form that is quicker on many rows at once and slower on one.
_MANY_LOGITS = LOGIT - 1
_LARGE_COUNT = 100.0
# A threshold this far from eta changes no digit of a probability.
_CERTAIN = 70.0

# The log of a factor and the rest of p(y | eta); the slope and minus the curvature of log p in eta; and its
# slopes in the category's lower and upper threshold, or in the log of the size.
Terms = tuple[float, float, float, float, float, float]


_SUCCESS = (0.0, FAR, 1.0, exp(-FAR), 1.0, 0.0)


@inlined
def _cell(kind: int, shape: Array, y: float) -> tuple[int, Terms]:
    """Return a response's row of the table as numbers, since passing arrays on costs more than the sums."""
    if kind >= POISSON:
        return 0, (shape[0, 0], log(max(y, 1.0)), 0.0, 0.0, 0.0, 0.0)
    k = int(y)
    return k, (shape[k, 0], shape[k, 1], shape[k, 2], shape[k, 3], shape[k, 4], shape[k, 5])


@inlined
def _exp(x: float) -> float:
    """Return exp(x) to 1e-9 for |x| <= 300, by arithmetic that can be done on several rows at once."""
    r = x / 512
    value = 1 / 362880 + r * (1 / 3628800 + r * (1 / 39916800 + r * (1 / 479001600 + r / 6227020800)))
    value = 1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040 + r * (1 / 40320 + r * value))))
    value = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * value)))
    for _ in range(9):
        value *= value
    return value


@inlined
def _category(kind: int, cell: Terms, k: int, eta: float) -> Terms:
    # The outer categories have no end, so an outlying eta must stay clear of what stands for one.
    eta = min(eta, FAR - _CERTAIN) if cell[1] == FAR else eta
    eta = max(eta, _CERTAIN - FAR) if cell[0] == -FAR else eta
    if kind <= LOGIT:
        eta = min(max(eta, -300.0), 300.0)
        odds = exp(eta) if kind == LOGIT else _exp(eta)
        past_lower, past_upper = odds * cell[2], odds * cell[3]
        below, within = 1 / (1 + past_lower), 1 / (1 + past_upper)
        reached, above = past_lower * below, past_upper * within
        curvature, narrow = above * within + reached * below, cell[5]
        return 0.0, within * reached * cell[4], below - above, curvature, -below - narrow, above + narrow
    if kind == PROBIT:
        eta = min(max(eta, cell[0] - 35), cell[1] + 35)
        a, b = cell[0] - eta, cell[1] - eta
        side = sqrt(0.5) if a + b > 0 else -sqrt(0.5)  # subtract the two smaller tails
        p = abs(erfc(side * a) - erfc(side * b)) / 2
        lower, upper = -exp(-a * a / 2) / (sqrt(2 * pi) * p), exp(-b * b / 2) / (sqrt(2 * pi) * p)
        return 0.0, p, -lower - upper, (lower + upper) ** 2 + a * lower + b * upper, lower, upper
    hazard = exp(min(max(eta, -300.0), 300.0))
    if k == 0:
        return -hazard, 1.0, -hazard, hazard, 0.0, 0.0
    p = -expm1(-hazard)
    slope = hazard * exp(-hazard) / p
    return 0.0, p, slope, slope * (slope - 1 + hazard), 0.0, 0.0


@kernel
def _general_terms(kind: int, cell: Terms, y: float, power: float, eta: float) -> Terms:
    lower = upper = 0.0
    if kind >= POISSON:
        mean = exp(min(eta, 300.0))
        value, slope, curvature = -mean, y - mean, mean
        if kind == POISSON and y > 0:
            # Measured from its peak, since y eta - mean would lose its digits to large counts.
            gap = min(eta, 300.0) - cell[1]
            value = y * (gap - expm1(gap)) if y > _LARGE_COUNT else y * gap + slope
        elif kind == NEGATIVE_BINOMIAL:
            size = cell[0]
            share, spread = size / (size + mean), log1p(mean / size)
            value, slope = y * eta - (y + size) * spread, (y - mean) * share
            curvature, lower = (y + size) * share * mean / (size + mean), y - slope - size * spread
    else:
        value, p, slope, curvature, lower, upper = _category(kind, cell, int(y), eta)
        value += log(p)
        if 0 < y < 1:  # a share of successes
            other = _category(kind, _SUCCESS, 1, eta)
            value += y * (other[0] + log(other[1]) - value)
            slope, curvature = slope + y * (other[2] - slope), curvature + y * (other[3] - curvature)
    return power * value, 1.0, power * slope, power * curvature, power * lower, power * upper


@inlined
def _is_one_category(kind: int, y: float, power: float) -> bool:
    """Whether p(y | eta) is a smooth step or bump, which needs no logarithms and no search for its peak."""
    return kind < CLOGLOG and power == 1 and y == int(y)


@inlined
def _terms(kind: int, cell: Terms, y: float, power: float, eta: float) -> Terms:
    if _is_one_category(kind, y, power):
        return _category(kind, cell, int(y), eta)
    return _general_terms(kind, cell, y, power, eta)


@kernel
def _digamma(x: float) -> float:
    total = 0.0
    while x < 12:
        total, x = total - 1 / x, x + 1
    r = 1 / (x * x)
    return total + log(x) - 0.5 / x - r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r / 240)))


@inlined
def _size_terms(kind: int, cell: Terms, y: float, power: float) -> tuple[float, float]:
    """Return the part of a negative binomial's log p that is free of eta, and its slope in the log size."""
    if kind != NEGATIVE_BINOMIAL or y == 0:
        return 0.0, 0.0
    size = cell[0]
    if size > _LARGE_COUNT:  # by Stirling's series, since a difference of large logarithms loses digits
        grown, spread = y + size, log1p(y / size)
        value = (grown - 0.5) * spread - y + (1 / grown - 1 / size) / 12
        return power * value, power * (
            size * spread - y + y / (2 * grown) + (1 / size - size / grown**2) / 12
        )
    value = lgamma(y + size) - lgamma(size) - y * log(size)
    return power * value, power * (size * (_digamma(y + size) - _digamma(size)) - y)


@kernel
def _peak(
    kind: int, cell: Terms, y: float, power: float, mean: float, variance: float, eta: float
) -> tuple[float, float, float]:
    """Return the peak of p(y | eta) times a normal, by Newton steps from ``eta``; its variance; and log p."""
    reach, last = 2.0, 0.0
    for _ in range(200):
        value, _, slope, curvature, _, _ = _general_terms(kind, cell, y, power, eta)
        own = 1 / (curvature + 1 / variance)
        step = own * (slope - (eta - mean) / variance)
        if step * step < 0.01 * own:
            break
        if step * last < 0:
            reach /= 2
        last = min(max(step, -reach), reach)
        eta += last
    return eta, own, value


@inlined
def _tilted(
    kind: int, cell: Terms, y: float, power: float, mean: float, variance: float, guess: float
) -> Terms:
    """Integrate p(y | eta) against a normal.

    Return the log of a factor and the rest of the integral; then, under the product, the site's precision,
    its working response, and the mean slopes in the family's parameters. By Stein's lemma, the site that
    gives the product's mean and variance is the regression of the slope of log p on eta.
    """
    variance = max(variance, _LEAST_VARIANCE)
    grid, width = (mean, variance, 0.0), variance * (3 if kind == PROBIT else 1)
    if not _is_one_category(kind, y, power):
        centre, own, peak = _peak(kind, cell, y, power, mean, variance, guess)
        grid, width = (centre, own, peak - (centre - mean) ** 2 / (2 * variance)), 6 * own + 0.1
    rule = 0
    while rule < len(_WIDTHS) and width >= _WIDTHS[rule]:
        rule += 1
    return _on_grid(kind, cell, y, power, mean, variance, grid, _FIRST_NODE[rule], _FIRST_NODE[rule + 1])


@inlined
def _on_grid(
    kind: int,
    cell: Terms,
    y: float,
    power: float,
    mean: float,
    variance: float,
    grid: tuple,
    start: int,
    stop: int,
) -> Terms:
    """As `_tilted`, on some nodes. ``grid`` is their centre, their variance, and the log product there."""
    (centre, own, base), plain = grid, _is_one_category(kind, y, power)
    sd = sqrt(own)
    total = first = second = slopes = crossed = lowers = uppers = 0.0
    for q in range(start, stop):
        x = _NODES[q, 0]
        eta = centre + sd * x
        value, mass, slope, _, lower, upper = _terms(kind, cell, y, power, eta)
        if not plain:
            mass = exp(value - (eta - mean) ** 2 / (2 * variance) + x * x / 2 - base)
        mass *= _WEIGHTS[q]
        total, first, second = total + mass, first + mass * x, second + mass * x * x
        slopes, crossed = slopes + mass * slope, crossed + mass * slope * x
        lowers, uppers = lowers + mass * lower, uppers + mass * upper
    first, slopes = first / total, slopes / total
    tau = (first * slopes - crossed / total) / (sd * max(second / total - first * first, 1e-3))
    tau = max(tau, _LEAST_PRECISION * abs(slopes), 1e-200)
    free, free_slope = _size_terms(kind, cell, y, power)
    integral = total if plain else total * sqrt(own / variance)
    return (
        base + free,
        integral,
        tau,
        centre + sd * first + slopes / tau,
        lowers / total + free_slope,
        uppers / total,
    )


@inlined
def _damped(
    damping: float, tau: float, working: float, new_tau: float, new_working: float
) -> tuple[float, float]:
    """Return the site that lies a share of the way from the old to the new."""
    if damping == 1:
        return new_tau, new_working
    blend = tau + damping * (new_tau - tau)
    return blend, working + damping * new_tau / blend * (new_working - working)


@inlined
def _add_scores(scores: Array, k: int, lower: float, upper: float, power: float) -> None:
    scores[k, 0] += lower
    scores[k, 1] += upper
    scores[k, 2] += lower * lower / power
    scores[k, 3] += lower * upper / power
    scores[k, 4] += upper * upper / power


@kernel
def log_predictive(kind: int, shape: Array, y: Array, power: Array, mean: Array, variance: Array) -> Array:
    """Return log p(y), less the family's constant, for a normal eta."""
    found = np.empty(len(y))
    for i in range(len(y)):
        terms = _tilted(kind, _cell(kind, shape, y[i])[1], y[i], power[i], mean[i], variance[i], mean[i])
        found[i] = terms[0] + log(terms[1])
    return found


@inlined
def _tilt_logits(
    shape: Array, rows: tuple, cavity: Array, low: float, high: float, start: int, stop: int, found: Array
) -> None:
    """Run `_tilted` for the logits whose cavity is in a range, packed so that the loop has no branch."""
    y, power, linear, tau, working = rows[:5]
    picked, count = np.empty(len(y) + 1, np.intp), 0
    for i in range(len(y)):
        picked[count] = i
        count += (low <= cavity[i]) & (cavity[i] < high) & _is_one_category(LOGIT, y[i], power[i])
    a, b, ea, eb, gap, ratio, mean, c = np.empty((8, count))
    for j, i in enumerate(picked[:count]):
        a[j], b[j], ea[j], eb[j], gap[j], ratio[j] = _cell(LOGIT, shape, y[i])[1]
        mean[j], c[j] = (
            linear[i] - cavity[i] * tau[i] * (working[i] - linear[i]),
            max(cavity[i], _LEAST_VARIANCE),
        )
    for j in range(count):
        cell, grid = (a[j], b[j], ea[j], eb[j], gap[j], ratio[j]), (mean[j], c[j], 0.0)
        _, a[j], b[j], ea[j], eb[j], gap[j] = _on_grid(
            _MANY_LOGITS, cell, 0.0, 1.0, mean[j], c[j], grid, start, stop
        )
    for j, i in enumerate(picked[:count]):
        found[0, i], found[1, i], found[2, i], found[3, i], found[4, i] = a[j], b[j], ea[j], eb[j], gap[j]


@kernel
def propagate(kind: int, shape: Array, rows: tuple, cavity: Array, damping: float, scores: Array) -> float:
    """Renew each row's site from the variance of its eta without that site. Return the rows' part of log L.

    ``rows`` holds y, the power, eta's mean, the sites' precisions and responses, and room for the new ones.
    """
    y, power, linear, tau, working, new_tau, new_working = rows
    found = np.zeros((5, len(y)))
    if kind == LOGIT:  # nearly all rows of large ratings take one of the two smallest grids
        _tilt_logits(shape, rows, cavity, -np.inf, _WIDTHS[0], 0, 3, found)
        _tilt_logits(shape, rows, cavity, _WIDTHS[0], _WIDTHS[1], 3, 10, found)
    total, product = 0.0, 1.0
    for i in range(len(y)):
        c, pull = cavity[i], tau[i] * (working[i] - linear[i])
        k, cell = _cell(kind, shape, y[i])
        if found[0, i]:
            terms = 0.0, found[0, i], found[1, i], found[2, i], found[3, i], found[4, i]
        else:
            terms = _tilted(kind, cell, y[i], power[i], linear[i] - c * pull, c, linear[i])
        total += terms[0] + c * pull * pull / 2
        product *= terms[1] * sqrt(1 + tau[i] * c)
        if not 1e-30 < product < 1e30:
            total, product = total + log(product), 1.0
        new_tau[i], new_working[i] = _damped(damping, tau[i], working[i], terms[2], terms[3])
        _add_scores(scores, k, terms[4], terms[5], power[i])
    return total + log(product)


@kernel
def integrate_levels(
    kind: int,
    shape: Array,
    rows: tuple,
    levels: tuple,
    grids: tuple[Array, Array, Codes],
    columns: Array,
    damping: float,
    totals: tuple,
) -> float:
    """Integrate over each level's standardised effects u, renew its rows' sites, and return log L.

    ``levels`` holds each one's first row and grid, the rows' loadings on the grid, and its centre and root in
    u. To ``totals`` are added the scores, E[u u'], and the information about the coefficients of ``columns``.
    """
    y, power, linear, old_tau, working, new_tau, new_working = rows
    starts, rules, loadings, centres, roots = levels
    scores, squares, information = totals
    total, width, p = 0.0, loadings.shape[1], columns.shape[1]
    for level in range(len(rules)):
        own = slice(grids[2][rules[level]], grids[2][rules[level] + 1])
        nodes, mass = grids[0][own], grids[1][own].copy()
        n_nodes, own_rows = len(mass), range(starts[level], starts[level + 1])
        u = np.empty((n_nodes, width))
        for q in range(n_nodes):
            for a in range(width):
                u[q, a] = centres[level, a] + _dot(roots[level], a, nodes, q)
                mass[q] += (nodes[q, a] ** 2 - u[q, a] ** 2) / 2
            product = 1.0
            for i in own_rows:
                cell = _cell(kind, shape, y[i])[1]
                terms = _terms(kind, cell, y[i], power[i], linear[i] + _dot(loadings, i, nodes, q))
                mass[q] += terms[0]
                product *= terms[1]
                if product < 1e-30:
                    mass[q], product = mass[q] + log(product), 1.0
            mass[q] += log(product)
        highest, summed = -np.inf, 0.0
        for q in range(n_nodes):
            highest = max(highest, mass[q])
        for q in range(n_nodes):
            mass[q] = exp(mass[q] - highest)
            summed += mass[q]
        total += highest + log(summed)
        for q in range(n_nodes):
            mass[q] /= summed
            for a, b in np.ndindex(width, width):
                squares[a, b] += mass[q] * u[q, a] * u[q, b]
        pulls = np.zeros((n_nodes + 1, p))  # by node, then their mean
        for i in own_rows:
            k, cell = _cell(kind, shape, y[i])
            free, lower = _size_terms(kind, cell, y[i], power[i])
            shift = slope = tau = upper = 0.0
            for q in range(n_nodes):
                if mass[q] > 1e-14:
                    step = _dot(loadings, i, nodes, q)
                    terms = _terms(kind, cell, y[i], power[i], linear[i] + step)
                    shift, slope, tau = (
                        shift + mass[q] * step,
                        slope + mass[q] * terms[2],
                        tau + mass[q] * terms[3],
                    )
                    lower, upper = lower + mass[q] * terms[4], upper + mass[q] * terms[5]
                    for a in range(p):
                        pulls[q, a] += terms[2] * columns[i, a]
            for a in range(p):
                pulls[n_nodes, a] += slope * columns[i, a]
                for b in range(p):
                    information[a, b] += tau * columns[i, a] * columns[i, b]
            total, tau = total + free, max(tau, _LEAST_PRECISION * abs(slope), 1e-200)
            site = _damped(damping, old_tau[i], working[i], tau, linear[i] + shift + slope / tau)
            new_tau[i], new_working[i] = site
            _add_scores(scores, k, lower, upper, power[i])
        # Louis (1982): the information is the mean curvature less the variance of the slope.
        for q, a, b in np.ndindex(n_nodes, p, p):
            information[a, b] -= (
                mass[q] * (pulls[q, a] - pulls[n_nodes, a]) * (pulls[q, b] - pulls[n_nodes, b])
            )
    return total


@inlined
def _dot(left: Array, i: int, right: Array, j: int) -> float:
    total = 0.0
    for a in range(left.shape[1]):
        total += left[i, a] * right[j, a]
    return total
