"""Effect sizes. A mixed model has no single agreed one, so each comes with its definition."""

from __future__ import annotations

import numpy as np
import pandas as pd
import scipy
from scipy import special

from mixedrec.inference.contrasts import Tester
from mixedrec.inference.estimated import Spread
from mixedrec.inference.fit import MixedFit
from mixedrec.solver import Array

DEFINITIONS = {
    "standardized": (
        "The coefficient times the SD of each covariate in its term, over the SD of the response (for a "
        "generalized fit, of the latent response). Factors are not rescaled, and nothing is centred."
    ),
    "partial_eta_squared": (
        "F df_num / (F df_num + df_den) from the term's test in anova(), with limits from the noncentral F. "
        "It is relative to the term's own error, so it does not compare across designs."
    ),
}
_LARGEST_NONCENTRALITY = 1e7  # Beyond it SciPy's series is slow, and the numerator is in effect a constant.


def total_spread(fit: MixedFit, tester: Tester) -> Spread:
    """Return the SD about the fixed part, of an average row on new levels. Normal tests take it as known."""
    total = np.trace(fit.estimates.relative) + fit.relative_noise
    sd = float(np.sqrt(total * fit.estimates.scale / fit.problem.scaling.mean_weight))
    if tester.covariance is None:
        return Spread(sd)
    gradient = np.zeros(fit.problem.parameters.size + 1)
    gradient[list(fit.problem.parameters.on_diagonal)] = 1 / total
    gradient[-1] = 1 / fit.posterior.point.scale
    return Spread(sd, float(np.sqrt(gradient @ fit.variance_covariance @ gradient)) / 2)


def effect_sizes(fit: MixedFit, tester: Tester, tests: pd.DataFrame, alpha: float) -> pd.DataFrame:
    """Return the standardised coefficients, and partial eta squared for those of `tests` with finite df."""
    fixed, kept = fit.design.spec.fixed, fit.problem.scaling.kept
    if fit.family.name == "gaussian":
        sd = fit.design.rows.y.std(ddof=1)
    else:
        sd = np.hypot(fit.fixed_part().std(ddof=1), total_spread(fit, tester).sd)
    rows = np.diag(_covariate_sds(fit)[kept] / sd)
    table = pd.DataFrame(tester.t_tests(rows, alpha=alpha), [fixed.names[column] for column in kept])
    parts = {"standardized": table.drop(columns=["t", "p"]).drop("Intercept", errors="ignore")}
    if len(tests := tests[tests["df_den"] < np.inf]):
        shares = [_eta_squared(f, q, df, alpha) for f, q, df in tests[["F", "df_num", "df_den"]].to_numpy()]
        table = pd.DataFrame(shares, tests.index, ["estimate", "lower", "upper"])
        parts["partial_eta_squared"] = table.assign(df=tests["df_den"])
    found = pd.concat(parts, names=["measure", "term"])
    found.attrs = {"definitions": {name: DEFINITIONS[name] for name in parts}}
    return found


def _covariate_sds(fit: MixedFit) -> Array:
    """Return for each fixed column the product of the SDs of the covariates in it."""
    table = fit.design.table
    products: list[Array] = [np.empty(0)]
    for block in fit.design.spec.fixed.blocks:
        product: Array = np.ones(1)
        for (variable, coding), width in zip(block.parts, block.widths, strict=True):
            sds = variable.evaluate(table).std(axis=0, ddof=1) if coding is None else np.ones(width)
            product = np.kron(sds, product)
        products.append(product)
    return np.concatenate(products)


def _eta_squared(f: float, df_num: float, df_den: float, alpha: float) -> Array:
    """Return the estimate and its limits, each a noncentrality over itself plus df_den."""

    def noncentrality(below: float) -> float:
        if f * df_num > _LARGEST_NONCENTRALITY:
            return f * df_num * special.chdtri(df_den, below) / df_den
        if special.fdtr(df_num, df_den, f) <= below:
            return 0.0
        most = (f * df_num + 50) * (1 + special.chdtri(df_den, below / 10) / df_den)
        return scipy.optimize.brentq(
            lambda x: np.nan_to_num(special.ncfdtr(df_num, df_den, x, f)) - below, 0, most
        )

    values = np.array([f * df_num, noncentrality(1 - alpha / 2), noncentrality(alpha / 2)])
    return values / (values + df_den)
