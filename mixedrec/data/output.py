"""Writing files without ever leaving half of one."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pandas as pd

from mixedrec.errors import MixedrecError

# A spreadsheet runs a cell that starts like this as a formula, unless the cell is just a number.
_FORMULA = r"\t|\s*[-+=@]"
_SIGNED_NUMBER = r"[-+]([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)?"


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


def write_csv(frame: pd.DataFrame, target: str | os.PathLike[str] | IO[str]) -> None:
    """Write a table as UTF-8 CSV, to a text stream or atomically to a path.

    Text that a spreadsheet would run as a formula gets a leading apostrophe, in the header too. Numbers
    stay as they are, and so does text such as "-7". The index is written only if it has a name.
    """
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    safe = frame.set_axis(_defused(frame.columns.to_flat_index().to_series()), axis=1)
    for position, (_, column) in enumerate(frame.items()):
        safe.isetitem(position, _defused(column))
    if isinstance(target, str | os.PathLike):
        with atomic_path(target) as temporary:
            safe.to_csv(temporary, index=False, lineterminator="\n")
    else:
        safe.to_csv(target, index=False, lineterminator="\n")


def _defused(column: pd.Series) -> pd.Series:
    values = column.dtype.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
    if values.dtype.kind in "iufbMm":
        return column
    text = column.astype("str").str.replace(r"\r\n?", "\n", regex=True)  # A bare \r would start a new row.
    return text.mask(text.str.match(_FORMULA) & ~text.str.fullmatch(_SIGNED_NUMBER), "'" + text)
