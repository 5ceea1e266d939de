"""Estimated marginal means and their pairwise differences, as in R's emmeans."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats.multitest import multipletests

from mixedrec.errors import MixedrecError
from mixedrec.formula import Design, reference_grid
from mixedrec.formula.designs.grid import Grid
from mixedrec.inference.contrasts import Tester
from mixedrec.inference.estimable import FixedColumns
from mixedrec.inference.nesting import Nesting
from mixedrec.inference.tukey import tukey_p
from mixedrec.memory import require_memory
from mixedrec.solver import Array, Codes
from mixedrec.text import list_names

_ADJUSTMENTS = ("tukey", "holm", "bonferroni", "none")


@dataclass(frozen=True, eq=False, repr=False)
class MarginalMeans:
    """Predictions averaged, with equal weights, over the levels of the other fixed factors.

    A factor that nests in another is averaged within it.

    Attributes
    ----------
    table : DataFrame
        Indexed by the levels, and then by those of ``by``: estimate, se, df, lower, upper and
        ``estimable``. A mean that rests on an empty cell is not estimable, and NaN.
    """

    table: pd.DataFrame
    _rows: Array
    _offsets: Array
    _by: list[Hashable]
    _tester: Tester
    _columns: FixedColumns

    def pairs(self, adjust: str = "tukey") -> pd.DataFrame:
        """Compare every two means, within each level of ``by``.

        Parameters
        ----------
        adjust : {"tukey", "holm", "bonferroni", "none"}
            How p allows for the number of estimable comparisons within a level of ``by``.

        Returns
        -------
        DataFrame
            Indexed by contrast, such as ``"a - b"``, and then ``by``: estimate, se, df, t, p, estimable.
        """
        if adjust not in _ADJUSTMENTS:
            raise MixedrecError(f"adjust must be one of {list_names(_ADJUSTMENTS)}, not {adjust!r}.")
        levels = self.table.index.to_frame(index=False)
        groups = levels.groupby(self._by, sort=False).ngroup() if self._by else np.zeros(len(levels), int)
        members = list(levels.groupby(groups).indices.values())
        if (most := max(map(len, members))) < 2:
            raise MixedrecError("There is only one mean to compare. For a covariate, give values with at=.")
        require_memory(
            sum(len(own) ** 2 for own in members) * (20 * self._rows.shape[1] + 200),
            f"Comparing all pairs of {most:,} means",
            "Choose fewer with at=.",
        )
        first, second = np.hstack([own[np.array(np.triu_indices(len(own), 1))] for own in members])
        labels = [" ".join(map(str, row)) for row in levels.drop(columns=self._by).itertuples(index=False)]
        keys = levels[self._by].take(first)
        names = [f"{labels[i]} - {labels[j]}" for i, j in zip(first, second, strict=True)]
        keys.insert(0, "contrast", names, allow_duplicates=True)
        contrasts = self._columns.estimable(self._rows[first] - self._rows[second])
        tests = self._tester.t_tests(contrasts, offset=self._offsets[first] - self._offsets[second])
        known = np.flatnonzero(~np.isnan(tests["p"]))
        for _, family in pd.Series(known).groupby(np.asarray(groups)[first[known]]):
            if adjust != "none" and len(at := family.to_numpy()) > 1:
                n_means = len(np.union1d(first[at], second[at]))
                tests["p"][at] = _adjusted(tests["p"][at], tests["t"][at], tests["df"][at], n_means, adjust)
        table = pd.DataFrame(tests, index=_index(keys)).drop(columns=["lower", "upper"])
        return table.assign(estimable=table["estimate"].notna())

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.table.to_html()


def _adjusted(p: Array, t: Array, df: Array, n_means: int, adjust: str) -> Array:
    if adjust != "tukey":
        return multipletests(p, method=adjust)[1]
    return np.minimum(tukey_p(t, df, n_means), p * n_means * (n_means - 1) / 2)


def _index(keys: pd.DataFrame) -> pd.Index:
    return pd.MultiIndex.from_frame(keys) if keys.shape[1] > 1 else pd.Index(keys.iloc[:, 0])


def marginal_means(
    design: Design,
    tester: Tester,
    columns: FixedColumns,
    specs: Any,
    by: Any,
    at: Mapping[Any, Any] | None,
    alpha: float,
) -> MarginalMeans:
    grid = reference_grid(design, at)
    names = list(grid.values)
    compared, by = _columns_named(specs, design, names), _columns_named(by, design, names)
    chosen = [*compared, *by]
    if not compared or len(set(chosen)) < len(chosen):
        raise MixedrecError("Name at least one column for the means, and none twice, counting by=.")
    levels, rows, offsets = mean_rows(design, grid, chosen)
    table = pd.DataFrame(tester.t_tests(columns.estimable(rows), 0.0, alpha, offsets), _index(levels))
    table = table.drop(columns=["t", "p"]).assign(estimable=table["estimate"].notna())
    return MarginalMeans(table, rows, offsets, by, tester, columns)


def mean_rows(design: Design, grid: Grid, chosen: list[Hashable]) -> tuple[pd.DataFrame, Array, Array]:
    """Return the combinations of `chosen`, the first varying fastest, and each one's mean row and offset."""
    levels, positions, weights = mean_weights(design, grid, chosen)
    rows = np.array([share @ grid.x[at] for share, at in zip(weights, positions, strict=True)])
    return levels, rows, np.vecdot(weights, grid.offset[positions])


def mean_weights(design: Design, grid: Grid, chosen: list[Hashable]) -> tuple[pd.DataFrame, Codes, Array]:
    """Return the same combinations, the rows of the grid that each averages, and their weights."""
    nesting, names = Nesting(design, grid), list(grid.values)
    chosen = chosen + nesting.needed_with(chosen)
    sizes = [len(grid.values[name]) for name in names]
    # The grid's first column varies fastest, so its axes come in reverse.
    axes = [len(names) - 1 - names.index(name) for name in reversed(chosen)]
    levels = pd.MultiIndex.from_product([grid.values[name] for name in chosen[::-1]], names=chosen[::-1])
    positions = np.arange(len(grid.x)).reshape(sizes[::-1])
    positions = np.moveaxis(positions, axes, range(len(axes))).reshape(len(levels), -1)
    weights = nesting.weights(grid)[positions]
    if not (exists := weights.any(axis=1)).any():
        raise MixedrecError("The levels in at= never occur together, since one factor nests in another.")
    weights = weights[exists] / weights[exists].sum(axis=1, keepdims=True)
    return levels[exists].to_frame(index=False)[chosen], positions[exists], weights


def _columns_named(given: Any, design: Design, known: list[Hashable]) -> list[Hashable]:
    """Read a column, a variable as the formula spells it, ``"a:b"``, or a list of those."""
    if given is None:
        return []
    if isinstance(given, list | tuple):
        return [name for part in given for name in _columns_named(part, design, known)]
    if given in known:
        return [given]
    variable = design.spec.fixed.variables.get(given)
    if variable is not None and set(variable.expression.columns) <= set(known):
        return list(variable.expression.columns)
    if len(parts := str(given).replace("*", ":").split(":")) > 1:
        return _columns_named([part.strip() for part in parts], design, known)
    has = f"which has {list_names(known)}" if known else "which has no columns"
    raise MixedrecError(f"{given!r} is not a column of the fixed part, {has}.")
