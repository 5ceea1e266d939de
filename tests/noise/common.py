import numpy as np
import pandas as pd

F = "y ~ x + (1 | user) + (1 | item)"


def ratings(seed=0, users=40, items=30, n=900, shape=3.0, slope=0.0):
    """Return ratings whose users' precisions are gamma distributed; ``sd`` is each row's true noise."""
    rng = np.random.default_rng(seed)
    user, item, x = rng.integers(users, size=n), rng.integers(items, size=n), rng.normal(size=n)
    sd = rng.gamma(shape, 1 / shape, users)[user] ** -0.5 * np.exp(slope * x)
    y = 0.5 * x + rng.normal(0, 0.7, users)[user] + rng.normal(size=items)[item] + sd * rng.normal(size=n)
    columns = {"y": y, "x": x, "user": user, "item": item, "sd": sd, "w": rng.uniform(0.5, 2, n)}
    return pd.DataFrame(columns | {"kind": np.array(["a", "b", "c"])[rng.integers(3, size=n)]})
