"""`Tested` serves a results class that owes nothing to statsmodels'."""

import pytest
from numpy.testing import assert_allclose

import mixedrec as mr
from mixedrec.estimators import tested


class Plain(tested.Tested):
    mixed_fit = param_names = None

    def __init__(self, fit):
        super().__init__(fit.record)
        self.mixed_fit, self.param_names = fit.mixed_fit, fit.record.fixed_names
        self.params, self.k_fe = fit.record.beta, len(fit.record.beta)


def test_a_plain_subclass_has_all_inference(tmp_path):
    data = mr.simulate(users=20, items=10, ratings=120).assign(g=list("abc") * 40)
    fit = mr.mixedlm("rating ~ g + (1 | user) + (1 | item)", data).fit(use_t=False)
    plain = Plain(fit)
    for ask in (
        lambda own: own.coef_table(),
        lambda own: own.t_test("g[T.b] = g[T.c]").pvalue,
        lambda own: own.wald_test("g[T.b], g[T.c]").pvalue,
        lambda own: own.anova(),
        lambda own: own.marginal_means("g").pairs().p,
        lambda own: own.bootstrap(2).draws,
        lambda own: [*own.icc(), *own.r2()],
        lambda own: own.variance_table(),
        lambda own: own.get_prediction(data[:3]).conf_int(),
        lambda own: mr.leaderboard(own).score,
    ):
        assert_allclose(ask(plain), ask(fit))
    assert str(plain.summary()) == str(fit.summary())
    plain.save(tmp_path / "model")
    assert_allclose(mr.load(tmp_path / "model").predict(data), fit.predict())
    with pytest.raises(mr.MixedrecError, match="Gaussian"):
        plain.coef_table("satterthwaite")
