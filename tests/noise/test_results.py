"""Predictions, saving, the bootstrap and refusals follow the noise."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mixedrec as mr
from tests.noise.common import F, ratings

DATA = ratings(slope=0.3)
NEW = DATA.head(40).assign(user=lambda d: d.user.where(d.index % 4 > 0, -1))


@pytest.fixture(scope="module", params=["~ x + kind", "~ (1 | user)", "~ x + (1 | user)"])
def fit(request):
    return mr.mixedlm(F, DATA, noise=request.param, weights="w").fit()


def test_a_saved_model_gives_the_same_intervals(fit, tmp_path):
    fit.save(tmp_path / "model")
    loaded = mr.load(tmp_path / "model")
    for random in (True, False):
        frames = (own.get_prediction(NEW, random=random).summary_frame() for own in (fit, loaded))
        pd.testing.assert_frame_equal(*frames)
    pd.testing.assert_frame_equal(fit.noise_table(), loaded.noise_table())
    assert "Log noise SD" in str(loaded.summary())
    assert f"Log noise SD, Intercept | {fit.noise_params.iloc[0]:.3f}" in mr.table([loaded])


def test_the_bootstrap_has_the_spread_of_the_standard_errors(fit):
    draws = fit.bootstrap(40, n_jobs=1).draws
    names, table = ["noise " + name for name in fit.noise_params.index], fit.noise_table()
    assert (abs(draws[names].mean().to_numpy() - table["estimate"]) < 0.7 * table["se"]).all()
    assert_allclose(draws[names].std(), table["se"], rtol=0.4)


def test_a_new_rater_gets_the_noise_of_the_population():
    fit = mr.mixedlm(F, DATA, noise="~ (1 | user)").fit()
    sds = fit.noise_effects()["sd"]
    new = pd.DataFrame({"x": 0.0, "item": 0, "user": [sds.idxmin(), -1, sds.idxmax()]})
    calm, unseen, noisy = fit.get_prediction(new).var_resid
    assert calm < unseen < noisy
    assert_allclose(unseen, fit.scale, rtol=0.15)


def test_rows_without_a_noise_column_are_dropped():
    gaps = DATA.assign(kind=DATA.kind.where(DATA.index >= 10))
    fit = mr.mixedlm(F, gaps, noise="kind").fit()
    assert fit.n_dropped == 10
    assert_allclose(fit.llf, mr.mixedlm(F, DATA[10:], noise="~ kind").fit().llf)
    limits = fit.get_prediction(gaps.head(11)).summary_frame()
    assert limits["obs_ci_lower"].isna().sum() == 10 and limits["mean_ci_lower"].notna().all()


@pytest.mark.parametrize(
    ("noise", "message"),
    [
        ("y ~ x", "without a response"),
        (True, "without a response"),
        ("~ 0 + kind", "needs its intercept"),
        ("~ (x | user)", "one random term"),
        ("~ (1 | user) + (1 | item)", "one random term"),
        ("~ (1 | kind)", r"Add \(1 \| kind\)"),
        ("~ x + I(2 * x)", "combination of earlier"),
        ("~ np.abs(y)", "cannot use the response"),
        ("~ offset(w)", "weights="),
        ("~ knid", "knid"),
    ],
)
def test_bad_formulas_are_refused(noise, message):
    with pytest.raises(mr.MixedrecError, match=message):
        mr.mixedlm(F, DATA.assign(y=np.abs(DATA.y)), noise=noise)


@pytest.mark.parametrize(
    "call",
    [
        lambda fit: fit.profile_ci(),
        lambda fit: fit.coef_table("kenward-roger"),
        lambda fit: fit.hessv,
        lambda fit: fit.random_effects_cov,
        lambda fit: fit.model.loglike(fit.params),
        lambda fit: fit.model.fit(solver="statsmodels"),
        lambda fit: mr.anova(fit, fit) if "|" in fit.spec.noise.formula else fit.noise_effects("item"),
    ],
)
def test_what_cannot_follow_the_noise_is_refused(fit, call):
    with pytest.raises(mr.MixedrecError, match="noise="):
        call(fit)


def test_other_estimators_refuse_noise():
    for build in (mr.moments, partial(mr.glmm, family="binomial")):
        with pytest.raises(mr.MixedrecError, match="noise="):
            build(F, DATA, noise="~ x")
    dask = pytest.importorskip("dask.dataframe")
    with pytest.raises(mr.MixedrecError, match="noise="):
        mr.mixedlm(F, dask.from_pandas(DATA, 2), noise="~ x")
