"""Write synthetic data in shapes that MovieLens does not have.

    python -m benchmarks.shapes shop 1000000 shop.parquet [--seed 0]

Every shape has columns user, item and rating, and its formula is printed.
"""

import argparse

import numpy as np
import pandas as pd

CROSSED = "rating ~ 1 + (1 | user) + (1 | item)"


def _zipf(rng: np.random.Generator, levels: int, n: int, power: float = 0.8) -> np.ndarray:
    shares = (np.arange(levels) + 5.0) ** -power
    return rng.choice(levels, n, p=shares / shares.sum())


def _effects(rng: np.random.Generator, codes: np.ndarray, sd: float) -> np.ndarray:
    return rng.normal(0, sd, np.max(codes) + 1)[codes]


def _crossed(rng: np.random.Generator, user: np.ndarray, item: np.ndarray) -> pd.DataFrame:
    rating = 4 + _effects(rng, user, 0.5) + _effects(rng, item, 0.4) + rng.normal(size=len(user))
    return pd.DataFrame({"user": user, "item": item, "rating": rating})


def shop(n: int, rng: np.random.Generator) -> tuple[str, pd.DataFrame]:
    """Product reviews: most users have one or two."""
    users, items = n * 3 // 5, n // 5
    user = np.r_[np.arange(users), _zipf(rng, users, n - users, 0.6)]
    item = rng.permutation(np.r_[np.arange(items), _zipf(rng, items, n - items)])
    return CROSSED, _crossed(rng, user, item)


def pupils(n: int, rng: np.random.Generator) -> tuple[str, pd.DataFrame]:
    """Pupils (users) and teachers (items) over four years; 2% a year move to a neighbouring school."""
    schools = n // 400
    school, years = np.repeat(np.arange(schools), 100), []
    for year in range(4):
        step = rng.choice([-1, 0, 1], len(school), p=[0.01, 0.98, 0.01])
        school = np.clip(school + step, 0, schools - 1)
        teacher = school * 16 + year * 4 + rng.integers(4, size=len(school))
        years.append(
            pd.DataFrame({"user": np.arange(len(school)), "item": teacher, "school": school, "year": year})
        )
    data = pd.concat(years, ignore_index=True)
    effects = sum(
        _effects(rng, data[name], sd) for name, sd in {"user": 0.8, "item": 0.25, "school": 0.3}.items()
    )
    data["rating"] = 0.1 * data["year"] + effects + rng.normal(0, 0.5, len(data))
    return "rating ~ year + (1 | user) + (1 | item) + (1 | school)", data


def four(n: int, rng: np.random.Generator) -> tuple[str, pd.DataFrame]:
    """Four large crossed factors."""
    data = _crossed(rng, _zipf(rng, n // 10, n, 0.6), _zipf(rng, n // 33, n))
    data["seller"], data["day"] = _zipf(rng, n // 100, n), _zipf(rng, n // 200, n, 0.3)
    data["rating"] += _effects(rng, data["seller"], 0.3) + _effects(rng, data["day"], 0.1)
    return CROSSED + " + (1 | seller) + (1 | day)", data


def slopes(n: int, rng: np.random.Generator) -> tuple[str, pd.DataFrame]:
    """A slope on both large factors."""
    data = _crossed(rng, _zipf(rng, n // 10, n, 0.6), _zipf(rng, n // 50, n))
    data["x"] = rng.normal(size=n)
    data["rating"] += data["x"] * (0.2 + _effects(rng, data["user"], 0.2) + _effects(rng, data["item"], 0.1))
    return "rating ~ x + (x | user) + (x | item)", data


def wide(n: int, rng: np.random.Generator) -> tuple[str, pd.DataFrame]:
    """A fixed factor with 300 levels."""
    data = _crossed(rng, _zipf(rng, n // 10, n, 0.6), _zipf(rng, n // 50, n))
    data["k"] = rng.integers(300, size=n)
    data["rating"] += _effects(rng, data["k"], 0.2)
    return "rating ~ C(k) + (1 | user) + (1 | item)", data


def sparse_liking(n: int, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """Sparse pairs, and a latent value with mean 1, user variance 2, item variance 1 and logistic noise."""
    pairs = {}
    for name, levels, spread in (("user", n // 2, 1.0), ("item", n // 5, 1.3)):
        shares = rng.lognormal(0, spread, levels)
        pairs[name] = rng.choice(levels, n, p=shares / shares.sum())
    data = pd.DataFrame(pairs).drop_duplicates(ignore_index=True)
    liking = 1 + _effects(rng, data["user"], 2**0.5) + _effects(rng, data["item"], 1)
    return data, liking + rng.logistic(size=len(data))


def likes(n: int, rng: np.random.Generator) -> tuple[str, pd.DataFrame]:
    """Yes/no ratings, by the sign of `sparse_liking`."""
    data, liking = sparse_liking(n, rng)
    return CROSSED, data.assign(rating=(liking > 0).astype(int))


SHAPES = {shape.__name__: shape for shape in (shop, pupils, four, slopes, wide, likes)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("rows", type=int)
    parser.add_argument("path")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    formula, data = SHAPES[args.shape](args.rows, np.random.default_rng(args.seed))
    data.to_parquet(args.path)
    print(formula)
