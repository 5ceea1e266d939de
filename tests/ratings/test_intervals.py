import numpy as np
import pytest

import mixedrec as mr
from tests.reference.dense import Model, Term

FORMULA = "rating ~ x + (x | user) + (1 | item)"


def parts(frame):
    x = np.c_[np.ones(len(frame)), frame.x]
    return x, [Term(frame.user, x), Term(frame.item)]


@pytest.mark.parametrize("solver", ["exact", "iterative"])
def test_intervals_match_the_dense_model(data, solver):
    fit = mr.mixedlm(FORMULA, data, weights="w").fit(solver=solver)
    new = data[:8].assign(user=[1, 2, 99, 99, 5, 6, 7, 8], item=[3, 99, 4, 99, 5, 6, 7, 8])
    dense = Model(data.rating, *parts(data), weights=data.w).at(fit.record.covariances, fit.scale)
    mean, variance = dense.predict(*parts(new))
    found = fit.get_prediction(new).summary_frame(0.1)
    np.testing.assert_allclose(found["mean"], mean, atol=1e-4)
    np.testing.assert_allclose(found.mean_se, variance**0.5, rtol=2e-3)
    half = 1.644854 * np.sqrt(variance + fit.scale / new.w)
    assert ((found.obs_ci_upper - found["mean"]) / half).between(1.002, 1.01).all()
    assert list(found.unseen_user[:4]) == [False, False, True, True]
    assert list(found.unseen_item[:4]) == [False, True, False, True]


def test_options(data):
    fit = mr.mixedlm(FORMULA, data).fit()
    strangers = fit.get_prediction(data[:3].assign(user=99, item=99)).summary_frame()
    fixed = fit.get_prediction(data[["x"]][:3], random=False).summary_frame()
    np.testing.assert_allclose(fixed.obs_ci_lower, strangers.obs_ci_lower)
    assert (fixed.mean_se < strangers.mean_se).all()
    assert fit.get_prediction(bounds=(2, 4)).summary_frame().obs_ci_upper.max() == 4
    gap = fit.get_prediction(data[:2].assign(x=[np.nan, 1])).summary_frame()
    assert list(gap.mean_se.isna()) == [True, False]
    with pytest.raises(mr.MixedrecError, match="weights"):
        fit.get_prediction(data, weights=0)


@pytest.mark.parametrize("groups", [["user"], ["user", "item"]])
def test_moments_intervals_match_the_linear_map(data, groups):
    data = data.iloc[np.r_[:320, :9]].reset_index(drop=True)
    fit = mr.moments("rating ~ x + " + " + ".join(f"(1 | {g})" for g in groups), data, weights="w").fit()
    new = data[:5].assign(user=[99, 99, 2, *data.user[3:5]], item=[99, 1, 99, *data.item[3:5]])
    x, w = parts(data)[0], data.w.to_numpy()
    to_beta = np.linalg.solve(x.T * w @ x, x.T * w)
    c = parts(new)[0] @ to_beta
    for g in groups:
        own = (new[[g]].to_numpy() == data[g].to_numpy()) * w
        c += own / np.maximum(own.sum(axis=1, keepdims=True), 1e-9) @ (np.eye(len(x)) - x @ to_beta)
    variance = fit.scale * (c**2 / w).sum(axis=1)
    for g in groups:
        variance += fit.varcorr[g].iloc[0, 0] * np.square(c @ np.eye(100)[data[g]] - np.eye(100)[new[g]]).sum(
            1
        )
    found = fit.get_prediction(new).summary_frame()
    np.testing.assert_allclose(found[["mean", "mean_se"]], np.c_[c @ data.rating, variance**0.5])
