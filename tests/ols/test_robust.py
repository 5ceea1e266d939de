import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.sandbox.regression.predstd import wls_prediction_std
from statsmodels.stats import diagnostic, outliers_influence, sandwich_covariance
from statsmodels.stats.anova import anova_lm

import mixedrec as mr

rng = np.random.default_rng(0)
DATA = pd.DataFrame({"x": rng.normal(size=60), "z": rng.normal(size=60), "w": rng.uniform(0.5, 2, 60)})
DATA = DATA.assign(k=rng.choice(list("abc"), 60), firm=np.arange(60) // 6, year=np.arange(60) % 6)
DATA["y"] = DATA.x + rng.normal(size=60) * (1 + abs(DATA.x))
F = "y ~ k + x"


@pytest.mark.parametrize("use_t", [None, True])
@pytest.mark.parametrize(
    ("cov_type", "options"),
    [
        ("HC3", None),
        ("cluster", {"groups": DATA.firm}),
        ("cluster", {"groups": DATA[["firm", "year"]].to_numpy()}),
        ("HAC", {"maxlags": 2}),
        ("hac-panel", {"maxlags": 2, "time": DATA.year.to_numpy()}),
        ("fixed scale", {"scale": 2.0}),
    ],
)
def test_robust_fits_match_statsmodels(cov_type, options, use_t, tmp_path):
    models = mr.ols(F, DATA, weights="w"), smf.wls(F, DATA, weights=DATA.w)
    ours, theirs = (model.fit(cov_type=cov_type, cov_kwds=options, use_t=use_t) for model in models)
    new = DATA[["x", "k"]][:4]
    for ask in [
        lambda fit: fit.predict(new),
        lambda fit: fit.get_prediction(DATA).se_mean,
        lambda fit: fit.cov_params(),
        lambda fit: fit.pvalues,
        lambda fit: fit.conf_int(),
        lambda fit: [fit.fvalue, fit.f_pvalue],
        lambda fit: fit.t_test("x = 1").pvalue,
        lambda fit: fit.wald_test_terms(scalar=True).table.pvalue.astype(float),
    ]:
        assert_allclose(ask(ours), ask(theirs), rtol=1e-7)
    assert f"{theirs.bse['x']:.3f}" in str(ours.summary()) and ours.model.formula == F
    ours.save(tmp_path / "model")
    for kept in (mr.load(tmp_path / "model"), pickle.loads(pickle.dumps(ours))):
        assert_allclose(kept.bse, theirs.bse)
        assert_allclose(kept.predict(new), theirs.predict(new))


def test_robust_effects_with_aliased_columns():
    fit = mr.ols(f"{F} + I(2 * x)", DATA).fit().get_robustcov_results("HC1")
    stock = smf.ols(F, DATA).fit(cov_type="HC1")
    assert_allclose(fit.bse, [*stock.bse, np.nan])
    levels = np.eye(3, 4) * [0, 1, 1, 0]
    assert_allclose(fit.effects("k").se, stock.t_test(levels - fit.effects("k").n @ levels / 60).sd)


@pytest.mark.parametrize("index", [np.arange(60), np.arange(60) % 30])
def test_clusters_follow_the_fitted_rows(index):
    data = DATA.assign(x=DATA.x.mask(DATA.index < 5), name="f" + DATA.firm.astype(str)).set_axis(index)
    groups = data.name[::-1] if data.index.is_unique else data.name
    fit = mr.ols(F, data).fit(cov_type="cluster", cov_kwds={"groups": groups})
    want = smf.ols(F, DATA[5:]).fit(cov_type="cluster", cov_kwds={"groups": DATA.firm[5:]})
    assert_allclose(fit.bse, want.bse)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov_kwds": {"groups": DATA.firm}}, "no use for 'groups'"),
        ({"cov_type": "HAC", "cov_kwds": {"maxlags": 1, "use_corection": True}}, "no use"),
        ({"cov_type": "cluster"}, "needs cov_kwds"),
        ({"cov_type": "cluster", "cov_kwds": {"groups": [1, 2]}}, "has 2 values"),
        ({"cov_type": "cluster", "cov_kwds": {"groups": DATA.firm.mask(DATA.x > 1)}}, "missing"),
        ({"cov_type": "HC9"}, "must be one of"),
        ({"method": "banana"}, "pinv"),
    ],
)
def test_no_option_is_ignored(options, message):
    with pytest.raises(mr.MixedrecError, match=message):
        mr.ols(F, DATA).fit(**options)


@pytest.mark.parametrize(
    "ask",
    [
        lambda fit, _: sandwich_covariance.cov_cluster(fit, DATA.firm),
        lambda fit, _: sandwich_covariance.cov_cluster_2groups(fit, DATA.firm, DATA.year)[0],
        lambda fit, _: sandwich_covariance.cov_hac(fit, nlags=2),
        lambda fit, _: sandwich_covariance.cov_white_simple(fit),
        lambda fit, ols: fit.compare_lm_test(ols("y ~ x", DATA).fit()._results),
        lambda fit, _: outliers_influence.OLSInfluence(fit).summary_frame(),
        lambda fit, _: outliers_influence.outlier_test(fit),
        lambda fit, _: outliers_influence.summary_table(fit)[1],
        lambda fit, _: outliers_influence.reset_ramsey(fit).pvalue,
        lambda fit, _: [
            diagnostic.linear_reset(fit, test_type=t).pvalue for t in ("fitted", "exog", "princomp")
        ],
        lambda fit, _: diagnostic.linear_rainbow(fit, order_by="x"),
        lambda fit, _: diagnostic.recursive_olsresiduals(fit, skip=20)[0],
        lambda fit, _: diagnostic.acorr_breusch_godfrey(fit, nlags=2),
        lambda fit, _: diagnostic.breaks_hansen(fit)[0],
        lambda fit, _: diagnostic.het_breuschpagan(fit.resid, fit.model.exog),
        lambda fit, _: wls_prediction_std(fit),
        lambda fit, _: anova_lm(fit, typ=2, robust="hc3"),
        lambda fit, ols: anova_lm(ols("y ~ x", DATA).fit(), fit),
        lambda fit, ols: diagnostic.compare_cox(fit, ols("y ~ z", DATA).fit()),
        lambda fit, ols: diagnostic.compare_j(fit, ols("y ~ z", DATA).fit()),
        lambda fit, ols: diagnostic.compare_encompassing(fit, ols("y ~ z", DATA).fit()),
    ],
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_statsmodels_functions_take_our_results(ask):
    ours, theirs = (np.asarray(ask(ols(F, DATA).fit(), ols), dtype=float) for ols in (mr.ols, smf.ols))
    assert_allclose(ours, theirs, rtol=1e-6, atol=1e-10)


def test_influence_allows_for_weights_and_aliases():
    fit = mr.ols("y ~ x + I(2 * x)", DATA, weights="w").fit()
    x = np.sqrt(DATA.w.to_numpy())[:, None] * np.column_stack([np.ones(60), DATA.x])
    hat = np.diag(x @ np.linalg.pinv(x))
    cook = DATA.w * fit.resid**2 * hat / (2 * fit.scale * (1 - hat) ** 2)
    assert_allclose(fit.get_influence().cooks_distance[0], cook)


def test_summaries_keep_text_as_text():
    data = DATA.assign(k=DATA.k.map({"a": "0", "b": "<i>x</i>", "c": r"\zzbad"}))
    fit = mr.ols("y ~ k + C(k)", data).fit()
    named = {"title": r"<i>\zzbad", "yname": r"<i>\zzbad"}
    for shown in (fit.summary(**named), fit.summary().tables[1], fit.summary2(**named)):
        page, paper = shown._repr_html_(), shown._repr_latex_()
        assert "<i>" not in page and "&lt;i&gt;x" in page and f"{fit.params.iloc[0]:.4f}" in page
        assert r"\zzbad" not in paper and r"\textbackslash{}zzbad" in paper
    assert r"k[T.\zzbad]" in str(fit.summary())


def test_diagnostics_that_would_be_wrong_are_refused():
    weighted, aliased = mr.ols("y ~ x", DATA, weights="w").fit(), mr.ols("y ~ x + I(2 * x)", DATA).fit()
    for fit in (weighted, aliased):
        with pytest.raises(mr.MixedrecError, match="OLSInfluence"):
            outliers_influence.OLSInfluence(fit)
    with pytest.raises(mr.MixedrecError, match="linear_reset"):
        diagnostic.linear_reset(weighted)
    expected = diagnostic.linear_reset(smf.ols("y ~ x", DATA).fit()).pvalue
    assert diagnostic.linear_reset(aliased).pvalue == pytest.approx(expected)
