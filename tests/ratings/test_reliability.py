import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mixedrec as mr

F = "rating ~ 1 + (1 | user) + (1 | item)"
# Shrout and Fleiss (1979): six targets, four judges.
SCORES = np.array([[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]])
TABLE = pd.DataFrame({"item": np.arange(24) // 4, "user": np.arange(24) % 4, "rating": SCORES.ravel()})


@pytest.mark.parametrize("model", [mr.mixedlm, mr.moments])
def test_shrout_and_fleiss(model):
    found = mr.reliability(model(F, TABLE).fit(), target="item", rater="user")
    assert list(found.table.icc.round(2)) == [0.17, 0.29, 0.71, 0.44, 0.62, 0.91]
    n, k = SCORES.shape
    between, judges = k * SCORES.mean(1).var(ddof=1), n * SCORES.mean(0).var(ddof=1)
    error = (SCORES.var() * n * k - (n - 1) * between - (k - 1) * judges) / 15
    ratio, rho = between / error / stats.f.ppf([0.975, 0.025], 5, 15), found.table.icc["ICC(2,1)"]
    limits = found.table[["lower", "upper"]]
    np.testing.assert_allclose(limits.loc["ICC(3,1)"], (ratio - 1) / (ratio + k - 1), rtol=1e-4)
    np.testing.assert_allclose(limits.loc["ICC(3,k)"], 1 - 1 / ratio, rtol=1e-4)
    ratio = between / SCORES.var(1, ddof=1).mean() / stats.f.ppf([0.975, 0.025], 5, 18)
    np.testing.assert_allclose(limits.loc["ICC(1,k)"], np.maximum(1 - 1 / ratio, 0), rtol=1e-4)
    a, b = k * rho * judges / error, n * (1 + (k - 1) * rho) - k * rho
    f = stats.f.ppf([0.975, 0.025], 5, 15 * (a + b) ** 2 / (5 * a**2 + b**2))
    expected = n * (between - f * error) / (f * (k * judges + (k * n - k - n) * error) + n * between)
    np.testing.assert_allclose(limits.loc["ICC(2,1)"], expected, rtol=1e-3)
    assert (found.raters_needed(0.8), found.raters_needed(0.8, "consistency")) == (10, 2)


def test_incomplete_designs():
    data = mr.simulate(users=12, items=40, ratings=160)
    fit = mr.mixedlm(F, data).fit()
    shares = pd.crosstab(data.item, data.user, normalize="index").to_numpy()
    q = np.square(shares[:, None] - shares).sum() / (2 * len(shares) * (len(shares) - 1))
    (r,), (t,) = (np.ravel(c) for c in fit.record.covariances)
    k, found = stats.hmean(fit.effects("item").n), mr.reliability(fit).table.icc
    assert found["ICC(3,k)"] == pytest.approx(t / (t + q * r + fit.scale / k))
    assert found["ICC(2,k)"] == pytest.approx(t / (t + (r + fit.scale) / k))


def test_one_factor_and_slopes(data):
    assert list(mr.reliability(mr.mixedlm("rating ~ (1 | item)", TABLE).fit()).table.icc.round(2)) == [
        0.17,
        0.44,
    ]
    with pytest.raises(mr.MixedrecError, match="slope"):
        mr.reliability(mr.mixedlm("rating ~ (x | user) + (1 | item)", data).fit())


def icc(formula, data, model=mr.mixedlm, **roles):
    return mr.reliability(model(formula, data).fit(), **roles).table.icc


@pytest.mark.parametrize(
    ("target", "rater"),
    [
        ("subject", "rater"),
        ("student", "judge"),
        ("essay", "CoderID"),
        ("user", "peer_reviewer"),
        ("x1", "Examiner"),
        ("movieId", "who"),
        ("wine", "participant"),
        ("thing", "customer"),
    ],
)
def test_names_settle_the_roles_in_either_order(target, rater):
    data = TABLE.rename(columns={"item": target, "user": rater})
    for first, second in ((target, rater), (rater, target)):
        found = mr.reliability(mr.mixedlm(f"rating ~ (1 | {first}) + (1 | {second})", data).fit())
        assert (found.target, found.rater, round(found.table.icc["ICC(2,1)"], 2)) == (target, rater, 0.29)
        assert set(found.table.target) == {target}
        assert f"of {target} as rated by {rater}" in repr(found)


@pytest.mark.parametrize(
    ("a", "b"), [("a", "b"), ("student", "item"), ("patient", "nurse"), ("judge", "coder")]
)
def test_other_names_need_a_target(a, b):
    fit = mr.mixedlm(f"rating ~ (1 | {a}) + (1 | {b})", TABLE.set_axis([a, b, "rating"], axis=1)).fit()
    with pytest.raises(mr.MixedrecError, match="target="):
        mr.reliability(fit)
    for role in ({"target": a}, {"rater": b}):
        assert round(mr.reliability(fit, **role).table.icc["ICC(2,1)"], 2) == 0.29


def test_a_table_of_subjects_and_raters():
    found = mr.reliability(TABLE.set_axis(["Subject", "Judge", "Score"], axis=1))
    assert (found.target, round(found.table.icc["ICC(2,1)"], 2)) == ("Subject", 0.29)


def test_a_factor_that_holds_the_targets_is_not_their_rater():
    fit = mr.mixedlm("rating ~ (1 | school) + (1 | item)", TABLE.assign(school=TABLE.item % 2)).fit()
    assert mr.reliability(fit).rater is None


@pytest.mark.parametrize(
    "more", ["", "+ C(criterion)", "+ (1 | criterion)", "+ (1 | rater:essay)", "+ (1 | essay:criterion)"]
)
def test_marks_on_several_criteria_are_as_reliable_as_their_totals(more):
    rng = np.random.default_rng(0)
    essay, rater, criterion = np.indices((30, 3, 4)).reshape(3, -1)
    mark = 2 * rng.normal(size=30)[essay] + rater + rng.normal(size=(30, 3))[essay, rater] + criterion
    data = pd.DataFrame({"essay": essay, "rater": rater, "criterion": criterion})
    data["mark"] = mark + rng.normal(size=360)
    totals = data.groupby(["essay", "rater"]).mark.sum().unstack().to_numpy()
    between, raters = 3 * totals.mean(1).var(ddof=1), 30 * totals.mean(0).var(ddof=1)
    error = (totals.var() * 90 - 29 * between - 2 * raters) / 58
    found = mr.reliability(mr.mixedlm(f"mark ~ (1 | essay) + (1 | rater) {more}", data).fit())
    assert found.k == pytest.approx(3)
    expected = [(between - error) / (between + (raters - error) / 30), 1 - error / between]
    np.testing.assert_allclose(found.table.icc[["ICC(2,k)", "ICC(3,k)"]], expected, rtol=1e-4)
    nested = icc("mark ~ (1 | essay/rater)", data)
    casks = data.rename(columns={"essay": "batch", "rater": "cask"})
    pd.testing.assert_series_equal(icc("mark ~ (1 | batch/cask)", casks, target="batch"), nested)
    assert dict(nested) == pytest.approx(dict(found.table.icc[["ICC(1,1)", "ICC(1,k)"]]), rel=1e-4)


@pytest.mark.parametrize("rater", ["user", "judge", "nurse"])
def test_fixed_raters_give_consistency(rater):
    fit = mr.mixedlm(f"rating ~ C({rater}) + (1 | item)", TABLE.rename(columns={"user": rater})).fit()
    found, both = mr.reliability(fit), mr.reliability(mr.mixedlm(F, TABLE).fit())
    pd.testing.assert_frame_equal(found.table, both.table.loc[["ICC(3,1)", "ICC(3,k)"]], rtol=1e-4)
    assert (found.rater, found.raters_needed()) == (rater, 2)


def test_raters_as_a_number_are_refused():
    with pytest.raises(mr.MixedrecError, match=r"C\(judge\)"):
        icc("rating ~ judge + (1 | item)", TABLE.rename(columns={"user": "judge"}))


@pytest.mark.parametrize("model", [mr.moments, mr.mixedlm])
def test_perfect_agreement(model):
    same = TABLE.assign(rating=TABLE.item**2)
    for data in (same, same.drop([0, 5, 6])):
        found = mr.reliability(model(F, data).fit())
        assert (found.table[["icc", "lower", "upper"]] == 1).all(axis=None)
        assert found.raters_needed(0.99) == 1
        assert (mr.reliability(data).table.icc == 1).all()


def test_perfect_consistency():
    shifted = TABLE.eval("rating = item**2 + user")
    found, t, r = icc(F, shifted, mr.moments), np.arange(6) ** 2, np.arange(4)
    assert found["ICC(3,1)"] == pytest.approx(1)
    assert found["ICC(2,1)"] == pytest.approx(t.var(ddof=1) / (t.var(ddof=1) + r.var(ddof=1)), rel=1e-3)


@pytest.mark.parametrize(
    ("columns", "roles"),
    [
        ("student judge score", ("judge", "student")),
        ("essay_id coder grade", ("coder", "essay_id")),
        ("participant movie rating n_raters marker", ("participant", "movie")),
    ],
)
def test_a_files_columns_get_the_same_roles(columns, roles):
    assert mr.data.find_roles(columns.split())[:2] == roles
