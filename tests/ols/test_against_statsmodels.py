import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import mixedrec as mr
from mixedrec.solver.least_squares import absorption

RNG = np.random.default_rng(0)
DATA = mr.simulate(users=40, items=25, ratings=700).assign(x=RNG.normal(size=700), w=RNG.uniform(1, 3, 700))
F = "rating ~ x + user + item"
ROWS = RNG.normal(size=(3, 65))


@pytest.mark.parametrize(
    "ask",
    [
        lambda fit: fit.cov_params(),
        lambda fit: fit.cov_params(scale=2.0),
        lambda fit: (fit if hasattr(fit, "design") else fit._results).cov_params(r_matrix=ROWS),
        lambda fit: (fit if hasattr(fit, "design") else fit._results).cov_params(
            r_matrix=ROWS, other=ROWS[:2]
        ),
        lambda fit: fit.t_test(ROWS, use_t=False).pvalue,
        lambda fit: fit.wald_test(ROWS, use_f=False, scalar=True).statistic,
        lambda fit: fit.predict(),
        lambda fit: fit.predict(ROWS, transform=False),
        lambda fit: fit.get_prediction().summary_frame(),
        lambda fit: fit.get_prediction(DATA[::9], weights=DATA.w[::9]).summary_frame(),
        lambda fit: fit.get_prediction(ROWS, transform=False, weights=np.ones(3)).se_mean,
        lambda fit: fit.HC3_se,
    ],
)
def test_weighted_results_match(ask):
    ours, theirs = mr.ols(F, DATA, weights="w").fit(), smf.wls(F, DATA, weights=DATA.w).fit()
    assert_allclose(ask(ours), ask(theirs), rtol=1e-6, atol=1e-10)


def test_nested_fits_compare_as_in_statsmodels():
    ours, theirs = (
        m(F, DATA).fit().compare_f_test(m("rating ~ user", DATA).fit()) for m in (mr.ols, smf.ols)
    )
    assert_allclose(ours, theirs)


def test_contrasts_that_touch_many_levels(monkeypatch):
    monkeypatch.setattr(absorption, "_ROWS_PER_PIECE", 2)
    ours, theirs = (m(F, DATA).fit().get_prediction(ROWS, transform=False) for m in (mr.ols, smf.ols))
    assert_allclose(ours.se_mean, theirs.se_mean)


def test_standard_errors_of_too_many_dummies_are_refused_but_single_tests_work():
    data = mr.simulate(users=22_000, items=21_000, ratings=300_000)
    fit = mr.ols("rating ~ user + item", data).fit()
    with pytest.raises(mr.MixedrecError, match=r"limit is 20,000.*t_test"):
        _ = fit.bse
    assert 0.1 < fit.t_test(np.eye(1, len(fit.params), 5)).sd.item() < 2
