import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import mixedrec as mr

F = "rating ~ 1 + (1 | user) + (1 | item)"


def dense_moments(y, x, groupings, weights):
    """Solve the moment equations with n x n matrices."""
    root = np.sqrt(weights)[:, None]
    zs = [root * pd.get_dummies(g).to_numpy(float) for g in groupings]
    residualise = np.eye(len(y)) - (root * x) @ np.linalg.pinv(root * x)
    forms = [residualise @ z @ np.linalg.pinv(z) @ residualise for z in zs] + [residualise]
    parts = [z @ z.T for z in zs] + [np.eye(len(y))]
    y = root[:, 0] * y
    return np.linalg.solve([[np.vdot(a, v) for v in parts] for a in forms], [y @ a @ y for a in forms])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(1, 3), st.booleans(), st.booleans())
def test_variances_solve_the_dense_equations_with_repeated_pairs(seed, factors, covariate, weighted):
    rng = np.random.default_rng(seed)
    names = ["user", "item", "day"][:factors]
    data = pd.DataFrame(
        {name: rng.integers(size, size=90) for name, size in zip(names, (9, 6, 4), strict=False)}
    )
    data["x"] = rng.normal(size=90) + data.user
    data["y"] = rng.normal(size=90) + rng.normal(size=9)[data.user]
    data["w"] = rng.uniform(1, 5, 90) if weighted else 1.0
    formula = f"y ~ {'x' if covariate else 1} + " + " + ".join(f"(1 | {name})" for name in names)
    fit = mr.moments(formula, data, weights="w" if weighted else None).fit()
    x = np.c_[np.ones(90), data.x][:, : 1 + covariate]
    expected = dense_moments(data.y.to_numpy(), x, [data[name] for name in names], data.w.to_numpy())
    assert_allclose(fit.raw_variances, expected, atol=1e-9)


def test_effects_are_level_means_less_the_grand_mean():
    data = mr.simulate(seed=1)
    fit = mr.moments(F, data).fit()
    assert_allclose(fit.fe_params, data.rating.mean())
    for group in ("user", "item"):
        by_level = data.groupby(group).rating
        assert_allclose(fit.effects(group).estimate, by_level.mean() - data.rating.mean(), atol=1e-12)
        assert_allclose(fit.effects(group).n, by_level.size())


def test_standard_errors_describe_the_error_of_the_effects():
    data, truth = mr.data.simulate_with_truth(users=1500, items=800, ratings=15000, seed=2)
    effects = mr.moments(F, data).fit().effects("user")
    errors = effects.estimate - truth.user_effects.reindex(effects.index)
    assert_allclose((errors / effects.se).std(), 1, atol=0.06)


@pytest.mark.parametrize("formula", [F, "rating ~ kind + (1 | user) + (1 | item)", "rating ~ 1 + (1 | user)"])
def test_complete_balanced_data_gives_the_reml_variances(formula):
    data = mr.simulate(users=30, items=20, ratings=600, seed=3)
    data["kind"] = data.item.cat.codes % 2
    by_moments, by_reml = mr.moments(formula, data).fit(), mr.mixedlm(formula, data).fit()
    assert_allclose(by_moments.scale, by_reml.scale, rtol=1e-5)
    assert_allclose(by_moments.bse_fe, by_reml.bse_fe, rtol=1e-5)
    for group, covariance in by_reml.varcorr.items():
        assert_allclose(by_moments.varcorr[group], covariance, rtol=1e-5)


def test_a_negative_variance_is_zero_and_its_raw_value_is_shown():
    data = pd.DataFrame({"g": np.repeat(range(4), 2), "y": [1, 5, 2, 4, 0, 6, 3, 3.5]})
    fit = mr.moments("y ~ 1 + (1 | g)", data).fit()
    raw = data.groupby("g").y.mean().var() - data.groupby("g").y.var().mean() / 2
    assert fit.varcorr["g"].iloc[0, 0] == 0
    assert_allclose(fit.raw_variances["g"], raw)
    assert f"{raw:.4g}" in str(fit.summary())


def test_slopes_are_refused_with_the_reason(growth):
    with pytest.raises(mr.MixedrecError, match=r"random slope.*mr\.mixedlm"):
        mr.moments("y ~ x + (x | g)", growth)
