"""The variances in the response's units: standard errors, shares and R-squared.

A term's share is its variance averaged over the rows, mean(z'G z), over the total (Johnson 2014). Rows count
by their weights, so the residual contributes scale / mean(weights). The solver's columns have unit mean
squares and no correlation, so there a term contributes the trace of its block of G, and the residual 1.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mixedrec.formula import Spec
from mixedrec.inference.fit import MixedFit
from mixedrec.solver import Array, Parameters, parameters_for, undetermined_factors

RESIDUAL = "Residual"
# A variance below this share of the noise in a level's mean is zero, and so is 1 - correlation^2 below it.
ON_BOUNDARY = 1e-8


def effect_labels(spec: Spec) -> list[tuple[str, str]]:
    """Return the group and the name of each row of G."""
    return [(factor.name, name) for factor in spec.random for name in factor.names]


def sd_names(spec: Spec, parameters: Parameters) -> list[str]:
    """Return lme4's names for the SDs and correlations, in theta's order, and then for the residual SD."""
    labels = effect_labels(spec)
    return [
        f"sd_{labels[i][1]}|{labels[i][0]}" if i == j else f"cor_{labels[i][1]}.{labels[j][1]}|{labels[i][0]}"
        for i, j in zip(parameters.rows, parameters.columns, strict=True)
    ] + ["sigma"]


def undetermined(fit: MixedFit) -> np.ndarray:
    """Mark the entries of theta for which other values would fit equally well."""
    names, parameters = undetermined_factors(fit.problem), fit.problem.parameters
    return np.array([group in names for group, _ in effect_labels(fit.design.spec)])[parameters.rows]


def variance_se(fit: MixedFit) -> Array:
    """Return standard errors of the covariances, in theta's order, and then of the residual variance.

    They come from the observed Hessian by the delta method, and are NaN on the boundary.
    """
    problem, estimates, point = fit.problem, fit.estimates, fit.posterior.point
    parameters, to_user = problem.parameters, problem.theta_to_user
    ratios = to_user @ parameters.pack(estimates.relative)
    jacobian = np.zeros((parameters.size + 1,) * 2)
    jacobian[:-1, :-1], jacobian[:, -1] = to_user, np.append(ratios, 1) / point.scale
    variances = np.vecdot(jacobian @ fit.variance_covariance, jacobian)
    errors = estimates.scale * np.sqrt(np.maximum(variances, 0))
    errors[:-1][on_boundary(fit)] = np.nan
    return errors


def on_boundary(fit: MixedFit) -> np.ndarray:
    """Mark the entries of theta that have no standard error: on the boundary, or undetermined."""
    problem, estimates, parameters = fit.problem, fit.estimates, fit.problem.parameters
    ratios = problem.theta_to_user @ parameters.pack(estimates.relative)
    diagonal = ratios[parameters.on_diagonal]
    noise = np.concatenate([np.diagonal(g) for g in problem.to_user(np.diag(1 / problem.level_weight))])
    zero = diagonal < ON_BOUNDARY * noise
    a, b = parameters.rows, parameters.columns
    singular = np.repeat(estimates.singular, [factor.width for factor in problem.factors])[a]
    perfect = singular & (a != b) & (ratios**2 > (1 - ON_BOUNDARY) * diagonal[a] * diagonal[b])
    return zero[a] | zero[b] | perfect | undetermined(fit)


def term_shares(fit: MixedFit) -> Array:
    """Return a share for each row of G and then the residual. A correlated term's is on its first row."""
    relative = fit.estimates.relative
    shares = np.append(np.full(len(relative), np.nan), fit.relative_noise)
    for term in fit.problem.parameters.terms:
        shares[term.start] = np.trace(relative[term, term])
    return shares / np.nansum(shares)


def variance_table(
    spec: Spec, covariances: Sequence[Array], scale: float, errors: Array | None, shares: Array | None
) -> pd.DataFrame:
    """Lay out the variances. ``errors`` and ``shares`` are as `variance_se` and `term_shares` return."""
    parameters = parameters_for(tuple(factor.terms for factor in spec.random))
    labels, covariance = effect_labels(spec), parameters.join(covariances)
    variances = np.append(np.maximum(covariance.diagonal(), 0), scale)
    sd, missing = np.sqrt(variances), np.full(len(variances), np.nan)
    columns = {
        "variance": variances,
        "se": missing if errors is None else errors[[*parameters.on_diagonal, -1]],
        "sd": sd,
        "share": missing if shares is None else shares,
    }
    for i, j in zip(parameters.rows, parameters.columns, strict=True):
        if i != j:
            column = columns.setdefault(f"corr {labels[j][1]}", missing.copy())
            column[i] = np.clip(covariance[i, j] / sd[i] / sd[j], -1, 1) if sd[i] and sd[j] else np.nan
    index = pd.MultiIndex.from_tuples([*labels, (RESIDUAL, "")], names=["group", "term"])
    return pd.DataFrame(columns, index=index)


def shares_on_own_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Return a `variance_table` for display, with the one share of correlated effects on a row below them."""
    if table["share"].isna().all():
        return table
    parts = []
    for _, term in table.groupby(table["share"].notna().cumsum().to_numpy()):
        if len(term) == 1:
            parts.append(term)
            continue
        label = [(term.index[0][0], "(together)")]
        whole = pd.DataFrame({"share": term["share"].iloc[0]}, pd.MultiIndex.from_tuples(label))
        parts += [term.assign(share=np.nan), whole]
    return pd.concat(parts).rename_axis(table.index.names)


def icc(spec: Spec, shares: Array) -> pd.Series:
    groups = [group for group, _ in effect_labels(spec)]
    return pd.Series(shares[:-1], groups, name="icc").groupby(level=0, sort=False).sum()


def r_squared(fit: MixedFit) -> pd.Series:
    """Return Nakagawa and Schielzeth's (2013) marginal and conditional R-squared."""
    estimates, scaling, weights = fit.estimates, fit.problem.scaling, fit.design.rows.weights
    mean = fit.fixed_part()
    fixed = np.average((mean - np.average(mean, weights=weights)) ** 2, weights=weights)
    fixed *= len(mean) / (len(mean) - 1) * scaling.mean_weight / estimates.scale
    random = np.trace(estimates.relative)
    total = fixed + random + fit.relative_noise
    return pd.Series({"marginal": fixed, "conditional": fixed + random}, name="r2") / total
