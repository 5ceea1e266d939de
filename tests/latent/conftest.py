import numpy as np
import pandas as pd
import pytest

import mixedrec as mr

F = "rating ~ 1 + (1 | user) + (1 | item)"


def ratings(users=150, items=80, share=0.4, taste=0.8, noise=0.5, seed=0):
    """Ratings with two planted dimensions. `truth` has no noise; `held` marks a fifth of the rows."""
    rng = np.random.default_rng(seed)
    user, item = (rng.random((users, items)) < share).nonzero()
    p, q = rng.normal(size=(users, 2)), rng.normal(size=(items, 2))
    term = taste * (p[user] * q[item]).sum(axis=1) / np.sqrt(2)
    truth = 3 + 0.5 * rng.normal(size=users)[user] + 0.4 * rng.normal(size=items)[item] + term
    columns = {"user": user, "item": item, "rating": truth + noise * rng.normal(size=len(user))}
    return pd.DataFrame(columns | {"truth": truth, "term": term, "held": rng.random(len(user)) < 0.2})


def rmse(predicted, actual):
    return float(np.sqrt(np.mean((np.asarray(predicted) - np.asarray(actual)) ** 2)))


@pytest.fixture(scope="session")
def train():
    return ratings().query("not held")


@pytest.fixture(scope="session")
def test():
    return ratings().query("held")


@pytest.fixture(scope="session")
def fit(train):
    return mr.latent(F, train).fit(sweeps=150)
