import numpy as np
import pandas as pd
import pytest

import mixedrec as mr

F = "rating ~ x + (1 | user) + (1 | item)"


def split(rank, noise=0.5, shape=lambda y: y):
    rng, n = np.random.default_rng(1), 6000
    user, item = np.divmod(rng.choice(150 * 100, n, replace=False), 100)
    x, p, q = (
        rng.normal(size=n),
        rng.normal(size=(150, rank + 1))[user],
        rng.normal(size=(100, rank + 1))[item],
    )
    y = 3 + 0.2 * x + 0.4 * (p[:, 0] + q[:, 0]) + 0.5 * (p * q)[:, 1:].sum(axis=1) + rng.normal(0, noise, n)
    data = pd.DataFrame({"user": user, "item": item, "x": x, "rating": shape(y), "w": 1 + user % 3})
    return data[:5000].copy(), data[5000:]


def rmse(fit, test):
    return np.sqrt(np.mean((fit.predict(test) - test["rating"]) ** 2))


@pytest.mark.parametrize(("rank", "most", "weights"), [(0, 1.01, None), (2, 0.7, None), (2, 0.7, "w")])
def test_wild_values_are_noise_and_not_taste(rank, most, weights):
    train, test = split(rank)
    train.loc[::400, "rating"] += 20
    additive = mr.mixedlm(F, train, weights=weights).fit()
    fit = mr.latent(F, train, weights=weights).fit(sweeps=60)
    assert rmse(fit, test) < most * rmse(additive, test)
    assert fit.scale + fit.taste_variance == pytest.approx(additive.scale, rel=0.3)
    assert fit.fittedvalues.mean() == pytest.approx(additive.fittedvalues.mean(), abs=0.02)


def test_strong_taste_is_not_taken_for_wild_values():
    train, test = split(1, noise=0.02)
    assert rmse(mr.latent(F, train).fit(sweeps=60), test) < 0.03


def test_rare_likes_are_not_fitted_exactly():
    train, test = split(2, shape=lambda y: 1.0 * (y > 5.2))
    assert rmse(mr.latent(F, train).fit(sweeps=60), test) < 1.03 * rmse(mr.mixedlm(F, train).fit(), test)
