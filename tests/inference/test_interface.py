"""The results' methods agree with each other, keep statsmodels' types, and refuse by name."""

import subprocess
import sys

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.regression.mixed_linear_model import MixedLMParams

import mixedrec as mr
from mixedrec.inference.refits import Simulator
from tests.reference import stored


def fit_of(name, formula=None, **options):
    case = stored.inference(name)
    return mr.mixedlm(formula or case["formula"], case["frame"]).fit(**options)


@pytest.mark.parametrize("ddf", [None, "kenward-roger", "normal"])
def test_one_contrast_has_one_p(ddf):
    fit, name = fit_of("crossed"), "cond[T.hard]"
    p = fit.coef_table(ddf).loc[name, "p"]
    others = [
        fit.t_test(f"{name} = 0", ddf=ddf).pvalue,
        fit.t_test([0, 1], ddf=ddf).pvalue,
        fit.t_test(np.eye(len(fit.params))[1], ddf=ddf).pvalue,
        fit.f_test([[0, 1], [0, 2]], ddf=ddf).pvalue,
        fit.wald_test(name, ddf=ddf).pvalue,
        fit.wald_test_terms(ddf=ddf).table.loc["cond", "pvalue"],
        fit.t_test_pairwise("cond", ddf=ddf).result_frame["pvalue-hs"].item(),
        fit.anova(ddf).loc["cond", "p"],
        fit.marginal_means("cond", ddf=ddf).pairs()["p"].item(),
    ]
    assert_allclose(others, p, rtol=1e-9)
    assert f"{p:.4f}" in str(fit.summary(ddf=ddf))
    assert_allclose(fit.conf_int(ddf=ddf)[:2], fit.coef_table(ddf)[["lower", "upper"]])
    assert_allclose(fit.t_test(np.eye(2), ddf=ddf).conf_int(), fit.coef_table(ddf)[["lower", "upper"]])


def test_hypotheses_with_values_and_about_variances():
    fit = fit_of("slopes")
    days = fit.coef_table().loc["Days"]
    assert fit.pvalues["Days"] == days["p"]
    assert fit.t_test(f"Days = {days['upper']}").pvalue == pytest.approx(0.05)
    assert fit.f_test(([0, 1], days["lower"])).pvalue == pytest.approx(0.05)
    z = fit.params["Days Var"] / fit.bse["Days Var"]
    assert fit.wald_test("Days Var = 0").pvalue == pytest.approx(2 * stats.norm.sf(z))
    assert fit.pvalues["Days Var"] == pytest.approx(2 * stats.norm.sf(z))


def test_normal_tests_follow_use_t():
    fit = fit_of("slopes", use_t=False)
    assert_allclose(fit.pvalues, 2 * stats.norm.sf(abs(fit.params / fit.bse)))
    assert fit.wald_test("Days = 0").distribution == "chi2"
    assert "P>|z|" in str(fit.summary())


def test_empty_cells_keep_their_terms_and_mark_their_pairs():
    fit = fit_of("empty_cell")
    assert fit.wald_test_terms().table.loc["a:b", "pvalue"] == pytest.approx(
        fit.anova().loc["a:b", "p"], rel=0.01
    )
    pairs = fit.t_test_pairwise("a").result_frame
    assert pairs.loc["q-p", "coef"] == pytest.approx(fit.fe_params["a[T.q]"])
    assert fit.marginal_means("a:b").table["estimable"].sum() == 5


def test_tests_outlive_the_rows():
    fit = fit_of("crossed")
    expected = fit_of("crossed")
    fit.remove_data()
    assert str(fit.summary()) == str(expected.summary())
    assert fit.coef_table().equals(expected.coef_table())
    assert fit.pvalues.equals(expected.pvalues)
    assert fit.f_test(np.eye(2)).pvalue == expected.f_test(np.eye(2)).pvalue
    with pytest.raises(mr.MixedrecError, match="remove_data"):
        fit.profile_ci()


def test_constrained_fits_have_statsmodels_tests_only():
    data = stored.inference("slopes")["frame"]
    free = MixedLMParams.from_components(np.ones(2), np.eye(2))
    arguments = {"formula": "Reaction ~ Days", "data": data, "groups": "Subject", "re_formula": "Days"}
    fit, stock = (kind.from_formula(**arguments).fit(free=free) for kind in (mr.MixedLM, sm.MixedLM))
    assert_allclose(fit.pvalues, stock.pvalues, rtol=1e-4)
    assert list(fit.summary().tables[1].index) == list(stock.params.index)
    for call in (fit.profile_ci, fit.bootstrap, lambda: fit.coef_table("kenward-roger")):
        with pytest.raises(mr.MixedrecError, match="free="):
            call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.t_test(np.eye(3)), "should have 2 columns"),
        (lambda fit: fit.t_test(np.eye(6)), "should have 2 columns"),
        (lambda fit: fit.t_test("nothing = 0"), "coefficients are"),
        (lambda fit: fit.f_test("Intercept = 0, Intercept = 1"), "contradict"),
        (lambda fit: fit.coef_table("residual"), "ddf must be"),
        (lambda fit: fit.conf_int(95), "alpha"),
        (lambda fit: fit.model.fit(reml=False).anova("kenward-roger"), "REML"),
        (lambda fit: fit.marginal_means("subj"), "not a column of the fixed part"),
        (lambda fit: fit.marginal_means("cond").pairs("scheffe"), "adjust must be"),
        (lambda fit: fit.profile_ci(which="sd"), "sigma"),
        (lambda fit: fit.bootstrap(0), "positive integer"),
        (lambda fit: fit.summary(xname_fe=["one"]), "length 2"),
        (lambda fit: mr.anova(fit), "two or more"),
        (lambda fit: mr.anova(fit, fit_of("tiny")), "different rows"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(mr.MixedrecError, match=message):
        call(fit_of("crossed"))


def test_variances_at_zero_have_no_standard_error():
    fit = fit_of("singular")
    table = fit.variance_table()
    assert (table["se"].isna() == (table["variance"] == 0)).all()
    assert fit.bse_re.isna().sum() == 1


def test_summary_shows_crossed_factors_and_keeps_names_as_text():
    data = stored.inference("crossed")["frame"]
    data = data.assign(cond=data["cond"].map({"easy": "0", "hard": "<b>50% & up_"}), y=data["y"] * 1e-9)
    data.loc[data.index[0], "y"] = np.nan
    fit = mr.mixedlm("y ~ cond + (cond | subj) + (1 | item)", data).fit()
    summary = fit.summary(title="<i>")
    assert summary.tables[2].loc[["subj", "item"], "Levels"].tolist() == ["14", "12"]
    assert float(summary.tables[2].loc["Residual", "Variance"]) == pytest.approx(fit.scale, rel=1e-3, abs=0)
    assert "1 row was dropped" in str(summary)
    page = summary._repr_html_()
    assert "&lt;b&gt;50% &amp; up_" in page
    assert "<b>" not in page
    assert "<i>" not in page
    assert r"\textless{}b\textgreater{}50\% \& up\_" in summary.as_latex()


def test_moments_summary_shows_the_negative_variance():
    case = stored.lme4("dyestuff2")
    table = mr.moments(case["formula"], case["frame"]).fit().summary().tables[2]
    assert table.loc["Batch", "Variance"] == "0"
    assert float(table.loc["Batch", "Untruncated"]) < 0


def test_anova_chooses_the_likelihood_and_the_null_distribution():
    def compare(small, large):
        return mr.anova(*(fit_of("crossed", f"y ~ {side}") for side in (small, large)))

    table = compare("cond + (1 | subj) + (1 | item)", "cond + (cond | subj) + (1 | item)")
    assert table.attrs["method"] == "REML"
    assert table["p"].iloc[1] == pytest.approx(stats.chi2.sf(table["chisq"].iloc[1], [1, 2]).mean())
    assert compare("1 + (1 | subj)", "cond + (1 | subj)").attrs["method"] == "ML"
    assert compare("1 + (1 | item)", "cond + (cond | subj)")["p"].isna().all()
    assert compare("cond + (1 | subj)", "1 + (cond | subj)")["p"].isna().all()
    assert mr.anova(fit_of("singular", "y ~ a + x + (1 | g)"), fit_of("singular"))["p"].iloc[1] == 1


def test_bootstrap_draws_are_refits_with_the_right_spread():
    fit = fit_of("growth")
    boot = fit.bootstrap(400, seed=1)
    assert list(boot.draws) == list(fit.profile_ci().index)
    assert_allclose(boot.bse[fit.fe_params.index], fit.bse_fe, rtol=0.12)
    assert (boot.draws["sigma"] ** 2).mean() == pytest.approx(fit.scale, rel=0.04)
    assert (boot.conf_int().loc[fit.fe_params.index, "lower"] < fit.fe_params).all()
    assert boot.draws[:5].equals(fit.bootstrap(nrep=5, rng=1).draws)
    assert not boot.draws[:5].equals(fit.bootstrap(5, seed=2).draws)


def test_failed_refits_are_counted(monkeypatch):
    response = Simulator.response
    monkeypatch.setattr(Simulator, "response", lambda self, i: response(self, i) * (np.nan if i == 2 else 1))
    with pytest.warns(mr.MixedrecWarning, match="1 of 6"):
        boot = fit_of("tiny").bootstrap(6)
    assert boot.n_failed == 1
    assert boot.draws.loc[2].isna().all()
    assert boot.conf_int().notna().all(axis=None)


def test_workers_give_the_same_draws_from_a_script_without_a_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import mixedrec as mr\n"
        "fit = mr.mixedlm('rating ~ 1 + (1 | user) + (1 | item)', mr.simulate(20, 15, 200)).fit()\n"
        "print(abs(fit.bootstrap(40, n_jobs=2).draws - fit.bootstrap(40, n_jobs=1).draws).max(axis=None))\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert float(done.stdout) < 1e-10


def test_limits_of_a_variance_stop_at_zero():
    fit = mr.mixedlm("rating ~ (1 | user) + (1 | item)", mr.simulate(users=30, items=4, ratings=100)).fit()
    wald = fit.params - 1.959964 * fit.bse
    assert wald["item Var"] < 0
    assert_allclose(fit.conf_int()[0][1:], wald[1:].clip(lower=0), atol=1e-6)
