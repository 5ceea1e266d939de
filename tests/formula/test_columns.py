"""Names and values against plain patsy."""

import numpy as np
import pandas as pd
import patsy
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from mixedrec import MixedrecError
from mixedrec.formula import (
    build_design,
    build_dummy_design,
    dummy_matrix,
    linear_constraint,
    reference_grid,
    treatment_matrix,
)

VARIABLES = [
    *["x", "f", "o", "flag", "C(k)", "C(f, Sum)", "C(k, Poly)", "C(k, Helmert)", "C(f, Treatment('b'))"],
    *["np.log(z)", "center(x)", "standardize(z)", "bs(x, df=4)", "cr(z, df=3)", "I(x > 0)", "I(k ** 2)"],
    *["C(f, levels=['c', 'a', 'b'])", "C(o, [[1], [3]])", "C(k, Treatment(-1))", "center(center(x) ** 2)"],
]
terms = st.lists(st.sampled_from(VARIABLES), min_size=1, max_size=3, unique=True)
sides = st.builds(
    lambda start, parts: " + ".join([start, *(join.join(term) for join, term in parts)]),
    st.sampled_from(["1", "0"]),
    st.lists(st.tuples(st.sampled_from([":", "*"]), terms), min_size=1, max_size=3),
)


@settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(side=sides)
def test_any_formula_matches_patsy(data, side):
    expected = patsy.dmatrix(side, data)
    design = build_design(f"y ~ {side} + (1 | g)", data)
    fixed = design.spec.fixed
    assert fixed.names == expected.design_info.column_names
    assert fixed.term_slices == dict(expected.design_info.term_name_slices)
    assert_allclose(design.rows.x, expected, atol=1e-12)
    assert_allclose(fixed.matrix(data.iloc[7:8]), expected[7:8], atol=1e-12)
    assert_allclose(patsy.build_design_matrices([fixed.design_info], data)[0], expected, atol=1e-12)

    dummies = build_dummy_design(f"y ~ {side}", data)
    rebuilt = np.zeros((len(data), fixed.width + 1))
    rebuilt[:, dummies.layout.dense_columns] = dummies.rows.x
    for block, z in zip(dummies.layout.blocks, dummies.rows.z, strict=True):
        rebuilt[np.arange(len(data))[:, None], block.columns[z.codes]] = 1 if z.values is None else z.values
    assert_allclose(rebuilt[:, :-1], expected, atol=1e-12)
    assert_allclose(dummies.to_sparse().toarray(), expected, atol=1e-12)


def test_transforms_learn_from_kept_rows_only(data):
    data.loc[:29, ["y", "x"]] = [np.nan, 1000.0]
    design = build_design("y ~ center(x) + (1 | g)", data)
    assert design.rows.x[:, 1].mean() == pytest.approx(0, abs=1e-12)
    assert design.spec.stateful
    assert not build_design("y ~ np.log(z) + (1 | g)", data).spec.stateful


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "float32"])
def test_arithmetic_does_not_overflow(data, dtype):
    data["v"] = (data.k * 40).astype(dtype)
    x = build_design("y ~ 0 + I(v ** 12) + I(50 - v) + (1 | g)", data).rows.x
    assert_allclose(x, np.c_[(data.k * 40.0) ** 12, 50 - data.k * 40])


def many_ids(n=400_000):
    ids = np.arange(n) // 2
    return pd.DataFrame({"y": np.sin(np.arange(n)), "user": ids, "g": ids % 7})


@pytest.mark.parametrize("side", ["C(user) + (1 | g)", "C(user, Sum) + (1 | g)", "(C(user) | g)"])
def test_an_id_column_too_wide_for_memory_is_refused(side):
    with pytest.raises(MixedrecError, match=r"C\(user.*GiB.*\(1 \| user\)"):
        build_design(f"y ~ {side}", many_ids())


def test_many_dummies_stay_sparse():
    design = build_dummy_design("y ~ C(user, Treatment(5))", many_ids())
    (block,) = design.layout.blocks
    assert design.rows.x.shape == (400_000, 1)
    assert block.columns[4:7, 0].tolist() == [5, -1, 6]
    assert design.spec.fixed.names[6] == "C(user, Treatment(5))[T.6]"


def test_new_rows_of_a_dummy_design(data):
    layout = build_dummy_design("y ~ 0 + user", data).layout
    new = pd.DataFrame({"user": ["u1", "nobody", None]})
    with pytest.raises(MixedrecError, match="nobody"):
        layout.encode(new)
    (z,) = layout.encode(new, allow_unseen=True).z
    assert z.codes.tolist() == [1, -1, -1]
    assert np.isnan(z.values[:, 0]).tolist() == [False, False, True]


def test_least_squares_refuses_bars_and_numeric_ids(data):
    with pytest.raises(MixedrecError, match="no random terms"):
        build_dummy_design("y ~ (1 | user)", data)
    for frame in (data, data.assign(item=data.item.where(data.index > 0))):
        with pytest.raises(MixedrecError, match=r"C\(item\).*I\(item\)"):
            build_dummy_design("y ~ item", frame)
    assert build_dummy_design("y ~ I(item) + k", data).spec.fixed.width == 3


def test_dummy_matrix_is_patsys(data):
    pd.testing.assert_frame_equal(
        dummy_matrix(data, "user"), patsy.dmatrix("0 + C(user)", data, return_type="dataframe")
    )


def test_reference_grid(data):
    data["two"] = data.flag * 5
    design = build_design("y ~ C(f, Sum) * np.log(z) + C(k) + two + (x | g)", data)
    grid = reference_grid(design)
    assert set(grid.factors) == {"f", "k"}
    assert len(grid.frame) == 3 * 3 * 2
    assert grid.frame.f.tolist()[:4] == ["a", "b", "c", "a"]
    assert_allclose(grid.frame.z, data.z.mean())
    info = patsy.dmatrix("C(f, Sum) * np.log(z) + C(k) + two", data).design_info
    assert_allclose(grid.x, patsy.build_design_matrices([info], grid.frame)[0])
    assert len(reference_grid(design, at={"z": [1, 2], "k": "2", "two": 0}).frame) == 6
    assert reference_grid(build_design("y ~ (1 | g)", data)).x.tolist() == [[1.0]]
    for at, message in [({"x": 1}, "not a column of the fixed part"), ({"f": "q"}, "'q'")]:
        with pytest.raises(MixedrecError, match=message):
            reference_grid(design, at=at)


def test_treatment_matrix_ignores_contrasts(data):
    design = build_design("y ~ C(f, Sum) * C(k, Poly) + x + (1 | g)", data)
    assert_array_equal(treatment_matrix(design), patsy.dmatrix("f * C(k) + x", data))
    assert [term.categorical for term in design.spec.fixed.terms] == [
        (),
        (True,),
        (True,),
        (True, True),
        (False,),
    ]


def test_linear_constraint():
    matrix, values = linear_constraint("f[T.b] = x, 2 * x = 3", ["Intercept", "f[T.b]", "x"])
    assert matrix.tolist() == [[0, 1, -1], [0, 0, 2]]
    assert values.tolist() == [0, 3]
    with pytest.raises(MixedrecError, match="Intercept"):
        linear_constraint("nothing = 0", ["Intercept"])
