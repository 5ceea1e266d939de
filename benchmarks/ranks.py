"""How well rank intervals cover, and how closely independent draws follow joint ones.

Run ``python -m benchmarks.ranks``.
"""

import mixedrec as mr
from mixedrec.data import simulate_with_truth

FORMULA = "rating ~ 1 + (1 | user) + (1 | item)"


def coverage(replicates: int = 200, alpha: float = 0.05, joint: bool = True) -> float:
    """Return the share of items whose true rank lies in their interval, over simulated data sets."""
    total = 0.0
    for seed in range(replicates):
        data, truth = simulate_with_truth(200, 100, 2000, seed, skew=0.5)
        board = mr.leaderboard(mr.mixedlm(FORMULA, data).fit(), "item", None, alpha=alpha, joint=joint)
        ranks = truth.item_effects.loc[board.index].rank(ascending=False)
        total += ranks.between(board.rank_lower, board.rank_upper).mean()
    return total / replicates


def agreement() -> dict[str, dict[str, float]]:
    """Set independent draws against joint ones on a million ratings. Another seed shows the draws' noise."""
    fit = mr.mixedlm(FORMULA, mr.simulate(6000, 3700, 1_000_000, skew=1)).fit()
    base, limits, found = mr.leaderboard(fit, "item", None, joint=True), ["rank_lower", "rank_upper"], {}
    width = base.rank_upper - base.rank_lower + 1
    for name, joint in (("independent", False), ("joint, another seed", True)):
        other = mr.leaderboard(fit, "item", None, joint=joint, seed=1)
        found[name] = {
            "ratio of mean widths": (other.rank_upper - other.rank_lower + 1).mean() / width.mean(),
            "mean shift of a limit, in widths": (
                abs(other[limits] - base[limits]).mean(axis=1) / width
            ).mean(),
            "largest change in p_top": abs(other.p_top - base.p_top).max(),
        }
    return found


if __name__ == "__main__":
    for alpha in (0.05, 0.2):
        for joint in (True, False):
            print(f"{1 - alpha:.0%} intervals, joint={joint}: cover {coverage(alpha=alpha, joint=joint):.1%}")
    for name, figures in agreement().items():
        print(f"{name}: " + "; ".join(f"{label} {value:.3f}" for label, value in figures.items()))
