"""Levels of one grouping variable, or of several in combination, coded by tuple and never by joined text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import pandas as pd

from mixedrec.data import encode, lookup
from mixedrec.formula.columns.variables import ids_of, learn_levels
from mixedrec.formula.evaluation.expressions import Expression
from mixedrec.formula.table import Table, complete_rows
from mixedrec.solver import Codes


@dataclass(frozen=True, eq=False)
class Groups:
    """The level of each row, as a position in `levels`."""

    codes: Codes
    levels: pd.Index

    @classmethod
    def single(cls, n: int) -> Groups:
        """Return one level that holds all rows."""
        return cls(np.zeros(n, dtype=np.int32), pd.Index([0]))

    @classmethod
    def of(cls, key: Expression, table: Table) -> Groups:
        """Group complete rows by the value of an expression."""
        return cls(*learn_levels(key.label, ids_of(key, table), table))


def combine(parts: Sequence[Groups], names: Sequence[str]) -> Groups:
    """Return the combinations that occur, sorted by the first part, then the second, and so on."""
    if len(parts) == 1:
        return Groups(parts[0].codes, parts[0].levels.rename(names[0]))
    codes, members = parts[0].codes, [np.arange(len(parts[0].levels))]
    for part in parts[1:]:
        size = len(part.levels)
        codes, pairs = encode(pd.Series(codes.astype(np.int64) * size + part.codes, copy=False))
        outer, inner = np.divmod(pairs.to_numpy(), size)
        members = [*(member[outer] for member in members), inner]
    levels = pd.MultiIndex([part.levels for part in parts], members, names=names, verify_integrity=False)
    return Groups(codes, levels)


def find(keys: Sequence[Expression], levels: pd.Index, table: Table) -> Codes:
    """Return each new row's position in `levels`, or -1 if its IDs are missing or were never seen.

    Under ``vs`` or ``mm`` it is the lowest of the row's positions, so -1 if any member is unknown.
    """
    if any(key.sharing for key in keys):
        return find_members(keys, levels, table).min(axis=0)
    if not keys:
        return np.zeros(len(table), dtype=np.int32)
    if len(keys) == 1:
        return _find_one(keys[0], levels, table)
    codes = [_find_one(key, own, table) for key, own in zip(keys, levels.levels, strict=True)]
    # One more than each code, so that -1 cannot be taken for the last level of the part before.
    sizes = [len(own) + 1 for own in levels.levels]
    if prod(sizes) >= 2**63:
        return levels.get_indexer(pd.MultiIndex(levels.levels, codes, verify_integrity=False)).astype(
            np.int32
        )
    known, wanted = (
        np.ravel_multi_index([code.astype(np.intp) + 1 for code in side], sizes)
        for side in (levels.codes, codes)
    )
    return pd.Index(known).get_indexer(wanted).astype(np.int32)


def find_members(keys: Sequence[Expression], levels: pd.Index, table: Table) -> Codes:
    """Return `find` for each column of the ``vs`` or ``mm`` among the keys, (members, n)."""
    members = (Expression(key.name, (column,)) for key in keys if key.sharing for column in key.columns)
    return np.array([find([own if key.sharing else key for key in keys], levels, table) for own in members])


def _find_one(key: Expression, levels: pd.Index, table: Table) -> Codes:
    if key.code is None:
        return lookup(levels, ids_of(key, table))
    rows = complete_rows(table, key.required)
    rows = np.arange(len(table)) if rows is None else rows
    codes = np.full(len(table), -1, dtype=np.int32)
    if len(rows):
        codes[rows] = lookup(levels, ids_of(key, table.select(key.columns, rows)))
    return codes
