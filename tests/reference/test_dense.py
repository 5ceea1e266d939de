"""The dense reference is itself checked, against lme4 and against Henderson's equations."""

import numpy as np
import patsy
import pytest
from scipy.linalg import block_diag

from tests.reference import dense, stored

# name: (fixed part, {group: slope columns})
MODELS = {
    "slopes": ("Reaction ~ Days", {"Subject": "Days"}),
    "crossed": ("y ~ cond", {"subj": "cond", "item": "1"}),
    "weighted": ("y ~ a + x", {"g": "1"}),
}


def random_terms(frame, slopes):
    return [dense.Term(frame[group], patsy.dmatrix(columns, frame)) for group, columns in slopes.items()]


def dense_model(case, fixed, slopes, reml=True):
    y, X = patsy.dmatrices(fixed, case["frame"], return_type="dataframe")
    weights = case["frame"][case["weights"]] if case["weights"] else None
    return dense.Model(y.squeeze(), X, random_terms(case["frame"], slopes), weights, reml), X.columns


@pytest.mark.parametrize("name", MODELS)
def test_matches_lme4(name):
    case = stored.inference(name)
    model, columns = dense_model(case, *MODELS[name])
    fit, lme4 = model.fit(3), case["reml"]
    assert fit.llf == pytest.approx(lme4["llf"], abs=1e-6)
    assert fit.beta == pytest.approx([lme4["fe"][column] for column in columns], rel=1e-4)
    assert fit.se == pytest.approx([lme4["se"][column] for column in columns], rel=1e-4)
    for index, group in enumerate(MODELS[name][1]):
        np.testing.assert_allclose(fit.covs[index], lme4["varcorr"][group], rtol=1e-3)
        modes = fit.modes[index][:3].T.ravel()
        sds = np.einsum("lkk->kl", fit.conditional_covs[index][:3]).ravel() ** 0.5
        assert modes == pytest.approx([row["estimate"] for row in lme4["effects"][group]], rel=1e-3)
        assert sds == pytest.approx([row["se"] for row in lme4["effects"][group]], rel=1e-3)

    by_ml = dense_model(case, *MODELS[name], reml=False)[0].fit(3)
    assert by_ml.llf == pytest.approx(case["lrt"][0]["rows"][1]["llf"], abs=1e-6)


def test_prediction_matches_the_mixed_model_equations():
    model, _ = dense_model(stored.inference("crossed"), *MODELS["crossed"])
    fit = model.at([[[1.0, 0.3], [0.3, 0.5]], 0.4], 0.7)
    columns = np.hstack([model.X, *(term.matrix() for term in model.terms)])
    priors = [
        np.kron(np.eye(len(t.levels)), np.linalg.inv(c)) for t, c in zip(model.terms, fit.covs, strict=True)
    ]
    inverse = np.linalg.inv(columns.T @ columns / fit.scale + block_diag(np.zeros((2, 2)), *priors))
    mean, variance = fit.predict(model.X, model.terms)
    np.testing.assert_allclose(mean, columns @ inverse @ columns.T @ model.y / fit.scale)
    np.testing.assert_allclose(variance, np.diag(columns @ inverse @ columns.T))
