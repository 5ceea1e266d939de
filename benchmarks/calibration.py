"""How often each test rejects a true null in a small subjects x items experiment with random slopes.

Run ``python -m benchmarks.calibration [REPLICATES]``.
"""

from __future__ import annotations

import sys

import numpy as np
import pandas as pd
from tqdm import tqdm

import mixedrec as mr

FORMULA = "y ~ cond + (cond | subject) + (cond | item)"
SUBJECTS, ITEMS, KEPT_SHARE = 12, 10, 0.9
METHODS = ("satterthwaite", "kenward-roger", "normal")


def experiment(rng: np.random.Generator) -> pd.DataFrame:
    """Every subject sees every item in both conditions, less a tenth of the trials. cond has no effect."""
    subject, item, half = np.indices((SUBJECTS, ITEMS, 2)).reshape(3, -1)
    cond = half - 0.5
    y = rng.normal(size=len(cond))
    for codes, (intercept, slope) in ((subject, (1.0, 0.6)), (item, (0.7, 0.5))):
        covariance = [[intercept**2, 0.3 * intercept * slope], [0.3 * intercept * slope, slope**2]]
        effects = rng.multivariate_normal([0, 0], covariance, codes.max() + 1, method="cholesky")[codes]
        y += effects[:, 0] + effects[:, 1] * cond
    frame = pd.DataFrame({"y": y, "cond": cond, "subject": subject, "item": item})
    return frame[rng.random(len(frame)) < KEPT_SHARE]


def rejection_rates(replicates: int, seed: int = 0) -> pd.DataFrame:
    """Return each method's share of p below 0.05, with its standard error."""
    rng, p = np.random.default_rng(seed), []
    for _ in tqdm(range(replicates), disable=None, leave=False):
        fit = mr.mixedlm(FORMULA, experiment(rng)).fit()
        p.append([fit.coef_table(ddf).loc["cond", "p"] for ddf in METHODS])
    rate = (np.array(p) < 0.05).mean(axis=0)
    return pd.DataFrame({"rate": rate, "se": np.sqrt(rate * (1 - rate) / replicates)}, METHODS)


if __name__ == "__main__":
    print(rejection_rates(int(sys.argv[1]) if sys.argv[1:] else 2000).round(4))
