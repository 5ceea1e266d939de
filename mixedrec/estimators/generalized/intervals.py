"""Intervals for the mean of a discrete response, and for a new observation of it.

The mean's limits are those of eta, through the inverse link. A new observation's are quantiles of the
response's distribution averaged over eta, so they are values that it can take, and cover at least as stated.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from mixedrec.errors import MixedrecError
from mixedrec.estimators.intervals import Prediction
from mixedrec.estimators.predictor import clip
from mixedrec.inference.contrasts import require_level
from mixedrec.solver import Array, Binomial, Categorical, Family, NegativeBinomial

_ROWS_AT_ONCE = 2048
# The grid for eta spans this many SDs each way, with at least and at most so many nodes.
_REACH, _FEWEST_NODES, _MOST_NODES = 5.0, 15, 401
_LARGEST_COUNT = 2.0**52  # Beyond it, floats cannot tell a count from the next.


@dataclass(frozen=True, eq=False)
class DiscretePrediction(Prediction):
    """``linear`` and the variances are on the link scale; all else is on the response's."""

    expected: Array
    trials: Array

    @property
    def predicted_mean(self) -> Array:
        return clip(self.expected, self.bounds)

    @property
    def se_mean(self) -> Array:
        nodes, weights = special.roots_hermitenorm(_FEWEST_NODES)
        sd, centre = np.sqrt(self.var_pred_mean), self.family.mean(self.linear)
        gaps = np.array([self.family.mean(self.linear + node * sd) - centre for node in nodes])
        weights /= weights.sum()
        return np.sqrt(weights @ (gaps - weights @ gaps) ** 2)

    @property
    def se_obs(self) -> Array:
        raise MixedrecError("se_obs is for Gaussian fits. Use conf_int(obs=True), or predict_proba.")

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Array:
        if not obs:
            return super().conf_int(False, alpha)
        require_level(alpha)
        family, limits = self.family, np.full((len(self.linear), 2), np.nan)
        of_new_levels = np.maximum(self.var_resid - family.noise_variance(self.linear, None), 0)
        variance = self.var_pred_mean + of_new_levels
        known = np.flatnonzero(~np.isnan(self.linear + variance))
        for start in range(0, len(known), _ROWS_AT_ONCE):
            at = known[start : start + _ROWS_AT_ONCE]
            rows = self.linear[at], variance[at], self.trials[at]
            limits[at] = _quantiles(family, *rows, (alpha / 2, 1 - alpha / 2))
        return clip(limits, self.bounds)


def _quantiles(
    family: Family, linear: Array, variance: Array, trials: Array, levels: tuple[float, float]
) -> Array:
    if isinstance(family, Categorical) and (trials == 1).all():
        below = family.probabilities(linear, variance).cumsum(axis=1)[:, :-1]
        return np.column_stack([family.categories[(below < level).sum(axis=1)] for level in levels])
    # The trapezoid rule is accurate while its nodes are closer than the noise is wide.
    sharpness = np.sqrt(variance * trials / family.noise_variance(linear + 2 * np.sqrt(variance), None)).max()
    z = np.linspace(-_REACH, _REACH, int(np.clip(3 * _REACH * sharpness, _FEWEST_NODES, _MOST_NODES)))
    means, weights = (
        family.mean(linear[:, None] + np.sqrt(variance)[:, None] * z),
        special.softmax(-z * z / 2),
    )
    found = []
    for level in levels:
        # The quantile is above `low`, and at most `high`. Doubling finds a bracket, and halving closes it.
        low, high = np.full(len(linear), -1.0), np.full(len(linear), np.inf)
        while len(left := np.flatnonzero(high - low > 1)):
            count = np.minimum(2 * low[left] + 2, np.floor((low + high)[left] / 2))
            chance = _chance_of_at_most(family, count[:, None], means[left], trials[left, None]) @ weights
            reached = (chance >= level) | (count >= _LARGEST_COUNT / 2)
            high[left[reached]], low[left[~reached]] = count[reached], count[~reached]
        found.append(high / trials)
    return np.column_stack(found)


def _chance_of_at_most(family: Family, count: Array, mean: Array, trials: Array) -> Array:
    if isinstance(family, Binomial):
        return np.where(count < trials, special.betainc(trials - count, count + 1, 1 - mean), 1)
    if isinstance(family, NegativeBinomial):
        return special.betaincc(count + 1, family.dispersion, mean / (mean + family.dispersion))
    return special.gammaincc(count + 1, mean)
