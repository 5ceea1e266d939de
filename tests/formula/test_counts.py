import numpy as np
import pandas as pd
import pytest

import mixedrec as mr

COUNTED = "rating ~ arm + log(count(item)) + (1 | user) + (1 | item)"
BY_HAND = "rating ~ arm + log(n) + (1 | user) + (1 | item)"


@pytest.fixture(params=["numbers", "text"])
def ratings(request):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"user": rng.integers(20, size=300), "item": rng.geometric(0.1, 300)})
    data["arm"] = rng.choice(["a", "b"], 300)
    effects = rng.normal(size=20)[data.user] + rng.normal(size=200)[data.item] - 0.1 * data.item
    data["rating"] = (effects + rng.normal(size=300)).mask(data.index < 9)
    return data if request.param == "numbers" else data.assign(item="i" + data.item.astype(str))


def with_counts(rows, fitted):
    return rows.assign(n=rows.item.map(fitted.dropna().item.value_counts()).fillna(1))


def test_count_is_the_number_of_fitted_rows(ratings, tmp_path):
    fit, want = mr.mixedlm(COUNTED, ratings).fit(), mr.mixedlm(BY_HAND, with_counts(ratings, ratings)).fit()
    np.testing.assert_allclose(fit.fe_params, want.fe_params)
    new = pd.concat([ratings[:12], pd.DataFrame({"user": 1, "arm": "a", "item": [999, None]})])
    fit.save(tmp_path / "model")
    for model in (fit, mr.load(tmp_path / "model")):
        np.testing.assert_allclose(model.predict(new), want.predict(with_counts(new, ratings)))
    for at, same in [(None, None), ({"count(item)": 7}, {"n": 7})]:
        means = fit.marginal_means("arm", at=at).table
        np.testing.assert_allclose(means.estimate, want.marginal_means("arm", at=same).table.estimate)


def test_cross_validation_counts_training_rows(ratings):
    data = ratings.dropna()
    folds = np.arange(len(data)) % 2
    got = mr.cross_validate(COUNTED, data, folds=folds, methods=["reml"]).predictions["reml"]
    train, test = data[folds == 1], data[folds == 0]
    fit = mr.mixedlm(BY_HAND, with_counts(train, train)).fit()
    want = fit.predict(with_counts(test, train), bounds=(train.rating.min(), train.rating.max()))
    np.testing.assert_allclose(got[test.index], want, atol=1e-3)


def test_large_ids_stay_apart_in_a_product():
    data = pd.DataFrame({"g": 2**60 + np.array([0, 0, 1, 2, 2, 2]), "y": [4.0, 4, 2, 6, 6, 6]})
    np.testing.assert_allclose(mr.ols("y ~ 0 + I(2 * count(g))", data).fit().params, 1)


@pytest.mark.parametrize("term", ["count()", "count(user, item)", "count(user + 1)"])
def test_count_takes_one_column(ratings, term):
    with pytest.raises(mr.MixedrecError, match="one column of IDs"):
        mr.ols(f"rating ~ {term}", ratings)
