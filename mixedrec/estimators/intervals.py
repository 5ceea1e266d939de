"""Predictions with their uncertainty.

The mean of a new row is x'beta + z'b. Its error variance, at the fitted variances, takes in the error of
beta and the covariance between all the effects of the row; an unseen level adds its whole variance. A new
observation adds scale / weight. `VarianceErrors` widens the limits for the variances being estimates.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pandas as pd

from mixedrec.errors import MixedrecError
from mixedrec.estimators.noise import RowNoise
from mixedrec.estimators.predictor import Bounds, clip, read_bounds
from mixedrec.estimators.record import Record
from mixedrec.estimators.uncertainty import (
    EffectErrors,
    Margin,
    VarianceErrors,
    absent_variance,
    unseen_variance,
)
from mixedrec.formula import Design
from mixedrec.formula.table import Table, as_numbers, as_table, is_sequence
from mixedrec.solver import Array, FactorRows, Family, Membership, Rows


class Predicts(Protocol):
    """The part of `Fitted` that intervals rest on."""

    record: Record

    @property
    def design(self) -> Design: ...

    @property
    def effect_errors(self) -> EffectErrors | None: ...

    @property
    def variance_errors(self) -> VarianceErrors | None: ...

    def prediction_variance(self, rows: Rows) -> Array: ...


@dataclass(frozen=True, eq=False)
class Prediction:
    """Linear predictors and their error variances. `summary_frame` lays them out."""

    family: Family
    linear: Array
    var_pred_mean: Array
    var_resid: Array | float
    mean_margin: Margin
    obs_margin: Margin
    unseen: dict[str, np.ndarray]
    row_labels: pd.Index | None
    bounds: Bounds

    @property
    def predicted_mean(self) -> Array:
        return clip(self.family.mean(self.linear), self.bounds)

    @property
    def se_mean(self) -> Array:
        return np.sqrt(self.var_pred_mean)

    @property
    def se_obs(self) -> Array:
        return np.sqrt(self.var_pred_mean + self.var_resid)

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Array:
        """Return the limits (n, 2) for the mean, or with ``obs`` for a new observation."""
        half = (self.obs_margin if obs else self.mean_margin).half_width(alpha)
        return clip(self.family.mean(self.linear[:, None] + half[:, None] * [-1, 1]), self.bounds)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return statsmodels' six columns, then a flag such as ``unseen_user`` for each factor."""
        columns = {"mean": self.predicted_mean, "mean_se": self.se_mean}
        for kind in ("mean", "obs"):
            columns[f"{kind}_ci_lower"], columns[f"{kind}_ci_upper"] = self.conf_int(kind == "obs", alpha).T
        flags = {f"unseen_{name}": flag for name, flag in self.unseen.items()}
        return pd.DataFrame(columns | flags, index=self.row_labels)


def get_prediction(fit: Predicts, new: Any, weights: Any, bounds: Bounds, random: bool | None) -> Prediction:
    """See `Fitted.get_prediction`."""
    record = fit.record
    if fit.effect_errors is None:
        raise MixedrecError(
            "This model lacks what prediction intervals need, as do those saved in format 1 and moments on "
            "Dask. Fit it again from the data."
        )
    read_bounds(bounds)
    random = record.random_by_default if random is None else random
    rows = fit.design.rows if new is None else record.spec.encode(new, random=random)
    mean = record.predictor.linear(rows, random)
    weights = read_weights(fit, new, weights, len(rows))
    unequal = _unequal_noise(fit, new, rows if random else None, weights)
    noise = record.family.noise_variance(mean, weights) if unequal is None else unequal.typical
    if random:
        variance = np.maximum(fit.prediction_variance(rows), 0) + absent_variance(record, new)
    else:
        # The new levels add to an observation but not to the mean, which is the population's.
        rows = replace(rows, z=_new_levels(fit, new, len(rows)))
        x = rows.x[:, record.kept]
        variance = np.maximum(np.vecdot(x @ record.cov_beta, x), 0)
        noise = noise + unseen_variance(record, rows) + absent_variance(record, new)
        noise = noise + (record.taste.error_variance(rows) if record.taste else 0.0)
    variance = np.where(np.isnan(mean), np.nan, variance)
    unseen = {
        spec.name: z.codes < 0 if isinstance(z, Membership) else np.diff(z.indptr) == 0
        for spec, z in zip(record.spec.random, rows.z if random else (), strict=False)
    }
    for spec in record.spec.random:
        if spec.sharing and random and new is not None:
            unseen[spec.name] = spec.unseen_squares(new) > 0
    errors, effect_errors = fit.variance_errors, fit.effect_errors
    if errors is None:
        stretch = record.taste.stretch if record.taste else None
        margins = [Margin(variance), Margin(variance + noise, stretch=stretch)]
    else:
        loadings, variances = effect_errors.fixed_loadings(record, rows), [variance, variance + noise]
        shrunk = record.method != "moments"
        margins = errors.margins(rows, loadings, variances, record.covariances, record.counts, shrunk)
        if not random:
            margins[0] = Margin(variance, errors.fixed_df(loadings))
    if unequal is not None:
        margins[1], noise = unequal.widened(margins[1]), noise + (unequal.expected - unequal.typical)
    index = fit.design.index if new is None else new.index if isinstance(new, pd.DataFrame) else None
    return Prediction(record.family, mean, variance, noise, margins[0], margins[1], unseen, index, bounds)


def _table(fit: Predicts, new: Any) -> Table:
    return fit.design.table if new is None else as_table(new)


def _unequal_noise(fit: Predicts, new: Any, rows: Rows | None, weights: Any) -> RowNoise | None:
    """Without `rows`, the noise is that of a new level."""
    spec, noise = fit.record.spec.noise, fit.record.noise
    if spec is None or noise is None:
        return None
    x = spec.columns.matrix(_table(fit, new))
    unseen = None if spec.factor is None else np.full(len(x), -1)
    return RowNoise.of(noise, x, unseen if rows is None else spec.codes(rows), weights)


def _new_levels(fit: Predicts, new: Any, n: int) -> tuple[FactorRows, ...]:
    """Return Z for rows on unseen levels of every factor. It needs no ID columns."""
    z = []
    for index, spec in enumerate(fit.record.spec.random):
        values = None
        if spec.is_sparse:
            matrix: Any = fit.design.rows.z[index] if new is None else spec.encode(new)
            values = np.sqrt(matrix.power(2).sum(axis=1))[:, None]
        elif spec.names != ("Intercept",):
            values = np.hstack([part.matrix(_table(fit, new)) for part in spec.parts])
        z.append(Membership(np.full(n, -1), values))
    return tuple(z)


def read_weights(fit: Predicts, new: Any, weights: Any, n: int) -> Any:
    if weights is None and new is None:
        return 1.0 if fit.design.rows.weights is None else fit.design.rows.weights
    if weights is None:
        weights = fit.record.spec.weights
        if weights is None or weights not in as_table(new):
            return 1.0
    if not isinstance(weights, int | float | np.number):
        table = _table(fit, new)
        column = table.as_column(weights, "weights") if is_sequence(weights) else table[weights]
        weights = as_numbers(column, "weights", table)
    if np.shape(weights) not in ((), (n,)) or np.any(weights <= 0):
        raise MixedrecError("weights must be one positive number, or one for each row.")
    return weights
