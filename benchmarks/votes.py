"""How often intervals for differences in overall strength cover: ``python -m benchmarks.votes [STUDIES]``."""

import sys

import numpy as np
import pandas as pd
from scipy import special

import mixedrec as mr


def simulate_votes(
    n: int, contestants: int, prompts: int = 1, by_prompt: float = 0.0, ties: float = 0.0, seed: int = 1
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return votes and the true strengths, whose SD is 1. The first position adds 0.2."""
    rng = np.random.default_rng(seed)
    strength = rng.normal(size=contestants)
    cells = strength[:, None] + by_prompt * rng.normal(size=(contestants, prompts))
    left, prompt = rng.integers(contestants, size=n), rng.integers(prompts, size=n)
    right = (left + rng.integers(1, contestants, size=n)) % contestants
    latent = 0.2 + cells[left, prompt] - cells[right, prompt] + special.logit(rng.random(n))
    winner = np.select([latent > ties, latent < -ties], ["left", "right"], "tie")
    return pd.DataFrame({"left": left, "right": right, "prompt": prompt, "winner": winner}), strength


def coverage(votes: pd.DataFrame, strength: np.ndarray, by: str | None) -> float:
    table = mr.head_to_head(mr.pairwise(votes, "left", "right", "winner", by=by).fit())
    first, second = (table.index.get_level_values(level) for level in (0, 1))
    truth = strength[first] - strength[second]
    return float(((table["lower"] < truth) & (truth < table["upper"])).mean())


def main(studies: int = 20) -> None:
    for contestants, n, ties in ((50, 20_000, 0.0), (50, 5_000, 0.4), (5, 2_000, 0.0)):
        cases = [simulate_votes(n, contestants, 15, 0.7, ties, seed) for seed in range(studies)]
        for by in ("prompt", None):
            found = 100 * np.array([coverage(*case, by) for case in cases])
            error = found.std(ddof=1) / np.sqrt(studies)
            print(f"{contestants=}, votes={n}, {ties=}, {by=}: {found.mean():.1f} ± {error:.1f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
