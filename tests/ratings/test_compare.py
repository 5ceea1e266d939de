from dataclasses import replace

import numpy as np
import pytest

import mixedrec as mr
from mixedrec.estimators.mixed import model
from mixedrec.ratings import checks, describe, diagnose

F = "rating ~ 1 + (1 | user) + (1 | item)"


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (F, {}),
        ("rating ~ (1 | item)", {}),
        ("rating ~ x + genre + (1 | user) + (1 | item)", {"weights": "w"}),
        ("rating ~ 1", {"vc_formula": {"user": "0 + C(user)", "item": "0 + C(item)"}}),
        ("Q('my stars') ~ (1 | Q('User ID')) + (1 | item)", {}),
        ("rating ~ x + (x | user)", {}),
        ("rating ~ x + (x | user) + (1 | item)", {}),
        ("rating ~ (1 | genre/item)", {}),
        ("w ~ (1 | user) + (1 | item)", {}),
    ],
)
def test_checks_pass(data, formula, options):
    data = data.assign(**{"my stars": data.rating, "User ID": data.user.astype(str)})
    result = mr.compare(formula, data, folds=3, **options)
    assert len(result.checks) == 8 and result.checks.passed.all(), result.checks
    assert result.estimates.loc["var(Residual)", "reml"] == result.reml.scale
    assert (result.moments is None) == ("(x |" in formula) == result.comparisons.empty
    assert {"mean", "ml", "reml"} <= set(result.holdout.index)
    np.testing.assert_allclose(np.diag(result.corner), result.corner["1/n"])
    assert describe(result.reml).n_rows == len(diagnose(result.reml).residuals) == len(data)


def failures(data, spoil=lambda result: None):
    result = mr.compare(F, data)
    spoil(result)
    return list(np.flatnonzero(~result.checks.passed))


def test_wrong_dummies_fail(data, monkeypatch):
    real = checks.dummy_matrix
    monkeypatch.setattr(checks, "dummy_matrix", lambda *given: real(*given) + 1e-3)
    assert failures(data) == [0, 1, 3]


def test_wrong_moments_fail(data):
    assert failures(data, lambda result: result.moments.record.effects[0].__imul__(1.0001)) == [2, 3]


def test_wrong_least_squares_fails(data, monkeypatch):
    real = checks.ols
    monkeypatch.setattr(checks, "ols", lambda f, d, **kw: real(f, d.assign(y=d.y + 1e-5), **kw))
    assert failures(data) == [2]


def test_wrong_likelihood_fails(data, monkeypatch):
    real = model.fit_gaussian
    monkeypatch.setattr(model, "fit_gaussian", lambda *a, **k: replace(e := real(*a, **k), llf=e.llf + 1e-4))
    assert failures(data) == [4, 6]


def test_stopping_short_fails(data, monkeypatch):
    from mixedrec.solver.likelihood.criterion import Criterion
    from mixedrec.solver.likelihood.estimates import estimates_at

    def short(problem, reml, **options):
        point = Criterion(problem, reml)(real(problem, reml=reml).relative * 1.1)
        return estimates_at(point, point.deviance, 0.0, "exact", True, 1)

    real = model.fit_gaussian
    monkeypatch.setattr(model, "fit_gaussian", short)
    assert failures(data) == [5, 7]


def test_description(data):
    apart = data.assign(item=data.item + 100 * (data.user <= 10)).iloc[np.r_[:320, 0, 0]]
    found = describe(mr.mixedlm(F, apart).fit())
    assert (found.n_pairs, found.n_repeated, found.n_components) == (320, 2, 2)
    assert found.largest_component == pytest.approx((apart.user > 10).mean())


def test_selection_is_found_only_where_it_is():
    data = mr.simulate(300, 300, 9000)
    assert not describe(mr.mixedlm(F, data).fit()).selection.dependent.any()
    good = data.groupby("item", observed=True).rating.transform("mean") > data.rating.mean()
    picky = data[good | (data.user.cat.codes % 2 == 0)]
    assert describe(mr.mixedlm(F, picky).fit()).selection.dependent["user"]


def test_diagnostics():
    found = diagnose(mr.mixedlm(F, mr.simulate(500, 500, 5000)).fit())
    assert found.effects["item"].std() == pytest.approx(1, abs=0.05) and not found.discrete
    assert abs(found.ratings.observed - found.ratings.simulated).max() < 0.02
    rounded = diagnose(mr.mixedlm(F, mr.simulate(bounds=(1, 5))).fit(), sample=1000)
    assert list(rounded.ratings.index) == [1, 2, 3, 4, 5] and len(rounded.residuals) == 1000
