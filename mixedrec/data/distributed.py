"""Many files as one Dask DataFrame, and the way to the user's cluster. Dask is imported on first use."""

import glob
import os
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mixedrec.data.files.layout import NoRows
from mixedrec.data.files.parquet import Constants, files_in, folder_columns
from mixedrec.data.files.read import read_table
from mixedrec.data.files.wanted import NaValues, Selection, Wanted
from mixedrec.errors import MixedrecError

_ROWS_PER_PARTITION = 2_000_000
_NEEDS_EXTRA = (
    "This needs Dask and dask.distributed. Install them with: pip install 'dask[dataframe,distributed]'"
)


@dataclass(frozen=True)
class Part:
    """A file, or some row groups of a Parquet file whose size was `size` when they were chosen."""

    path: Path
    constants: Constants
    groups: range | None = None
    size: int = 0

    def read(self, wanted: Wanted) -> pd.DataFrame:
        if self.groups is not None and self.path.is_file() and self.path.stat().st_size != self.size:
            raise MixedrecError(f"{self.path} has changed. Call read_partitioned again.")
        return read_table(self.path, replace(wanted, row_groups=self.groups), self.constants)


def is_partitioned(data: Any) -> bool:
    """Tell whether `data` is a Dask collection, without importing Dask."""
    return hasattr(type(data), "__dask_graph__")


def current_client() -> Any:
    """Return the ``dask.distributed`` client in use, or say how to make one."""
    try:
        from distributed import get_client
    except ImportError:
        raise MixedrecError(_NEEDS_EXTRA) from None
    try:
        return get_client()
    except ValueError:
        raise MixedrecError(
            "A Dask DataFrame needs a cluster, and there is no dask.distributed Client. Make one first with "
            "Client(ADDRESS), or pass data.compute() if the rows fit in this process."
        ) from None


def read_partitioned(
    pattern: str | os.PathLike[str],
    ids: str | Sequence[str] | None = None,
    *,
    rating: str | None = None,
    numeric: str | Sequence[str] | None = None,
    columns: Selection = None,
    names: Sequence[str] | None = None,
    na_values: NaValues = None,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Any:
    """Read Parquet or text files as a lazy Dask DataFrame, by the rules of `read_ratings`.

    Parameters
    ----------
    pattern : str or path
        A file, a folder of files, or a pattern such as ``"ratings/*.parquet"``. Every worker must see the
        files under the same paths. A text file is one partition; Parquet is cut between row groups.
        Folders such as ``year=2024`` give their Parquet files a column.
    ids, rating, numeric, columns, names, na_values, sep, decimal, encoding
        As in `read_ratings`. The first file with rows decides which columns there are and what they hold.

    Returns
    -------
    dask.dataframe.DataFrame
        IDs are Categorical and as written. Each partition has its own categories.
    """
    try:
        import dask.dataframe as dd
        from dask import delayed
    except ImportError:
        raise MixedrecError(_NEEDS_EXTRA) from None
    wanted = Wanted(ids, rating, numeric, columns, names, na_values, None, sep, decimal, encoding)
    files, root = _files(pattern)
    parts = [part for pair in zip(files, folder_columns(files, root), strict=True) for part in _parts(*pair)]
    for part in parts:
        if (meta := delayed(partial(_describe, part, wanted))().compute()) is not None:
            break
    else:
        raise MixedrecError(f"Cannot read {os.fspath(pattern)}: there are no rows.")
    meta = dd.utils.clear_known_categories(meta)
    # Dask reuses the results of tasks with equal arguments, though the files may have been rewritten since.
    shared = {"like": meta, "wanted": replace(wanted, columns=None), "call": uuid.uuid4().hex}
    return dd.from_map(_read_part, parts, meta=meta, enforce_metadata=False, **shared)


def _files(pattern: str | os.PathLike[str]) -> tuple[list[Path], Path]:
    """Return the files, and the folder below which the names of folders may hold columns."""
    root = path = Path(os.path.abspath(Path(pattern).expanduser()))  # Workers have their own working folders.
    while not root.is_dir():
        root = root.parent
    matched = [path] if path.exists() else map(Path, sorted(glob.glob(str(path), recursive=True)))
    found = [file for match in matched for file in (files_in(match) if match.is_dir() else [match])]
    if not found:
        raise MixedrecError(f"No file matches {os.fspath(pattern)}.")
    return list(dict.fromkeys(found)), root


def _parts(path: Path, constants: Constants) -> list[Part]:
    from pyarrow import parquet

    try:
        facts = parquet.read_metadata(path)
    except (OSError, pa.ArrowInvalid):  # text, or a fault that reading will name
        return [Part(path, constants)]
    if not facts.num_rows:
        return []
    sizes = np.array([facts.row_group(group).num_rows for group in range(facts.num_row_groups)])
    starts = np.unique((sizes.cumsum() - sizes) // _ROWS_PER_PARTITION, return_index=True)[1]
    ends = pairwise([*starts.tolist(), len(sizes)])
    return [Part(path, constants, range(start, stop), path.stat().st_size) for start, stop in ends]


def _describe(part: Part, wanted: Wanted) -> pd.DataFrame | None:
    """Return a partition's columns without their rows, or None if it has no rows."""
    try:
        frame = part.read(wanted)
    except NoRows:
        return None
    return frame.iloc[:0].copy() if len(frame) else None


def _read_part(
    part: Part, like: pd.DataFrame, wanted: Wanted, call: str, columns: list[str] | None = None
) -> pd.DataFrame:
    """Read one partition so that its columns mean what those of `like` do. Dask supplies `columns`."""
    kept = list(like.columns if columns is None else columns)
    names = kept or list(like.columns[:1])
    ids = [name for name in names if isinstance(like[name].dtype, pd.CategoricalDtype)]
    numeric = [name for name in names if name in wanted.numbers and _is_number(like[name])]
    # The ratings are read even if Dask does not ask for them, since they decide where na_values applies.
    extra = list(like) if wanted.na_values is not None else []

    def read(ids: list[str], numeric: list[str]) -> pd.DataFrame:
        return part.read(replace(wanted, ids=ids, numeric=numeric, columns=names + extra))

    try:
        frame = read(ids, numeric)
    except NoRows:
        return like[kept]
    for name in names:
        if _is_number(like[name]) and isinstance(frame[name].dtype, pd.CategoricalDtype):
            raise MixedrecError(
                f"Cannot read {part.path}: column {name!r} has values that would merge as numbers, "
                f"such as 007 and 7. Pass ids=[{name!r}]."
            )
    # One file can make labels look like numbers, or numbers like labels.
    odd = [name for name in names if _is_number(frame[name]) != _is_number(like[name])]
    if odd := [name for name in odd if frame[name].notna().any()]:
        numeric += [name for name in odd if _is_number(like[name])]
        labels = [name for name in odd if name not in numeric]
        frame = read(ids + labels, numeric)
        for name in labels:
            frame[name] = frame[name].cat.rename_categories(str).astype("str")
    return frame[kept]


def _is_number(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"
