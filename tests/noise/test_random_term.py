"""Each level's own noise, against quadrature and the truth of simulations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import mixedrec as mr
from tests.noise.common import F, ratings

OWN = "~ (1 | user)"


def test_log_likelihood_and_sds_are_close_to_those_by_quadrature():
    data = ratings(items=1, n=500)
    fit = mr.mixedlm("y ~ x + (1 | user)", data, noise=OWN).fit(reml=False)
    shape, between = fit.record.noise.shape, fit.varcorr["user"].iloc[0, 0]
    precisions = stats.gamma.ppf((np.arange(4000) + 0.5) / 4000, shape, scale=1 / shape)
    variances = np.exp(2 * fit.noise_params["Intercept"]) / precisions
    llf, sds = 0, []
    for _, left in (data.y - fit.predict(data, random=False)).groupby(data.user):
        n, whole = len(left), variances + len(left) * between
        logs = n * np.log(2 * np.pi) + (n - 1) * np.log(variances) + np.log(whole)
        logs = -(logs + n * left.var(ddof=0) / variances + n * left.mean() ** 2 / whole) / 2
        llf += special.logsumexp(logs) - np.log(len(logs))
        sds.append((special.softmax(logs) @ (1 / variances)) ** -0.5)
    assert_allclose(fit.llf, llf, rtol=0, atol=0.3)
    assert_allclose(fit.noise_effects("user")["sd"], sds, rtol=0.01)


def test_limits_cover_the_true_sds_and_both_kinds_of_term_are_found():
    data = ratings(users=300, items=60, n=6000, slope=0.3)
    fit = mr.mixedlm(F, data, noise="~ x + (1 | user)").fit()
    table, truth = fit.noise_effects("user"), np.exp(np.log(data.sd).groupby(data.user).mean())
    assert 0.92 < truth.between(table["lower"], table["upper"]).mean() < 0.98
    found = fit.noise_table()
    assert (abs(found["estimate"] - [0, 0.3, special.polygamma(1, 3) ** 0.5 / 2]) < 3 * found["se"]).all()
    assert_allclose(fit.scale, fit.get_prediction().var_resid.mean())


def test_three_equal_ratings_are_not_taken_for_perfect():
    data = ratings()
    data.loc[:2, ["y", "x", "user", "item"]] = [0.0, 0.0, 99, 0]
    sds = mr.mixedlm(F, data, noise=OWN).fit().noise_effects()["sd"]
    assert sds[99] > 0.6 * sds.median()


def test_raters_of_equal_noise_give_the_plain_fit():
    data = ratings(2, shape=1e9)
    data["y"] = data.item % 3 + data.user % 2 + data.groupby("user").cumcount() % 2 * 2.0
    plain, fit = (mr.mixedlm(F, data, noise=noise).fit() for noise in (None, OWN))
    assert fit.noise_params["sd_Intercept|user"] == 0
    assert_allclose([fit.llf, *fit.bse_fe], [plain.llf, *plain.bse_fe], rtol=1e-4)
    assert "do not differ in noise" in str(fit.summary())


@pytest.mark.parametrize("noise", ["~ x", "~ x + (1 | user)"])
@pytest.mark.parametrize("size", [(40, 30, 900), (600, 300, 21_000)], ids=["draws", "messages"])
def test_solvers_agree(noise, size):
    model = mr.mixedlm(F, ratings(1, *size, slope=0.2), noise=noise, weights="w")
    exact, iterative = (model.fit(solver=solver) for solver in ("exact", "iterative"))
    assert (abs(exact.noise_params - iterative.noise_params) < 0.1 * exact.noise_table()["se"]).all()
    assert_allclose(iterative.coef_table()[["se", "df"]], exact.coef_table()[["se", "df"]], rtol=0.02)
    assert abs(iterative.llf - exact.llf) < 0.5


def test_noisy_raters_count_less_in_a_leaderboard():
    data = ratings(3, users=20, n=500, shape=0.7)
    known = mr.mixedlm(F, data, weights=data.sd**-2).fit()
    plain, fit = (mr.mixedlm(F, data, noise=noise).fit() for noise in (None, OWN))
    best, *others = (mr.leaderboard(own, "item", 30)["score"].sort_index() for own in (known, plain, fit))
    assert (others[1] - best).std() < 0.3 * (others[0] - best).std()


def test_a_large_fit_with_few_rows_a_rater_goes_the_whole_way(monkeypatch):
    model = mr.mixedlm("y ~ x + (1 | user)", ratings(0, 5000, 1, 20_000, shape=2), noise=OWN)
    quick = model.fit()
    monkeypatch.setattr("mixedrec.solver.responses.noise._MANY_ROWS", np.inf)
    close = model.fit().noise_table()
    assert (abs(quick.noise_params - close["estimate"]) < 0.3 * close["se"]).all()
