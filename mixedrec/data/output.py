"""Writing files without ever leaving half of one."""

import io
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from mixedrec.errors import MixedrecError

# A spreadsheet runs a cell that starts like this as a formula, unless the cell is just a number. An
# apostrophe stops that. A cell that has one already gets another, so that reading can always take one off.
_FORMULA = r"^'*(\t|\r|\s*[-+=@])"
_SIGNED_NUMBER = r"^'*[-+][0-9.,]*[0-9][.]?([eE][-+]?[0-9]+)?$"
_NOT_CSV = (".xlsx", ".xls", ".ods", ".parquet", ".json", ".jsonl", ".sav", ".dta", ".feather", ".zip", ".xz")
_ROWS_PER_BLOCK = 100_000


def check_writable(path: str | os.PathLike[str], *inputs: str | None) -> None:
    """Refuse a path that cannot be written or is one of `inputs`. Call it before any long work, too."""
    target = Path(path).expanduser()
    folder = Path(os.path.realpath(target)).parent
    sources = (Path(name).expanduser() for name in inputs if name)
    if target.is_dir() or os.fspath(path).endswith(("/", os.sep)):
        problem = "it is a folder. Give a file name"
    elif target.is_file() and any(source.exists() and target.samefile(source) for source in sources):
        problem = "it is also an input. Choose another name"
    elif not target.exists() and not folder.is_dir():
        problem = f"the folder {folder} does not exist"
    elif not os.access(target if target.exists() else folder, os.W_OK):
        problem = f"the {'file' if target.exists() else 'folder'} is read-only"
    else:
        return
    raise MixedrecError(f"Cannot write {path}: {problem}.")


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path of the same name, which replaces `path` if the block succeeds.

    A file that is replaced keeps its permissions, and a symbolic link is written through.
    """
    target = Path(path).expanduser()
    try:
        check_writable(path)
        if target.exists() and not target.is_file():  # A pipe or a device must not be replaced.
            yield target
            return
        name, target = target.name, Path(os.path.realpath(target))
        # On Windows, a file made in one of tempfile's private folders would stay private after the move.
        temporary = target.with_name(f".mixedrec-{secrets.token_hex(8)}") / name
        temporary.parent.mkdir()
        try:
            if target.exists():
                temporary.touch()
                shutil.copymode(target, temporary)
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            temporary.replace(target)
        finally:
            shutil.rmtree(temporary.parent, ignore_errors=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise MixedrecError(f"Cannot write {path}: {error.strerror or error}.") from error


def check_table_name(path: str | os.PathLike[str], parquet: bool = True) -> None:
    suffix = Path(path).suffix.lower()
    if suffix in _NOT_CSV and not (parquet and suffix == ".parquet"):
        usable = ".csv, .csv.gz or .parquet" if parquet else ".csv or .csv.gz, or write_table for Parquet"
        raise MixedrecError(f"Cannot write {path}: this table is not written as {suffix}. Use {usable}.")


def write_table(frame: pd.DataFrame, target: str | os.PathLike[str] | IO[str]) -> None:
    """Write a table as Parquet, with every value exact, if the name ends in .parquet, and else as CSV."""
    if not isinstance(target, str | os.PathLike) or Path(target).suffix.lower() != ".parquet":
        write_csv(frame, target)
        return
    with atomic_path(target) as temporary:
        _with_index(frame).rename(columns=str).to_parquet(temporary, index=False)


def write_csv(frame: pd.DataFrame, target: str | os.PathLike[str] | IO[str]) -> None:
    """Write a table as UTF-8 CSV, to a text stream or atomically to a path, compressed if it ends in .gz.

    Text that a spreadsheet would run as a formula gets a leading apostrophe, in the header too. Numbers
    stay as they are, and so does text such as "-7". `read_ratings` takes the apostrophe off again.
    The index is written only if it has a name.
    """
    if not isinstance(target, str | os.PathLike):
        target.writelines(block.decode() for block in _csv_blocks(frame))
        return
    check_table_name(target, parquet=False)
    with atomic_path(target) as temporary, pa.output_stream(temporary) as stream:
        for block in _csv_blocks(frame):
            stream.write(block)


def _with_index(frame: pd.DataFrame) -> pd.DataFrame:
    named = any(name is not None for name in frame.index.names)
    return frame.reset_index(allow_duplicates=True) if named else frame


def _csv_blocks(frame: pd.DataFrame) -> Iterator[bytes]:
    frame = _with_index(frame)
    # The header has no quotation marks unless it needs them, and there a bare \r would start a new row.
    names = _cells(frame.columns.to_flat_index().to_series().replace(r"\r\n?", "\n", regex=True)).to_pylist()
    yield pd.DataFrame(columns=names).to_csv(index=False, lineterminator="\n").encode()
    table = pa.table([_cells(column) for _, column in frame.items()], names=list(map(str, names)))
    for batch in table.to_batches(_ROWS_PER_BLOCK):
        block = io.BytesIO()
        arrow_csv.write_csv(batch, block, arrow_csv.WriteOptions(include_header=False))
        yield block.getvalue()


def _cells(column: pd.Series) -> pa.Array:
    """Return numbers as they are, and all else as text that no spreadsheet will run."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy()
        return _cells(column.cat.categories.to_series()).take(pa.array(codes, mask=codes < 0))
    if column.dtype.kind in "iufb":
        return pa.array(column)
    text = pa.array(column.astype("str"))
    return pc.if_else(_needs_guard(text), pc.utf8_replace_slice(text, 0, 0, "'"), text)


def _needs_guard(text: pa.Array) -> pa.Array:
    return pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _SIGNED_NUMBER)
    )


def unguard(text: pa.Array) -> pa.Array:
    """Take off the apostrophes that `write_csv` adds."""
    if not (marked := pc.starts_with(text, "'")).true_count:
        return text
    return pc.if_else(pc.and_(marked, _needs_guard(text)), pc.utf8_slice_codeunits(text, 1), text)
