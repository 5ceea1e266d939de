"""The last step of every ratings function: from the link scale, on which all is ranked, to ratings."""

from __future__ import annotations

from mixedrec.estimators.kinds import Fit
from mixedrec.estimators.predictor import Bounds, clip
from mixedrec.solver import Array


def to_ratings(fit: Fit, linear: Array, bounds: Bounds) -> Array:
    """Return expected ratings inside `bounds`, or by default inside the range that was fitted."""
    return clip(fit.family.mean(linear), fit.observed_range if bounds is None else bounds)
