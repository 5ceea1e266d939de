"""Estimated marginal means, as in R's emmeans."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mixedrec.errors import MixedrecError
from mixedrec.formula import Design, reference_grid
from mixedrec.formula.designs.grid import Grid
from mixedrec.inference.contrasts import Tester
from mixedrec.inference.estimable import FixedColumns
from mixedrec.inference.estimated import MarginalMeans, Spread, index_of
from mixedrec.inference.nesting import Nesting
from mixedrec.solver import Array, Codes
from mixedrec.text import list_names


def marginal_means(
    design: Design,
    tester: Tester,
    columns: FixedColumns,
    specs: Any,
    by: Any,
    at: Mapping[Any, Any] | None,
    alpha: float,
    spread: Spread,
) -> MarginalMeans:
    grid = reference_grid(design, at)
    compared, by = (columns_named(given, design, list(grid.values)) for given in (specs, by))
    means = averaged(design, grid, tester, columns, compared, by, alpha)
    return replace(means, table=means.table.drop(columns=["t", "p"]), _spread=spread)


def averaged(
    design: Design,
    grid: Grid,
    tester: Tester,
    columns: FixedColumns,
    compared: list[Hashable],
    by: list[Hashable],
    alpha: float,
) -> MarginalMeans:
    """Average the grid's rows for each combination of `compared` and `by`, and test each against zero."""
    chosen = [*compared, *by]
    if not compared or len(set(chosen)) < len(chosen):
        raise MixedrecError("Name at least one column for the means, and none twice, counting by=.")
    levels, rows, offsets = mean_rows(design, grid, chosen)
    table = pd.DataFrame(tester.t_tests(columns.estimable(rows), 0.0, alpha, offsets), index_of(levels))
    table["estimable"] = table["estimate"].notna()
    return MarginalMeans(table, rows, offsets, by, tester, columns, alpha)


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


def columns_named(given: Any, design: Design, known: list[Hashable]) -> list[Hashable]:
    """Read a column, a variable as the formula spells it, ``"a:b"``, or a list of those."""
    if given is None:
        return []
    if isinstance(given, list | tuple):
        return [name for part in given for name in columns_named(part, design, known)]
    if given in known:
        return [given]
    variable = design.spec.fixed.variables.get(given)
    if variable is not None and set(variable.expression.columns) <= set(known):
        return list(variable.expression.columns)
    if len(parts := str(given).replace("*", ":").split(":")) > 1:
        return columns_named([part.strip() for part in parts], design, known)
    has = f"which has {list_names(known)}" if known else "which has no columns"
    raise MixedrecError(f"{given!r} is not a column of the fixed part, {has}.")
