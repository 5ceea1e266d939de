"""How uncertain the variances of random intercepts are, and raw means beside shrunken ones.

For a factor with q levels, the estimate v plus the noise c in a level's mean is close to a scaled chi-square
on q - 1 degrees of freedom, as it is exactly in a balanced design. Its standard error, (v + c) sqrt(2 / df),
gives v + c. Two variances are compared by adding the distances to their limits in quadrature.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from mixedrec.errors import MixedrecError
from mixedrec.estimators.fitted import Fitted
from mixedrec.estimators.kinds import as_fitted
from mixedrec.estimators.tested import Tested
from mixedrec.estimators.traits import answers_behind, level_means
from mixedrec.inference.refits import simulate_response
from mixedrec.ratings.factors import codes_of, is_intercept
from mixedrec.solver import Discrete, Problem, fit_moments

# Simulations for the moments' errors: the cells of X that all may cover, and limits on their number.
_SIMULATED_CELLS, _FEWEST_DRAWS, _MOST_DRAWS = 4_000_000, 30, 200


def variance_limits(fit: Tested) -> pd.DataFrame:
    """Return each ``variance`` of a mixed fit of intercepts, with approximate 95% ``lower`` and ``upper``."""
    record, table = fit.record, fit.variance_table().droplevel("term")
    levels = np.array([len(counts) for counts in record.counts])
    df = np.maximum(np.append(levels - 1, record.nobs - levels.sum() + len(levels) - len(record.beta)), 1)
    weights = fit.design.rows.weights
    noise = record.scale * np.append(levels, 0) / (record.nobs if weights is None else weights.sum())
    total = (table["se"] * np.sqrt(df / 2)).where(table["se"].notna(), table["variance"] + noise)
    limits = {
        name: (table["variance"] + total * (df / special.chdtri(df, p) - 1)).clip(lower=0)
        for name, p in (("lower", 0.025), ("upper", 0.975))
    }
    found = table[["variance"]].assign(**limits)
    if isinstance(record.family, Discrete):  # The link fixes the residual's variance.
        found.iloc[-1] = record.scale
    return found


def larger_variance(limits: pd.DataFrame, first: str, second: str) -> str | None:
    """Return the factor whose variance is larger by more than the noise, if either is."""
    small, large = sorted((limits.loc[first], limits.loc[second]), key=lambda row: row["variance"])
    margin = np.hypot(large["variance"] - large["lower"], small["upper"] - small["variance"])
    return str(large.name) if large["lower"] > 0 and large["variance"] - small["variance"] > margin else None


def moment_errors(fit: Fitted, seed: int = 0) -> tuple[np.ndarray, int] | None:
    """Return the standard errors of moment variances if `fit` is the truth, and the simulations behind them.

    None where the rows are too many to simulate often enough.
    """
    record, rows, rng = fit.record, fit.design.rows, np.random.default_rng(seed)
    draws, factors = min(_SIMULATED_CELLS // max(rows.x.size, len(rows)), _MOST_DRAWS), record.spec.factors
    if draws < _FEWEST_DRAWS:
        return None
    responses = (
        simulate_response(rows, factors, record.covariances, record.family, 0.0, rng) for _ in range(draws)
    )
    found = [fit_moments(Problem(replace(rows, y=y, offset=None), factors)).raw_variances for y in responses]
    return np.std(found, axis=0, ddof=1), draws


def raw_and_predicted(fit: Fitted, group: str | None = None) -> pd.DataFrame:
    """Return each level's ``n``, its ``raw`` mean response, and the mean ``predicted`` for the same rows.

    Effects would not compare: moments centre them on the mean row, and likelihood on the mean level.
    """
    record = as_fitted(fit, "Shrinkage").record
    index = record.factor_index(group)
    factor, rows = record.spec.random[index], fit.design.rows
    if not is_intercept(factor):
        raise MixedrecError(f"{factor.name} has a random slope, which no raw mean matches. Plot intercepts.")
    fitted = np.asarray(fit.predict(random=True))
    means = {
        name: level_means(codes_of(rows, index), len(factor.levels), values, answers_behind(rows))
        for name, values in (("raw", rows.y), ("predicted", fitted))
    }
    return pd.DataFrame({"n": record.counts[index]} | means, index=factor.levels)


def departures_from_gaussian(shape: pd.Series, n: int) -> np.ndarray:
    """Return the signs of the skewness and kurtosis of n values: 0 unless sizeable and beyond three SEs."""
    values = shape[["skewness", "kurtosis"]].to_numpy(float)
    return np.where(
        abs(values) > np.maximum([0.3, 0.7], 3 * np.sqrt(np.array([6, 24]) / n)), np.sign(values), 0
    )
