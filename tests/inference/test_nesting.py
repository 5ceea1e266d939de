import sys

import joblib
import numpy as np
import pandas as pd
import pytest

import mixedrec as mr
from mixedrec.inference.terms import term_tests


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    subs = ["a1", "a1", "a2", "b1", "b2", "b2", "b3", "b3", "b3"]
    rows = [(b, s[0].upper(), s, f"p{p + 1}", t) for b in range(4) for p, s in enumerate(subs) for t in "uv"]
    d = pd.DataFrame(rows, columns=["block", "kind", "sub", "prod", "time"])
    d["slot"], d["z"], d["x"] = "s" + d["sub"].str[1], (d.kind == "B") * 1, rng.normal(5, 1, len(d))
    d["y"] = rng.normal(size=len(d)) + d["prod"].str[1].astype(int) + d.block + d.x * (d.time == "u")
    return d.drop([3, 20, 41])


# From emmeans on lmerTest's fits: the means, the first standard error, and the first of Tukey's p.
@pytest.mark.parametrize(
    ("fixed", "specs", "by", "means", "se", "p"),
    [
        ("kind/prod + time", "time", None, [10.6185, 5.923], 0.7341, 0),
        ("kind/sub/prod", "kind", None, [6.1836, 10.2135], 0.922, 0),
        ("kind + sub + prod + time", "time", None, [10.4563, 5.7609], 0.7369, 0),
        ("kind + sub + prod", "sub", None, [5.4148, 6.9525, 8.7951, 9.8647, 11.9807], 1.0063, 0.7886),
        ("kind/slot", "kind", None, [6.1292, 10.2135], 0.9321, 0),
        ("kind/slot", "slot", None, [5.3022, 6.9563, 8.7951, 9.8647, 11.9807], 1.011, 0.74),
        ("(kind/sub) * time", "kind", "time", [7.9171, 12.7762, 4.1198, 7.6507], 0.8568, 0),
        ("kind + sub + x", "sub", "kind", [5.079, 7.3932, 8.4702, 9.9111, 12.0611], 0.9669, 0.0955),
        ("z + sub", "z", None, [6.1292, 10.2135], 0.9321, 0),
    ],
)
def test_nested_means_match_emmeans(data, fixed, specs, by, means, se, p):
    found = mr.mixedlm(f"y ~ {fixed} + (1 | block)", data).fit().marginal_means(specs, by)
    actual = [*found.table.estimate, found.table.se.iloc[0], found.pairs().p.iloc[0]]
    np.testing.assert_allclose(actual, [*means, se, p], atol=2e-4)


def test_at_chooses_among_nested_levels(data):
    fit = mr.mixedlm("y ~ kind + sub + (1 | block)", data).fit()
    assert list(fit.marginal_means("sub", at={"kind": "A"}).table.index) == ["a1", "a2"]
    with pytest.raises(mr.MixedrecError, match="never occur together"):
        fit.marginal_means("sub", at={"kind": "A", "sub": "b1"})


def each_term(fixed, data):
    fit = mr.mixedlm(f"y ~ {fixed} + (1 | block)", data).fit()
    return term_tests(fit.design, fit.tester(), fit.fixed_columns, fit.anova())


def test_terms_inside_interactions_match_emmeans_joint_tests(data):
    expected = {"x": 2.905, "time": 76.301, "kind": 76.227, "x:time": 2.133, "time:kind": 0.05}
    assert dict(each_term("x * time * kind", data).F[list(expected)]) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "fixed", ["x * time", "(x + I(x**2)) * time", "bs(x, df=4) * time", "x * (kind/sub)"]
)
def test_no_marginal_test_depends_on_a_covariates_origin(data, fixed):
    first, second = (each_term(fixed, d).query("marginal").F for d in (data, data.assign(x=data.x + 30)))
    assert len(first) >= 2
    np.testing.assert_allclose(first, second, rtol=1e-4, equal_nan=False)


@pytest.mark.parametrize("backend", ["threading", "multiprocessing", "sequential", "loky"])
def test_bootstrap_under_any_backend_and_without_streams(data, backend, monkeypatch):
    fit = mr.mixedlm("y ~ x + (1 | block) + (1 | prod)", data).fit()
    expected = fit.bootstrap(36, n_jobs=1).draws
    monkeypatch.setattr(sys, "stderr", None)
    monkeypatch.setattr(sys, "stdout", None)
    with joblib.parallel_config(backend):
        pd.testing.assert_frame_equal(fit.bootstrap(36, n_jobs=2).draws, expected)
