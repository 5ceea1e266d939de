"""How often a Poisson fit's test of overdispersion rejects at 5%: ``python -m benchmarks.overdispersion``."""

from __future__ import annotations

import numpy as np
import pandas as pd

import mixedrec as mr

RUNS = 300
# Groups, rows in each, and the mean count of a median group.
DESIGNS = ((50, 2, 1.0), (50, 2, 10.0), (30, 4, 3.0))


def rejections(groups: int, size: int, mean: float, dispersion: float | None, runs: int) -> str:
    g, p = np.repeat(np.arange(groups), size), []
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=len(g))
        rate = mean * np.exp(0.3 * x + rng.normal(0, 0.7, groups)[g])
        if dispersion:
            rate *= rng.gamma(dispersion, 1 / dispersion, len(g))
        data = pd.DataFrame({"y": rng.poisson(rate), "x": x, "g": g})
        try:
            p.append(mr.glmm("y ~ x + (1 | g)", data, "poisson").fit().overdispersion()["p"])
        except mr.MixedrecError:
            continue
    return f"{np.mean(np.array(p) < 0.05):.1%} of {len(p)} ({runs - len(p)} failed)"


if __name__ == "__main__":
    for design in DESIGNS:
        print(design, "Poisson:", rejections(*design, None, RUNS), end="; ")
        print("dispersion 5:", rejections(*design, 5.0, RUNS // 6), flush=True)
