"""From a path to bytes: compression, workbooks and character encodings."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import IO, Any

import charset_normalizer
import pyarrow as pa

from mixedrec.data.roles import list_names
from mixedrec.errors import MixedrecError

BLOCK_BYTES = 1 << 22
_SAMPLE_BYTES = 1 << 16
_MOST_LINES_IN_A_CELL = 1000
_MOVIELENS_FILES = ("ratings.csv", "ratings.dat", "u.data")
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda stream: io.BytesIO(pa.CompressedInputStream(stream, "zstd").read()),
}


def open_source(path: str | os.PathLike[str], stack: ExitStack) -> tuple[str, IO[bytes]]:
    """Return the format ("parquet", "workbook" or "text") and a seekable stream of decompressed bytes.

    The content decides, since names such as ``u.data`` say nothing and ``.xls`` exports are often text.
    """
    stream: IO[bytes] = stack.enter_context(Path(path).expanduser().open("rb"))
    if not stream.seekable():
        stream = io.BytesIO(stream.read())
    if _peek(stream, 4) == b"PK\x03\x04":
        archive = stack.enter_context(zipfile.ZipFile(stream))
        if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
            stream.seek(0)
            return "workbook", stream
        stream = stack.enter_context(archive.open(_only_member(archive)))
    for magic, decompress in _DECOMPRESSORS.items():
        if _peek(stream, len(magic)) == magic:
            stream = stack.enter_context(decompress(stream))
    formats = {b"PAR1": "parquet", b"PK\x03\x04": "workbook", b"\xd0\xcf\x11\xe0": "workbook"}
    return formats.get(_peek(stream, 4), "text"), stream


def _peek(stream: IO[bytes], size: int) -> bytes:
    stream.seek(0)
    head = stream.read(size)
    stream.seek(0)
    return head


def _only_member(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    files = [info for info in archive.infolist() if not (info.is_dir() or _base(info).startswith("."))]
    chosen = [info for info in files if _base(info) in _MOVIELENS_FILES] or files
    if len(chosen) != 1:
        names = list_names(info.filename for info in chosen) or "no file"
        raise MixedrecError(f"the archive holds {names}. Unpack it and name one file.")
    if chosen[0].flag_bits & 1:
        raise MixedrecError("the archive has a password. Unpack it first.")
    return chosen[0]


def _base(info: zipfile.ZipInfo) -> str:
    return PurePosixPath(info.filename).name


def workbook_as_csv(stream: IO[bytes], sheet: str | None, is_known: Callable[[str], bool]) -> IO[bytes]:
    """Return one sheet as UTF-8 CSV, so that a workbook follows the same rules as a text file."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(stream)
        if sheet is not None and sheet not in book.sheet_names:
            raise MixedrecError(f"there is no sheet {sheet!r}, only {list_names(book.sheet_names)}.")
        names = book.sheet_names if sheet is None else [sheet]
        sheets = {name: _rows(book, name) for name in names}
    except CalamineError as error:
        raise MixedrecError(f"it is not a workbook that can be read ({error}). Save it as CSV.") from None
    filled = [name for name in names if sheets[name]] or names[:1]
    headed = [
        name
        for name in filled
        if any(sum(is_known(str(cell).strip()) for cell in row) > 1 for row in sheets[name][:50])
    ]
    chosen = headed or filled
    if len(chosen) != 1:
        raise MixedrecError(
            f"the ratings could be on any of the sheets {list_names(chosen)}. "
            "Choose one with sheet=, or save it as a file of its own."
        )
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in sheets[chosen[0]])
    return io.BytesIO(text.getvalue().encode())


def _rows(book: Any, name: str) -> list[list[Any]]:
    """Return a sheet's cells. One that is merged down a column, as IDs often are, counts on each row."""
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # OpenDocument
        sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), []
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, right) in merged:
        for row in rows[top + 1 : bottom + 1]:
            if left == right < len(row):
                row[left] = rows[top][left]
    return rows


def _cell(value: object) -> object:
    # A workbook stores the ID 7 as 7.0.
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**63 else value


def utf8_blocks(stream: IO[bytes], encoding: str | None) -> Iterator[bytes]:
    """Yield the stream from its start as UTF-8, in blocks that end where a record does."""
    head = _peek(stream, _SAMPLE_BYTES)
    if head.count(b"\0") > len(head) / 20:  # UTF-16 pads every digit and separator with a zero byte.
        wide = encoding or _encoding(head, ["utf_16", "utf_32", "utf_16_le", "utf_16_be"])
        stream = io.BufferedReader(_Transcoded(stream, wide))
        encoding = "utf_8"
    while block := _next_block(stream):
        if not block.isascii():
            # The first accent may come after a million rows of ASCII, so the choice waits until then.
            encoding = encoding or _encoding(block, ["utf_8", "cp1252"])
            block = block.decode(encoding).replace("\ufeff", "").encode()
        yield block


def _encoding(sample: bytes, choices: list[str]) -> str:
    matches = charset_normalizer.from_bytes(sample, cp_isolation=choices, threshold=10)
    if not matches:
        raise UnicodeError
    # Text that is valid UTF-8 is so by design, however much like Windows-1252 it looks.
    return next((match for match in matches if match.encoding == "utf_8"), matches[0]).encoding


def _next_block(stream: IO[bytes]) -> bytes:
    parts = [stream.read(BLOCK_BYTES), stream.readline()]
    quotes = sum(part.count(b'"') for part in parts if b'"' in part)
    while quotes % 2 and len(parts) < _MOST_LINES_IN_A_CELL:
        parts.append(stream.readline())
        quotes += parts[-1].count(b'"')
    return b"".join(parts)


class _Transcoded(io.RawIOBase):
    """A stream in a wide encoding, read as UTF-8."""

    def __init__(self, stream: IO[bytes], encoding: str) -> None:
        self._reader = codecs.getreader(encoding)(stream)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        characters = len(buffer) // 4
        data = self._reader.read(characters, characters).encode()
        buffer[: len(data)] = data
        return len(data)
