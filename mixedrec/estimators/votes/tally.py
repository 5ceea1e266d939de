"""From a table of votes to weighted rows, one for each set of votes that are alike."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from mixedrec.data import encode
from mixedrec.data.ids import stack
from mixedrec.data.votes import FIRST, SECOND, TIE, Winner, read_winners
from mixedrec.errors import MixedrecError
from mixedrec.formula.table import Table, as_numbers
from mixedrec.solver import Array, Codes

Covariate = str | tuple[str, str]


@dataclass(frozen=True, eq=False)
class Tally:
    """Distinct votes.

    Attributes
    ----------
    sides
        (2, rows): the positions of the first and the second contestant in `contestants`.
    points
        The first contestant's: 1, 0.5 or 0.
    votes, weights
        How many votes a row stands for, and how many it counts as in the fit.
    others
        The further columns of the model.
    """

    contestants: pd.Index
    sides: Codes
    points: Array
    votes: Array
    weights: Array
    others: pd.DataFrame

    @property
    def is_consistent(self) -> bool:
        """Whether some order of the contestants agrees with every vote, which makes their spread infinite."""
        ahead = np.hstack([self.sides[:, self.points >= TIE], self.sides[::-1, self.points <= TIE]])
        graph = sparse.coo_array((np.ones(ahead.shape[1]), tuple(ahead)), (len(self.contestants),) * 2)
        cycle = connected_components(graph, connection="strong")[1][self.sides]
        return not ((cycle[0] == cycle[1]) & (self.points != TIE)).any()

    def criteria(self, n_parameters: Any, llf: Any) -> tuple[Any, Any]:
        """Return AIC, and BIC with the votes as the sample size."""
        return 2 * (n_parameters - llf), np.log(self.votes.sum()) * n_parameters - 2 * llf

    def with_upsets(self) -> Tally:
        """Add results the other way: half a vote for each contestant, but 1% to 25% of each row."""
        added = np.clip(len(self.contestants) / 2 / len(self.points), self.weights / 100, self.weights / 4)
        return self._joined(replace(self, points=1 - self.points, votes=0 * added, weights=added))

    def mirrored(self, covariates: Sequence[Covariate]) -> Tally:
        """Count half of each vote with the sides swapped, which holds the first side's advantage at zero."""
        half, others = replace(self, votes=self.votes / 2, weights=self.weights / 2), self.others.copy()
        for own in covariates:
            if isinstance(own, tuple):
                others[own[0]], others[own[1]] = self.others[own[1]], self.others[own[0]]
            elif pd.api.types.is_numeric_dtype(others[own]) and not pd.api.types.is_bool_dtype(others[own]):
                others[own] = -others[own].astype(float)
            else:
                raise MixedrecError(
                    f"Without an advantage for the first position, {own} must be a number: the first "
                    "contestant's value less the second's."
                )
        return half._joined(replace(half, sides=self.sides[::-1], points=1 - self.points, others=others))

    def _joined(self, more: Tally) -> Tally:
        arrays = {
            n: np.hstack([vars(self)[n], vars(more)[n]]) for n in ("sides", "points", "votes", "weights")
        }
        return replace(self, **arrays, others=pd.concat([self.others, more.others], ignore_index=True))


def count_votes(
    table: Table,
    sides: tuple[str, str],
    winner: Winner,
    others: Sequence[str],
    weights: str | None,
    outcomes: Mapping[Any, str] | None,
) -> tuple[Tally, int, int]:
    """Return the tally, the rows that lack a value, and those with one contestant on both sides."""
    codes, contestants = encode(stack([table[side] for side in sides]))
    codes = codes.reshape(2, len(table))
    if isinstance(winner, tuple):
        first, second = (as_numbers(table[name], f"The points in {name}", table) for name in winner)
        points = (np.sign(first - second) + 1) / 2
    else:
        points = read_winners(table[winner], sides, codes, contestants, outcomes)
    votes = np.ones(len(table)) if weights is None else as_numbers(table[weights], "weights", table)
    if (odd := (votes < 0) | np.isinf(votes)).any():
        raise MixedrecError(
            f"{weights} counts votes, but {table.label(int(odd.argmax()))} has {votes[odd][0]:g}."
        )
    keys = [pd.factorize(table[name])[0] for name in others]
    complete = ~np.isnan(points + votes)
    for key in (*codes, *keys):
        complete &= key >= 0
    alone = complete & (codes[0] == codes[1])
    kept = np.flatnonzero(complete & ~alone & (votes > 0))
    if not np.isin(points[kept], (FIRST, SECOND)).any():
        raise MixedrecError("No complete vote between two contestants has a winner, so nobody can be ranked.")
    size = len(contestants)
    groups = pd.factorize((codes[0] * np.int64(size) + codes[1])[kept] * 3 + (2 * points[kept]).astype(int))[
        0
    ]
    for key in keys:
        groups = pd.factorize(groups * (int(key.max()) + 1) + key[kept])[0]
    sample = np.empty(groups.max() + 1, dtype=np.intp)
    sample[groups] = kept
    totals = np.bincount(groups, votes[kept]).astype(float)
    columns = pd.DataFrame({name: table[name].array.take(sample) for name in others}, range(len(sample)))
    tally = Tally(contestants, codes[:, sample], points[sample], totals, totals, columns)
    return tally, int((~complete).sum()), int(alone.sum())
