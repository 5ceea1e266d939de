"""groups, re_formula and vc_formula against stock statsmodels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from statsmodels.regression.mixed_linear_model import MixedLM, VCSpec

from mixedrec import MixedrecError, MixedrecWarning
from mixedrec.formula import build_design, design_from_arrays
from mixedrec.solver.rows import Membership

pytestmark = pytest.mark.filterwarnings("ignore::mixedrec.MixedrecWarning")


def dense(z, factor):
    if not isinstance(z, Membership):
        return z.toarray()
    return (z.codes[:, None] == np.arange(len(factor.levels))) * (1 if z.values is None else z.values)


@pytest.mark.parametrize("groups", ["g", np.ones(120)])
@pytest.mark.parametrize(
    "component",
    [
        "0 + C(item)",
        "0 + user",
        "0 + x",
        "1",
        "0 + x + z",
        "x",
        "C(item)",
        "0 + f:x",
        "0 + center(x)",
        "0 + C(k):f",
        "o",
        "0 + C(f, Sum)",
    ],
)
def test_components_match_statsmodels(data, groups, component):
    options = {"groups": groups, "vc_formula": {"v": component}}
    stock = MixedLM.from_formula("y ~ x", data, **options)
    design = build_design("y ~ x", data, **options)
    (factor,) = design.spec.random
    z, labels = dense(design.rows.z[0], factor), np.array(factor.column_labels())
    assert design.groups.levels.tolist() == stock.group_labels
    for code, (matrix, names) in enumerate(
        zip(stock.exog_vc.mats[0], stock.exog_vc.colnames[0], strict=True)
    ):
        rows, own = design.groups.codes == code, factor.group_codes == code
        used = np.isin(names, labels[own])
        assert not matrix[:, ~used].any()
        assert labels[own].tolist() == np.array(names)[used].tolist()
        assert_allclose(z[rows][:, own], matrix[:, used], atol=1e-12)
        assert not z[rows][:, ~own].any()
    assert_allclose(dense(factor.encode(design.frame.iloc[::-3]), factor), z[::-3], atol=1e-12)


@pytest.mark.parametrize("component", ["0 + C(item)", "0 + x + z", "C(item)"])
def test_an_unseen_group_has_no_effects(data, component):
    (factor,) = build_design("y ~ x", data, groups="g", vc_formula={"v": component}).spec.random
    assert not dense(factor.encode(data.assign(g=99)), factor).any()


def test_crossed_components_are_plain_memberships(data):
    bars = build_design("y ~ (1 | item) + (1 | user)", data)
    design = build_design("y ~ 1", data, vc_formula={"user": "0 + user", "item": "0 + C(item)"})
    for ours, theirs in zip(design.spec.random, bars.spec.random, strict=True):
        assert (ours.name, ours.by, ours.names) == (theirs.name, theirs.by, ("Intercept",))
        assert ours.levels.equals(theirs.levels)
    assert design.rows.z[1].values is None
    assert_array_equal(design.rows.z[1].codes, bars.rows.z[1].codes)


def test_recurring_levels_warn_with_the_crossed_spelling(data, recwarn):
    build_design(
        "y ~ 1", data.assign(item=data.item + 100 * data.g), groups="g", vc_formula={"v": "0 + C(item)"}
    )
    assert not recwarn
    with pytest.warns(MixedrecWarning, match=r"\(1 \| g\) \+ \(1 \| item\)") as caught:
        build_design("y ~ 1", data, groups="g", vc_formula={"v": "0 + C(item)"})
    assert caught[0].filename == __file__


def test_order_and_default_intercept(data):
    def parts(formula, **options):
        return [(own.name, own.kind) for own in build_design(formula, data, **options).spec.random]

    assert parts("y ~ x", groups=data.g) == [("Group", "re")]
    assert parts("y ~ (x | g)", groups="g") == [("g", "bar")]
    assert parts("y ~ (1 | user)", groups="g") == [("g", "re"), ("user", "bar")]
    everything = parts("y ~ (1 | user)", groups="g", re_formula="~x", vc_formula={"b": "0 + z", "a": "0 + f"})
    assert everything == [("g", "re"), ("user", "bar"), ("a", "vc"), ("b", "vc")]
    assert build_design("y ~ x", data, groups=data.g).spec.random[0].by == ("g",)
    with pytest.raises(MixedrecError, match="both called 'g'"):
        parts("y ~ (1 | g)", vc_formula={"g": "0 + x"})


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_arrays_give_the_rows_of_the_formula(data, convert):
    options = {"groups": "g", "re_formula": "x", "vc_formula": {"a": "0 + C(k)", "b": "0 + x + z"}}
    stock = MixedLM.from_formula("y ~ z", data, **options)
    vc = VCSpec(
        stock.exog_vc.names, stock.exog_vc.colnames, [list(map(convert, m)) for m in stock.exog_vc.mats]
    )
    data.loc[data.g == 2, "y"] = np.nan
    expected = build_design("y ~ z", data, **options)
    design = design_from_arrays(data.y.to_numpy(), stock.exog, stock.groups, stock.exog_re, vc)
    assert (design.spec.fixed.names, design.n_dropped) == (["const", "x1"], 15)
    assert_array_equal(design.rows.y, expected.rows.y)
    assert_array_equal(design.rows.x, expected.rows.x)
    assert_array_equal(design.rows.z[0].values, expected.rows.z[0].values)
    for i in (1, 2):
        ours, theirs = design.spec.random[i], expected.spec.random[i]
        assert type(design.rows.z[i]) is type(expected.rows.z[i])
        assert_array_equal(dense(design.rows.z[i], ours), dense(expected.rows.z[i], theirs))
        assert ours.column_labels() == theirs.column_labels()
        assert_array_equal(ours.group_codes, theirs.group_codes)
    assert_array_equal(design.spec.encode(stock.exog[:3], random=False).x, stock.exog[:3])


def test_array_defaults_and_refusals(data):
    design = design_from_arrays(data.y, data[["x", "z"]], data.user)
    assert (design.spec.response, design.spec.fixed.names) == ("y", ["x", "z"])
    assert design.rows.z[0].values is None
    by_group = {"v": {g: rows[["x", "z"]].to_numpy() for g, rows in data.groupby("g")}}
    assert design_from_arrays(data.y, data.x, data.g, exog_vc=by_group).rows.z[0].shape == (120, 16)
    with pytest.raises(MixedrecError, match="one matrix for each"):
        design_from_arrays(data.y, data.x, data.g, exog_vc=VCSpec(["v"], [[["a"]]], [[np.ones((3, 1))]]))
    with pytest.raises(MixedrecError, match="groups has 5 values"):
        design_from_arrays(data.y, data.x, data.g[:5])
