"""The last step of every ratings function: from the link scale, on which all is ranked, to ratings."""

from __future__ import annotations

from collections.abc import Collection

from mixedrec.estimators.kinds import Fit
from mixedrec.estimators.predictor import Bounds, clip
from mixedrec.estimators.record import Record
from mixedrec.ratings.factors import is_intercept
from mixedrec.solver import Array, Discrete, Family

_STEP = 1e-4  # On the link scale, for the slope of the expected response.


def to_ratings(fit: Fit, linear: Array, bounds: Bounds, variance: float = 0.0) -> Array:
    """Return expected ratings inside `bounds`, averaged over effects of this `variance`.

    By default they stay inside the range that was fitted, unless a link already keeps them possible.
    """
    usual = None if isinstance(fit.family, Discrete) else fit.observed_range
    return clip(fit.family.mean(linear, variance), usual if bounds is None else bounds)


def rating_errors(family: Family, linear: Array, se: Array, variance: float) -> Array:
    """Carry standard errors from the link scale to that of `to_ratings`, by the delta method."""
    if not isinstance(family, Discrete):
        return se
    return se * (family.mean(linear + _STEP, variance) - family.mean(linear - _STEP, variance)) / (2 * _STEP)


def variance_of_others(record: Record, own: Collection[int]) -> float:
    """Return the summed variance of the factors outside `own` that have only an intercept."""
    factors = enumerate(record.spec.random)
    return float(
        sum(record.covariances[f][0, 0] for f, spec in factors if f not in own and is_intercept(spec))
    )
