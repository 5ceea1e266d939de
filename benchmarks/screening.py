"""How often screening flags each kind of rater: ``python -m benchmarks.screening [STUDIES]``.

Scores are whole numbers from 1 to 5. Honest raters differ in level, in noise and in how much of the scale
they use. Harsh ones are 1.5 points lower, and those with few ratings give 2 to 10. All others give 30.
"""

import sys

import numpy as np
import pandas as pd

from mixedrec.ratings.screening import screen
from mixedrec.ratings.sheet import ScoreSheet

KINDS = {"honest": 18, "harsh": 3, "few": 3, "random": 2, "reversed": 2, "constant": 2}
# Copies of the 30 raters, and targets: 27, 8 or 4 ratings for each target.
DESIGNS = {"complete": (1, 30), "8 per target": (3, 300), "4 per target": (3, 600)}


def study(rng: np.random.Generator, copies: int, n_targets: int, share: float) -> pd.DataFrame:
    """`share` is the targets' part of an honest rater's variance, before rounding."""
    quality, parts = rng.normal(0, 1.1 * np.sqrt(share), n_targets), []
    for rater, kind in enumerate(np.repeat(list(KINDS), np.multiply(list(KINDS.values()), copies))):
        seen = rng.choice(n_targets, rng.integers(2, 11) if kind == "few" else 30, replace=False)
        noise = rng.normal(0, 1.1 * np.sqrt(1 - share) * rng.lognormal(0, 0.15), len(seen))
        level = 3.2 + (-1.5 if kind == "harsh" else rng.normal(0, 0.35))
        scores = np.clip(np.rint(level + rng.lognormal(0, 0.15) * (quality[seen] + noise)), 1, 5)
        faked = {"random": rng.integers(1, 6, 30), "reversed": 6 - scores, "constant": rng.integers(1, 6)}
        parts.append(np.broadcast_arrays(rater, seen, 1.0 * faked.get(kind, scores), kind))
    columns = map(np.concatenate, zip(*parts, strict=True))
    return pd.DataFrame(dict(zip(["rater", "item", "rating", "kind"], columns, strict=True)))


def flags(data: pd.DataFrame) -> pd.DataFrame:
    scores = data["rating"].to_numpy()
    table = screen(ScoreSheet(pd.factorize(data["item"])[0], data["rater"].to_numpy(), scores), scores)
    return table.assign(kind=data.groupby("rater")["kind"].first())


def main(studies: int = 200) -> None:
    rng, rows = np.random.default_rng(1), {}
    for share in (0.75, 0.6, 0.45):
        for name, design in DESIGNS.items():
            found = pd.concat(flags(study(rng, *design, share)) for _ in range(studies // design[0]))
            rows[share, name] = 100 * found.groupby("kind")["flagged"].mean()[list(KINDS)]
    print(pd.DataFrame(rows).T.round(1).to_string())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
