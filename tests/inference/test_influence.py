import numpy as np
import pandas as pd
import pytest

import mixedrec as mr
from tests.inference.test_power import SLOPES, experiment


def changes(table):
    return table.filter(like="dfbeta_").to_numpy()


@pytest.fixture(scope="module")
def data():
    data = experiment().sample(frac=0.8, random_state=0)
    return data.assign(w=1 + data.item % 3, stars=np.digitize(data.y, [-1, 0, 1]))


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        (mr.mixedlm, SLOPES, {"weights": "w"}),
        (mr.mixedlm, "y ~ cond + (1 | subject)", {"noise": "~ cond"}),
        (mr.glmm, "stars ~ cond + (1 | subject)", {"family": "ordinal"}),
        (mr.glmm, "stars ~ cond + offset(log(w)) + (1 | subject) + (1 | item)", {"family": "poisson"}),
    ],
)
def test_influence_is_that_of_deleting_and_refitting(data, model, formula, options):
    fit = model(formula, data, **options).fit()
    covariance = np.asarray(fit.cov_params())[: fit.k_fe, : fit.k_fe]
    for by, labels in [("subject", data.subject), (None, data.index)]:
        table = fit.influence(by, refit=3)
        assert table.refitted.sum() == 3 and set(table.index) == set(labels)
        real = table[table.refitted]
        for label, found, distance in zip(real.index, changes(real), real.cooks_d, strict=True):
            change = (fit.fe_params - model(formula, data[labels != label], **options).fit().fe_params).values
            assert found == pytest.approx(change, abs=1e-5)
            assert distance == pytest.approx(
                change @ np.linalg.solve(covariance, change) / fit.k_fe, rel=0.05
            )
        held = changes(fit.influence(by, refit=0)[table.refitted])
        assert abs(held - changes(real)).max() < 0.4 * abs(changes(real)).max()


@pytest.mark.parametrize(
    ("other", "by"), [("item", None), ("school", None), ("school", "school"), ("subject:cond", "subject")]
)
def test_the_formula_is_exact_at_the_fitted_variances(data, other, by):
    fit = mr.mixedlm(f"y ~ cond + item + (1 | subject) + (1 | {other})", data, weights="w").fit()
    x, y, v = fit.model.exog, data.y.to_numpy(), np.diag(fit.scale / data.w)
    for name, variance in fit.varcorr.items():
        codes = data.groupby(name.split(":")).ngroup().to_numpy()
        v += variance.iloc[0, 0] * (codes[:, None] == codes)
    table = fit.influence(by, refit=0).head(6)
    for label, found in zip(table.index, changes(table), strict=True):
        kept = np.asarray((data[by] if by else data.index) != label)
        solved = np.linalg.solve(v[np.ix_(kept, kept)], x[kept]).T
        beta = np.linalg.solve(solved @ x[kept], solved @ y[kept])
        assert found == pytest.approx(fit.fe_params.to_numpy() - beta, abs=1e-8)


@pytest.mark.parametrize("refit", ["auto", 0])
def test_a_level_that_alone_determines_a_coefficient_has_no_distance(data, refit):
    fit = mr.mixedlm("y ~ alone + (1 | subject)", data.assign(alone=data.subject == 3)).fit()
    with pytest.warns(mr.MixedrecWarning, match="influence of 3 is NaN"):
        table = fit.influence("subject", refit=refit)
    assert table.index[table.cooks_d.isna()].tolist() == [3]
    assert table.refitted.all() == (refit == "auto")
    pd.testing.assert_series_equal(table.n, data.groupby("subject").size(), check_names=False)


def test_large_data_refits_only_the_most_influential():
    data = experiment(100, 12)
    data.loc[77, "y"] += 30
    table = mr.mixedlm("y ~ cond + (1 | subject)", data).fit().influence()
    assert table.refitted.sum() == 10 and table.refitted[77] and table.cooks_d.idxmax() == 77


def test_bad_arguments_are_refused(data):
    fit = mr.mixedlm("y ~ cond + (1 | subject)", data).fit()
    with pytest.raises(mr.MixedrecError, match="one of 'subject'"):
        fit.influence("person")
    with pytest.raises(mr.MixedrecError, match="refit must be"):
        fit.influence(refit=-1)


def test_rows_that_belong_to_several_levels(data):
    data = data[data.subject != data.item]
    fit = mr.mixedlm("y ~ cond + (1 | mm(subject, item))", data).fit()
    real, held = fit.influence(refit=3), fit.influence(refit=0)
    assert changes(held[real.refitted]) == pytest.approx(changes(real[real.refitted]), abs=0.01)
