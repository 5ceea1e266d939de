import importlib
import pickle
import sys

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mixedrec as mr
from mixedrec.sklearn import MixedRegressor

F = "rating ~ 1 + (1 | user) + (1 | item)"
DATA = mr.simulate(users=30, items=20, ratings=400).assign(x=np.linspace(5, 9, 400))
X, Y = DATA[["user", "item", "x"]], DATA.rating
FOLDS = KFold(3, shuffle=True, random_state=0)


def test_scores_agree_with_cross_validate():
    scores = cross_val_score(MixedRegressor(F), X, Y, cv=FOLDS, scoring="neg_mean_squared_error")
    rows = mr.cross_validate(F, DATA, FOLDS, methods="reml", bounds=(None, None), solver="exact").predictions
    np.testing.assert_allclose(-scores, ((rows.reml - rows.observed) ** 2).groupby(rows.fold).mean(), 1e-3)
    without_y = cross_val_score(MixedRegressor(F), DATA, cv=FOLDS)
    np.testing.assert_allclose(without_y, cross_val_score(MixedRegressor(F), X, Y, cv=FOLDS))


@pytest.mark.parametrize("output", ["pandas", "default"])
def test_pipelines(output):
    steps = [("scale", StandardScaler(), ["x"])]
    scale = ColumnTransformer(steps, remainder="passthrough", verbose_feature_names_out=False)
    formula = F + " + x" if output == "pandas" else "y ~ x0 + (1 | x1) + (1 | x2)"
    pipeline = make_pipeline(scale.set_output(transform=output), MixedRegressor(formula)).fit(X, Y)
    expected = mr.mixedlm(F + " + x", DATA).fit().predict(DATA)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(pipeline)).predict(X), expected, atol=1e-4)


def test_search_and_clone():
    grid = {"formula": ["rating ~ (1 | item)", F], "method": ["reml", "moments"]}
    search = GridSearchCV(MixedRegressor(F, bounds=(1, 5)), grid, cv=FOLDS, error_score="raise").fit(X, Y)
    assert search.best_params_ == {"formula": F, "method": "reml"}
    fresh = clone(search.best_estimator_)
    assert fresh.get_params() == search.best_estimator_.get_params()
    with pytest.raises(NotFittedError):
        fresh.predict(X)


def test_weights_families_and_taste():
    weights, likes = 1 + np.arange(400) % 3, Y > 3.5
    for model, y, expected in [
        (MixedRegressor(F), Y, mr.mixedlm(F, DATA, weights=weights)),
        (MixedRegressor(F, method="latent", rank=2), Y, mr.latent(F, DATA, rank=2, weights=weights)),
        (
            MixedRegressor(F, family="binomial"),
            likes,
            mr.glmm(F, X.assign(rating=likes), "binomial", weights=weights),
        ),
    ]:
        np.testing.assert_allclose(model.fit(X, y, weights).predict(X), expected.fit().predict(X))
    assert "rating" not in X


def test_a_transformed_response_is_never_scored_against_y():
    with pytest.raises(mr.MixedrecError, match="TransformedTargetRegressor"):
        MixedRegressor("np.exp(rating) ~ (1 | user)").fit(X, Y)
    model = TransformedTargetRegressor(MixedRegressor(F), func=np.log, inverse_func=np.exp).fit(X, np.exp(Y))
    np.testing.assert_allclose(np.log(model.predict(X)), MixedRegressor(F).fit(X, Y).predict(X), atol=1e-6)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    monkeypatch.delitem(sys.modules, "mixedrec.sklearn")
    with pytest.raises(ImportError, match=r"mixedrec\[sklearn\]"):
        importlib.import_module("mixedrec.sklearn")
