"""A model with an offset is the model of the response less the offset, with the offset added back."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mixedrec as mr
from mixedrec.ratings import diagnose

RANDOM, DUMMIES = "x + g + (1 | user) + (1 | item)", "x + g + C(user) + C(item)"
ESTIMATORS = [(mr.mixedlm, RANDOM), (mr.moments, RANDOM), (mr.ols, DUMMIES)]
DATA = mr.simulate(users=25, items=15, ratings=220)
RNG = np.random.default_rng(0)
DATA = DATA.assign(x=RNG.normal(size=220), o=RNG.normal(5, 2, 220), g=RNG.choice(list("abc"), 220))
DATA = DATA.assign(y=DATA.rating + DATA.o, w=RNG.uniform(0.5, 2, 220))
FREE = {"bounds": (None, None)}


def both(estimator=mr.mixedlm, terms=RANDOM, **options):
    formulas = f"y ~ {terms} + offset(o)", f"rating ~ {terms}"
    return [estimator(formula, DATA, weights="w").fit(**options) for formula in formulas]


@pytest.mark.parametrize(("estimator", "terms"), ESTIMATORS)
def test_predictions(estimator, terms, tmp_path):
    fit, plain = both(estimator, terms)
    new = DATA[:9].assign(o=np.arange(9.0))
    fit.save(tmp_path / "model")
    assert_allclose(fit.fe_params, plain.fe_params, atol=1e-7)
    assert_allclose(fit.resid, plain.resid, atol=1e-7)
    assert_allclose(fit.predict(), plain.predict() + DATA.o)
    for model in (fit, mr.load(tmp_path / "model")):
        assert_allclose(model.predict(new), plain.predict(new) + new.o)
        found, expected = (mr.recommend(own, DATA, **FREE) for own in (model, plain))
        assert_allclose(found.score, expected.score + DATA.o.mean())
    for rows, offset in ((new, new.o), (None, DATA.o)):
        found, expected = (own.get_prediction(rows).summary_frame() for own in (fit, plain))
        assert_allclose(found.obs_ci_lower, expected.obs_ci_lower + offset, atol=1e-6)


def test_least_squares_statistics():
    fit, plain = both(mr.ols, DUMMIES, cov_type="HC1")
    for name in ("bse", "rsquared", "llf", "fvalue"):
        assert_allclose(getattr(fit, name), getattr(plain, name))
    with pytest.raises(mr.MixedrecError, match="offset"):
        fit.predict(fit.model.exog, transform=False)


def test_inference():
    fit, plain = both()
    found, expected = fit.marginal_means("g"), plain.marginal_means("g")
    assert_allclose(found.table.lower, expected.table.lower + DATA.o.mean())
    assert_allclose(found.pairs().p, expected.pairs().p, atol=1e-7)
    assert_allclose(fit.marginal_means("g", at={"o": 0}).table.estimate, expected.table.estimate)
    assert_allclose(fit.bootstrap(3).draws, plain.bootstrap(3).draws, atol=1e-4)
    assert_allclose(mr.reliability(fit).table.icc, mr.reliability(plain).table.icc, atol=1e-6)
    assert_allclose(*(diagnose(own).residuals.standardised for own in (fit, plain)), atol=1e-6)


def test_statsmodels_solver():
    fit, plain = both(terms="x + (1 | user)", solver="statsmodels")
    assert_allclose([*fit.params, fit.llf], [*plain.params, plain.llf], rtol=1e-4)
    assert_allclose(fit.score_obsv, plain.score_obsv, atol=1e-3)


def test_anova_tests_an_offset_only_against_a_model_that_contains_it():
    terms = "offset(o)", "o", "x"
    fixed, free, other = (mr.mixedlm(f"y ~ {own} + (1 | user)", DATA).fit(reml=False) for own in terms)
    assert mr.anova(fixed, free).chisq.iloc[1] == pytest.approx(2 * (free.llf - fixed.llf))
    assert np.isnan(mr.anova(fixed, other).p.iloc[1])


def test_leaderboard_and_fold_in(tmp_path):
    fit, plain = both()
    new = DATA[:6].assign(item=999)
    fit.save(tmp_path / "model")
    folded = mr.fold_in(mr.load(tmp_path / "model"), new), mr.fold_in(plain, new)
    for pair in ((fit, plain), folded):
        found, expected = (mr.leaderboard(own, "item", None, **FREE) for own in pair)
        assert_allclose(found.score, expected.score + np.average(DATA.o, weights=DATA.w))


def test_comparison():
    found, expected = (
        mr.compare(f, DATA, **FREE) for f in (f"y ~ {RANDOM} + offset(o)", f"rating ~ {RANDOM}")
    )
    assert found.checks.passed.all()
    assert_allclose(found.holdout.rmse.drop("mean"), expected.holdout.rmse.drop("mean"), rtol=1e-6)
