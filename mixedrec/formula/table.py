"""The user's data as named columns of one length, and the choice of rows to keep."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from mixedrec.data.distributed import is_partitioned
from mixedrec.errors import MixedrecError
from mixedrec.solver import Array
from mixedrec.text import list_names

Mask = NDArray[np.bool_]


class Table:
    """Columns by name: Series that share `index`, or matrices with a row for each label.

    Columns are fetched from `source` on first use. Holding a Series costs no copy, and makes pandas
    copy before it lets the user edit that column.
    """

    def __init__(self, index: pd.Index, columns: dict[Hashable, Any], source: Any = ()) -> None:
        self.index, self.columns, self.source = index, columns, source

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: Hashable) -> bool:
        return name in self.columns or name in self.source

    def __getitem__(self, name: Hashable) -> Any:
        if name not in self.columns:
            if name not in self.source:
                raise self.no_column(name)
            column = self.source[name]
            if not isinstance(self.source, pd.DataFrame):
                column = self.as_column(column, f"Column {name!r}")
            elif column.ndim > 1:
                raise MixedrecError(f"The data has several columns called {name!r}. Rename or drop one.")
            self.columns[name] = column
        return self.columns[name]

    def no_column(self, name: Hashable, advice: str = "") -> MixedrecError:
        """Return the error for a name that is not a column."""
        if name in self.index.names:
            advice = f" It is in the index: use data.reset_index().{advice}"
        names = list_names(dict.fromkeys([*self.source, *self.columns]))
        return MixedrecError(f"The data has no column {name!r}. Its columns are {names}.{advice}")

    def as_column(self, values: Any, what: str) -> Any:
        """Return one value per row, given from outside a DataFrame, as a column of this table."""
        refuse_partitioned(values)
        if not is_sequence(values):
            return pd.Series(values, index=self.index)
        if len(values) != len(self):
            raise MixedrecError(f"{what} has {len(values):,} values, but the data has {len(self):,} rows.")
        if _is_foreign(values):
            return values.to_pandas().set_axis(self.index)
        if isinstance(values, pd.Series | pd.DataFrame):
            if self.is_reordering(values.index):
                remedy = "Match them by label with .reindex(data.index)"
                if not values.index.is_unique:
                    remedy = "Labels repeat, so make it a column before reordering the data"
                raise MixedrecError(
                    f"{what} has the data's row labels in another order. {remedy}, or match by position "
                    "with .to_numpy()."
                )
            return values.set_axis(self.index)
        if getattr(values, "ndim", 1) > 1 or (len(values) and is_sequence(next(iter(values)))):
            matrix = np.array(values)
            return matrix if matrix[0].size > 1 else pd.Series(matrix.ravel(), index=self.index)
        return pd.Series(values, index=self.index)

    def is_reordering(self, labels: pd.Index) -> bool:
        """Return whether `labels` are this table's row labels in another order."""
        return not labels.equals(self.index) and bool(labels.isin(self.index).all())

    def select(self, names: Iterable[Hashable], rows: NDArray[np.intp] | None = None) -> Table:
        """Return some columns at some positions, with nullable and Arrow numbers as NumPy's."""
        columns = {name: self[name] for name in names}
        if rows is None:
            return Table(self.index, {name: _plain(column) for name, column in columns.items()})
        index = self.index.take(rows)
        return Table(index, {name: _plain(_take(column, rows, index)) for name, column in columns.items()})

    def label(self, row: int) -> str:
        """Name the row at a position, for a message."""
        return f"row {self.index[row : row + 1].tolist()[0]!r}"

    def to_frame(self) -> pd.DataFrame:
        """Return the one-dimensional columns fetched so far, without copying them."""
        series = {name: column for name, column in self.columns.items() if column.ndim == 1}
        return pd.DataFrame(series, index=self.index, copy=False)


def is_sequence(value: Any) -> bool:
    """Return whether a value can hold one entry per row."""
    return (
        isinstance(value, list | tuple | range)
        or (getattr(value, "ndim", 0) in (1, 2) and hasattr(value, "__len__"))
        or _is_foreign(value)
    )


def _is_foreign(value: Any) -> bool:
    """Return whether a value is a column or frame of polars or Arrow."""
    return hasattr(type(value), "to_pandas") and hasattr(value, "__len__") and not hasattr(value, "ndim")


def holds_decimals(column: Any) -> bool:
    """Return whether a column holds exact decimals, as databases give for prices."""
    if isinstance(getattr(column, "dtype", None), pd.ArrowDtype):
        return pa.types.is_decimal(column.dtype.pyarrow_dtype)
    return isinstance(column, pd.Series) and pd.api.types.infer_dtype(column) == "decimal"


def refuse_partitioned(*values: Any) -> None:
    """Refuse Dask collections, which NumPy and pandas would silently gather."""
    if any(map(is_partitioned, values)):
        raise MixedrecError(
            "Only mixedlm, moments and predict take a Dask DataFrame, and only as their data. ols, compare, "
            "cross_validate, report, recommend, get_prediction and all else need the rows in one process: "
            "pass data.compute() if they fit in memory."
        )


def as_table(data: Any) -> Table:
    """Wrap a DataFrame, a mapping of columns, a record array, or one row as a Series."""
    if isinstance(data, Table):
        return data
    refuse_partitioned(data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    elif isinstance(data, pd.Series):
        data = data.to_dict()
    elif hasattr(data, "to_pandas") and not isinstance(data, pd.DataFrame):
        data = data.to_pandas()
    elif isinstance(data, list) and data and isinstance(data[0], Mapping):
        data = pd.DataFrame(data)
    if isinstance(data, pd.DataFrame):
        return Table(data.index, {}, data)
    if not isinstance(data, Mapping):
        raise MixedrecError(
            f"The data must be a DataFrame, a dict of columns or a record array, not {type(data).__name__}."
            + " Read a file with mr.read_ratings." * isinstance(data, str | PathLike)
        )
    longest = max(filter(is_sequence, data.values()), key=len, default=[None])
    labelled = (v.index for v in data.values() if isinstance(v, pd.Series) and len(v) == len(longest))
    return Table(next(labelled, pd.RangeIndex(len(longest))), {}, data)


def _take(column: Any, rows: NDArray[np.intp], index: pd.Index) -> Any:
    if isinstance(column, np.ndarray):
        return column[rows]
    if column.ndim > 1:
        return column.take(rows).set_axis(index)
    return pd.Series(column.array.take(rows), index=index, name=column.name, dtype=column.dtype, copy=False)


def _plain(column: Any) -> Any:
    if column.ndim > 1 or isinstance(column.dtype, np.dtype) or column.dtype.kind not in "iufb":
        return column
    if column.dtype.kind != "f" and column.hasnans:
        return column
    values = column.to_numpy(float, na_value=np.nan) if column.dtype.kind == "f" else column.to_numpy()
    return pd.Series(values, index=column.index, name=column.name)


def _gaps(column: Any) -> Mask | None:
    """Return which rows of a column are missing, or None if none is."""
    if column.ndim > 1:
        gaps: Any = np.asarray(pd.isna(column)).any(axis=1)
    elif column.dtype.kind == "f":
        numbers = _plain(column).to_numpy()
        if not np.isnan(numbers.min(initial=0)):
            return None
        gaps = np.isnan(numbers)
    elif isinstance(column.dtype, np.dtype) and column.dtype.kind in "iub":
        return None
    else:
        gaps = np.asarray(column.array.isna())
    return gaps if gaps.any() else None


def find_gaps(table: Table, names: Iterable[Hashable]) -> dict[Hashable, Mask]:
    """Return the missing rows of each named column that has any."""
    return {name: gaps for name in names if (gaps := _gaps(table[name])) is not None}


def complete_rows(table: Table, names: Iterable[Hashable]) -> NDArray[np.intp] | None:
    """Return the positions of the rows with no missing value in these columns, or None for all rows."""
    gaps = find_gaps(table, names)
    return (~np.logical_or.reduce(list(gaps.values()))).nonzero()[0] if gaps else None


def as_numbers(values: Any, what: str, table: Table, text: bool = False) -> Array:
    """Return `values` as floats. Text that spells numbers passes only if `text` is true."""
    if not hasattr(values, "dtype"):
        values = np.asarray(values)
    if values.dtype.kind in "iufb":
        plain = isinstance(values.dtype, np.dtype)
        return np.asarray(values, dtype=float) if plain else values.to_numpy(float, na_value=np.nan)
    if values.dtype.kind in "mMc" or values.ndim != 1:
        raise MixedrecError(f"{what} must be numeric, but holds {values.dtype}. Convert it to real numbers.")
    cells = pd.Series(values).astype(object)
    numbers = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
    wrong = (np.isnan(numbers) & cells.notna().to_numpy()).nonzero()[0]
    if len(wrong):
        raise MixedrecError(
            f"{what} must be numeric, but {table.label(wrong[0])} holds {cells.iloc[wrong[0]]!r}. "
            "Correct or remove such values."
        )
    if not text and pd.api.types.infer_dtype(cells) == "string":
        raise MixedrecError(f"{what} must be numeric, but holds text. Convert it with pd.to_numeric.")
    return numbers


def require_finite(values: Array, what: str, table: Table) -> Array:
    """Return `values`, unless one is infinite or not a number."""
    if values.size and not (np.isfinite(values.min()) and np.isfinite(values.max())):
        rows = np.flatnonzero((~np.isfinite(values)).reshape(len(values), -1).any(axis=1))
        raise MixedrecError(
            f"{what} has non-finite values ({len(rows):,} infinite or undefined, the first in "
            f"{table.label(rows[0])}). Correct or remove those rows."
        )
    return values


def choose_rows(
    table: Table, required: Iterable[Hashable], weights: Hashable | None, missing: str
) -> tuple[NDArray[np.intp] | None, int]:
    """Return the positions of the rows to fit (None for all) and the number dropped as incomplete."""
    if missing not in ("drop", "raise", "none"):
        raise MixedrecError(f"missing must be 'drop', 'raise' or 'none', not {missing!r}.")
    gaps = find_gaps(table, required)
    absent: Any = np.False_
    if weights is not None:
        w = as_numbers(table[weights], f"The weights column {weights!r}", table)
        if w.ndim > 1:
            raise MixedrecError("weights must hold one number per row.")
        if len(wrong := ((w < 0) | (w == np.inf)).nonzero()[0]):
            raise MixedrecError(
                f"Weights must be finite and not negative, but {weights!r} is {w[wrong[0]]:g} in "
                f"{table.label(wrong[0])}."
            )
        absent = w == 0
    if not gaps and not absent.any():
        return None, 0
    incomplete = np.zeros(len(table), dtype=bool)
    for name, rows in gaps.items():
        incomplete |= rows & ~absent
        if missing != "drop" and incomplete.any():
            raise MixedrecError(
                f"{name} has missing values, the first in {table.label(int(incomplete.argmax()))}. "
                "Pass missing='drop' to leave such rows out."
            )
    return (~(incomplete | absent)).nonzero()[0], int(incomplete.sum())


def count_gaps(table: Table, names: Iterable[Hashable]) -> dict[Hashable, int]:
    """Return the number of missing values in each named column that has any."""
    return {name: int(rows.sum()) for name, rows in find_gaps(table, names).items()}


def why_no_rows(counts: Mapping[Hashable, int], n_rows: int) -> MixedrecError:
    """Return the error that says why every row was dropped, given `count_gaps`."""
    if empty := [str(name) for name, count in counts.items() if count == n_rows]:
        verb = "is" if len(empty) == 1 else "are"
        return MixedrecError(
            f"{' and '.join(empty)} {verb} entirely missing, no rows left. Fill it in or take it out of "
            "the model."
        )
    if not counts:
        return MixedrecError("All weights are zero, so there are no rows left to fit.")
    listed = ", ".join(f"{name} in {count:,}" for name, count in counts.items())
    return MixedrecError(f"No rows left: each has a missing value or weight zero (missing: {listed}).")


def subset_positions(table: Table, subset: Any) -> NDArray[np.intp]:
    """Return the positions that ``data.loc[subset]`` selects: `subset` is a mask or row labels."""
    if isinstance(subset, slice):
        return pd.Series(np.arange(len(table)), table.index).loc[subset].to_numpy()
    if not is_sequence(subset):
        raise MixedrecError("subset must hold True or False for each row, or the labels of rows to keep.")
    if _is_foreign(subset):
        subset = subset.to_pandas().array
    is_mask = isinstance(subset, pd.Series) and pd.api.types.infer_dtype(subset) == "boolean"
    if is_mask and subset.index.is_unique and table.is_reordering(subset.index):
        subset = subset.reindex(table.index, fill_value=False)
    if pd.api.types.infer_dtype(subset) == "boolean":
        return table.as_column(subset, "subset").to_numpy(bool, na_value=False).nonzero()[0]
    labels = pd.Index(subset).unique() if not table.index.is_unique else pd.Index(subset)
    positions = table.index.get_indexer_for(labels)
    if (positions < 0).any():
        unknown = labels[~labels.isin(table.index)].tolist()[0]
        raise MixedrecError(f"subset names the row {unknown!r}, which is not in the data's index.")
    if len(labels) < len(subset) != len(positions):
        raise MixedrecError(
            "subset names some of the rows that share a label, and cannot say which. Pass True or False for "
            "each row, or use data.reset_index(drop=True)."
        )
    return positions
