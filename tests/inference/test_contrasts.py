"""Contrasts, trends, type II tests and effect sizes, against stored R output and closed forms."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import integrate, stats

import mixedrec as mr
from mixedrec.inference.adjustments import adjusted
from tests.reference import datasets, stored
from tests.reference.contrast_cases import CONTRASTS

GAUSSIAN = [name for name, case in CONTRASTS.items() if not case["family"]]


@cache
def fitted(name):
    case, data = CONTRASTS[name], datasets.load(CONTRASTS[name]["data"])
    if case["family"]:
        return mr.glmm(case["formula"], data, family=case["family"]).fit()
    return mr.mixedlm(case["formula"], data, weights=case["weights"]).fit()


def assert_matches(ours, theirs, name, rtol=1e-3):
    """Within 0.1%; of the standard error, for a value nearer to zero than that."""
    if CONTRASTS[name]["family"]:  # glmmTMB has Laplace's approximation, where ours is quadrature.
        rtol = 1e-2
    else:
        assert_allclose(ours["df"], theirs["df"], rtol=1e-3)
    for column in ("estimate", "se", "lower", "upper"):
        size = np.maximum(np.abs(theirs[column]), theirs["se"])
        assert (abs(ours[column].to_numpy() - theirs[column]) / size).max() < rtol, column
    if "p" in ours:
        assert_allclose(ours["p"], theirs["p"], rtol=2 * rtol, atol=rtol / 100)


@pytest.mark.parametrize("kind", ["means", "trends"])
@pytest.mark.parametrize("name", CONTRASTS)
def test_contrasts_match_emmeans(name, kind):
    case, fit, theirs = CONTRASTS[name], fitted(name), stored.read("contrasts")["cases"][name][kind]
    if kind == "means":
        means = fit.marginal_means(case["factor"])
    else:
        means = fit.marginal_trends(case["covariate"], by=case["factor"])
    assert_matches(means.table, theirs["table"], name)
    for method in ("pairwise", "poly", "control", "consecutive"):
        assert_matches(means.contrast(method), theirs[method], name)
    assert_matches(means.contrast({"mine": [0.5, 0.5, -1, 0][: len(means.table)]}), theirs["custom"], name)
    for adjust, table in theirs["adjusted"].items():
        assert_matches(means.pairs(adjust), table, name)
    assert_allclose(means.contrast("control")["p"], theirs["control_rounded"]["p"], atol=0.01)


@pytest.mark.parametrize("name", ["log_chicks", "binomial"])
def test_the_original_scale_matches_emmeans(name):
    theirs = stored.read("contrasts")["cases"][name]["response"]
    means = fitted(name).marginal_means(CONTRASTS[name]["factor"], scale="response")
    assert_matches(means.table, theirs["table"], name)
    assert_matches(means.pairs(), theirs["pairwise"], name)
    assert " / " in means.pairs().index[0] and means.contrast("poly").index[0] == "linear (link scale)"


@pytest.mark.parametrize("name", ["factorial", "binomial"])
def test_interactions_match_emmeans(name):
    theirs, factors = (
        stored.read("contrasts")["cases"][name],
        [CONTRASTS[name][k] for k in ("factor", "other")],
    )
    for means in (fitted(name).marginal_means(factors), fitted(name).marginal_means(*factors)):
        assert_matches(means.contrast("interaction"), theirs["interaction"], name)
    assert_matches(means.pairs(), theirs["within"], name)


@pytest.mark.parametrize("name", GAUSSIAN)
def test_type_two_matches_lmertest(name):
    theirs = stored.table(stored.read("contrasts")["cases"][name]["type2"])
    ours = fitted(name).anova(type=2).rename(lambda term: term.replace(" ", "").replace("**", "^"))
    assert_allclose(ours.loc[theirs.index], theirs, rtol=1e-3, atol=1e-7)


def test_a_generalized_type_two_test_is_the_gain_in_walds_statistic():
    fit = fitted("binomial")

    def wald(*terms):
        names = [n for n in fit.fe_params.index if ":".join(p.split("[")[0] for p in n.split(":")) in terms]
        return fit.fe_params[names] @ np.linalg.solve(
            fit.cov_params().loc[names, names], fit.fe_params[names]
        )

    expected = wald("urban", "livch:urban") - wald("livch:urban")
    assert fit.anova(type=2)["F"]["urban"] == pytest.approx(expected)


@pytest.mark.parametrize("k", [2, 5, 12, 70])
def test_the_multivariate_t_matches_dunnetts_integral(k):
    rng = np.random.default_rng(k)
    shared, t = rng.uniform(0.3, 0.9, k), rng.uniform(0.5, 5, k)
    own = np.sqrt(1 - shared**2)

    def tail(w):
        def outside(z):
            each = stats.norm.cdf((-w - shared * z) / own) + stats.norm.sf((w - shared * z) / own)
            return stats.norm.pdf(z) * (1 - np.prod(1 - each))

        return integrate.quad(outside, -9, 9)[0]

    tests = {"t": t, "df": np.full(k, np.inf), "p": 2 * stats.norm.sf(t)}
    p, multiple = adjusted(tests, np.column_stack([shared, np.diag(own)]), k + 1, "dunnett", 0.05)
    assert_allclose(p[:3], [tail(w) for w in t[:3]], rtol=0.02)
    assert tail(multiple[0]) == pytest.approx(0.05, rel=0.01)


@pytest.mark.parametrize("adjust", ["tukey", "mvt", "bonferroni", "sidak", "none"])
def test_a_limit_touches_zero_where_alpha_is_p(adjust):
    means = fitted("split_plot").marginal_means("Variety")
    p = means.pairs(adjust)["p"]
    row = means.pairs(adjust, alpha=p.min()).loc[p.idxmin()]
    assert min(abs(row["lower"]), abs(row["upper"])) < 1e-3 * row["se"]


@pytest.mark.parametrize("response", ["log2(weight)", "np.log10(weight)", "log(weight, 3)", "log1p(less)"])
def test_every_logarithm_gives_the_same_ratios(response):
    data = datasets.load("chickweight").assign(less=lambda frame: frame["weight"] - 1)
    fit = mr.mixedlm(f"{response} ~ Diet * Time + I(Time^2) + (1 | Chick)", data).fit()
    ours, natural = (own.marginal_means("Diet", scale="response") for own in (fit, fitted("log_chicks")))
    assert_allclose(ours.table["upper"] + ("less" in response), natural.table["upper"], rtol=1e-5)
    assert_allclose(ours.pairs().astype(float), natural.pairs().astype(float), rtol=1e-3, atol=1e-9)


def test_levels_can_be_named_and_spaced():
    fit = fitted("log_chicks")
    means = fit.marginal_means("Diet")
    first, _, third, _ = means.table.index
    named = means.contrast({"mine": {first: 1, third: -1}})["estimate"].item()
    assert named == pytest.approx(means.contrast("control", control=third)["estimate"].iloc[0])
    times = fit.marginal_means("Time", at={"Time": [0, 1, 5, 20]})
    assert abs(times.contrast("poly", scores=[0, 1, 5, 20])["estimate"]["cubic"]) < 1e-9
    with pytest.warns(mr.MixedrecWarning, match="equal steps"):
        times.contrast("poly")


def test_a_curve_has_its_own_slope_at_each_point():
    fit, (diet, *_) = fitted("log_chicks"), fitted("log_chicks").marginal_means("Diet").table.index
    slopes = fit.marginal_trends("Time", at={"Time": [0, 10, 21], "Diet": diet}).table["estimate"]
    square = fit.fe_params.filter(like="I(").item()
    assert_allclose(slopes, fit.fe_params["Time"] + 2 * square * slopes.index, rtol=1e-4)


def test_standardized_coefficients_are_those_of_rescaled_data():
    data = datasets.load("factorial")
    rescaled = data.assign(x=data["x"] / data["x"].std(), y=data["y"] / data["y"].std())
    expected = mr.mixedlm(CONTRASTS["factorial"]["formula"], rescaled).fit().coef_table().iloc[1:]
    ours = fitted("factorial").effect_sizes().loc["standardized"]
    assert_allclose(ours, expected[ours.columns], rtol=1e-4)
    assert mr.mixedlm("y ~ 1 + (1 | g)", data).fit().effect_sizes().empty
    assert list(fitted("binomial").effect_sizes().attrs["definitions"]) == ["standardized"]


def test_eta_squared_and_d_match_a_balanced_analysis_of_variance():
    data = datasets.load("machines")
    fit = mr.mixedlm("score ~ Machine + (1 | Worker)", data).fit()
    full, workers, machines = (
        smf.ols(f"score ~ {terms}", data).fit() for terms in ("Machine + Worker", "Worker", "Machine")
    )
    eta = fit.effect_sizes().loc["partial_eta_squared", "Machine"]
    assert eta["estimate"] == pytest.approx(1 - full.ssr / workers.ssr, rel=1e-5)
    ends = eta[["lower", "upper"]].to_numpy(float)
    tails = stats.ncf.sf(fit.anova()["F"].item(), 2, full.df_resid, full.df_resid * ends / (1 - ends))
    assert_allclose(tails, [0.025, 0.975], rtol=1e-3)
    # The total variance is a sum of two independent mean squares, on 5 and 46 df.
    parts = np.array([(machines.ssr - full.ssr) / 5 / 9, full.scale * 8 / 9])
    means, sd = fit.marginal_means("Machine"), np.sqrt(parts.sum())
    d, log_variance = means.pairs()["estimate"] / sd, (parts**2 / [5, 46]).sum() / 2 / sd**4
    assert_allclose(means.pairs()["d"], d, rtol=1e-5)
    expected = np.sqrt((means.pairs()["se"] / sd) ** 2 + d**2 * log_variance)
    assert_allclose(means.effect_sizes()["se"], expected, rtol=1e-3)
    assert_allclose(means.effect_sizes(sd=2)["estimate"], d * sd / 2)


@pytest.mark.parametrize("ols", [mr.ols, smf.ols])
def test_least_squares_against_a_mixed_model(ols):
    data = datasets.load("oats_thinned")
    mixed, plain = mr.mixedlm("crop ~ nitro + (1 | Block)", data).fit(), ols("crop ~ nitro", data).fit()
    gain = 2 * (smf.mixedlm("crop ~ nitro", data, groups="Block").fit(reml=False).llf - plain.llf)
    table = mr.anova(mixed, plain)
    assert table["npar"].tolist() == [3, 4]
    assert_allclose(table.iloc[1][["chisq", "df", "p"]], [gain, 1, stats.chi2.sf(gain, 1) / 2], rtol=1e-3)
    other = ols("crop ~ I(nitro ** 2)", data).fit()
    assert pd.isna(mr.anova(other, mixed)["p"]).all()
    with pytest.raises(mr.MixedrecError, match="same rows"):
        mr.anova(ols("crop ~ nitro", data[1:]).fit(), mixed)


@pytest.mark.parametrize("name", ["log_chicks", "binomial"])
def test_the_figure_draws_the_marginal_means(name):
    fit, factor, covariate = fitted(name), CONTRASTS[name]["factor"], CONTRASTS[name]["covariate"]
    x, y = mr.plots.predictions(fit, covariate, by=factor).axes[0].lines[-1].get_data()
    expected = fit.marginal_means(factor, at={covariate: x[7]}, scale="response").table["estimate"]
    assert np.asarray(y)[7] == pytest.approx(expected.iloc[-1])
    points = mr.plots.predictions(fit, factor).axes[0].lines[0].get_ydata()
    assert_allclose(points, fit.marginal_means(factor, scale="response").table["estimate"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.marginal_means("a").contrast("helmert"), "A contrast is one of"),
        (lambda fit: fit.marginal_means("a").contrast({"short": [1, -1]}), "needs 3 numbers"),
        (lambda fit: fit.marginal_means("a").contrast({"none": [0, 0, 0]}), "only zeros"),
        (lambda fit: fit.marginal_means("a").contrast("control", control="?"), "not one of the levels"),
        (lambda fit: fit.marginal_means("a").contrast("control", "tukey"), "for all pairs"),
        (lambda fit: fit.marginal_means("a").contrast("poly", control="p"), "only for"),
        (lambda fit: fit.marginal_means("a").contrast("interaction"), "two crossed factors"),
        (lambda fit: fit.marginal_means(["a", "b"]).contrast("poly"), "one factor"),
        (lambda fit: fit.marginal_trends("a"), "numeric column"),
        (lambda fit: fit.anova(type=1), "2 or 3"),
        (lambda fit: mr.plots.predictions(fit, "g"), "not a column of the fixed part"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(mr.MixedrecError, match=message):
        call(fitted("factorial"))
