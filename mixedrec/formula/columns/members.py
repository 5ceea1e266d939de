"""``vs(a, b)`` and ``mm(a, b, ...)``: one set of IDs over several columns, so a row has several levels.

A row's entries in Z are +1 and -1 for ``vs``, and equal shares of one among those present for ``mm``.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from mixedrec.data.ids import encode, stack
from mixedrec.errors import MixedrecError
from mixedrec.formula.columns.grouping import Groups, combine, find_members
from mixedrec.formula.evaluation.binding import Env, bind
from mixedrec.formula.evaluation.expressions import Expression
from mixedrec.formula.syntax import call_parts
from mixedrec.formula.table import Table
from mixedrec.solver import Array, Codes


def bind_key(code: str, table: Table, env: Env) -> Expression:
    """Bind a grouping variable. One of ``vs`` or ``mm`` only names its columns, and is never evaluated."""
    function, arguments = call_parts(code)
    if function not in ("vs", "mm") or code in table:
        return bind(code, table, env)
    members = [bind(argument, table, env) for argument in arguments if argument]
    columns = tuple(dict.fromkeys(member.columns[0] for member in members if member.code is None))
    if len(columns) != len(arguments) or len(columns) < 2 or (function == "vs" and len(columns) > 2):
        count = "two" if function == "vs" else "two or more"
        raise MixedrecError(f"In {code}, {function} takes {count} different columns of IDs.")
    reads = ", ".join(f"Q({column!r})" for column in columns)
    return Expression(f"{function}({', '.join(arguments)})", columns, f"{function}({reads})")


def _members(keys: Sequence[Expression], table: Table) -> tuple[Expression, Codes, pd.Index, Array]:
    """Return the key with members, their codes (members, n) among the IDs of `table`, and their entries."""
    key = next(key for key in keys if key.sharing)
    codes, ids = encode(stack([table[column] for column in key.columns]))
    codes = codes.reshape(len(key.columns), len(table))
    if key.sharing == "vs":
        return key, codes, ids, np.broadcast_to([[1.0], [-1.0]], codes.shape)
    present = codes >= 0
    present[0] |= ~present.any(axis=0)  # a new row with no ID has one unseen member
    return key, codes, ids, present / present.sum(axis=0)


def _matrix(codes: Codes, entries: Array, used: np.ndarray, width: int) -> sparse.csr_array:
    """Return Z of the members that are `used`. Entries of one level in a row add up."""
    rows = np.broadcast_to(np.arange(codes.shape[1], dtype=np.int32), codes.shape)
    return sparse.csr_array((entries[used], (rows[used], codes[used])), shape=(codes.shape[1], width))


def learn_members(keys: Sequence[Expression], table: Table) -> tuple[pd.Index, sparse.csr_array]:
    """Return the levels and Z of the rows to fit."""
    shared, codes, ids, entries = _members(keys, table)
    if shared.sharing == "vs" and (same := codes[0] == codes[1]).any():
        row = int(same.argmax())
        raise MixedrecError(
            f"In {shared.name}, {table.label(row)} has {ids.tolist()[codes[0, row]]!r} on both sides, which "
            f"compares nothing. Correct or remove such rows ({same.sum():,} in all)."
        )
    present = codes >= 0
    parts = []
    for key in keys:
        own = Groups(codes, ids) if key is shared else Groups.of(key, table)
        parts.append(Groups(np.broadcast_to(own.codes, codes.shape)[present], own.levels))
    cells, codes = combine(parts, [key.label for key in keys]), codes.copy()
    codes[present] = cells.codes
    return cells.levels, _matrix(codes, entries, present, len(cells.levels))


def encode_members(
    keys: Sequence[Expression], levels: pd.Index, table: Table
) -> tuple[sparse.csr_array, Array]:
    """Return Z of new rows, and each row's sum of squares of the entries that unseen levels would have."""
    _, own, ids, entries = _members(keys, table)
    codes = find_members(keys, levels, table)
    # The same unseen ID twice in a row is one level, but two missing IDs are two.
    own = np.where(own < 0, len(ids) + np.arange(len(own))[:, None], own)
    unseen = _matrix(own, entries, codes < 0, len(ids) + len(own))
    return _matrix(codes, entries, codes >= 0, len(levels)), unseen.power(2).sum(axis=1)
