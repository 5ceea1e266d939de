"""Weights for averaging over a reference grid in which some fixed factors nest in others.

Products belong to kinds, so most combinations of the two do not exist. As in R's emmeans, a kind's mean is
the plain average of its own products, and a mean over kinds counts each kind alike.
"""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import pandas as pd

from mixedrec.formula import Design
from mixedrec.formula.designs.grid import Grid
from mixedrec.solver import Array


class Nesting:
    """The factors that each factor nests in.

    One nests in another if each of its levels occurs with one level of the other, or if the formula has it
    only within the other, as in ``a / b``, and some combinations do not occur.

    Attributes
    ----------
    outer : dict
        The factors that hold each nested factor.
    """

    def __init__(self, design: Design, grid: Grid) -> None:
        fixed = design.spec.fixed
        names = [name for name in grid.values if name in grid.factors or _is_indicator(design, grid, name)]
        cells = pd.DataFrame({name: design.table[name] for name in names if len(names) > 1})
        self._cells = cells = cells.drop_duplicates().astype(object)
        terms = [term_columns(design, term.variables) for term in fixed.terms]

        def within(inner: Hashable, outer: Hashable) -> bool:
            return all(outer in columns for columns in terms if inner in columns)

        def nests(inner: Hashable, outer: Hashable) -> bool:
            n_inner, n_outer = cells[inner].nunique(), cells[outer].nunique()
            n_pairs = len(cells[[inner, outer]].drop_duplicates())
            if n_pairs == n_inner:  # Of two factors that make the same groups, the later one nests.
                return n_inner > n_outer or names.index(inner) > names.index(outer)
            return n_pairs < n_inner * n_outer and within(inner, outer) and not within(outer, inner)

        found = {a: [b for b in cells if a != b and nests(a, b)] for a in cells}
        for inner, outer in found.items():
            # In a / b / c, c may meet every a and every b, and still not every combination of the two.
            holders = [b for b in cells if b != inner and within(inner, b) and not within(b, inner)]
            if len(holders) > 1 and cells.groupby(holders)[inner].nunique().min() < cells[inner].nunique():
                outer += [name for name in holders if name not in outer]
        self.outer = {inner: outer for inner, outer in found.items() if outer}

    def needed_with(self, chosen: list[Hashable]) -> list[Hashable]:
        """Return the factors without which the labels in `chosen` are ambiguous, as plot 1 of which site."""
        return list(
            dict.fromkeys(
                outer
                for inner in chosen
                for outer in self.outer.get(inner, ())
                if outer not in chosen and self._cells.groupby(inner)[outer].nunique().max() > 1
            )
        )

    def weights(self, grid: Grid) -> Array:
        """Return a weight for each row of the grid: zero for a combination that nesting rules out."""
        weights = np.ones(len(grid.frame))
        for inner, outer in self.outer.items():
            frame = grid.frame[[*outer, inner]].astype(object)
            # An empty cell among the outer factors keeps its rows, and so its mean is not estimable.
            exists = pd.Series(self._occurs(frame) | ~self._occurs(frame[outer]))
            share = exists.groupby([frame[name] for name in outer]).transform("mean")
            weights *= np.where(exists, 1 / share, 0)
        return weights

    def _occurs(self, frame: pd.DataFrame) -> np.ndarray:
        return pd.MultiIndex.from_frame(frame).isin(pd.MultiIndex.from_frame(self._cells[frame.columns]))


def term_columns(design: Design, variables: tuple[str, ...]) -> list[Hashable]:
    """Return the data columns that a term's variables read."""
    known = design.spec.fixed.variables
    return list(dict.fromkeys(name for variable in variables for name in known[variable].expression.columns))


def _is_indicator(design: Design, grid: Grid, name: Hashable) -> bool:
    """Tell whether a covariate has only two values, and the grid no others."""
    column = design.table[name]
    ends = [column.min(), column.max()]
    return bool(grid.values[name].isin(ends).all() and column.isin(ends).all())
