import copy
import io
import json
import pickle

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from mixedrec import MixedrecError
from mixedrec.formula import Spec, build_design, design_from_arrays

pytestmark = pytest.mark.filterwarnings("ignore::mixedrec.MixedrecWarning")

ENV = {"knots": [-0.5, 0.5], "degree": 2, "numpy": np, "log1p": np.log1p, "mine": patsy.Sum(0)}


def through_files(spec):
    state, arrays = spec.to_state()
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **arrays)
    file.seek(0)
    return Spec.from_state(json.loads(json.dumps(state, allow_nan=False)), dict(np.load(file)))


def assert_encodes_alike(spec, design):
    rows = spec.encode(design.frame.iloc[5:25], response=True)
    expected = design.spec.encode(design.frame.iloc[5:25], response=True)
    assert (spec.fixed.names, spec.factors) == (design.spec.fixed.names, design.spec.factors)
    assert_array_equal(rows.y, expected.y)
    assert_array_equal(rows.x, expected.x)
    for ours, theirs in zip(rows.z, expected.z, strict=True):
        if sparse.issparse(ours):
            assert_array_equal(ours.toarray(), theirs.toarray())
        else:
            assert_array_equal(ours.codes, theirs.codes)
            assert_array_equal(ours.values, theirs.values)
    for ours, theirs in zip(spec.random, design.spec.random, strict=True):
        pd.testing.assert_index_equal(ours.levels, theirs.levels)


@pytest.mark.parametrize(
    "side",
    [
        "C(f, Sum) * C(k, Poly) + C(o, mine) + flag + C(item, Treatment(7))",
        "center(x) + standardize(z) + scale(np.log(z), ddof=1)",
        "bs(x, knots=knots, degree=degree) + cr(z, df=4, constraints='center') + cc(z, df=3)",
        "te(cr(x, df=3), cc(z, df=3), constraints='center')",
        "I(x ** degree / 2 ** 3) + numpy.sin(2 * np.pi * z) + log1p(z) + np.where(f == 'a', x, 0)",
        "C(k % 2, Sum) + I((x > 0).astype(int)) + f.isin(['a']) + pd.cut(x, [-np.inf, 0, np.inf])",
        "(center(x) + f || item) + (1 | o/f) + (1 | np.round(z))",
    ],
)
def test_a_restored_spec_encodes_identically(data, side):
    vc = {"a": "0 + C(item)", "b": "0 + x + z", "c": "f"}
    design = build_design(f"log(z) ~ {side} + (1 | user)", data, groups="g", vc_formula=vc, env=ENV)
    design.spec.fixed.design_info  # noqa: B018  once cached, it must not get in the way
    restored = through_files(design.spec)
    copies = [pickle.loads(pickle.dumps(own)) for own in (design.spec, restored)]
    for spec in (restored, through_files(restored), copy.deepcopy(design).spec, *copies):
        assert_encodes_alike(spec, design)
    assert_array_equal(pickle.loads(pickle.dumps(design)).rows.x, design.rows.x)


DAYS = pd.date_range("2020-01-01", periods=2)


@pytest.mark.parametrize(
    "ids",
    [
        ["007", "7"],
        [1.5, 2.0],
        [True, False],
        [2**63 + 1, 5],
        [7, "a"],
        DAYS,
        DAYS.date,
        DAYS.tz_localize("Europe/Oslo"),
        DAYS.to_period("D"),
        DAYS - DAYS[0],
    ],
)
def test_level_types_are_preserved(data, ids):
    design = build_design("y ~ C(id) + (1 | id)", data.assign(id=pd.Index(ids).repeat(60)))
    assert_encodes_alike(through_files(design.spec), design)


def test_array_models_and_size(data):
    design = design_from_arrays(data.y, data[["x", "z"]], data.g, data[["x"]])
    assert_encodes_alike(through_files(design.spec), design)
    _, arrays = build_design("y ~ bs(x, df=4) + center(z) + (1 | g)", data).spec.to_state()
    assert max(array.size for array in arrays.values()) < 20


@pytest.mark.parametrize(
    ("term", "part"), [("double(x)", r"double\(\)"), ("x.map(abs)", "map"), ("log(x)", r"log\(\)")]
)
def test_what_could_not_be_restored_is_not_saved(data, term, part):
    env = {"double": lambda x: 2 * x, "log": lambda x: x}
    with pytest.raises(MixedrecError, match=f"cannot be saved.*uses .*{part}"):
        build_design(f"y ~ {term} + (1 | g)", data, env=env).spec.to_state()


def with_code(data, code):
    state, arrays = build_design("y ~ I(x + 1) + (1 | g)", data).spec.to_state()
    state["fixed"]["variables"][0]["expression"].update(code=code, columns=["x", "f"])
    return Spec.from_state(state, arrays)


@pytest.mark.parametrize(
    "code",
    [
        "print(1)",
        "Q('x').__class__",
        "Q('x').to_csv()",
        "np.load('a')",
        "np.random.random(3)",
        "Q('x')[0]",
        "(lambda: 1)()",
        "[v for v in Q('x')]",
        "f'{1}'",
        "9 ** 9 ** 9",
        "'a' * 3",
        "[0] * 3",
        "1 << 3",
        "np.log(Q('x'), Q('x'))",
        "Q('other')",
        "I(print)",
        "Q('x').astype('U9')",
        "np.log(*[1])",
    ],
)
def test_other_code_in_a_file_is_refused(data, code):
    with pytest.raises(MixedrecError, match="a saved model may not"):
        with_code(data, code)


def test_text_columns_are_never_repeated(data):
    with pytest.raises(MixedrecError, match="Cannot evaluate"):
        with_code(data, "Q('f') * 3 == 'aaa'").encode(data)


def test_damage_is_reported(data):
    state, arrays = build_design("y ~ C(k, Sum) + (1 | g)", data).spec.to_state()
    short = {name: array[:-1] if array.ndim == 2 else array for name, array in arrays.items()}
    for broken in [({}, arrays), (state, {}), (state | {"random": [3]}, arrays), (state, short)]:
        with pytest.raises(MixedrecError, match="damaged"):
            Spec.from_state(*broken)
