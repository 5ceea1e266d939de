import json
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mixedrec import MixedrecError
from mixedrec.formula import Spec, build_design, linear_constraint

R = json.loads(Path(__file__).with_name("r_columns.json").read_text())


@pytest.mark.parametrize("term", R["columns"])
def test_columns_are_those_of_r(term):
    design = build_design(f"z ~ {term} + (1 | f)", R["old"])
    assert_allclose(design.rows.x, R["columns"][term][:12], atol=1e-8)
    for spec in design.spec, Spec.from_state(*design.spec.to_state()):
        assert_allclose(spec.encode(R["new"]).x, R["columns"][term][12:], atol=1e-8)


@pytest.mark.parametrize(
    ("term", "ours"),
    [
        ("as.numeric(f)", "'as.numeric' is not .*astype"),
        ("cut(x, 3)", "pd.cut"),
        ("s(x)", r"ns\(x, 4\)"),
        ("I(k %in% c(1, 2))", "isin"),
        ("I(!is.na(x))", "notna"),
        ("ordered(k)", "Poly"),
        ("interaction(f, k)", "a:b"),
        ("factor(k, labels=c('a', 'b', 'c'))", "rename levels"),
        ("poly(k, 3)", "less than the number"),
        ("poly(x, z)", "one variable"),
        ("ifelse(k == 1 | k == 2, 1, 0)", "brackets around"),
        ("I(k > 1 & flag)", "brackets around"),
        ("I(flag & k > 1)", "brackets around"),
        ("vs(f, k)", "after the bar"),
    ],
)
def test_other_functions_get_our_spelling(data, term, ours):
    with pytest.raises(MixedrecError, match=ours):
        build_design(f"y ~ {term} + (1 | g)", data)


@pytest.mark.parametrize(
    "term",
    [
        "I(scale(x, center=TRUE, scale=FALSE) / sd(x))",
        "scale(x, ddof=1)",
        "I((x - mean(x, na.rm=T)) / sd(x))",
    ],
)
def test_scaling(data, term):
    spec = Spec.from_state(*build_design(f"y ~ 0 + {term} + (1 | g)", data).spec.to_state())
    assert_allclose(spec.encode(data[:3]).x[:, 0], (data.x[:3] - data.x.mean()) / data.x.std(ddof=1))


def test_the_callers_names_come_first(data):
    design = build_design("y ~ 0 + factor(x) + pi + (1 | g)", data.assign(pi=data.z), env={"factor": abs})
    assert_allclose(design.rows.x, pd.concat([data.x.abs(), data.z], axis=1))


def test_listed_levels_order_a_response(data):
    spec = build_design("factor(f, c('c', 'a', 'b')) ~ (1 | g)", data, response="ordinal").spec
    assert_array_equal(Spec.from_state(*spec.to_state()).new_response({"f": list("abc")}), [2, 3, 1])


def test_hypotheses_take_interactions_in_any_order():
    names = ["x", "a[T.1:2]", "a[T.1:2]:x", "a[T.1:2]:x:xx", "I(x ** 2)"]
    matrix, values = linear_constraint("x:a[T.1:2] = 2 * x, xx:x:a[T.1:2] - I(x^2) = 1", names)
    assert_array_equal(matrix, [[-2, 0, 1, 0, 0], [0, 0, 0, 1, -1]])
    assert_array_equal(values, [0, 1])
    with pytest.raises(MixedrecError, match="Cannot read"):
        linear_constraint("xx:x", names)
