import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mixedrec as mr

F = "rating ~ 1 + (1 | user) + (1 | item)"
# Shrout and Fleiss (1979): six targets, four judges.
SCORES = np.array([[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]])
TABLE = pd.DataFrame({"item": np.arange(24) // 4, "user": np.arange(24) % 4, "rating": SCORES.ravel()})


@pytest.mark.parametrize("model", [mr.mixedlm, mr.moments])
def test_shrout_and_fleiss(model):
    found = mr.reliability(model(F, TABLE).fit(), target="item", rater="user")
    assert list(found.table.icc.round(2)) == [0.17, 0.29, 0.71, 0.44, 0.62, 0.91]
    n, k = SCORES.shape
    between, judges = k * SCORES.mean(1).var(ddof=1), n * SCORES.mean(0).var(ddof=1)
    error = (SCORES.var() * n * k - (n - 1) * between - (k - 1) * judges) / 15
    ratio, rho = between / error / stats.f.ppf([0.975, 0.025], 5, 15), found.table.icc["ICC(2,1)"]
    limits = found.table[["lower", "upper"]]
    np.testing.assert_allclose(limits.loc["ICC(3,1)"], (ratio - 1) / (ratio + k - 1), rtol=1e-4)
    np.testing.assert_allclose(limits.loc["ICC(3,k)"], 1 - 1 / ratio, rtol=1e-4)
    ratio = between / SCORES.var(1, ddof=1).mean() / stats.f.ppf([0.975, 0.025], 5, 18)
    np.testing.assert_allclose(limits.loc["ICC(1,k)"], np.maximum(1 - 1 / ratio, 0), rtol=1e-4)
    a, b = k * rho * judges / error, n * (1 + (k - 1) * rho) - k * rho
    f = stats.f.ppf([0.975, 0.025], 5, 15 * (a + b) ** 2 / (5 * a**2 + b**2))
    expected = n * (between - f * error) / (f * (k * judges + (k * n - k - n) * error) + n * between)
    np.testing.assert_allclose(limits.loc["ICC(2,1)"], expected, rtol=1e-3)
    assert (found.raters_needed(0.8), found.raters_needed(0.8, "consistency")) == (10, 2)


def test_incomplete_designs():
    data = mr.simulate(users=12, items=40, ratings=160)
    fit = mr.mixedlm(F, data).fit()
    shares = pd.crosstab(data.item, data.user, normalize="index").to_numpy()
    q = np.square(shares[:, None] - shares).sum() / (2 * len(shares) * (len(shares) - 1))
    (r,), (t,) = (np.ravel(c) for c in fit.record.covariances)
    k, found = stats.hmean(fit.effects("item").n), mr.reliability(fit).table.icc
    assert found["ICC(3,k)"] == pytest.approx(t / (t + q * r + fit.scale / k))
    assert found["ICC(2,k)"] == pytest.approx(t / (t + (r + fit.scale) / k))


def test_one_factor_and_slopes(data):
    assert list(mr.reliability(mr.mixedlm("rating ~ (1 | item)", TABLE).fit()).table.icc.round(2)) == [
        0.17,
        0.44,
    ]
    with pytest.raises(mr.MixedrecError, match="slope"):
        mr.reliability(mr.mixedlm("rating ~ (x | user) + (1 | item)", data).fit())
