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
from scipy import sparse, special

from mixedrec.errors import MixedrecError
from mixedrec.estimators.predictor import Bounds, clip, linear_predictor, read_bounds
from mixedrec.formula.table import as_numbers, as_table, is_sequence
from mixedrec.inference.contrasts import require_level
from mixedrec.solver.rows import Array, Membership, Rows, as_matrix, entries


def normal_quantile(alpha: float) -> float:
    """Return the half-width, in standard errors, of a two-sided interval."""
    require_level(alpha)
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
    read_bounds(bounds)
    random = record.random_by_default if random is None else random
    rows = design.rows if new is None else record.spec.encode(new, random=random)
    mean = linear_predictor(rows, record.predictor.beta, record.effects if random else ())
    if random:
        by_moments, spread = record.method == "moments", 0.0
        variance = (
            _moment_variance(fit, rows) if by_moments else fit.mixed_fit.posterior.prediction_variance(rows)
        )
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


def _moment_variance(fit: Any, new: Rows) -> Array:
    """Return the error variance of predictions by moments, which are linear in the responses.

    With m_f the mean of X over the row's level of f and d = (X'WX)^-1 (x - sum_f m_f), the responses have
    the coefficients c = W (X d + sum_f 1_f / w_f). The variance is scale c'W^-1 c, plus each factor's
    variance times |Z'c - z|^2, in which the level's own mean cancels its effect.
    """
    record, rows = fit.record, fit.design.rows
    if len(rows.z) > 2:
        raise MixedrecError("Moments give intervals for one or two factors. Fit the formula with mr.mixedlm.")
    basis = fit.model.problem.scaling.mixing[:-1, :-1]
    x, w = rows.x @ basis, np.ones(len(rows)) if rows.weights is None else rows.weights
    z = [as_matrix(own, len(counts)) for own, counts in zip(rows.z, record.counts, strict=True)]
    totals, sums, gram = (
        [w @ own for own in z],
        [own.T @ (w[:, None] * x) for own in z],
        x.T @ (w[:, None] * x),
    )
    codes = [entries(own)[1] for own in new.z]
    shares = [(own >= 0) / total[own] for own, total in zip(codes, totals, strict=True)]
    means = sum(share[:, None] * b[own] for share, b, own in zip(shares, sums, codes, strict=True))
    d = (new.x @ basis - means) @ np.linalg.inv(gram)
    variance = record.scale * (np.vecdot(d @ gram + 2 * means, d) + sum(shares))
    for b, own, covariance in zip(sums, codes, record.covariances, strict=True):
        variance += covariance[0, 0] * (np.vecdot(d @ (b.T @ b), d) + (own < 0))
    if len(z) == 2 and len(new):
        pairs = sparse.csr_array(z[0].T @ (z[1] * w[:, None]))
        variance += 2 * record.scale * shares[0] * shares[1] * pairs[codes[0], codes[1]]
        for f, g, n in ((0, 1, pairs), (1, 0, pairs.T)):
            spill = shares[f] * n.power(2).sum(axis=1)[codes[f]] + 2 * np.vecdot((n @ sums[g])[codes[f]], d)
            variance += record.covariances[g][0, 0] * shares[f] * spill
    return variance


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
