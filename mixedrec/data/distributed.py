"""Many files as one Dask DataFrame, and the way to the user's cluster. Dask is imported on first use."""

import glob
import os
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mixedrec.data.layout import NoRows
from mixedrec.data.read import read_ratings
from mixedrec.data.wanted import Selection
from mixedrec.errors import MixedrecError

_ROWS_PER_PARTITION = 2_000_000
_NEEDS_EXTRA = (
    "This needs Dask and dask.distributed. Install them with: pip install 'dask[dataframe,distributed]'"
)

# A file, and for Parquet the row groups to read.
Part = tuple[str, range | None]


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
    ids, rating, numeric, columns, sep, decimal, encoding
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
    parts = [part for path in _files(pattern) for part in _parts(path)]
    options = {"sep": sep, "decimal": decimal, "encoding": encoding}
    named = {"ids": ids, "rating": rating, "numeric": numeric, "columns": columns}
    for part in parts:
        if (meta := delayed(_describe)(part, named | options).compute()) is not None:
            break
    else:
        raise MixedrecError(f"Cannot read {os.fspath(pattern)}: there are no rows.")
    meta = dd.utils.clear_known_categories(meta)
    numbers = [rating, *([numeric] if isinstance(numeric, str) else numeric or ())]
    shared = {"like": meta, "numbers": numbers, "options": options}
    return dd.from_map(_read_part, parts, meta=meta, enforce_metadata=False, **shared)


def _files(pattern: str | os.PathLike[str]) -> list[str]:
    # Workers have their own working folders.
    path = Path(pattern).expanduser()
    if path.is_dir():
        # Writers leave markers such as _SUCCESS beside the data.
        found = [str(file) for file in path.iterdir() if not file.name.startswith(("_", "."))]
    else:
        found = [str(path)] if path.exists() else glob.glob(str(path), recursive=True)
    if not found:
        raise MixedrecError(f"No file matches {os.fspath(pattern)}.")
    return sorted(map(os.path.abspath, found))


def _parts(path: str) -> list[Part]:
    from pyarrow import parquet

    try:
        facts = parquet.read_metadata(path)
    except (OSError, pa.ArrowInvalid):  # text, or a fault that `read_ratings` will name
        return [(path, None)]
    if not facts.num_rows:
        return []
    sizes = np.array([facts.row_group(group).num_rows for group in range(facts.num_row_groups)])
    starts = np.unique((sizes.cumsum() - sizes) // _ROWS_PER_PARTITION, return_index=True)[1]
    return [(path, range(a, b)) for a, b in pairwise([*starts.tolist(), len(sizes)])]


def _describe(part: Part, options: dict[str, Any]) -> pd.DataFrame | None:
    """Return a partition's columns without their rows, or None if it has no rows."""
    try:
        frame = read_ratings(part[0], row_groups=part[1], **options)
    except NoRows:
        return None
    return frame.iloc[:0].copy() if len(frame) else None


def _read_part(
    part: Part, like: pd.DataFrame, numbers: list, options: dict[str, Any], columns: list[str] | None = None
) -> pd.DataFrame:
    """Read one partition so that its columns mean what those of `like` do. Dask supplies `columns`."""
    wanted = list(like.columns if columns is None else columns)
    names = wanted or list(like.columns[:1])
    ids = [name for name in names if isinstance(like[name].dtype, pd.CategoricalDtype)]

    def read(ids: list[str], numeric: list[str]) -> pd.DataFrame:
        return read_ratings(part[0], ids, numeric=numeric, columns=names, row_groups=part[1], **options)

    numeric = [name for name in names if name in numbers]
    try:
        frame = read(ids, numeric)
    except NoRows:
        return like[wanted]
    # One file can make labels look like numbers, or numbers like labels.
    odd = [name for name in names if _is_number(frame[name]) != _is_number(like[name])]
    if odd := [name for name in odd if frame[name].notna().any()]:
        numeric += [name for name in odd if _is_number(like[name])]
        labels = [name for name in odd if name not in numeric]
        frame = read(ids + labels, numeric)
        for name in labels:
            frame[name] = frame[name].cat.rename_categories(str).astype("str")
    return frame[wanted]


def _is_number(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"
