"""Writing files without ever leaving half of one."""

import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from mixedrec.errors import MixedrecError

# A spreadsheet runs a cell that starts like this as a formula, unless the cell is just a number.
_FORMULA = r"\t|\s*[-+=@]"
_SIGNED_NUMBER = r"[-+]([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)?"
_NOT_CSV = (".xlsx", ".xls", ".ods", ".parquet", ".json", ".zip", ".xz")
_ROWS_PER_BLOCK = 100_000


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path of the same name, which replaces `path` if the block succeeds.

    A file that is replaced keeps its permissions, and a symbolic link is written through.
    """
    target = Path(path).expanduser()
    try:
        if target.is_dir() or os.fspath(path).endswith(os.sep):
            raise MixedrecError(f"Cannot write {path}: it is a folder. Give a file name.")
        if target.exists() and not target.is_file():  # A pipe or a device must not be replaced.
            yield target
            return
        name, target = target.name, Path(os.path.realpath(target))
        if not target.parent.is_dir():
            raise MixedrecError(f"Cannot write {path}: the folder {target.parent} does not exist.")
        if target.exists() and not os.access(target, os.W_OK):
            raise MixedrecError(f"Cannot write {path}: the file is read-only.")
        with tempfile.TemporaryDirectory(prefix=".mixedrec-", dir=target.parent) as folder:
            temporary = Path(folder, name)
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            if target.exists():
                shutil.copymode(target, temporary)
            temporary.replace(target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise MixedrecError(f"Cannot write {path}: {error.strerror or error}.") from error


def check_csv_name(path: str | os.PathLike[str]) -> None:
    if (suffix := Path(path).suffix.lower()) in _NOT_CSV:
        raise MixedrecError(
            f"Cannot write {path}: tables are written as CSV, not {suffix}. Use .csv or .csv.gz."
        )


def write_csv(frame: pd.DataFrame, target: str | os.PathLike[str] | IO[str]) -> None:
    """Write a table as UTF-8 CSV, to a text stream or atomically to a path, compressed if it ends in .gz.

    Text that a spreadsheet would run as a formula gets a leading apostrophe, in the header too. Numbers
    stay as they are, and so does text such as "-7". The index is written only if it has a name.
    """
    if not isinstance(target, str | os.PathLike):
        target.writelines(block.decode() for block in _csv_blocks(frame))
        return
    check_csv_name(target)
    with atomic_path(target) as temporary, pa.output_stream(temporary) as stream:
        for block in _csv_blocks(frame):
            stream.write(block)


def _csv_blocks(frame: pd.DataFrame) -> Iterator[bytes]:
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    names = _cells(frame.columns.to_flat_index().to_series()).to_pylist()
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
    text = column.astype("str").str.replace(r"\r\n?", "\n", regex=True)  # A bare \r would start a new row.
    return pa.array(text.mask(text.str.match(_FORMULA) & ~text.str.fullmatch(_SIGNED_NUMBER), "'" + text))
