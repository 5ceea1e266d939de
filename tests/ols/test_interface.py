import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.anova import anova_lm

import mixedrec as mr

DATA = mr.simulate(users=20, items=10, ratings=150).assign(x=lambda d: np.sin(d.index))
F = "rating ~ C(user) + C(item) + x"


def test_tests_match_statsmodels():
    fit, stock = mr.ols(F, DATA).fit(), smf.ols(F, DATA).fit()
    assert fit.t_test("x = 1").pvalue == pytest.approx(stock.t_test("x = 1").pvalue)
    assert fit.f_test("x, Intercept").fvalue == pytest.approx(stock.f_test("x, Intercept").fvalue)
    np.testing.assert_allclose(fit.conf_int(), stock.conf_int())
    np.testing.assert_allclose(fit.HC1_se, stock.HC1_se)
    np.testing.assert_allclose(fit.wald_test_terms().table, stock.wald_test_terms().table)
    for kind in (1, 2, 3):
        np.testing.assert_allclose(anova_lm(fit, typ=kind), anova_lm(stock, typ=kind))


def test_effects_are_centred_contrasts():
    table, stock = mr.ols(F, DATA).fit().effects("item"), smf.ols(F, DATA).fit()
    levels = np.zeros((len(table), len(stock.params)))
    levels[1:, stock.params.index.str.startswith("C(item)")] = np.eye(len(table) - 1)
    test = stock.t_test(levels - table.n.to_numpy() @ levels / len(DATA))
    np.testing.assert_allclose(table[["estimate", "se"]].T, [test.effect, test.sd])


def test_disconnected_and_unseen():
    data = pd.DataFrame({"u": list("aabbccdd"), "i": list("pqpqrsrs"), "y": [1, 2, 2, 4, 5, 5, 6, 9.0]})
    fit = mr.ols("y ~ u + i", data).fit()
    assert (fit.n_components, fit.aliased) == (2, ["i[T.s]"])
    assert "disconnected" in str(fit.summary())
    assert fit.effects("u").estimate.tolist() == pytest.approx([-0.75, 0.75, -1.25, 1.25])
    for row in ({"u": ["a"], "i": ["r"]}, {"u": ["z"], "i": ["r"]}):
        with pytest.raises(mr.MixedrecError, match="unseen"):
            fit.predict(row)
    across = fit.predict({"u": ["a", "z"], "i": ["r", "z"]}, unseen="mean")
    assert across.tolist() == pytest.approx([4.25 - 0.75 - 0.75, 4.25])


def test_summary_of_many_dummies_is_short():
    data = mr.simulate(users=5000, items=3000, ratings=60000)
    fit = mr.ols("rating ~ C(user) + C(item)", data).fit()
    assert len(str(fit.summary()).splitlines()) < 45
    assert fit.resid.groupby(data.item).sum().abs().max() < 1e-5
