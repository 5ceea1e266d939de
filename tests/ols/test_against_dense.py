"""Least squares against stock statsmodels on patsy's dense matrix, with aliased columns dropped in order."""

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st

import mixedrec as mr
from mixedrec.solver.least_squares import absorption

FORMULAS = [
    "x + z",
    "0 + x",
    "0 + u",
    "u",
    "u + i",
    "0 + i + u + x",
    "u + i + x + per_user + I(2 * x + z) + z",
    "u + i + g + x",
    "school + u + i",
    "u + school",
    "u + i + day + g",
    "u * x",
    "u:x + i",
    "0 + u:x",
    "u * x + i * z",
    "g * i",
    "g:i + u + x",
    "C(g, Sum) * x + u",
    "C(i, Treatment(1)) + u:per_user",
]


def ratings(seed, n=150, users=14, items=9, parts=1):
    rng = np.random.default_rng(seed)
    u = rng.integers(users, size=n)
    i = rng.integers(items, size=n) + items * (u % parts)
    factors = {"u": u, "i": i, "school": u // 4, "g": rng.integers(3, size=n), "day": rng.integers(7, size=n)}
    data = pd.DataFrame({name: pd.Categorical(codes) for name, codes in factors.items()})
    x, z, noise = rng.normal(size=(3, n))
    y = 3 + np.sin(u) + np.cos(i) + x + noise
    return data.assign(x=x, z=z, y=y, per_user=rng.normal(size=users)[u], w=rng.uniform(0.2, 5, n))


def dense_fit(formula, data, weights):
    y, x = patsy.dmatrices(formula, data, return_type="dataframe")
    kept, basis = [], np.empty((len(x), 0))
    for name, column in x.items():
        left = column.to_numpy()
        for _ in range(2):
            left = left - basis @ (basis.T @ left)
        if np.linalg.norm(left) > 1e-8 * np.linalg.norm(column):
            kept.append(name)
            basis = np.column_stack([basis, left / np.linalg.norm(left)])
    return sm.WLS(y, x[kept], 1.0 if weights is None else data[weights]).fit(), x


def check(formula, data, weights):
    fit = mr.ols(formula, data, weights=weights).fit()
    stock, x = dense_fit(formula, data, weights)
    assert list(fit.params.index) == list(x)
    assert list(fit.params.dropna().index) == list(stock.params.index)
    assert fit.df_resid == stock.df_resid
    np.testing.assert_allclose(fit.params.dropna(), stock.params, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(fit.predict(data), stock.fittedvalues, atol=1e-6)
    if fit.df_resid:
        for name in ("bse", "pvalues", "resid"):
            np.testing.assert_allclose(
                getattr(fit, name).dropna(), getattr(stock, name), rtol=1e-5, atol=1e-6
            )
        for name in ("scale", "llf", "aic", "bic", "rsquared", "rsquared_adj", "fvalue", "df_model"):
            assert getattr(fit, name) == pytest.approx(getattr(stock, name), rel=1e-6), name
        kept = stock.params.index
        np.testing.assert_allclose(fit.cov_params().loc[kept, kept], stock.cov_params(), rtol=1e-5, atol=1e-6)
        frames = fit.get_prediction().summary_frame(), stock.get_prediction().summary_frame()
        np.testing.assert_allclose(*frames, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("terms", FORMULAS)
@settings(max_examples=6, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from([30, 60, 200]), st.integers(1, 3), st.booleans(), st.booleans())
def test_any_mix_of_terms(terms, seed, n, parts, weighted, iterative):
    with pytest.MonkeyPatch.context() as patch:
        if iterative:
            patch.setattr(absorption, "DENSE_SOLVE", 0)
            patch.setattr(absorption, "DENSE_RANK", 0)
        check(f"y ~ {terms}", ratings(seed, n, parts=parts), "w" if weighted else None)


@pytest.mark.parametrize("parts", [1, 2])
def test_three_large_factors_need_no_factorisation(monkeypatch, parts):
    monkeypatch.setattr(absorption, "DENSE_SOLVE", 0)
    monkeypatch.setattr(absorption, "DENSE_RANK", 0)
    data = ratings(1, 2000, users=160, items=40, parts=parts).assign(day=pd.Categorical(np.arange(2000) % 35))
    check("y ~ u + i + day + x", data, None)
    monkeypatch.delattr(absorption.Absorbed, "_schur")
    assert len(mr.ols("y ~ u + i + day", data).fit().aliased) == parts - 1


@pytest.mark.parametrize("terms", ["x + z", "u + i + x + z + per_user", "i + u * x + z"])
@pytest.mark.parametrize(("offset", "unit"), [(1.7e12, 1e5), (0, 1e-12), (2020, 1), (0, 1e15)])
def test_units_do_not_matter(terms, offset, unit):
    data = ratings(2, 300)
    moved = data.assign(x=offset + unit * data.x, per_user=offset + unit * data.per_user, y=data.y + 1e6)
    plain, fit = (mr.ols(f"y ~ {terms}", frame).fit() for frame in (data, moved))
    assert fit.aliased == plain.aliased
    assert fit.scale == pytest.approx(plain.scale, rel=1e-6)
    assert fit.params["x"] * unit == pytest.approx(plain.params["x"], rel=1e-6)
    assert fit.bse["x"] * unit == pytest.approx(plain.bse["x"], rel=1e-6)
