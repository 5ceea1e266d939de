import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="module")
def growth():
    """Unbalanced groups with slopes and nested units, and a factor crossed with them."""
    rng = np.random.default_rng(3)
    n = 400
    g, unit, rater = rng.integers(25, size=n), rng.integers(3, size=n), rng.integers(12, size=n)
    x, arm = rng.normal(size=n), rng.choice(["a", "b", "c"], n)
    y = 1 + x + (arm == "b") + rng.normal(size=25)[g] + 0.6 * rng.normal(size=25)[g] * x
    y += 0.7 * rng.normal(size=(25, 3))[g, unit] + rng.normal(size=12)[rater] * 0.5 + rng.normal(size=n)
    columns = {"y": y, "x": x, "arm": arm, "g": g, "unit": g * 3 + unit, "rater": rater}
    return pd.DataFrame(columns | {"w": rng.uniform(0.5, 3, n)}, index=np.arange(n) + 100)
