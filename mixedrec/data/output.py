"""Writing files without ever leaving half of one."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mixedrec.errors import MixedrecError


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
