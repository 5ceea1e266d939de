"""statsmodels' variance components: one variance for all the columns that a formula makes in each group."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from inspect import currentframe
from itertools import takewhile
from pathlib import Path
from traceback import walk_stack

import numpy as np
import pandas as pd

from mixedrec.errors import MixedrecError, MixedrecWarning
from mixedrec.formula.columns.grouping import Groups, combine
from mixedrec.formula.columns.matrix import Block, Columns, Plan, Values, used_columns
from mixedrec.formula.columns.random import RandomSpec, join_groups, members_of, shift_by_group
from mixedrec.formula.columns.variables import Levels
from mixedrec.formula.evaluation.expressions import Expression
from mixedrec.formula.table import Table
from mixedrec.solver import FactorRows, Membership


def learn_component(
    name: str, plan: Plan, key: Expression | None, groups: Groups, table: Table
) -> tuple[RandomSpec, FactorRows]:
    """Build a component within `groups`. Their `key` is None if one group holds all rows."""
    columns, values = plan.learn(table)
    if not columns.width:
        raise MixedrecError(f"vc_formula[{name!r}] makes no columns. Write it as in '0 + C({name})'.")
    # statsmodels evaluates the formula in each group apart, so transforms and references differ by group.
    relearn = key is not None and any(expression.stateful for expression in plan.expressions)
    if len(columns.blocks) == 1 and _one_entry_per_row(columns.blocks[0]) and not relearn:
        return _membership(name, columns.blocks[0], values, key, groups)
    keys = () if key is None else (key,)
    if key is None or not (relearn or any(v.levels is not None for v in columns.variables.values())):
        size, width = len(groups.levels), columns.width
        z = shift_by_group(
            columns.fill_sparse(values, len(table)), groups.codes, np.arange(size) * width, size * width
        )
        return sparse_spec(name, [columns.names] * size, keys, groups, (columns,)), z
    members = members_of(groups.codes, len(groups.levels))
    used, shared = used_columns(plan.expressions), _declared_levels(columns, table)
    learned = [plan.unlearned().learn(table.select(used, rows), shared) for rows in members]
    pieces = [own.fill_sparse(found, len(rows)) for (own, found), rows in zip(learned, members, strict=True)]
    parts = tuple(own for own, _ in learned)
    spec = sparse_spec(name, [part.names for part in parts], keys, groups, parts)
    return spec, join_groups(pieces, members, len(table))


def _declared_levels(columns: Columns, table: Table) -> Levels:
    """Return the levels of Categorical columns, which patsy keeps in every group."""
    return {
        name: variable.levels
        for name, variable in columns.variables.items()
        if variable.expression.code is None
        and isinstance(getattr(table[variable.expression.columns[0]], "dtype", None), pd.CategoricalDtype)
    }


def _one_entry_per_row(block: Block) -> bool:
    return all(
        variable.width == 1 if coding is None else coding.matrix is None and coding.reference is None
        for variable, coding in block.parts
    )


def _membership(
    name: str, block: Block, values: Values, key: Expression | None, groups: Groups
) -> tuple[RandomSpec, Membership]:
    # In patsy's order of columns the first variable varies fastest.
    dummies = block.dummies[::-1]
    keys = [variable.expression for variable in dummies]
    parts = [Groups(values[variable.name], variable.levels) for variable in dummies]
    if key is not None:
        keys, parts = [key, *keys], [groups, *parts]
    names = [str(own.columns[0]) if own.code is None else own.name for own in keys]
    cells = combine(parts, names) if parts else groups
    if key is None:
        group_codes = np.zeros(len(cells.levels), dtype=np.int32)
    elif dummies:
        group_codes = cells.levels.codes[0].astype(np.int32)
        if cells.levels.droplevel(0).has_duplicates:
            _warn_of_nesting(name, key.label, ":".join(names[:0:-1]))
    else:
        group_codes = np.arange(len(cells.levels), dtype=np.int32)

    numeric = Block(block.term, tuple(part for part in block.parts if part[1] is None))
    variables = {variable.name: variable for variable, _ in numeric.parts}
    slope = Columns((tuple(variables),), variables, (Block(tuple(variables), numeric.parts),))
    places = {variable.name: len(keys) - 1 - i for i, variable in enumerate(block.dummies)}
    labels = tuple((variable.name, places.get(variable.name)) for variable, _ in block.parts)
    spec = RandomSpec(
        name, "vc", cells.levels, tuple(slope.names), (1,), tuple(keys), (slope,), False, group_codes, labels
    )
    return spec, Membership(cells.codes, numeric.rows(values)[1])


def _warn_of_nesting(name: str, group: str, inner: str) -> None:
    package = str(Path(__file__).parents[1])
    inside = takewhile(
        lambda item: item[0].f_code.co_filename.startswith(package), walk_stack(currentframe())
    )
    warnings.warn(
        f"Levels of {inner} recur in several groups of {group}, and the component {name!r} gives each group "
        f"its own effects, as (1 | {group}:{inner}) does. If they are the same in every group, cross them: "
        f"leave out groups= and write (1 | {group}) + (1 | {inner}).",
        MixedrecWarning,
        stacklevel=1 + len(list(inside)),
    )


def sparse_spec(
    name: str,
    labels: Sequence[Sequence[str]],
    keys: tuple[Expression, ...],
    groups: Groups,
    parts: tuple[Columns, ...],
) -> RandomSpec:
    """Describe a component whose columns in each group have these labels."""
    group_codes = np.repeat(np.arange(len(labels), dtype=np.int32), [len(own) for own in labels])
    levels = pd.Index([label for own in labels for label in own])
    if keys:
        codes, distinct = levels.factorize()
        levels = pd.MultiIndex([groups.levels, distinct], [group_codes, codes], names=[keys[0].label, name])
    return RandomSpec(name, "vc", levels, (name,), (1,), keys, parts, True, group_codes)
