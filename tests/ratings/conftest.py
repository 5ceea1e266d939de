import numpy as np
import pytest

import mixedrec as mr


@pytest.fixture(scope="module")
def data():
    """Small ratings with a row covariate x, weights w, an item's year and genre, and personal tastes."""
    frame, rng = mr.simulate(users=30, items=20, ratings=320, seed=1), np.random.default_rng(0)
    user, item = (frame[name].cat.codes.to_numpy() for name in ("user", "item"))
    x, year, genre = rng.normal(size=320), rng.normal(size=20)[item], item % 3
    tastes = rng.normal(size=30)[user] * (x + year) * 0.4 + rng.normal(size=(30, 3))[user, genre] * 0.5
    extra = {"x": x, "year": year, "genre": np.array(list("abc"))[genre], "w": rng.uniform(0.5, 2, 320)}
    frame = frame.assign(**extra, rating=frame.rating + 0.3 * x + 0.5 * year + tastes)
    return frame.astype({"user": int, "item": int})
