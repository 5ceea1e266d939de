"""The file of a saved model: a zip of ``model.json`` and ``.npy`` arrays, with no pickle."""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from mixedrec.data import atomic_path
from mixedrec.memory import require_memory

# Bytes of memory for each byte in the file: an array is copied once, and JSON becomes Python objects.
_ARRAY_GROWTH, _JSON_GROWTH = 2, 30


def write_archive(path: str | PathLike[str], document: Any, arrays: Mapping[str, np.ndarray]) -> None:
    """Write atomically. The members carry no date, so the same content gives the same bytes."""
    with atomic_path(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        archive.writestr(zipfile.ZipInfo("model.json"), json.dumps(document, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_archive(path: str | PathLike[str]) -> tuple[Any, dict[str, np.ndarray]]:
    """Return the document and the arrays."""
    with zipfile.ZipFile(Path(path).expanduser()) as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        size = _ARRAY_GROWTH * sum(archive.getinfo(name).file_size for name in names)
        size += _JSON_GROWTH * archive.getinfo("model.json").file_size
        require_memory(size, "Its content", "Load it on a larger machine.")
        arrays = {name.removesuffix(".npy"): _array(archive.read(name)) for name in names}
        return json.loads(archive.read("model.json")), arrays


def _array(content: bytes) -> np.ndarray:
    """Unlike ``np.load``, this never allocates what a header merely claims."""
    stream = io.BytesIO(content)
    np.lib.format.read_magic(stream)
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    values = np.frombuffer(content, dtype, offset=stream.tell()).copy()  # patsy sorts knots in place
    return values.reshape(shape, order="F" if fortran else "C")
