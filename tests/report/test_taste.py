import numpy as np
import pandas as pd
import pytest

import mixedrec as mr
from mixedrec.ratings import scales


def ratings(taste, n=3000):
    rng = np.random.default_rng(0)
    user, item = rng.integers(80, size=n), rng.integers(50, size=n)
    (a, p), (b, q) = rng.normal(size=(2, 80)), rng.normal(size=(2, 50))
    rating = a[user] + b[item] + taste * p[user] * q[item] + rng.normal(size=n)
    return pd.DataFrame({"user": user, "item": item, "rating": rating})


@pytest.mark.parametrize(("taste", "verdict"), [(1, "taste improves"), (0, "taste does not")])
def test_the_verdict_follows_the_truth(taste, verdict):
    text = str(mr.report(None, ratings(taste), folds=2))
    assert verdict in text and "a sample of" not in text


def test_a_sample_is_stated(monkeypatch):
    monkeypatch.setattr(scales, "MOST_ROWS", 2600)
    assert "a sample of 2,600 ratings" in " ".join(str(mr.report(None, ratings(1), folds=2)).split())
