"""New levels of a fit with a low-rank term, with all that was fitted held.

A new level's vector v = [effect, factors] starts as an unseen level's. Each of its rows is a regression on
x = [1, the other level's factors], whose noise takes in what is unknown about that other level.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mixedrec.solver.latent.sides import Side
from mixedrec.solver.latent.taste import Taste
from mixedrec.solver.rows import Array, Codes


def with_new_levels(taste: Taste, gained: Sequence[int]) -> Taste:
    """Return a copy in which each factor has more levels, all like an unseen one."""

    def longer(tables: Sequence[Array]) -> tuple[Array, ...]:
        return tuple(
            np.pad(own, ((0, more), (0, 0)), "edge") for own, more in zip(tables, gained, strict=True)
        )

    folded = tuple(
        np.concatenate([taste.folded_covariances[f], np.tile(taste.unseen_covariances[f], (more, 1, 1))])
        for f, more in enumerate(gained)
    )
    return replace(
        taste, means=longer(taste.means), variances=longer(taste.variances), folded_covariances=folded
    )


def absorb_ratings(
    taste: Taste,
    effects: Sequence[Array],
    doubts: Sequence[Array],
    codes: Sequence[Codes],
    y: Array,
    noise: Array,
) -> None:
    """Update, in place, the levels that were not fitted: those of the first factor, then those of the second.

    `effects` and their variances, `doubts`, are (levels,). `y` is the response less the fixed part.
    """
    for f, covariances in enumerate(taste.folded_covariances):
        first, means = len(effects[f]) - len(covariances), taste.means[f]
        side = Side.of(codes[f], len(effects[f]), codes[1 - f], None)
        squares = means[-1] ** 2 + taste.variances[f][-1]
        for level in first + np.flatnonzero(side.counts[first:]):
            own = slice(*side.starts[level : level + 2])
            rows, others = side.order[own], side.others[own]
            x = np.c_[np.ones(len(rows)), taste.means[1 - f][others]]
            weighted = x.T / (noise[rows] + doubts[1 - f][others] + taste.variances[1 - f][others] @ squares)
            vector, before = np.r_[effects[f][level], means[level]], covariances[level - first]
            after = np.linalg.solve(np.eye(len(vector)) + before @ weighted @ x, before)
            vector += after @ weighted @ (y[rows] - effects[1 - f][others] - x @ vector)
            effects[f][level], means[level], covariances[level - first] = vector[0], vector[1:], after
            doubts[f][level], taste.variances[f][level] = after[0, 0], after.diagonal()[1:]
