"""Reading a file of ratings, whatever its format."""

import codecs
import lzma
import os
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import ExitStack
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mixedrec.data.cells import Notation, infer_kind, to_ids, to_numbers
from mixedrec.data.delimited import read_delimited
from mixedrec.data.ids import as_categorical
from mixedrec.data.layout import NoRows
from mixedrec.data.source import open_source, workbook_as_csv
from mixedrec.data.wanted import Selection, Wanted
from mixedrec.errors import MixedrecError


def read_ratings(
    path: str | os.PathLike[str],
    ids: str | Sequence[str] | None = None,
    *,
    rating: str | None = None,
    numeric: str | Sequence[str] | None = None,
    columns: Selection = None,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    row_groups: range | None = None,
) -> pd.DataFrame:
    """Read a table from delimited text (plain or compressed), Parquet or a workbook.

    Parameters
    ----------
    path : str or path
        A local file. Its format, separator, encoding and header are found from its content.
    ids : str or list of str, optional
        Columns of IDs or labels, besides those with usual names such as ``User ID`` and ``movieId``.
    rating : str, optional
        The column of ratings, if its name is unusual. A file need not have one.
    numeric : str or list of str, optional
        Further columns that must hold numbers.
    columns : list of str or callable, optional
        Read only these columns and those named above. A callable gets the file's column names and
        returns the ones to read.
    sep, decimal, encoding : str, optional
        For text that is ambiguous: the separator, the decimal mark ("." or ",") and the encoding.
    sheet : str, optional
        The sheet of a workbook, if several could hold the ratings.
    row_groups : range, optional
        Read only these consecutive row groups of a Parquet file.

    Returns
    -------
    DataFrame
        The columns under the file's names. IDs are Categorical and as written: their categories are
        integers if all are plain integers, and text otherwise.

    Raises
    ------
    MixedrecError
        If the file is unreadable or ambiguous, or has text where a number belongs. The message gives
        the line and the column.
    """
    if not isinstance(path, str | os.PathLike):
        raise MixedrecError(f"read_ratings takes the path of a file, not a {type(path).__name__}.")
    if decimal not in (None, ".", ","):
        raise MixedrecError(f'decimal must be "." or ",", not {decimal!r}.')
    if sep is not None and (not sep.isascii() or not sep or set(sep) & set('"\r\n')):
        raise MixedrecError(f"sep must be ASCII text without quotation marks or line breaks, not {sep!r}.")
    try:
        codecs.lookup(encoding or "utf_8")
    except LookupError:
        raise MixedrecError(
            f"There is no encoding {encoding!r}. Usual ones are 'utf-8' and 'cp1252'."
        ) from None
    selection = [columns] if isinstance(columns, str) else columns
    wanted = Wanted(_listed(ids), _listed(rating) + _listed(numeric), selection)
    try:
        with ExitStack() as stack:
            form, stream = open_source(path, stack)
            if form != "text" and (sep or encoding):
                raise MixedrecError(f"sep and encoding are for text, and this is a {form} file.")
            if form != "workbook" and sheet is not None:
                raise MixedrecError(f"sheet is for workbooks, and this is a {form} file.")
            if form == "parquet":
                return _read_parquet(stream, wanted, Notation(decimal), row_groups)
            if row_groups is not None:
                raise MixedrecError(f"row_groups is for Parquet, and this is a {form} file.")
            if form == "workbook":
                stream, sep, encoding = workbook_as_csv(stream, sheet, wanted.is_known), ",", "utf_8"
            return read_delimited(stream, wanted, sep, decimal, encoding)
    except NoRows as error:
        raise NoRows(f"Cannot read {os.fspath(path)}: {error}") from None
    except MixedrecError as error:
        problem = str(error)
    except UnicodeError:
        problem = (
            f"it is not text in {encoding or 'one of UTF-8, UTF-16 and Windows-1252'}. "
            "Save it as CSV in UTF-8, or give encoding=."
        )
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowInvalid) as error:
        problem = f"{getattr(error, 'strerror', None) or f'the file is damaged or cut short ({error})'}."
    raise MixedrecError(f"Cannot read {os.fspath(path)}: {problem}")


def _listed(names: str | Sequence[str] | None) -> list[str]:
    return [] if names is None else [names] if isinstance(names, str) else list(names)


def _read_parquet(
    stream: IO[bytes], wanted: Wanted, notation: Notation, groups: range | None
) -> pd.DataFrame:
    from pyarrow import parquet

    file = parquet.ParquetFile(stream)
    stored = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
    # pandas stores a named index of evenly spaced integers only as a description.
    indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    ranges = {
        str(index["name"]): range(index["start"], index["stop"], index["step"])
        for index in indexes
        if isinstance(index, dict) and index["name"] not in (None, *stored)
    }
    stored += [name for name, values in ranges.items() if len(values) == file.metadata.num_rows]
    kinds = wanted.kinds([name.strip() for name in stored])
    ends = np.cumsum([0, *(file.metadata.row_group(g).num_rows for g in range(file.num_row_groups))])
    groups = range(file.num_row_groups) if groups is None else groups
    if groups.step != 1 or not 0 <= groups.start <= groups.stop < len(ends):
        raise MixedrecError(f"row_groups must be a consecutive part of range({file.num_row_groups}).")
    rows = slice(int(ends[groups.start]), int(ends[groups.stop]))
    columns = {}
    for name in stored:
        if (clean := name.strip()) in kinds:
            if name in ranges:
                column = pa.chunked_array([ranges[name][rows]])
            else:
                column = file.read_row_groups(groups, [name]).column(name)
            columns[clean] = _from_arrow(column, clean, kinds[clean], notation)
    pa.default_memory_pool().release_unused()
    frame = pd.DataFrame(columns, copy=False)
    frame.index += rows.start
    return frame


def _from_arrow(column: pa.ChunkedArray, name: str, kind: str, notation: Notation) -> Any:
    """Convert one column of a typed file. Only text needs the rules of a text file."""
    is_text = column.type in (pa.string(), pa.large_string(), pa.string_view())
    if kind == "id":
        if is_text:
            return to_ids(column.chunks or [pa.array([], pa.string())], name)
        exact = pa.types.is_integer(column.type) and column.null_count
        return as_categorical(column.to_pandas(types_mapper=pd.ArrowDtype if exact else None).rename(name))
    if pa.types.is_decimal(column.type) or (kind == "number" and pa.types.is_boolean(column.type)):
        column = column.cast(pa.float64())
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return column.to_pandas().astype(np.float64) if kind == "number" else column.to_pandas()
    if kind == "number" or (kind == "rating" and is_text):
        try:
            text = column.cast(pa.string()).combine_chunks()
        except pa.ArrowNotImplementedError:
            raise MixedrecError(f"column {name!r} holds {column.type}, not numbers.") from None
        if kind == "number" or infer_kind(text, rating_like=True) == "number":
            return to_numbers(text, name, notation).astype(np.float64)
    return column.to_pandas()
