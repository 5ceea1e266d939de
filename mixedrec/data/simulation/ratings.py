"""Synthetic ratings with known effects.

    rating = mean + alpha[user] + beta[item] + e

`sampling` chooses who rates what. With ``selection = s``, a pair's chance is multiplied by
``exp(s * (beta + e) / sd)``, where ``sd**2 = item_sd**2 + residual_sd**2``: users choose what they will
like. That factor splits in two. One part weights the items. The other tilts the Gaussian noise of the
chosen pairs, which moves its mean to ``s * residual_sd**2 / sd``, so unrated pairs are never drawn.
"""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from mixedrec.data.ids import as_categorical
from mixedrec.data.simulation.sampling import draw_pairs, long_tail
from mixedrec.errors import MixedrecError

_MOST_RATINGS = 250_000_000  # About 5 GiB.
_CHUNK = 1 << 20


@dataclass(frozen=True)
class Truth:
    """The values behind simulated ratings, before any rounding. The effects are indexed by ID."""

    mean: float
    user_sd: float
    item_sd: float
    residual_sd: float
    user_effects: pd.Series
    item_effects: pd.Series


def simulate(
    users: int = 200, items: int = 100, ratings: int = 5000, seed: int = 0, **options: Any
) -> pd.DataFrame:
    """Simulate ratings, with columns ``user``, ``item`` (both Categorical) and ``rating``.

    By default the effects are Gaussian, ratings are not rounded, and users pick items independently.
    No pair is rated twice. The keyword options are those of `simulate_with_truth`: ``mean``,
    ``user_sd``, ``item_sd``, ``residual_sd``, ``skew``, ``communities``, ``selection``, ``tail_df``,
    ``bounds`` and ``step``.

    Examples
    --------
    >>> simulate(users=50, items=20, ratings=300, bounds=(1, 5)).shape
    (300, 3)
    """
    return simulate_with_truth(users, items, ratings, seed, **options)[0]


def simulate_with_truth(
    users: int = 200,
    items: int = 100,
    ratings: int = 5000,
    seed: int = 0,
    *,
    mean: float = 3.5,
    user_sd: float = 0.4,
    item_sd: float = 0.5,
    residual_sd: float = 0.9,
    skew: float = 0.0,
    communities: int = 1,
    selection: float = 0.0,
    tail_df: float | None = None,
    bounds: tuple[float, float] | None = None,
    step: float = 1.0,
) -> tuple[pd.DataFrame, Truth]:
    """Simulate ratings, and return the true effects too.

    Parameters
    ----------
    users, items, ratings : int
        The sizes, up to the complete design ``ratings = users * items``. IDs count from 1. One that
        draws no rating is absent from the frame.
    seed : int
        The same seed gives the same data.
    mean, user_sd, item_sd, residual_sd : float
        The grand mean and the three standard deviations.
    skew : float
        0 makes all users equally active and all items equally popular; 1 gives long tails like those
        of MovieLens.
    communities : int
        Users and items fall into this many groups (ID modulo `communities`), and about 99% of the
        ratings stay inside a group, as far as the groups have room.
    selection : float
        How strongly users choose what they will like. Each standard deviation of liking multiplies the
        chance of a rating by ``exp(selection)``.
    tail_df : float, optional
        Draw effects and noise from Student's t with these degrees of freedom (above 2), scaled to the
        same standard deviations.
    bounds : (float, float), optional
        Round the ratings to a scale with these ends.
    step : float
        The spacing of that scale: 0.5 for half stars.

    Returns
    -------
    frame : DataFrame
        Columns ``user``, ``item`` and ``rating``, in random order.
    truth : Truth
    """
    _check_sizes(users=users, items=items, ratings=ratings, communities=communities)
    _check_range(0, np.inf, user_sd=user_sd, item_sd=item_sd, residual_sd=residual_sd)
    _check_range(-np.inf, np.inf, mean=mean)
    _check_range(0, 3, skew=skew)
    _check_range(-5, 5, selection=selection)
    if tail_df is not None and not 2 < tail_df < np.inf:
        raise MixedrecError(f"tail_df must be above 2, for the variances to exist, not {tail_df!r}.")
    _check_scale(bounds, step)
    rng = np.random.default_rng(seed)

    def noise(size: int) -> np.ndarray:
        if tail_df is None:
            return rng.standard_normal(size)
        return rng.standard_t(tail_df, size) * np.sqrt(1 - 2 / tail_df)

    alpha, beta = user_sd * noise(users), item_sd * noise(items)
    tilt = selection / (np.hypot(item_sd, residual_sd) or 1.0)
    activity, popularity = long_tail(users, items, skew, rng)
    popularity *= np.exp(np.clip(tilt * beta, -30, 30))
    user, item = draw_pairs(activity, popularity, int(ratings), communities, rng)

    rating = np.empty(ratings)
    for start in range(0, ratings, _CHUNK):
        rows = slice(start, start + _CHUNK)
        errors = residual_sd * (noise(len(user[rows])) + tilt * residual_sd)
        values = mean + alpha[user[rows]] + beta[item[rows]] + errors
        if bounds is not None:
            values = np.clip(bounds[0] + step * np.round((values - bounds[0]) / step), *bounds)
        rating[rows] = values
    frame = pd.DataFrame({"user": _ids(user), "item": _ids(item), "rating": rating}, copy=False)
    return frame, Truth(mean, user_sd, item_sd, residual_sd, _effects(alpha, "user"), _effects(beta, "item"))


def _ids(positions: np.ndarray) -> pd.Categorical:
    positions += 1
    return as_categorical(pd.Series(positions, copy=False))


def _effects(values: np.ndarray, name: str) -> pd.Series:
    return pd.Series(values, pd.RangeIndex(1, len(values) + 1, name=name), name="effect")


def _check_sizes(**sizes: int) -> None:
    for name, size in sizes.items():
        if not isinstance(size, Integral) or not 1 <= size <= _MOST_RATINGS:
            raise MixedrecError(f"{name} must be an integer from 1 to {_MOST_RATINGS:,}, not {size!r}.")
    users, items, ratings, communities = map(int, sizes.values())
    if ratings > users * items:
        raise MixedrecError(
            f"{users:,} users and {items:,} items make only {users * items:,} pairs, and none is rated "
            f"twice. Ask for fewer than {ratings:,} ratings, or for more users or items."
        )
    if communities > min(users, items):
        raise MixedrecError(f"{communities:,} communities need at least as many users and as many items.")


def _check_range(low: float, high: float, **values: float) -> None:
    for name, value in values.items():
        if not (isinstance(value, Real) and np.isfinite(value) and low <= value <= high):
            raise MixedrecError(f"{name} must be a finite number from {low} to {high}, not {value!r}.")


def _check_scale(bounds: tuple[float, float] | None, step: float) -> None:
    if bounds is None:
        if step != 1:
            raise MixedrecError("step is the spacing of a scale. Give its ends too, as in bounds=(1, 5).")
    elif np.shape(bounds) != (2,) or not (np.isfinite(bounds).all() and 0 < step <= bounds[1] - bounds[0]):
        raise MixedrecError(
            f"bounds must be (low, high), one step or more apart, not {bounds!r} with step {step!r}."
        )
