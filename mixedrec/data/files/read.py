"""Reading a file of ratings, whatever its format."""

import lzma
import os
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from mixedrec.data.files.cells import Sheet
from mixedrec.data.files.columns import to_frame
from mixedrec.data.files.delimited import read_delimited
from mixedrec.data.files.layout import NoRows
from mixedrec.data.files.parquet import Constants, files_in, folder_columns, read_parquet
from mixedrec.data.files.records import is_json, read_json, read_labelled
from mixedrec.data.files.source import open_source
from mixedrec.data.files.wanted import NaValues, Selection, Wanted
from mixedrec.data.files.wide import to_long
from mixedrec.data.files.workbook import read_workbook
from mixedrec.data.titles import titles_in
from mixedrec.errors import MixedrecError
from mixedrec.text import list_names

_APPLIES_TO = {
    "sep": ("text",),
    "encoding": ("text", "JSON"),
    "names": ("text", "workbook"),
    "sheet": ("workbook",),
    "row_groups": ("Parquet",),
}


def read_ratings(
    path: str | os.PathLike[str],
    ids: str | Sequence[str] | None = None,
    *,
    rating: str | None = None,
    numeric: str | Sequence[str] | None = None,
    columns: Selection = None,
    names: Sequence[str] | None = None,
    na_values: NaValues = None,
    wide: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    row_groups: range | None = None,
) -> pd.DataFrame:
    """Read a table from delimited text or JSON (plain or compressed), Parquet, a workbook, SPSS or Stata.

    Parameters
    ----------
    path : str or path
        A local file, or a folder of Parquet files. The format, separator, encoding and header are found
        from the content.
    ids : str or list of str, optional
        Columns of IDs or labels, besides those with usual names such as ``User ID`` and ``movieId``.
    rating : str, optional
        The column of ratings, if its name is unusual. A file need not have one.
    numeric : str or list of str, optional
        Further columns that must hold numbers.
    columns : list of str or callable, optional
        Read only these columns and those named above. A callable gets the file's column names and
        returns the ones to read.
    names : list of str, optional
        The name of each column, for a file without a header.
    na_values : list or dict, optional
        Codes for no answer, such as ``[99]``; or a list for each column that has some. A list never
        empties an ID. An empty list says that a value which looks like a code is real.
    wide : {"users", "items"}, optional
        What the columns are, in a sheet with one for each rater or for each item. The result has a
        row of ``user``, ``item`` and ``rating`` for each filled cell.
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
    options = (
        ids,
        rating,
        numeric,
        columns,
        names,
        na_values,
        wide,
        sep,
        decimal,
        encoding,
        sheet,
        row_groups,
    )
    return read_table(path, Wanted(*options))


def read_to_extend(path: str, ids: Sequence[str], used: Sequence[str], **options: Any) -> pd.DataFrame:
    """Read rows that will be written out again. Columns besides `ids` and `used` stay as they came."""
    return read_table(path, Wanted(ids, interpreted=used, **options))


def read_titles(path: str) -> pd.Series:
    """Read a list such as MovieLens' ``movies.csv`` or ``u.item``: its titles, indexed by its IDs."""
    frame = read_table(path, Wanted(titles=True))
    try:
        return titles_in(frame)
    except MixedrecError as error:
        raise MixedrecError(f"Cannot read {path}: {error}") from None


def read_table(
    path: str | os.PathLike[str], wanted: Wanted, constants: Constants | None = None
) -> pd.DataFrame:
    """Read a file or a folder. Whatever goes wrong becomes a message that names the path."""
    if not isinstance(path, str | os.PathLike):
        raise MixedrecError(f"read_ratings takes the path of a file, not a {type(path).__name__}.")
    try:
        with ExitStack() as stack:
            source = Path(path).expanduser()
            sheet = (
                _read_folder(source, wanted)
                if source.is_dir()
                else _read_file(source, wanted, stack, constants)
            )
            frame = to_frame(sheet, wanted)
        return to_long(frame, wanted) if wanted.wide else frame
    except NoRows as error:
        raise NoRows(f"Cannot read {os.fspath(path)}: {error}") from None
    except MixedrecError as error:
        problem = str(error)
    except UnicodeError:
        problem = (
            f"it is not text in {wanted.encoding or 'one encoding that can be recognised'}. "
            "Save it as CSV in UTF-8, or give encoding=."
        )
    except pa.ArrowNotImplementedError as error:
        problem = f"it uses a feature that is not supported ({error})."
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowInvalid) as error:
        problem = f"{getattr(error, 'strerror', None) or f'the file is damaged or cut short ({error})'}."
    raise MixedrecError(f"Cannot read {os.fspath(path)}: {problem}")


def _read_file(path: Path, wanted: Wanted, stack: ExitStack, constants: Constants | None) -> Sheet:
    form, stream = open_source(path, stack)
    if form == "text" and is_json(stream, wanted.encoding):
        form = "JSON"
    for option, forms in _APPLIES_TO.items():
        if getattr(wanted, option) is not None and form not in forms:
            raise MixedrecError(f"{option} is for {' and '.join(forms)} files, and this is a {form} file.")
    if form == "Parquet":
        return read_parquet(stream, wanted, constants or {})
    if constants:
        raise MixedrecError(f"folders that hold columns are for Parquet, and this is a {form} file.")
    if form in ("SPSS", "Stata"):
        return read_labelled(stream, form, wanted)
    return {"text": read_delimited, "JSON": read_json, "workbook": read_workbook}[form](stream, wanted)


def _read_folder(folder: Path, wanted: Wanted) -> Sheet:
    files, sheets = files_in(folder), []
    if wanted.row_groups is not None:
        raise MixedrecError("row_groups is for one file, and this is a folder.")
    for file, constants in zip(files, folder_columns(files, folder), strict=True):
        with ExitStack() as stack:
            if open_source(file, stack)[0] != "Parquet":
                held = list_names(str(path.relative_to(folder)) for path in files)
                raise MixedrecError(
                    f"a folder may hold only Parquet files, and this has {held}. Name one file."
                )
            sheets.append(_read_file(file, wanted, stack, constants))
        if differing := sheets[0].kinds.keys() ^ sheets[-1].kinds.keys():
            raise MixedrecError(
                f"only one of {files[0]} and {file} has column {list_names(sorted(differing))}."
            )
    if not sheets:
        raise MixedrecError("the folder is empty.")
    kinds = sheets[0].kinds
    return Sheet(
        {name: [piece for sheet in sheets for piece in sheet.columns[name]] for name in kinds}, kinds
    )
