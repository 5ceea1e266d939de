"""The one map from IDs to integer codes.

``7``, ``7.0`` and ``"7"`` are one ID. Two spellings in one text column, such as ``"007"`` and
``"7"``, are two. Whenever types differ, IDs are compared as text, so no integer passes through a float.
"""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mixedrec.errors import MixedrecError

Codes = NDArray[np.int32]

# NumPy widens an index array to 64 bits; a chunk of this size keeps that copy in cache.
_CHUNK = 1 << 16


def encode(values: pd.Series) -> tuple[Codes, pd.Index]:
    """Number the distinct IDs of a column.

    Parameters
    ----------
    values : Series
        IDs of any dtype. In a column that mixes numbers and text, all become text.

    Returns
    -------
    codes : ndarray of int32
        Each row's position in `levels`, or -1 where the ID is missing. Never write to it: it may
        be a read-only view of `values`.
    levels : Index
        The IDs that occur, sorted. A Categorical keeps the order of its categories.
    """
    keys, table, levels = _factorize(values)
    return _translate(keys, table, values), levels


def lookup(levels: pd.Index, values: pd.Series) -> Codes:
    """Return each value's position in `levels`, or -1 where it is unseen or missing."""
    keys, table, distinct = _factorize(values)
    positions = np.append(_match(levels, distinct), -1).astype(np.int32)
    return _translate(keys, positions if table is None else positions[table], values)


def as_categorical(values: pd.Series) -> pd.Categorical:
    """Return the IDs as a Categorical whose categories are the levels of `encode`."""
    keys, table, levels = _factorize(values)
    return pd.Categorical.from_codes(_translate(keys, table), levels, validate=False)


def stack(columns: list[pd.Series]) -> pd.Series:
    """Join columns of IDs end to end, though their types and categories may differ."""
    if all(column.dtype == columns[0].dtype for column in columns):
        return pd.concat(columns, ignore_index=True)
    declared = [c.cat.categories for c in columns if isinstance(c.dtype, pd.CategoricalDtype)]
    plain = [_without_categories(column) for column in columns]
    joined = pd.concat(plain, ignore_index=True)
    if joined.dtype.kind == "f" and any(c.dtype.kind in "iu" and c.abs().max() > 2**53 for c in plain):
        joined = pd.concat([column.astype(object) for column in plain], ignore_index=True)
    if not declared:
        return joined
    ids = as_categorical(joined)
    if not all(categories.is_monotonic_increasing for categories in declared):
        # The order was chosen, and sets the reference level: follow the fullest list first.
        lists = [*sorted(declared, key=len, reverse=True), ids.categories]
        order = np.concatenate([lookup(ids.categories, pd.Series(own)) for own in lists])
        ids = ids.reorder_categories(ids.categories.take(pd.unique(order[order >= 0])))
    return pd.Series(ids, name=joined.name)


def _without_categories(column: pd.Series) -> pd.Series:
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return column
    codes, levels = encode(column)
    return pd.Series(levels.array.take(codes, allow_fill=True), name=column.name)


def _factorize(values: pd.Series) -> tuple[np.ndarray, Codes | None, pd.Index]:
    """Return keys, table and levels, where the codes are ``table[keys]``, or the keys if there is no table.

    A missing value has key -1, so every table ends in -1.
    """
    if not isinstance(values, pd.Series):
        values = pd.Series(values)
    array, dtype = values.array, values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        table, used = _compact(array.codes, len(dtype.categories))
        levels = dtype.categories if table is None else dtype.categories.take(used)
        return _merge_spellings(array.codes, table, levels, sort=False)
    if dtype.kind in "iu" and len(array) and (isinstance(dtype, np.dtype) or not values.hasnans):
        integers = np.asarray(array)
        low, high = int(integers.min()), int(integers.max())
        limit = min(4 * len(integers) + 1024, 2**31 - 1)
        if high - low < limit and high < 2**63:
            offset = 0 if low >= 0 and high < limit else low
            keys = np.subtract(integers, offset, dtype=np.int64) if offset else integers
            table, used = _compact(keys, high - offset + 1)
            return keys, table, pd.Index(used + offset, copy=False)
    if isinstance(dtype, pd.ArrowDtype) and pa.types.is_dictionary(dtype.pyarrow_dtype):
        return _factorize(pa.array(array).to_pandas())
    try:
        keys, distinct = pd.factorize(values.to_numpy() if isinstance(dtype, np.dtype) else array)
    except (TypeError, pa.ArrowNotImplementedError) as error:
        raise MixedrecError(
            f"Column {values.name!r} holds values that cannot be IDs ({error}). Use numbers or text."
        ) from None
    return _merge_spellings(keys, None, pd.Index(distinct, tupleize_cols=False), sort=True)


def _compact(keys: np.ndarray, size: int) -> tuple[Codes | None, np.ndarray]:
    """Return the table that renumbers the keys in use (None if all are), and those keys."""
    present = np.zeros(size + 1, dtype=bool)
    for chunk, start in enumerate(range(0, len(keys), _CHUNK)):
        present[keys[start : start + _CHUNK].astype(np.intp, copy=False)] = True
        if chunk % 32 == 31 and present[:size].all():
            break
    used = present[:size].nonzero()[0]
    if len(used) == size:
        return None, used
    table = np.full(size + 1, -1, dtype=np.int32)
    table[used] = np.arange(len(used), dtype=np.int32)
    return table, used


def _merge_spellings(
    keys: np.ndarray, table: Codes | None, levels: pd.Index, sort: bool
) -> tuple[np.ndarray, Codes | None, pd.Index]:
    """Give the levels one plain dtype, which merges 7 with "7", and sort them if asked."""
    plain = _plain(levels)
    if levels.dtype == object and not plain.is_unique:
        moved, plain = plain.factorize(sort=sort)
    elif sort and not plain.is_monotonic_increasing:
        order = plain.argsort()
        moved, plain = np.empty_like(order), plain.take(order)
        moved[order] = np.arange(len(order))
    else:
        return keys, table, plain
    moved = np.append(moved, -1).astype(np.int32)
    return keys, moved if table is None else moved[table], plain


def _plain(levels: pd.Index) -> pd.Index:
    """Return distinct, non-missing IDs without nullable, Arrow or mixed dtypes."""
    dtype = levels.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return levels
    if isinstance(dtype, pd.StringDtype):
        return levels if dtype.na_value is not pd.NA else levels.astype("str")
    if dtype.kind in "iufb":
        return pd.Index(levels.to_numpy())
    objects = levels.astype(object)
    kind = objects.inferred_type
    if kind in ("integer", "floating", "boolean", "string", "datetime", "timedelta"):
        return objects.infer_objects()
    if kind in ("date", "time", "period", "interval"):
        return levels
    text = _as_text(objects)
    if kind == "mixed-integer-float" and text.str.fullmatch("-?[0-9]{1,18}").all():
        return text.astype(np.int64)
    return text


def _as_text(levels: pd.Index) -> pd.Index:
    if isinstance(levels.dtype, pd.StringDtype):
        return levels
    if levels.dtype.kind in "iu":
        return pd.Index(pc.cast(pa.array(levels.to_numpy()), pa.large_string()), dtype="str")
    if levels.dtype.kind == "M":
        return levels.astype("str")
    return pd.Index([_spell(level) for level in levels.to_numpy()], dtype="str")


def _spell(value: Any) -> str:
    whole = isinstance(value, float | np.floating) and value.is_integer()
    return str(int(value) if whole else value)


def _match(levels: pd.Index, distinct: pd.Index) -> np.ndarray:
    """Return the position in `levels` of each distinct ID."""
    levels = _plain(pd.Index(levels, tupleize_cols=False) if not isinstance(levels, pd.Index) else levels)
    levels, distinct = _whole_as_integers(levels), _whole_as_integers(distinct)
    kinds = {levels.dtype.kind, distinct.dtype.kind}
    if kinds in ({"i"}, {"u"}, {"M"}, {"m"}) or (levels.dtype == distinct.dtype and kinds != {"O"}):
        return levels.get_indexer(distinct)
    known, wanted = _as_text(levels), _as_text(distinct)
    found = known.get_indexer(wanted)
    unseen = (found < 0).nonzero()[0]
    if len(unseen):
        # A file holds "7.0" for 7 once its column has passed through floats.
        known, wanted = (_without_point_zero(text) for text in (known, wanted.take(unseen)))
        found[unseen] = pc.index_in(wanted, known).fill_null(-1).to_numpy()
    return found


def _whole_as_integers(ids: pd.Index) -> pd.Index:
    if ids.dtype.kind != "f":
        return ids
    values = ids.to_numpy()
    return ids.astype(np.int64) if ((abs(values) < 2.0**63) & (values == values.round())).all() else ids


def _without_point_zero(text: pd.Index) -> pa.Array:
    return pc.replace_substring_regex(pa.array(text, pa.large_string()), r"^(-?\d+)\.0$", r"\1")


def _translate(keys: np.ndarray, table: Codes | None, owner: pd.Series | None = None) -> Codes:
    if table is None:
        if keys.dtype == np.int32 and len(keys) > _CHUNK and isinstance(owner, pd.Series):
            return np.asarray(_Borrowed(keys, owner))
        return keys.astype(np.int32)
    codes = np.empty(len(keys), dtype=np.int32)
    for start in range(0, len(keys), _CHUNK):
        rows = slice(start, start + _CHUNK)
        table.take(keys[rows].astype(np.intp, copy=False), out=codes[rows], mode="wrap")
    return codes


class _Borrowed:
    """A read-only view that keeps its Series alive, so that pandas copies before any later edit."""

    def __init__(self, array: np.ndarray, owner: pd.Series) -> None:
        self._alive = array, owner.copy(deep=False)
        self.__array_interface__ = {**array.__array_interface__, "data": (array.ctypes.data, True)}
