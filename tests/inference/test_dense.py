"""Inference against formulas on the n x n covariance, and its independence of units and coding."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

import mixedrec as mr
from benchmarks.calibration import rejection_rates
from mixedrec.inference.tukey import tukey_p
from tests.reference import stored

SLOPES = "y ~ a * x + (x | g) + (1 | h)"


def sample(seed, n=150):
    rng = np.random.default_rng(seed)
    g, h, x = rng.integers(12, size=n), rng.integers(8, size=n), rng.normal(size=n)
    y = x + rng.normal(size=12)[g] + rng.normal(size=12)[g] * x + rng.normal(size=8)[h] + rng.normal(size=n)
    a = rng.choice(list("pqr"), n)
    return pd.DataFrame({"y": y, "x": x, "a": a, "g": g, "h": h, "w": rng.uniform(1, 9, n)})


def dense_parts(data, weighted):
    """The derivatives of V in Var(g), Cov(g, x), Var(x), Var(h) and the residual variance."""
    g, h, x = (data[name].to_numpy() for name in "ghx")
    same = 1.0 * (g[:, None] == g)
    noise = np.diag(1 / data["w"] if weighted else np.ones(len(g)))
    return np.array([same, same * (x + x[:, None]), same * x * x[:, None], h[:, None] == h, noise])


def dense_deviance(fit, covariance):
    root = np.linalg.cholesky(covariance)
    x, y = np.linalg.solve(root, fit.model.exog), np.linalg.solve(root, fit.model.endog)
    return 2 * np.log(root.diagonal()).sum() + np.linalg.lstsq(x, y)[1][0] + len(y) * np.log(2 * np.pi)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("reml", [False, True])
def test_errors_and_df_follow_the_dense_hessian(weighted, reml):
    data = sample(1)
    fit = mr.mixedlm(SLOPES, data, weights="w" if weighted else None).fit(reml=reml)
    parts, x, y = dense_parts(data, weighted), fit.model.exog, data["y"].to_numpy()
    inverse = np.linalg.inv(np.tensordot([*(fit.params[fit.k_fe :] * fit.scale), fit.scale], parts, 1))
    phi = np.linalg.inv(x.T @ inverse @ x)
    gls = phi @ x.T @ inverse
    projection = inverse - inverse @ x @ gls
    turned, moved = (projection if reml else inverse) @ parts, parts @ projection @ y
    expected = np.einsum("iab,jba->ij", turned, turned) / 2
    covariance = np.linalg.inv(moved @ projection @ moved.T - expected)
    errors = np.sqrt(covariance.diagonal())
    assert_allclose(fit.bse_re, errors[:-1], rtol=1e-4)
    assert_allclose(fit.variance_table()["se"], errors[[0, 2, 3, 4]], rtol=1e-4)

    gradients = np.einsum("pa,iab,pb->pi", gls, parts, gls, optimize=True)
    df = 2 * phi.diagonal() ** 2 / np.vecdot(gradients @ covariance, gradients)
    assert_allclose(fit.coef_table()["df"], df, rtol=1e-4)
    if reml:
        sides = gls @ parts
        bias = np.einsum("ij,ipa,jqa->pq", np.linalg.inv(expected), sides @ projection, sides)
        assert_allclose(fit.coef_table("kenward-roger")["se"] ** 2, (phi + 2 * bias).diagonal(), rtol=1e-5)


def test_shares_and_r2_average_over_weighted_rows():
    data = sample(2)
    fit = mr.mixedlm(SLOPES, data, weights="w").fit()
    w, z = data["w"].to_numpy(), np.column_stack([np.ones(len(data)), data["x"]])
    g = np.average(np.vecdot(z @ fit.varcorr["g"].to_numpy(), z), weights=w)
    h, noise = fit.varcorr["h"].iloc[0, 0], np.average(fit.scale / w, weights=w)
    fixed = np.cov(fit.predict(random=False), aweights=w, ddof=0) * len(w) / (len(w) - 1)
    assert_allclose(fit.icc()[["g", "h"]], np.array([g, h]) / (g + h + noise))
    assert_allclose(fit.r2(), np.array([fixed, fixed + g + h]) / (fixed + g + h + noise))
    assert fit.variance_table()["share"].sum() == pytest.approx(1)


def test_profile_limits_beside_a_zero_variance_are_where_the_dense_deviance_has_risen():
    case = stored.inference("singular")
    data, fit = case["frame"], mr.mixedlm(case["formula"], case["frame"]).fit(reml=False)
    codes = [pd.factorize(data[name])[0] for name in "gh"]
    parts = np.array([*(c[:, None] == c for c in codes), np.eye(len(data))])
    limits = fit.profile_ci(which="random")

    def deviance(sds):
        return dense_deviance(fit, np.tensordot(np.square(sds), parts, 1))

    for index, upper in enumerate(limits["upper"]):
        best = optimize.minimize(lambda free, i=index, u=upper: deviance(np.insert(free, i, u)), [0.5, 0.9])
        assert best.fun + 2 * fit.llf == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-3)
    assert limits["lower"].tolist()[:2] == [0, 0]


@pytest.mark.parametrize("seed", range(8))
def test_correlation_limits_on_few_levels_match_a_dense_search(seed):
    rng = np.random.default_rng(seed)
    g, x, shared = np.arange(35) % 7, rng.normal(size=35), rng.normal(size=7)
    y = shared[g] + (seed % 4 * shared + rng.normal(size=7))[g] * x + rng.normal(size=35)
    data = pd.DataFrame({"y": y, "x": x, "g": g, "h": g})
    fit = mr.mixedlm("y ~ x + (x | g)", data).fit(reml=False)
    limits, parts = fit.profile_ci(which="random"), dense_parts(data, False)[[0, 1, 2, 4]]
    middle = limits.mean(axis=1).to_numpy()[[0, 2, 3]]

    def rise(logs, r):
        a, b, s = np.exp(logs)
        return dense_deviance(fit, np.tensordot([a * a, r * a * b, b * b, s * s], parts, 1)) + 2 * fit.llf

    for r in limits.loc["cor_x.Intercept|g"]:
        best = optimize.minimize(rise, np.log(middle), (r,), bounds=[(-9, 4), (-9, 4), (-3, 3)]).fun
        assert best < 3.8415 if abs(r) == 1 else best == pytest.approx(3.8415, abs=2e-3)


@settings(max_examples=6, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.sampled_from([1e-9, 1e7]), st.sampled_from([1e-6, 8.64e7]))
def test_units_change_nothing(seed, y_unit, x_unit):
    data = sample(seed)
    plain = mr.mixedlm(SLOPES, data).fit()
    other = mr.mixedlm(SLOPES, data.assign(y=data["y"] * y_unit, x=data["x"] * x_unit)).fit()
    for ddf in ("satterthwaite", "kenward-roger"):
        assert_allclose(other.anova(ddf), plain.anova(ddf), rtol=1e-4)
        assert_allclose(*(f.f_test("x = 0, a[T.q] = 0", ddf=ddf).pvalue for f in (other, plain)), rtol=1e-4)
    assert_allclose(other.pvalues, plain.pvalues, rtol=1e-4)
    assert_allclose(other.r2(), plain.r2(), rtol=1e-5)
    names = ["x", "sd_x|g"]
    assert_allclose(other.profile_ci(which=names) * x_unit / y_unit, plain.profile_ci(which=names), atol=1e-3)


def test_epoch_milliseconds_change_nothing():
    data = sample(3)
    plain = mr.mixedlm(SLOPES, data).fit()
    other = mr.mixedlm(SLOPES, data.assign(x=1.7e12 + data["x"] * 8.64e7)).fit()
    for ddf in ("satterthwaite", "kenward-roger"):
        assert_allclose(*(f.anova(ddf).loc[["x", "a:x"]] for f in (other, plain)), rtol=1e-4)
        assert_allclose(*(f.marginal_means("a", ddf=ddf).pairs()["p"] for f in (other, plain)), rtol=1e-4)
    assert_allclose(other.profile_ci(which="x") * 8.64e7, plain.profile_ci(which="x"), atol=1e-3)
    assert_allclose(*(f.variance_table()["se"].iloc[2:] for f in (other, plain)), rtol=1e-4)
    assert other.bse_re.notna().all()


@pytest.mark.parametrize("coding", ["Sum", "Helmert", "Treatment('q')"])
@pytest.mark.parametrize(
    ("name", "fixed"), [("factorial", "A * b + A * x"), ("empty_cell", "A * b + x"), ("factorial", "A")]
)
def test_type_three_ignores_the_coding(name, fixed, coding):
    data = stored.inference(name)["frame"]
    fits = [
        mr.mixedlm(f"y ~ {fixed.replace('A', a)} + (1 | g)", data).fit() for a in ("a", f"C(a, {coding})")
    ]
    assert_allclose(fits[1].anova(), fits[0].anova(), rtol=1e-5)
    assert_allclose(*(fit.marginal_means("a").table.astype(float) for fit in fits), rtol=1e-5)


def test_iterative_fits_have_nearly_the_same_tests():
    data = mr.simulate(users=900, items=700, ratings=9000)
    data["new"] = data["item"].cat.codes % 2
    model = mr.mixedlm("rating ~ new + (1 | user) + (1 | item)", data)
    exact, iterative = model.fit(solver="exact"), model.fit(solver="iterative")
    for ddf in ("satterthwaite", "kenward-roger"):
        assert_allclose(*(fit.coef_table(ddf)[["se", "df"]] for fit in (iterative, exact)), rtol=0.01)
    assert_allclose(iterative.bse_re, exact.bse_re, rtol=0.01)
    assert_allclose(iterative.bootstrap(2).draws, exact.bootstrap(2).draws, atol=0.005)
    with pytest.raises(mr.MixedrecError, match='solver="exact"'):
        iterative.profile_ci()
    small = mr.mixedlm("rating ~ 1 + (1 | user) + (1 | item)", data).fit(solver="iterative")
    table = mr.anova(small, iterative)
    error = 2 * np.hypot(*table["llf_se"])
    noisy = np.random.default_rng(0).chisquare(1, 10**6) + np.random.default_rng(1).normal(0, error, 10**6)
    assert error > 0
    assert table["p"].iloc[1] == pytest.approx((noisy > 2 * np.diff(table["llf"])).mean(), abs=3e-3)


def test_the_default_test_rejects_a_true_null_about_one_time_in_twenty():
    rates = rejection_rates(120)["rate"]
    assert 0.01 <= rates["satterthwaite"] <= 0.1
    assert rates["normal"] > rates["satterthwaite"]


@pytest.mark.parametrize("df", [1.0, 3.5, 40.0, 3000.0, np.inf])
def test_tukey_matches_scipy_and_the_far_tail_of_t(df):
    t = np.array([0.0, 0.7, 2.5, 4.5, 9.0, 25.0])
    assert_allclose(tukey_p(t, np.full(6, df), 2), 2 * stats.t.sf(t, df), rtol=0.02 if df > 1e7 else 1e-5)
    for k in (3, 60):
        expected = stats.studentized_range.sf(np.sqrt(2) * t[:4], k, df)
        assert_allclose(tukey_p(t[:4], np.full(4, df), k), expected, rtol=5e-5)
