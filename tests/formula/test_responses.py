import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mixedrec import MixedrecError
from mixedrec.formula import Spec, build_design, build_dummy_design, reference_grid


def reloaded(spec):
    state, arrays = spec.to_state()
    return Spec.from_state(json.loads(json.dumps(state)), arrays)


def built(left, data, response, **options):
    """Build a design, and check that its saved Spec encodes the same rows."""
    design = build_design(f"{left} ~ x + (1 | g)", data, response=response, **options)
    spec = reloaded(design.spec)
    assert spec.response_coding == design.spec.response_coding
    again = spec.encode(data, response=True, drop=True)
    for name in ("y", "trials", "weights"):
        assert_array_equal(getattr(again, name), getattr(design.rows, name))
    return design


def test_offsets_add_up(data):
    data.loc[3, "z"] = np.nan
    want = np.log(data.z) + data.k
    design = build_design("y ~ offset(log(z)) + f + offset(k) + (1 | g)", data)
    assert design.n_dropped == 1 and design.spec.fixed.width == 3
    assert_allclose(design.rows.offset, want.dropna())
    assert_allclose(reloaded(design.spec).encode(data).offset, want)
    assert_allclose(build_dummy_design("y ~ f + offset(log(z) + k)", data).rows.offset, want.dropna())
    assert_allclose(reference_grid(design).offset, [want.mean()] * 3)
    assert_allclose(reference_grid(design, {"z": 1, "k": 2}).offset, [2] * 3)
    with pytest.raises(MixedrecError, match=r"offset\(log\(k - 1\)\) has non-finite"):
        build_design("y ~ offset(log(k - 1)) + (1 | g)", data)


@pytest.mark.parametrize(
    ("other", "event"),
    [(0, 1), (1, 2), (-1.0, 1.0), (False, True), ("a", "b"), ("Wrong", "Correct"), ("not ill", "ill")],
)
def test_two_labels(data, other, event):
    design = built("r", data.assign(r=np.where(data.flag, event, other)), "binomial")
    assert design.spec.response_coding.event == event
    assert_array_equal(design.rows.y, data.flag)


@pytest.mark.parametrize("left", ["k >= 2", "I(k >= 2)", "k - 2 > -1"])
def test_comparisons(data, left):
    assert_array_equal(built(left, data, "binomial").rows.y, data.k >= 2)


def test_trials(data):
    data = data.assign(n=data.g, s=data.g // 2, share=data.g // 2 / data.g)
    tried = data[data.n > 0]
    for design in built("cbind(s, n - s)", data, "binomial"), built("share", data, "binomial", weights="n"):
        assert design.n_dropped == 0 and design.rows.weights is None
        assert_allclose(design.rows.y, tried.share)
        assert_array_equal(design.rows.trials, tried.n)


def test_ordered_categories(data):
    assert_array_equal(built("I(k / 2)", data, "ordinal").rows.y, data.k / 2)
    data["r"] = pd.Categorical(data.f, ["c", "never", "a", "b"], ordered=True)
    design = built("r", data, "ordinal")
    assert design.spec.response_coding.unused == ("never",)
    assert_array_equal(design.rows.y, data.f.map({"c": 1, "a": 2, "b": 3}))
    assert_array_equal(design.spec.new_response({"r": ["b", None]}), [3, np.nan])
    with pytest.raises(MixedrecError, match="is 'never' in row 0"):
        design.spec.new_response({"r": ["never"]})
    names = build_design("r ~ 0 + o + (1 | g)", data, response="ordinal").spec.fixed.names
    assert names == ["Intercept", "o[T.hi]"]


@pytest.mark.parametrize(
    ("left", "response", "weights", "message"),
    [
        ("k", "binomial", None, "k must have two values, but has 1, 2, 3"),
        ("I(k / 4)", "binomial", None, "trials as weights="),
        ("I(k / 7)", "binomial", "k", "whole number of successes"),
        ("z", "binomial", "k", "from 0 to 1"),
        ("cbind(k, -k)", "binomial", None, "failures in .* has -"),
        ("cbind(z, k)", "binomial", None, "successes in .* whole"),
        ("cbind(k, k)", "number", None, "mr.glmm"),
        ("cbind(k, k)", "ordinal", None, "binomial"),
        ("f", "ordinal", None, "ordered=True"),
        ("y", "ordinal", None, "over 100"),
        ("z", "count", None, "z must be whole"),
        ("I(k - 2)", "count", None, "has -1"),
    ],
)
def test_refusals(data, left, response, weights, message):
    with pytest.raises(MixedrecError, match=message):
        build_design(f"{left} ~ (1 | g)", data, response=response, weights=weights)
