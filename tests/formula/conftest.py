import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def data():
    rng, n = np.random.default_rng(0), 120
    return pd.DataFrame(
        {
            "y": rng.normal(size=n),
            "x": rng.normal(size=n),
            "z": rng.uniform(1, 3, n),
            "k": rng.integers(1, 4, n),
            "f": rng.choice(["a", "b", "c"], n),
            "o": pd.Categorical(rng.choice(["lo", "hi"], n), ["lo", "hi"]),
            "flag": rng.random(n) < 0.5,
            "g": rng.permutation(np.arange(n) % 8),
            "user": rng.permutation([f"u{i % 40}" for i in range(n)]),
            "item": rng.integers(5, 12, n),
        }
    )
