"""Parquet files, and folders of them whose names hold columns, as in ``ratings/year=2024/0.parquet``."""

from pathlib import Path
from typing import IO
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from mixedrec.data.files.cells import Sheet, matches
from mixedrec.data.files.wanted import Wanted
from mixedrec.errors import MixedrecError

# The values that the names of a file's folders give to all of its rows.
Constants = dict[str, pa.Scalar]


def read_parquet(stream: IO[bytes], wanted: Wanted, constants: Constants) -> Sheet:
    from pyarrow import parquet

    file = parquet.ParquetFile(stream)
    ends = np.cumsum([0, *(file.metadata.row_group(g).num_rows for g in range(file.num_row_groups))])
    groups = range(file.num_row_groups) if wanted.row_groups is None else wanted.row_groups
    if groups.step != 1 or not 0 <= groups.start <= groups.stop < len(ends):
        raise MixedrecError(f"row_groups must be a consecutive part of range({file.num_row_groups}).")
    start, stop = int(ends[groups.start]), int(ends[groups.stop])
    stored = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
    # pandas stores a named index of evenly spaced integers only as a description.
    ranges = {
        str(index["name"]): values[start:stop]
        for index in (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        if isinstance(index, dict) and index["name"] not in (None, *stored)
        if len(values := range(index["start"], index["stop"], index["step"])) == file.metadata.num_rows
    }
    names = [*stored, *(name for name in ranges | constants if name not in stored)]
    kinds = wanted.kinds([name.strip() for name in names])

    def read(name: str) -> list[pa.Array]:
        if name in stored:
            column = file.read_row_groups(groups, [name]).column(name)
            return column.chunks or [pa.array([], column.type)]
        return [pa.array(ranges[name]) if name in ranges else pa.repeat(constants[name], stop - start)]

    return Sheet(
        {name.strip(): read(name) for name in names if name.strip() in kinds}, kinds, first_row=start
    )


def files_in(folder: Path) -> list[Path]:
    """List a folder's files at any depth, without markers such as ``_SUCCESS`` that writers leave there."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.is_file()
        and not any(
            part.startswith(("_", ".")) and "=" not in part for part in path.relative_to(folder).parts
        )
    )


def folder_columns(files: list[Path], root: Path) -> list[Constants]:
    """Return each file's constants. A column has one type for all files, and 007 stays text."""
    folders = [[part.partition("=") for part in file.relative_to(root).parent.parts] for file in files]
    pairs = [{unquote(name): unquote(value) for name, equals, value in own if equals} for own in folders]
    columns = {}
    for name in dict.fromkeys(name for own in pairs for name in own):
        cells = [None if own.get(name) == "__HIVE_DEFAULT_PARTITION__" else own.get(name) for own in pairs]
        columns[name] = text = pa.array(cells, pa.string())
        if matches(text.drop_null(), r"0|-?[1-9]\d{0,17}").all():
            columns[name] = text.cast(pa.int64())
        elif matches(text.drop_null(), r"-?(0|[1-9]\d{0,14})(\.0|\.\d*[1-9])?").all():
            columns[name] = text.cast(pa.float64())
    return [{name: column[at] for name, column in columns.items()} for at in range(len(files))]
