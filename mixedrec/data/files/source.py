"""From a path to bytes and text: folders, compression, formats and character encodings."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import filterfalse, islice
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa

from mixedrec.errors import MixedrecError
from mixedrec.text import list_names

BLOCK_BYTES = 1 << 22
_SAMPLE_WORDS = 2000
_SAMPLE_BYTES = 200_000
_ENGLISH = b"user item rating"  # Beside these words, a lone "José" is less like Cyrillic.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "iso8859-2", "koi8-r"]
_ENCODINGS += [*(f"cp{page}" for page in range(1250, 1258)), "cp874", "cp932", "cp949", "big5", "gb18030"]
_ENCODINGS += ["mac-roman"]
# In units of chardet's confidence, chosen by trial on names and film titles.
_WESTERN_HEAD_START = 0.05
_CLEAR_LEAD = 0.01
_CLEAR_KOREAN_LEAD = 0.2  # Chinese names score a little as Korean.
_MOVIELENS_FILES = ("ratings.csv", "ratings.dat", "u.data")
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda stream: io.BytesIO(pa.CompressedInputStream(stream, "zstd").read()),
}
_FORMATS = {
    "Parquet": rb"PAR1",
    "workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "SPSS": rb"\$FL[23]",
    "Stata": rb"<stata_dta>|[\x69-\x73][\x01\x02]\x01\0",
}
_UNREADABLE = {
    "a 7-Zip archive": rb"7z\xbc\xaf",
    "a RAR archive": rb"Rar!\x1a",
    "a tar archive": rb".{257}ustar[\0 ]",
    "compressed with LZ4": rb"\x04\x22\x4d\x18",
    "an R data file": rb"RD[XA][23]\n|X\n\0\0\0",
    "a SAS file": rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}",
    "a MATLAB file": rb"MATLAB \d\.\d MAT",
    "an Arrow (Feather) file": rb"ARROW1\0|FEA1\0",
    "an Avro file": rb"Obj\x01",
    "an ORC file": rb"ORC[\0-\x08\x0b\x0c\x0e-\x1f]|ORC\n[\0-\x08]",
    "an HDF5 file": rb"\x89HDF",
    "a NumPy file": rb"\x93NUMPY",
    "a Python pickle": rb"\x80[\x02-\x05]",
    "an SQLite database": rb"SQLite format 3\0",
    "a PDF document": rb"%PDF-",
    "an image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a",
    "an HTML or XML document": rb"(\xef\xbb\xbf)?\s*<(?i:\?xml|!doctype|html|table)\b",
}


def open_source(path: Path, stack: ExitStack) -> tuple[str, IO[bytes]]:
    """Return the format (one of `_FORMATS`, or "text") and a seekable stream of decompressed bytes.

    The content decides, since names such as ``u.data`` say nothing and ``.xls`` exports are often text.
    """
    stream: IO[bytes] = stack.enter_context(path.open("rb"))
    if not stream.seekable():
        stream = io.BytesIO(stream.read())
    if _head(stream).startswith(b"PK\x03\x04"):
        archive = stack.enter_context(zipfile.ZipFile(stream))
        if not {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
            stream = stack.enter_context(_only_member(archive))
    for magic, decompress in _DECOMPRESSORS.items():
        if _head(stream).startswith(magic):
            stream = stack.enter_context(decompress(stream))
    head = _head(stream)
    form = next(
        (name for name, magic in (_FORMATS | _UNREADABLE).items() if re.match(magic, head, re.S)), "text"
    )
    if form in _UNREADABLE:
        raise MixedrecError(
            f"it is {form}, which is not supported. Unpack or save the table as CSV or Parquet."
        )
    return form, stream


def _head(stream: IO[bytes]) -> bytes:
    stream.seek(0)
    head = stream.read(512)
    stream.seek(0)
    return head


def _only_member(archive: zipfile.ZipFile) -> IO[bytes]:
    names = {info: PurePosixPath(info.filename).name for info in archive.infolist() if not info.is_dir()}
    files = [info for info, name in names.items() if not name.startswith(".")]
    chosen = [info for info in files if names[info] in _MOVIELENS_FILES] or files
    if len(chosen) > 1 and "model.json" in archive.namelist():
        raise MixedrecError("it is a saved model, not data. Use it with mixedrec predict, or mr.load.")
    if len(chosen) != 1:
        held = list_names(info.filename for info in chosen) or "no file"
        raise MixedrecError(f"the archive holds {held}. Unpack it and name one file.")
    if chosen[0].flag_bits & 1:
        raise MixedrecError("the archive has a password. Unpack it first.")
    try:
        return archive.open(chosen[0])
    except NotImplementedError:
        method = "Deflate64" if chosen[0].compress_type == 9 else f"method {chosen[0].compress_type}"
        raise MixedrecError(
            f"the zip archive uses {method}, which is not supported. Unpack it first."
        ) from None


def utf8_lines(stream: IO[bytes], encoding: str | None) -> Iterator[bytes]:
    """Yield the stream from its start as UTF-8, in blocks of whole lines."""
    stream.seek(0)
    decoder, rest = None, b""
    while block := stream.read(BLOCK_BYTES) + stream.readline(BLOCK_BYTES):
        # The first accent may come after a million rows of ASCII, so the choice waits until then.
        if decoder is None and (encoding or not block.isascii() or b"\0" in block):
            decoder = codecs.getincrementaldecoder(encoding or _encoding(block))()
        block = rest + (decoder.decode(block).replace("\ufeff", "").encode() if decoder else block)
        end = (block.rfind(b"\n") + 1) or (block.rfind(b"\r", 0, -1) + 1)
        block, rest = block[:end], block[end:]
        if block:
            yield block
    if rest := rest + (decoder.decode(b"", final=True).encode() if decoder else b""):
        yield rest + b"\n"


def _encoding(block: bytes) -> str:
    """Return the encoding that chardet ranks first, and refuse if another reading is about as likely."""
    import chardet

    if b"\0" not in block:  # Columns of digits drown the few words that tell encodings apart.
        words = filterfalse(bytes.isascii, block.translate(bytes.maketrans(b",;|\t", b"\n" * 4)).splitlines())
        distinct = b" ".join(dict.fromkeys(islice(words, _SAMPLE_WORDS)))
        # One sign by itself, such as a cross that marks a choice, is no evidence of a language.
        block = b"%b %b " % (_ENGLISH, distinct if len(distinct) > 1 else b"")
    sample = block[:_SAMPLE_BYTES]
    # A few accents fit many encodings, and are most often Western. The more there are, the less this counts.
    head_start = _WESTERN_HEAD_START / max(1, len(sample.translate(None, bytes(range(128))))) ** 0.5
    western = sample.decode("cp1252", "ignore")
    readings: dict[str, tuple[float, str]] = {}
    for found in chardet.detect_all(sample, ignore_threshold=True, include_encodings=_ENCODINGS):
        if encoding := found["encoding"]:
            text = sample.decode(encoding, "ignore")
            # Turkish has its letters where Icelandic does, and is no less likely.
            turkish = found["language"] == "is" and {"þ", "ð", "Þ"} & set(western)
            favoured = (found["confidence"] + (-_CLEAR_LEAD / 2 if turkish else head_start), "cp1252")
            readings.setdefault(text, favoured if text == western else (found["confidence"], encoding))
    if not readings:
        raise UnicodeError
    (score, best), *others = sorted(readings.values(), reverse=True)
    needed = _CLEAR_KOREAN_LEAD if best == "CP949" else _CLEAR_LEAD
    if best != "cp1252" and others and score - others[0][0] < needed:
        choices = " or ".join(
            f"encoding={name!r} for {sample.removeprefix(_ENGLISH).decode(name, 'ignore')[:40].strip()!r}"
            for name in (best, others[0][1])
        )
        raise MixedrecError(
            f"its encoding is unclear. Save it as CSV in UTF-8, or give {choices} (--encoding)."
        )
    return best
