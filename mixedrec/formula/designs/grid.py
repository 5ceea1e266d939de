"""The reference grid of marginal means, as in R's emmeans."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from mixedrec.data import encode, lookup
from mixedrec.errors import MixedrecError
from mixedrec.formula.columns.matrix import used_columns
from mixedrec.formula.evaluation.expressions import Expression
from mixedrec.formula.spec import Sample
from mixedrec.formula.table import Table, as_numbers, holds_decimals, is_sequence
from mixedrec.memory import require_memory
from mixedrec.solver import Array
from mixedrec.text import list_names


@dataclass(frozen=True, eq=False)
class Grid:
    """All combinations of `values`, the first column varying fastest.

    Attributes
    ----------
    frame : DataFrame
        A row for each combination.
    x : ndarray, (combinations, p)
        Their fixed matrix.
    values : dict
        The values of each data column of the fixed part, as an Index.
    factors : tuple
        The columns that are categorical.
    offset : ndarray, (combinations,)
        The mean offset of the fitted rows, or zero. One whose columns are all in the grid follows them.
    """

    frame: pd.DataFrame
    x: Array
    values: dict[Hashable, pd.Index]
    factors: tuple[Hashable, ...]
    offset: Array


def reference_grid(design: Sample, at: Mapping[Any, Any] | None = None) -> Grid:
    """Cross the levels of the fixed factors, with covariates at their means.

    As in emmeans, a column inside ``C()`` is a factor, and a covariate with only two values keeps both.
    ``count(g)`` is a covariate of its own, unless `at` names levels of g.

    Parameters
    ----------
    design : Design or DummyDesign
    at : dict, optional
        A value, or several, to use for a column.
    """
    at = dict(at or {})
    design = _with_covariate_columns(design, at)
    fixed, offsets, table = design.spec.fixed, design.spec.offsets, design.table
    names = used_columns(fixed.expressions)
    names += [name for name in used_columns(offsets.expressions) if name in at and name not in names]
    if unknown := [name for name in at if name not in names]:
        raise MixedrecError(
            f"at= names {unknown[0]!r}, which is not a column of the fixed part ({list_names(names)})."
        )
    factors = _factor_levels(design)
    values = {}
    for name in (name for name in names if table[name].ndim == 1):
        if name in at:
            values[name] = _chosen(name, at[name], factors.get(name))
        else:
            values[name] = factors[name] if name in factors else _typical(table, name)
    sizes = [len(own) for own in values.values()]
    require_memory(
        8 * prod(sizes) * (fixed.width + 2 * len(sizes)),
        f"A reference grid of {prod(sizes):,} rows",
        "Choose fewer levels with at=.",
    )
    positions = np.indices(sizes[::-1]).reshape(len(sizes), prod(sizes))[::-1]
    columns = {name: own.take(rows) for (name, own), rows in zip(values.items(), positions, strict=True)}
    frame = pd.DataFrame(columns, index=pd.RangeIndex(prod(sizes)))
    # Expressions may compare ordered categories, so these keep their dtype.
    typed = {name: _like(frame[name], table[name]) for name in values}
    means = {n: np.tile(np.mean(table[n], axis=0), (len(frame), 1)) for n in names if n not in values}
    grid, offset = Table(frame.index, typed | means), np.zeros(len(frame))
    for variable in offsets.variables.values():
        read = set(variable.expression.columns)
        if read <= set(names):
            offset += variable.evaluate(grid)[:, 0]
        elif read & set(at) - set(used_columns(fixed.expressions)):
            raise MixedrecError(f"at= must give every column of {variable.name}, or none of them.")
        else:
            offset += variable.evaluate(table).mean()
    return Grid(frame, fixed.matrix(grid), values, tuple(factors), offset)


def _with_covariate_columns(design: Sample, at: Mapping[Any, Any]) -> Sample:
    """Return the sample with a column for each ``count(g)``, and with decimals as floats."""
    columns = design.table.columns  # gains the counts, since users of the grid look its columns up there

    def with_count_columns(expression: Expression) -> Expression:
        expression = expression.frozen()
        for name, column in expression.counted.items():
            if column not in at:
                label = f"count({column})"
                columns[label] = pd.Series(expression.values[name](columns[column]), design.index)
                expression = expression.reading(label, instead_of=name)
        return expression

    spec = replace(design.spec, fixed=design.spec.fixed.with_expressions(with_count_columns))
    table = Table(design.index, dict(columns))
    for variable in design.spec.fixed.variables.values():
        for name in variable.expression.columns:
            if variable.levels is None and holds_decimals(columns[name]):
                table.columns[name] = columns[name].astype(float)
    return Sample(spec=spec, table=table, kept=design.kept, n_dropped=design.n_dropped)


def _like(column: pd.Series, model: pd.Series) -> pd.Series:
    return column.astype(model.dtype) if getattr(model.dtype, "ordered", False) else column


def _factor_levels(design: Sample) -> dict[Hashable, pd.Index]:
    levels: dict[Hashable, pd.Index] = {}
    for variable in design.spec.fixed.variables.values():
        expression = variable.expression
        for name in expression.columns:
            column = design.table[name]
            if variable.levels is not None and expression.code is None:
                levels[name] = variable.levels
            elif name not in levels and column.ndim == 1:
                coerced = (expression.code or "").startswith("C(")
                if coerced or column.dtype.kind not in "iufmM":
                    levels[name] = encode(column)[1]
    return levels


def _typical(table: Table, name: Hashable) -> pd.Index:
    column = table[name]
    if column.dtype.kind in "mM":
        return pd.Index([column.mean()])
    numbers = as_numbers(column, str(name), table)
    low, high = np.nanmin(numbers), np.nanmax(numbers)
    if low < high and not ((numbers > low) & (numbers < high)).any():
        return pd.Index([column.min(), column.max()])
    return pd.Index([np.nanmean(numbers)])


def _chosen(name: Hashable, given: Any, levels: pd.Index | None) -> pd.Index:
    chosen = pd.Index(given if is_sequence(given) else [given]).unique()
    if not len(chosen) or chosen.hasnans:
        raise MixedrecError(f"at= needs at least one value for {name}, and none may be missing.")
    if levels is None:
        return chosen
    codes = lookup(levels, pd.Series(chosen))
    if codes.min() < 0:
        raise MixedrecError(
            f"at= gives {chosen.tolist()[int(codes.argmin())]!r} for {name}, whose levels are "
            f"{list_names(levels.tolist())}."
        )
    return levels.take(codes)


def treatment_matrix(design: Sample) -> Array:
    """Return the fixed matrix under default treatment coding, whatever contrasts the formula asked for.

    ``design.spec.fixed.treatment_coded()`` describes its columns.
    """
    return design.spec.fixed.treatment_coded().matrix(design.table)
