"""Likelihood-ratio tests between nested fits.

A variance cannot be negative, so where the larger model has one more random effect, and d more parameters,
the statistic is an even mixture of chi-squared on d - 1 and on d degrees of freedom (Stram and Lee 1994).
Monte Carlo error in the difference of the log-likelihoods adds a normal term to that distribution.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from mixedrec.errors import ConvergenceError, MixedrecError
from mixedrec.inference.fit import MixedFit
from mixedrec.solver import Array, as_matrix, deviance_difference, distinct_columns

_NO_GAIN = 1e-7
_NOISE_QUANTILES = 2000


def compare_fits(fits: Sequence[MixedFit], names: Sequence[str], refit: bool | None) -> pd.DataFrame:
    """Return a row per fit, smallest first, each tested against the one above."""
    if any(fit.design.spec.noise and fit.design.spec.noise.factor is not None for fit in fits):
        raise MixedrecError(
            "mr.anova cannot test a fit with a random term in noise=, whose log-likelihood is approximate. "
            "Use fit.anova() for fixed effects, fit.noise_table() for the noise, or mr.cross_validate."
        )
    for fit, name in zip(fits[1:], names[1:], strict=True):
        _require_same_rows(fits[0], fit, f"{names[0]} and {name}")
    comparable = all(_same_criterion(fits[0], fit) for fit in fits[1:])
    if refit is False and not comparable:
        raise MixedrecError(
            "REML likelihoods can be compared only with each other, and only for the same fixed part. "
            "Leave out refit=False."
        )
    if refit or not comparable:
        fits = [fit.by_ml for fit in fits]
    order = sorted(range(len(fits)), key=lambda i: fits[i].n_parameters)
    rows, notes, above = [], [], None
    for fit, name in ((fits[i], names[i]) for i in order):
        if not fit.estimates.converged:
            raise ConvergenceError(f"The fit of {name} did not converge, so its likelihood is no maximum.")
        npar, llf = fit.n_parameters, fit.estimates.llf
        row = {"npar": npar, "aic": 2 * (npar - llf), "bic": np.log(fit.problem.n_rows) * npar - 2 * llf}
        row |= {"llf": llf, "chisq": np.nan, "df": np.nan, "p": np.nan, "llf_se": fit.estimates.llf_se}
        row["chisq_se"] = np.nan
        if above is not None:
            boundary = _adds_one_effect(above, fit) or _adds_dispersion(above, fit)
            within = (_family_within, _fixed_within, _random_within, _noise_within)
            if npar > above.n_parameters and all(check(above, fit) for check in within):
                row |= likelihood_ratio(above, fit, boundary)
                notes += [f"p for {name} allows for a variance on the boundary."] * boundary
            else:
                notes.append(f"{name} does not extend the model above it, so only AIC and BIC apply.")
        rows.append(row)
        above = fit
    table = pd.DataFrame(rows, index=pd.Index([names[i] for i in order], name="model"))
    table.attrs = {"method": "REML" if fits[0].estimates.reml else "ML", "notes": notes}
    return table if table["llf_se"].any() else table.drop(columns=["llf_se", "chisq_se"])


def likelihood_ratio(small: MixedFit, large: MixedFit, boundary: bool) -> dict[str, float]:
    """Return chisq, df, p and chisq_se for fits that are known to be nested."""
    df = large.n_parameters - small.n_parameters
    gain, error = 2 * (large.estimates.llf - small.estimates.llf), 0.0
    if small.estimates.llf_se or large.estimates.llf_se:
        gain, error = deviance_difference(small.posterior.point, large.posterior.point)
    return {
        "chisq": max(gain, 0),
        "df": df,
        "p": chi_squared_tail(gain, df, boundary, error),
        "chisq_se": error,
    }


def _adds_dispersion(small: MixedFit, large: MixedFit) -> bool:
    """A Poisson is a negative binomial in which the variance of the rows' own rates is zero."""
    return (small.family.name, large.family.name) == ("poisson", "negative_binomial")


def _family_within(small: MixedFit, large: MixedFit) -> bool:
    a, b = small.family, large.family
    return (a.name, a.link) == (b.name, b.link) or _adds_dispersion(small, large)


def chi_squared_tail(gain: float, df: int, boundary: bool, error: float) -> float:
    values = np.array([gain])
    if error:
        values = gain + error * special.ndtri((np.arange(_NOISE_QUANTILES) + 0.5) / _NOISE_QUANTILES)
    tails = [
        np.where(values > _NO_GAIN, special.chdtrc(d, abs(values)) if d else 0, 1)
        for d in range(df - boundary, df + 1)
    ]
    return float(np.mean(tails))


def _require_same_rows(first: MixedFit, second: MixedFit, pair: str) -> None:
    a, b = first.design, second.design
    advice = "Fit both to the same rows: drop those with a missing value in either model first."
    if len(a.rows) != len(b.rows):
        raise MixedrecError(f"{pair} use different rows ({len(a.rows):,} and {len(b.rows):,}). {advice}")
    if a.kept is not None and b.kept is not None and not a.index.equals(b.index):
        raise MixedrecError(f"{pair} use different rows. {advice}")
    if not np.array_equal(a.rows.y, b.rows.y):
        raise MixedrecError(f"{pair} use different rows, another order or another response. {advice}")
    for name in ("weights", "trials"):
        left, right = (1.0 if (own := getattr(rows, name)) is None else own for rows in (a.rows, b.rows))
        if np.any(left != right):
            raise MixedrecError(f"{pair} use different {name}. Fit both with the same.")


def _same_criterion(first: MixedFit, second: MixedFit) -> bool:
    """REML's constant depends on the fixed columns' span, and on their volume."""
    if not (first.estimates.reml and second.estimates.reml):
        return first.estimates.reml == second.estimates.reml
    a, b = (np.log(abs(fit.problem.scaling.triangle.diagonal()[:-1])) for fit in (first, second))
    return len(a) == len(b) and abs(a.sum() - b.sum()) < 1e-7 and _fixed_within(first, second)


def _fixed_within(small: MixedFit, large: MixedFit) -> bool:
    """Whether the larger fit's columns explain all of the smaller's, and any difference in the offsets."""
    inner, outer = (fit.problem.scaling.columns(fit.design.rows)[:-1] for fit in (small, large))
    weights = large.unit_weights
    shift = small.design.rows.y_less_offset - large.design.rows.y_less_offset
    if size := np.sqrt(shift @ (shift if weights is None else shift * weights)):
        inner = np.vstack([inner, shift / size])
    # The columns of both are orthonormal.
    overlap = outer @ (inner if weights is None else inner * weights).T
    return bool((np.square(overlap).sum(axis=0) > 1 - 1e-6).all())


def _noise_within(small: MixedFit, large: MixedFit) -> bool:
    inner, outer = small.design.spec.noise, large.design.spec.noise
    if inner is None or outer is None:
        return inner is None or inner.columns.is_intercept
    both = np.hstack([outer.columns.matrix(large.design.table), inner.columns.matrix(small.design.table)])
    return not distinct_columns(both)[outer.columns.width :].any()


def _adds_one_effect(small: MixedFit, large: MixedFit) -> bool:
    a, b = small.problem.parameters, large.problem.parameters
    return b.width == a.width + 1 and b.size - a.size in [term.stop - term.start for term in b.terms]


def _random_within(small: MixedFit, large: MixedFit) -> bool:
    """Whether the smaller fit's matrices Z E_i Z' are combinations of the larger's, judged on one vector."""
    probe = np.random.default_rng(0).standard_normal(len(large.design.rows))
    inner, outer = _covariance_products(small, probe), _covariance_products(large, probe)
    left = inner - outer @ np.linalg.lstsq(outer, inner)[0]
    return bool((np.linalg.norm(left, axis=0) <= 1e-6 * np.linalg.norm(inner, axis=0)).all())


def _covariance_products(fit: MixedFit, probe: Array) -> Array:
    problem, products = fit.problem, []
    for index, (z, factor) in enumerate(zip(fit.design.rows.z, problem.factors, strict=True)):
        matrix = as_matrix(problem.scaling.whiten(index, z), factor.n_levels)
        sums = (probe @ matrix).reshape(-1, factor.width)
        products += [matrix @ (sums @ unit).ravel() for unit in problem.parameters.bases[index]]
    return np.array(products).T
