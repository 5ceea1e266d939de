"""The last step of every ratings function: from the link scale, on which all is ranked, to ratings."""

from __future__ import annotations

from mixedrec.estimators.fitted import Fitted
from mixedrec.estimators.loaded import LoadedOLS
from mixedrec.estimators.ols import OLSResults
from mixedrec.estimators.predictor import GAUSSIAN, Bounds, clip
from mixedrec.solver import Array

AnyFit = Fitted | OLSResults | LoadedOLS


def to_ratings(fit: AnyFit, linear: Array, bounds: Bounds) -> Array:
    """Return expected ratings inside `bounds`, or by default inside the range that was fitted."""
    family = GAUSSIAN if isinstance(fit, OLSResults | LoadedOLS) else fit.record.family
    if bounds is None and isinstance(fit, OLSResults):
        bounds = fit.model.endog.min(), fit.model.endog.max()
    return clip(family.mean(linear), fit.observed_range if bounds is None else bounds)
