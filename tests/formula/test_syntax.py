import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from mixedrec import MixedrecError
from mixedrec.formula import build_design, caller_env, parse, ratings_formula


@pytest.mark.parametrize(
    ("side", "fixed", "factors"),
    [
        ("(1 | g)", ["Intercept"], {"g": (1,)}),
        ("(1|g) - 1 + x", ["x"], {"g": (1,)}),
        ("0 + ((x | g))", [], {"g": (2,)}),
        ("x +\n (f || g)", ["Intercept", "x"], {"g": (1, 1, 1)}),
        ("(1 | g) + (1 | item) + (0 + x + z | g)", ["Intercept"], {"g": (1, 2), "item": (1,)}),
        ("(1 | g/f/k)", ["Intercept"], {"k:f:g": (1,), "f:g": (1,), "g": (1,)}),
        ("(1 | g:f) + (x - 1 | f:g)", ["Intercept"], {"g:f": (1, 1)}),
        ("I(flag | (f == '|')) + (1 | g)", ["Intercept", "I(flag | (f == '|'))[T.True]"], {"g": (1,)}),
    ],
)
def test_bar_terms(data, side, fixed, factors):
    spec = build_design(f"y ~ {side}", data).spec
    assert spec.fixed.names == fixed
    assert [(factor.name, factor.terms) for factor in spec.factors] == list(factors.items())


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + 1 | g", "own brackets"),
        ("y ~ x * (1 | g)", "own brackets"),
        ("y ~ (x + (1 | g))", "own brackets"),
        ("y ~ x + I(1 | g) + (1 | f)", "stand alone"),
        ("y ~ x (1 | g)", "own brackets"),
        ("y ~ x", "no random term"),
        ("y ~ x - (1 | g)", "only be added"),
        ("y ~ (1 | g + f)", "a term each"),
        ("y ~ (1 | )", "Cannot read"),
        ("y ~ (0 | g)", "no effects"),
        ("y ~ (1 | g", "brackets"),
        ("y ~ (1 | g) +", "missing at the end"),
        ("x + (1 | g)", "one '~'"),
        ("y - x ~ (1 | g)", r"I\(y - x\)"),
        ("y ~ x:offset(z) + (1 | g)", "only be added"),
        ("y ~ . + (1 | g)", "name each term"),
        ("y ~ k^2 + (1 | g)", r"write I\(k \*\* 2\)"),
        ("y ~ id + (1 | g)", "no column 'id'"),
        ("y ~ np.log(nope) + (1 | g)", "no column 'nope'"),
        ("y ~ (1 | no.such)", "no column 'no.such'"),
        ("y ~ nope(x, 2) + (1 | g)", "not a known function"),
        ("y ~ x-z + (1 | g)", r"Q\('x-z'\)"),
        ("y ~ np.log(k - 1) + (1 | g)", r"np.log\(k - 1\) has non-finite"),
        ("log(x) ~ (1 | g)", r"log\(x\) has non-finite"),
        ("f ~ (1 | g)", "response f must be numeric, but row 0"),
        ("y ~ C(f, Treatment('q')) + (1 | g)", "reference level 'q'"),
    ],
)
def test_refusals(data, formula, message):
    with pytest.raises(MixedrecError, match=message):
        build_design(formula, data.assign(**{"x-z": 1.0}))


def test_odd_names(data):
    odd = data.rename(
        columns={"y": "a.b", "x": "C", "z": "class", "k": "Q", "g": "User ID", "item": "item.id"}
    )
    odd["Intercept"] = data.x**2
    formula = "a.b ~ C + C(Q) + np.log(class) + Intercept + (class | `User ID`) + (1 | item.id)"
    design = build_design(formula, odd, env={"C": 3, "Q": 4})
    plain = build_design("y ~ x + C(k) + np.log(z) + I(x ** 2) + (z | g) + (1 | item)", data)
    assert_allclose(design.rows.x, plain.rows.x)
    assert_array_equal(design.rows.z[0].values, plain.rows.z[0].values)
    assert [factor.name for factor in design.spec.random] == ["User ID", "item.id"]
    assert len(set(design.spec.fixed.names)) == 6
    assert parse(formula).grouping_columns == ("User ID", "item.id")
    assert set(parse(formula).variables) == set(design.frame)


def test_variables_without_data():
    parsed = parse("log(y) ~ C(f, Sum) + bs(x, df=4) + I(np.pi * z) + d.astype(int) + (1 | a/b)")
    assert set(parsed.variables) == {"y", "f", "x", "z", "d", "a", "b"}


headers = st.text("ab1 '\"`\\|~()+-:/.#\n\té", max_size=6) | st.sampled_from(
    ["C", "Q", "I", "np", "Intercept", "None", "lambda", "exit()", "Q('a')", "0", "1"]
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(headers, min_size=3, max_size=3, unique=True))
def test_any_header_is_only_a_name(names):
    frame = pd.DataFrame(dict(zip(names, [[1.0, 2.0, 4.0], [1, 1, 2], [5, 6, 7]], strict=True)))
    formula = ratings_formula(*names)
    design = build_design(formula, frame)
    assert parse(formula).variables == tuple(names)
    assert [design.spec.response, *(factor.name for factor in design.spec.random)] == names
    assert design.rows.y.tolist() == [1, 2, 4]
    assert [factor.n_levels for factor in design.spec.factors] == [2, 3]


def test_callers_variables(data):
    def fit(formula, eval_env=None):
        return build_design(formula, data, env=caller_env(eval_env))

    power, outside = 2, np.arange(120.0)
    data.loc[0, "y"] = np.nan
    design = fit("y ~ 0 + I(x ** power) + outside + (1 | g)")
    assert_allclose(design.rows.x, np.c_[data.x**power, outside][1:])
    with pytest.raises(MixedrecError, match="no column 'power'"):
        fit("y ~ I(x ** power) + (1 | g)", eval_env=-1)
