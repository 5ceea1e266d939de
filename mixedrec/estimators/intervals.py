"""Predictions with their uncertainty.

The mean of a new row is x'beta + z'b. Its error variance, at the fitted variances, takes in the error of
beta and the covariance between all the effects of the row; an unseen level adds its whole variance. A new
observation adds scale / weight.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from mixedrec.errors import MixedrecError
from mixedrec.estimators.predictor import Bounds, clip, linear_predictor
from mixedrec.formula.table import as_numbers, as_table, is_sequence
from mixedrec.solver.rows import Array, Membership


def normal_quantile(alpha: float) -> float:
    """Return the half-width, in standard errors, of a two-sided interval."""
    if not 0 < alpha < 1:
        raise MixedrecError(f"alpha must lie between 0 and 1, such as 0.05 for 95% intervals, not {alpha!r}.")
    return float(special.ndtri(1 - alpha / 2))


@dataclass(frozen=True, eq=False)
class Prediction:
    """Predicted means and their error variances. `summary_frame` lays them out."""

    unclipped_mean: Array
    var_pred_mean: Array
    var_resid: Array | float
    unseen: dict[str, np.ndarray]
    row_labels: pd.Index | None
    bounds: Bounds

    @property
    def predicted_mean(self) -> Array:
        return clip(self.unclipped_mean, self.bounds)

    @property
    def se_mean(self) -> Array:
        return np.sqrt(self.var_pred_mean)

    @property
    def se_obs(self) -> Array:
        return np.sqrt(self.var_pred_mean + self.var_resid)

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Array:
        """Return the limits (n, 2) for the mean, or with ``obs`` for a new observation."""
        half = normal_quantile(alpha) * (self.se_obs if obs else self.se_mean)
        return clip(self.unclipped_mean[:, None] + half[:, None] * [-1, 1], self.bounds)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return statsmodels' six columns, then a flag such as ``unseen_user`` for each factor."""
        columns = {"mean": self.predicted_mean, "mean_se": self.se_mean}
        for kind in ("mean", "obs"):
            columns[f"{kind}_ci_lower"], columns[f"{kind}_ci_upper"] = self.conf_int(kind == "obs", alpha).T
        flags = {f"unseen_{name}": flag for name, flag in self.unseen.items()}
        return pd.DataFrame(columns | flags, index=self.row_labels)


def get_prediction(fit: Any, new: Any, weights: Any, bounds: Bounds, random: bool | None) -> Prediction:
    """See `Fitted.get_prediction`."""
    record, design = fit.record, fit.design
    if record.method == "moments":
        raise MixedrecError(
            "Prediction intervals rest on the Gaussian model, which moments do not assume. Fit the same "
            "formula with mr.mixedlm."
        )
    clip(np.empty(0), bounds)
    random = record.random_by_default if random is None else random
    rows = design.rows if new is None else record.spec.encode(new, random=random)
    mean = linear_predictor(rows, record.predictor.beta, record.effects if random else ())
    if random:
        variance, spread = fit.mixed_fit.posterior.prediction_variance(rows), 0.0
    else:
        x = rows.x[:, record.kept]
        variance, spread = np.vecdot(x @ record.cov_beta, x), _random_variance(fit, new)
    unseen = {
        spec.name: z.codes < 0 if isinstance(z, Membership) else np.diff(z.indptr) == 0
        for spec, z in zip(record.spec.random, rows.z if random else (), strict=False)
    }
    noise = record.scale / _weights(fit, new, weights, len(rows)) + spread
    index = design.index if new is None else new.index if isinstance(new, pd.DataFrame) else None
    variance = np.where(np.isnan(mean), np.nan, np.maximum(variance, 0))
    return Prediction(mean, variance, noise, unseen, index, bounds)


def _random_variance(fit: Any, new: Any) -> Any:
    """Return the variance that effects of new levels add to an observation. It needs no ID columns."""
    record, total = fit.record, 0.0
    for index, (spec, covariance) in enumerate(zip(record.spec.random, record.covariances, strict=True)):
        if spec.spread:
            z = fit.design.rows.z[index] if new is None else spec.encode(new)
            total += covariance[0, 0] * z.power(2).sum(axis=1)
        elif spec.names == ("Intercept",):
            total += covariance[0, 0]
        else:
            table = fit.design.table if new is None else as_table(new)
            values = np.hstack([part.matrix(table) for part in spec.parts])
            total += np.vecdot(values @ covariance, values)
    return total


def _weights(fit: Any, new: Any, weights: Any, n: int) -> Any:
    if weights is None and new is None:
        return 1.0 if fit.design.rows.weights is None else fit.design.rows.weights
    if weights is None:
        weights = fit.record.spec.weights
        if weights is None or weights not in as_table(new):
            return 1.0
    if not isinstance(weights, int | float | np.number):
        table = fit.design.table if new is None else as_table(new)
        column = table.as_column(weights, "weights") if is_sequence(weights) else table[weights]
        weights = as_numbers(column, "weights", table)
    if np.shape(weights) not in ((), (n,)) or np.any(weights <= 0):
        raise MixedrecError("weights must be one positive number, or one for each row.")
    return weights
