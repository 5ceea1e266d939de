"""Bias and coverage on sparse likes and stars, beside two tools that use Laplace's approximation.

Run ``python -m benchmarks.likes [SEEDS] [THE PEERS' SEEDS]``.
"""

import sys
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.crossed_logit import by_glmmtmb, by_gpboost, by_mixedrec
from benchmarks.shapes import sparse_liking

ROWS = 30_000
TRUTH = pd.Series({"user": 2.0, "item": 1.0, "x": 0.5})
LIKES, STARS = [0.0], [-2.5, -1.0, 0.5, 2.5]  # thresholds


def samples(thresholds: list[float], seeds: int) -> Iterator[pd.DataFrame]:
    """The ``likes`` shape with a covariate, which varies as much between items as within them."""
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        data, liking = sparse_liking(ROWS, rng)
        x = (rng.normal(size=ROWS)[data["item"]] + rng.normal(size=len(data))) / 2**0.5
        yield data.assign(x=x, rating=np.searchsorted(thresholds, liking + TRUTH["x"] * x))


def report(label: str, found: pd.DataFrame) -> None:
    errors = 100 * (found[TRUTH.index] / TRUTH - 1)
    bias = ", ".join(f"{name} {own.mean():+.1f}% ± {own.sem():.1f}" for name, own in errors.items())
    covered = abs(found["x"] - TRUTH["x"]) < stats.norm.ppf(0.975) * found["se"]
    coverage = f"; 95% intervals cover {covered.mean():.1%}" if found["se"].notna().any() else ""
    print(f"{label}, {len(found)} seeds: bias of {bias}{coverage}", flush=True)


def main(seeds: int = 200, peer_seeds: int = 10) -> None:
    report("mixedrec, likes", by_mixedrec(samples(LIKES, seeds)))
    report("mixedrec, stars", by_mixedrec(samples(STARS, seeds), "ordinal"))
    if peer_seeds:
        report("GPBoost, likes", by_gpboost(samples(LIKES, peer_seeds)))
        report("glmmTMB, likes", by_glmmtmb(samples(LIKES, peer_seeds)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
