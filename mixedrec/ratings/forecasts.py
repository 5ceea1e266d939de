"""What a method says of the rows that it has not seen, and how its probabilities are scored.

On a short scale, a Gaussian forecast gives each rating the chance of the values that round to it, and the two
end ratings take the tails. Its log loss is then on the same footing as an ordinal model's.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from mixedrec.formula import Design
from mixedrec.solver import Array, Discrete, Gaussian, Rows

MOST_SCALE_POINTS = 25
BINS = 10
# Calibration takes every category's chance, so it uses at most this many evenly spaced rows of a fold.
_MOST_CALIBRATED = 50_000

# log p(y) for the test rows at some positions, given a response for each or one for all.
LogChance = Callable[[Array, slice], Array]


@dataclass(frozen=True, eq=False)
class Forecast:
    """The expected response of each test row and, if the method has them, its distribution and limits."""

    mean: Array
    log_chance: LogChance | None = None
    half_width: Callable[[float], Array] | None = None


def short_scale(y: Array) -> Array | None:
    """Return the values of a response that keeps to a few, in order, and otherwise None."""
    points = pd.unique(y)
    return np.sort(points) if 2 <= len(points) <= min(MOST_SCALE_POINTS, len(y) / 2) else None


def categories_of(design: Design) -> Array | None:
    """Return the values that each row chooses among; None for counts, shares and measurements."""
    coding = design.spec.response_coding
    if coding.kind == "number":
        return short_scale(design.rows.y)
    return np.array(coding.values) if coding.values else None


def family_chances(family: Discrete, linear: Array, variance: Array, test: Rows) -> LogChance:
    return lambda y, at: family.log_density(
        y, linear[at], variance[at], None if test.trials is None else test.trials[at]
    )


def normal_chances(mean: Array, variance: Array, categories: Array | None) -> LogChance:
    """`variance` is that of a new row about `mean`. Without categories, the chances are densities."""
    variance = np.maximum(variance, 1e-300)
    if categories is None:
        return lambda y, at: Gaussian(0.0).log_density(y, mean[at], variance[at], None)
    edges, sd = np.r_[-np.inf, (categories[1:] + categories[:-1]) / 2, np.inf], np.sqrt(variance)

    def log_chance(y: Array, at: slice) -> Array:
        cell = categories.searchsorted(y)
        low, high = ((edges[cell + side] - mean[at]) / sd[at] for side in (0, 1))
        # A cell's mirror image has the same chance, and in the lower tail no digits are lost.
        near, far = special.log_ndtr(np.minimum(high, -low)), special.log_ndtr(np.minimum(low, -high))
        return near + np.log1p(-np.exp(far - near))

    return log_chance


def log_losses(log_chance: LogChance, test: Rows, n_train: int) -> Array:
    """Return -log p of each row. A category that the training rows lack counts as half a row of theirs."""
    losses = -log_chance(test.y, slice(None))
    return np.where(np.isposinf(losses), np.log(2 * n_train), losses)


def tally(log_chance: LogChance, test: Rows, categories: Array) -> Array:
    """Return the rows, their weight, and the expected and observed weight, by category and bin of its chance.

    The shape is (4, categories, `BINS`).
    """
    at = slice(None, None, -(-len(test) // _MOST_CALIBRATED))
    y = test.y[at]
    weights = np.ones(len(y)) if test.weights is None else test.weights[at]
    sums = np.empty((4, len(categories), BINS))
    for column, value in enumerate(categories):
        chance = np.exp(log_chance(np.full(len(y), value), at))
        bins = np.minimum((BINS * chance).astype(int), BINS - 1)
        for row, terms in enumerate((None, weights, weights * chance, weights * (y == value))):
            sums[row, column] = np.bincount(bins, terms, BINS)
    return sums
