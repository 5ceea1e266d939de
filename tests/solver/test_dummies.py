"""A fixed part of many dummies takes a sparse route to the same fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mixedrec as mr
from mixedrec.solver.problem import dummies


@pytest.mark.parametrize(
    "fixed",
    ["C(k)", "0 + C(k) + time", "C(k) + C(k // 2) + x", "C(k, Sum) + C(k // 20):time", "x + C(k) + I(2 * x)"],
)
@pytest.mark.parametrize("weights", [None, "w"])
def test_the_sparse_route_changes_nothing(fixed, weights, monkeypatch):
    rng = np.random.default_rng(0)
    data = {name: rng.integers(size, size=5000) for name, size in {"k": 60, "g": 40, "h": 9}.items()}
    data |= {
        "x": rng.normal(size=5000),
        "time": 1.7e12 + 1e7 * rng.normal(size=5000),
        "w": rng.uniform(1, 9, 5000),
    }
    data["y"] = 1e6 + sum(rng.normal(size=60)[data[name]] for name in "kgh") + rng.normal(size=5000)
    formula = f"y ~ {fixed} + (x | g) + (1 | h)"
    found = mr.mixedlm(formula, data, weights=weights).fit()
    assert dummies.sparse_columns(found.design.rows) is not None
    monkeypatch.setattr(dummies, "_FEWEST_COLUMNS", 10**6)
    expected = mr.mixedlm(formula, data, weights=weights).fit()
    assert found.aliased == expected.aliased
    assert_allclose(found.llf, expected.llf, atol=1e-4)
    assert (abs(found.fe_params - expected.fe_params) < 1e-3 * expected.bse_fe).all()
    assert_allclose(found.bse_fe, expected.bse_fe, rtol=1e-4)
