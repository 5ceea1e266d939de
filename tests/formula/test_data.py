"""Which rows are kept, awkward column types, and new rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mixedrec import MixedrecError
from mixedrec.formula import build_design

F = "y ~ x + f + flag + C(k) + (x | g) + (1 | user)"


def assert_same(left, right):
    assert_array_equal(left.y, right.y)
    assert_array_equal(left.x, right.x)
    for ours, theirs in zip(left.z, right.z, strict=True):
        assert_array_equal(ours.codes, theirs.codes)
        assert_array_equal(ours.values, theirs.values)


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow", "category"])
def test_nullable_and_categorical_columns(data, backend):
    names = ["y", "x", "f", "flag", "k", "g", "user"]
    if backend == "category":
        odd = data.astype(dict.fromkeys(names[2:], "category"))
        odd["f"] = odd.f.cat.set_categories(["unused", "a", "b", "c"])
    else:
        odd = data.convert_dtypes(dtype_backend=backend)
    for row, name in enumerate(names):
        odd.loc[row, name] = None
    design, clean = build_design(F, odd), build_design(F, data.iloc[7:])
    assert design.n_dropped == 7
    assert design.spec.fixed.names == clean.spec.fixed.names
    assert_same(design.rows, clean.rows)
    assert_same(design.spec.encode(odd, response=True)[7:], clean.rows)


def test_containers_and_indexes(data):
    expected = build_design(F, data.iloc[1:]).rows
    data.loc[0, "x"] = np.nan
    nested = pd.MultiIndex.from_arrays([data.g, data.f], names=["p", "q"])
    for given in (data.to_dict("list"), data.to_records(), data.set_axis([0] * 120), data.set_axis(nested)):
        design = build_design(F, given)
        assert_same(design.rows, expected)
        assert design.kept.tolist() == list(range(1, 120))
        assert len(design.frame) == len(design.index) == 119


def test_nothing_is_copied_and_later_edits_do_not_reach_us(data):
    design = build_design("y ~ (1 | g)", data)
    assert np.shares_memory(design.rows.y, data.y.to_numpy())
    assert (design.kept, design.rows.z[0].values, design.rows.x.strides[0]) == (None, None, 0)
    before = data.y.iloc[0]
    data.loc[0, "y"] = 99.0
    assert design.rows.y[0] == design.frame.y.iloc[0] == before


def test_weights_and_subset(data):
    data["w"] = data.z
    data.loc[:2, ["w", "y"]] = [[0, np.inf], [0, np.nan], [np.nan, 1]]
    for weights, subset in [("w", data.index < 100), (data.w.to_numpy(), list(range(100)))]:
        design = build_design(F, data, weights=weights, subset=subset)
        assert (design.n_dropped, design.kept.tolist()) == (1, list(range(3, 100)))
        assert_array_equal(design.rows.weights, data.z[3:100])
    shuffled = (data.x > 0).iloc[::-1]
    assert_array_equal(build_design("x ~ (1 | g)", data, subset=shuffled).rows.y, data.x[data.x > 0])


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"x": np.nan}, {}, "^x is entirely missing, no rows left"),
        ({"x": np.inf}, {}, "^x has non-finite"),
        ({"y": -np.inf}, {}, "^y has non-finite"),
        ({"x": pd.Series([0.5, 1.5] * 60, dtype=object)}, {}, r"pd.to_numeric.*C\(x\)"),
        ({"y": "4"}, {}, "holds text"),
        ({"x": pd.Timestamp("2020")}, {}, "dates or times"),
        ({"x": [np.nan] + [1] * 119}, {"missing": "raise"}, "x has missing values, the first in row 0"),
        ({}, {"missing": "skip"}, "missing must be"),
        ({}, {"weights": "x"}, "not negative"),
        ({}, {"weights": np.zeros(120)}, "All weights are zero"),
        ({}, {"weights": [1, 2]}, "2 values"),
        ({}, {"weights": pd.Series(1.0, range(119, -1, -1))}, "another order"),
        ({}, {"subset": [500]}, "500"),
        ({}, {"subset": np.zeros(120, bool)}, "no rows"),
        ({}, {"re_formula": "x"}, "needs groups"),
    ],
)
def test_bad_data(data, change, options, message):
    with pytest.raises(MixedrecError, match=message):
        build_design(F, data.assign(**change), **options)


def test_a_formula_may_fill_its_own_gaps(data):
    data.loc[0, "x"] = np.nan
    design = build_design("y ~ x.fillna(7) + (1 | g)", data)
    assert (design.n_dropped, design.rows.x[0, 1]) == (0, 7)


def test_interactions_are_coded_by_tuple():
    frame = pd.DataFrame({"y": [1.0, 2, 3], "a": ["p:q", "p", "p"], "b": ["r", "q:r", "r"]})
    (factor,) = build_design("y ~ (1 | a:b)", frame).spec.random
    assert factor.levels.tolist() == [("p", "q:r"), ("p", "r"), ("p:q", "r")]
    new = {"a": ["p", "p:q", "p:q", None], "b": ["r", "q:r", "new", "r"]}
    assert factor.encode(new).codes.tolist() == [1, -1, -1, -1]


def test_new_rows(data):
    spec = build_design("y ~ bs(x, df=4) + f + (z | g)", data).spec
    new = pd.DataFrame({"x": [0, None, 0, 0], "z": 1, "f": ["a", "a", None, "b"], "g": ["7", 7.0, None, 99]})
    rows = spec.encode(new)
    assert rows.z[0].codes.tolist() == [7, 7, -1, -1]
    assert np.isnan(rows.x).all(axis=1).tolist() == [False, True, True, False]
    assert np.isnan(rows.y).all()
    assert_allclose(spec.encode({"x": 0, "z": 1, "f": "a", "g": 7}).x, rows.x[:1])
    assert_allclose(spec.encode(new.iloc[0]).x, rows.x[:1])
    assert spec.encode(new.iloc[:0]).x.shape == (0, 7)
    assert spec.encode(new[["x", "f"]], random=False).z == ()
    for bad, message in [
        (new.drop(columns="g"), "random=False"),
        (new.drop(columns="x"), "no column 'x'"),
        (new.assign(f="q"), "f is 'q'"),
        (new.assign(x=50), "upper_bound"),
    ]:
        with pytest.raises(MixedrecError, match=message):
            spec.encode(bad)


def test_new_rows_typed_by_hand(data):
    spec = build_design("y ~ flag + np.log(k) + (1 | g)", data).spec
    new = pd.DataFrame({"flag": [1, 0, 0], "k": pd.Series([1, 2, pd.NA], dtype=object)})
    assert_allclose(spec.encode(new, random=False).x, [[1, 1, 0], [1, 0, np.log(2)], [np.nan] * 3])


def test_new_rows_are_dropped_and_coded_as_the_fitted_ones(data):
    data.loc[50, "x"], data.loc[60, "z"] = np.nan, 0
    whole = build_design("y ~ x + f + C(k) + (1 | user) + (1 | g:f)", data, weights="z")
    assert_same(whole.spec.encode(data.iloc[40:], response=True, drop=True), whole.rows[40:])
    assert_array_equal(whole.spec.encode(data, response=True, drop=True).weights, whole.rows.weights)
    assert len(whole.spec.encode(data.iloc[:0], response=True, drop=True)) == 0
