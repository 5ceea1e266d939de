"""Who gave which score to which target, and Krippendorff's alpha of those scores.

alpha = 1 - D_o / D_e, where D_o is the mean distance between two scores of one target and D_e that between
any two scores. The distance is 0 or 1 (nominal), the squared difference (interval), or the squared difference
of mid-ranks (ordinal). Limits come from a jackknife over targets, on Fisher's scale for an ICC.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from mixedrec.estimators.traits import level_means
from mixedrec.solver import Array, Codes, count_pairs


@dataclass(frozen=True, eq=False)
class ScoreSheet:
    """The codes of each row's target and rater, and its score. `raters` is None where they are not known."""

    targets: Codes
    raters: Codes | None
    scores: Array

    def merged(self) -> ScoreSheet:
        """Return the sheet with one score, the mean, for each pair of target and rater."""
        if self.raters is None:
            return self
        n_raters = int(self.raters.max()) + 1
        pairs, keys = pd.factorize(self.targets.astype(np.int64) * n_raters + self.raters)
        if len(keys) == len(pairs):
            return self
        return ScoreSheet(keys // n_raters, keys % n_raters, level_means(pairs, len(keys), self.scores))


def krippendorff(sheet: ScoreSheet, level: float) -> pd.DataFrame:
    """Return ``alpha`` for each kind of scale, with limits that miss it `level` of the time."""
    sheet = sheet.merged()
    pairable = np.bincount(sheet.targets)[sheet.targets] > 1
    units = pd.factorize(sheet.targets[pairable])[0]
    # Equal means may differ in their last bit, by the order in which their rows were added.
    mantissas, exponents = np.frexp(sheet.scores[pairable])
    codes, values = pd.factorize(np.ldexp(mantissas.round(13), exponents), sort=True)
    sizes, totals = np.bincount(units) * 1.0, np.bincount(codes) * 1.0
    counts = count_pairs(units, codes, (len(sizes), len(totals)))
    n, rows = sizes.sum(), {}
    # Sums of distances: within each target, from each target to all scores, and among all scores.
    sums = {"nominal": (sizes**2 - counts.power(2).sum(axis=1), sizes * n - counts @ totals)}
    for name, places in (("ordinal", totals.cumsum() - totals / 2), ("interval", values)):
        centred = places - totals @ places / n
        first, second = counts @ centred, counts @ centred**2
        sums[name] = 2 * np.maximum(sizes * second - first**2, 0), n * second + sizes * second.sum()
    for name, (within, to_all) in sums.items():
        rows[name] = _alpha(sizes, within, to_all, level) if len(values) > 1 else [np.nan] * 3
    return pd.DataFrame.from_dict(rows, orient="index", columns=["alpha", "lower", "upper"])


def _alpha(sizes: Array, within: Array, to_all: Array, level: float) -> list[float]:
    observed, n, k, count = within / (sizes - 1), sizes.sum(), sizes.mean(), len(sizes)
    ratio = (n - 1) * observed.sum() / to_all.sum()
    if ratio < 1e-12:
        return [1.0, 1.0, 1.0]
    with np.errstate(all="ignore"):
        left_out = (n - sizes - 1) * (observed.sum() - observed) / (to_all.sum() - 2 * to_all + within)
        se = np.sqrt((count - 1) * left_out.var())
        odds = k / ratio - (k - 1)  # (1 + (k - 1) alpha) / (1 - alpha)
        if count < 3 or not odds > 0:
            return [1 - ratio, np.nan, np.nan]
        reach = special.stdtrit(count - 1, 1 - level / 2) * se * k / (ratio**2 * odds)
        return [1 - ratio, *(1 - k / (odds * np.exp([-reach, reach]) + k - 1))]
