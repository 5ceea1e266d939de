from functools import cache

import numpy as np
import pandas as pd
import pytest

import mixedrec as mr
from tests.reference import datasets
from tests.reference.generalized_cases import GENERALIZED

FAMILIES = ("binomial", "ordinal", "poisson", "negative_binomial")
CROSSED = "y ~ x + arm + offset(o) + (1 | g) + (1 | h)"


@cache
def stored_model(name):
    case = GENERALIZED[name]
    return mr.glmm(case["formula"], datasets.load(case["data"]), case["family"], case["link"]).fit()


def simulated(family, n=400, levels=25, seed=0):
    rng = np.random.default_rng(seed)
    g, h = np.arange(n) % levels, rng.integers(8, size=n)
    data = pd.DataFrame({"g": g, "h": h, "x": rng.normal(size=n), "o": rng.normal(0, 0.3, n)})
    data["arm"] = rng.choice(["a", "b", "c"], n)
    eta = (
        0.5 * data.x
        + data.o
        + 0.5 * (data.arm == "b")
        + rng.normal(0, 0.8, levels)[g]
        + rng.normal(0, 0.6, 8)[h]
    )
    if family in ("poisson", "negative_binomial"):
        return data.assign(
            y=rng.poisson(np.exp(eta) * (1 if family == "poisson" else rng.gamma(3, 1 / 3, n)))
        )
    latent = eta + rng.logistic(size=n)
    return data.assign(y=np.digitize(latent, [0] if family == "binomial" else [-1, 0.3, 1.5]))


@cache
def crossed(family):
    return mr.glmm(CROSSED, simulated(family), family).fit()


@pytest.fixture(params=FAMILIES)
def family(request):
    return request.param
