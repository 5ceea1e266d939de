"""What the data look like, and how well they meet the estimators' assumptions. All in linear time."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from mixedrec.estimators.fitted import Fitted
from mixedrec.estimators.kinds import as_fitted
from mixedrec.estimators.noise import with_noise_weights
from mixedrec.estimators.record import Record
from mixedrec.inference.refits import simulate_response
from mixedrec.inference.variances import ON_BOUNDARY
from mixedrec.ratings.factors import codes_of, pair_counts, user_and_item
from mixedrec.ratings.forecasts import short_scale
from mixedrec.ratings.quantiles import quantile_residuals
from mixedrec.solver import Array, Discrete, components


@dataclass(frozen=True, eq=False)
class Description:
    """The fitted rows. Whatever concerns pairs is None for a model with one factor.

    Attributes
    ----------
    response : Series
        mean, sd, min and max.
    counts : DataFrame
        A row per factor: ``levels``, then the ``min``, ``median``, ``mean`` and ``max`` of rows per level,
        and the levels with a ``single`` row.
    density : float
        The share of all (user, item) pairs that are rated.
    n_repeated : int
        Rows beyond the first on a pair.
    n_components, largest_component : int, float
        The connected parts of the user-item graph, and the share of rows in the largest.
    selection : DataFrame
        How far who rates depends on what is rated, a row per factor. In the users' row, ``share`` is the
        part of the variance of item effects, over all ratings, that lies between users. ``chance`` is what
        picking items at random would give, ``chance_upper`` its 99th percentile, and ``dependent`` whether
        the share exceeds that. ``popularity`` is the rank correlation of the factor's own counts and
        effects, which chance keeps within ``popularity_chance`` of zero 99 times in 100.
    """

    n_rows: int
    n_dropped: int
    user: str | None
    item: str | None
    response: pd.Series
    counts: pd.DataFrame
    n_pairs: int | None = None
    density: float | None = None
    n_repeated: int | None = None
    n_components: int | None = None
    largest_component: float | None = None
    selection: pd.DataFrame | None = None


def describe(fit: Fitted, user: str | None = None, item: str | None = None) -> Description:
    """Describe the rows of a mixed fit. Selection is measured with its effects, so REML serves best.

    `user` and `item` name the two factors whose pairs are described, in place of the usual ones.
    """
    record = as_fitted(fit, "A description").record
    rows, spec = fit.design.rows, record.spec
    response = pd.Series(
        {"mean": rows.y.mean(), "sd": rows.y.std(ddof=1), "min": rows.y.min(), "max": rows.y.max()}
    )
    counts = pd.DataFrame(
        [(len(n), n.min(), np.median(n), n.mean(), n.max(), (n == 1).sum()) for n in record.counts],
        [factor.name for factor in spec.random],
        ["levels", "min", "median", "mean", "max", "single"],
    )
    if user is None or item is None:
        user, item = user_and_item(spec)
    basics = (len(rows), record.n_dropped, user, item, response, counts)
    if user is None or item is None:
        return Description(*basics)
    factors = first, second = record.factor_index(user), record.factor_index(item)
    shape = len(record.counts[first]), len(record.counts[second])
    pairs = pair_counts(fit, first, second)
    selection = pd.DataFrame(
        [_selection(record, first, second, pairs), _selection(record, second, first, pairs.T)],
        [spec.random[f].name for f in factors],
    )
    parts = components(codes_of(rows, first), codes_of(rows, second), shape)[: shape[0]]
    n_parts, largest = int(parts.max()) + 1, np.bincount(parts, record.counts[first]).max() / len(rows)
    density = pairs.nnz / (shape[0] * shape[1])
    return Description(*basics, pairs.nnz, density, len(rows) - pairs.nnz, n_parts, largest, selection)


def _selection(record: Record, own: int, other: int, pairs: sparse.sparray) -> dict[str, Any]:
    counts, n = record.counts[own], record.nobs
    effects = record.effects[other][:, 0]
    effects = effects - effects @ record.counts[other] / n
    total = effects**2 @ record.counts[other]
    share = ((pairs @ effects) ** 2 / counts).sum() / total if total > 1e-16 * n * record.scale else np.nan
    between, within = len(counts) - 1, n - len(counts)
    upper = special.betaincinv(between / 2, within / 2, 0.99)
    ranks = pd.DataFrame({"n": counts, "effect": record.effects[own][:, 0]}).rank()
    return {
        "share": share,
        "chance": between / (n - 1),
        "chance_upper": upper,
        "dependent": bool(share > upper),
        "popularity": ranks.corr().iloc[0, 1],
        "popularity_chance": min(special.ndtri(0.995) / np.sqrt(max(between, 1)), 1.0),
    }


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """Material for judging the model's assumptions.

    Attributes
    ----------
    effects : dict of Series
        Each factor's first effects over their own standard deviations: standard normal if the model
        holds. A factor whose variance is zero is absent.
    residuals : DataFrame
        A sample of rows: ``observed``, ``fitted``, ``residual``, and ``standardised`` by the residual SD.
        For a discrete family the last are randomised quantile residuals, which are also standard normal.
    ratings : DataFrame
        The ``observed`` and ``simulated`` share of each rating, or of each bin by its centre. Simulated
        ratings are new ones by the same users of the same items.
    discrete : bool
        Whether `ratings` lists the ratings themselves; simulated ones are then rounded to the nearest.
    outside : float
        The share of simulated ratings beyond the observed range.
    shape : DataFrame
        ``skewness`` and excess ``kurtosis`` of the effects and the residuals.
    labels : dict
        The name of each value of a binary or ordinal response.
    """

    effects: dict[str, pd.Series]
    residuals: pd.DataFrame
    ratings: pd.DataFrame
    discrete: bool
    outside: float
    shape: pd.DataFrame
    labels: dict[float, object]


def diagnose(fit: Fitted, sample: int = 100_000, seed: int = 0) -> Diagnostics:
    """Compare a fit with what its model assumes, on at most `sample` rows."""
    record, rng = as_fitted(fit, "A diagnosis").record, np.random.default_rng(seed)
    rows, index = with_noise_weights(record, fit.design), fit.design.index
    if len(rows) > sample:
        at = np.sort(rng.choice(len(rows), sample, replace=False))
        rows, index = rows[at], index[at]
    effects = {}
    for f, factor in enumerate(record.spec.random):
        prior, error = record.covariances[f][0, 0], fit.level_covariances(f)[:, 0, 0]
        variance = prior + error if record.method == "moments" else prior - error
        if (varied := variance > ON_BOUNDARY * max(prior, 1e-4 * record.scale)).any():
            values = record.effects[f][varied, 0] / np.sqrt(variance[varied])
            effects[factor.name] = pd.Series(values, factor.levels[varied])
    family, linear = record.family, record.predictor.linear(rows)
    fitted, sd = family.mean(linear), np.sqrt(family.noise_variance(linear, rows.weights))
    discrete = family if isinstance(family, Discrete) else None
    standardised = quantile_residuals(discrete, rows, linear, rng) if discrete else (rows.y - fitted) / sd
    columns = {"observed": rows.y, "fitted": fitted, "residual": rows.y - fitted}
    residuals = pd.DataFrame(columns | {"standardised": standardised}, index)
    repeats = int(np.clip(sample // len(rows), 1, 20))
    if discrete:
        se = np.sqrt(np.maximum(fit.prediction_variance(rows), 0))
        draws = linear + se * rng.standard_normal((repeats, len(rows)))
        simulated = np.concatenate([discrete.simulate(draw, rows.trials, rng) for draw in draws])
    elif record.method == "moments":
        fixed = record.predictor.linear(rows, random=False)
        parts = (rows, record.spec.factors, record.covariances, record.family, fixed, rng)
        simulated = np.concatenate([simulate_response(*parts) for _ in range(repeats)])
    else:
        # New effects would centre the rows on the mean level, although the popular levels have most of them.
        # So keep the fitted ones, and add their uncertainty: it is what the residuals lack of variance 1.
        unknown = max(1 - float(np.mean(residuals["standardised"] ** 2)), 0)
        simulated = (fitted + sd * np.sqrt(1 + unknown) * rng.standard_normal((repeats, len(rows)))).ravel()
    outside = float(np.mean((simulated < rows.y.min()) | (simulated > rows.y.max())))
    series = effects | {"Residual": residuals.standardised}
    shape = pd.DataFrame(
        [(s.skew(), s.kurt()) for s in series.values()], list(series), ["skewness", "kurtosis"]
    )
    coding = record.spec.response_coding
    labels = dict(zip(coding.values, coding.labels, strict=False))
    return Diagnostics(effects, residuals, *_shares(rows.y, simulated), outside, shape, labels)


def _shares(observed: Array, simulated: Array) -> tuple[pd.DataFrame, bool]:
    points = short_scale(observed)
    discrete = points is not None
    if points is None:
        points = np.linspace(observed.min(), observed.max(), int(np.clip(np.sqrt(len(observed)), 5, 30)))
    edges = (points[1:] + points[:-1]) / 2
    shares = {
        name: np.bincount(edges.searchsorted(values), minlength=len(points)) / len(values)
        for name, values in (("observed", observed), ("simulated", simulated))
    }
    return pd.DataFrame(shares, pd.Index(points, name="rating")), discrete
