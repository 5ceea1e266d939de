"""Delimited text. Threads split blocks and shrink their cells, so a file is never in memory as text."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, islice, starmap
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixedrec.data.files.cells import MISSING, Sheet, matches
from mixedrec.data.files.dialect import Dialect, find_dialect
from mixedrec.data.files.layout import SAMPLE_ROWS, find_layout
from mixedrec.data.files.numbers import shows_decimal_commas
from mixedrec.data.files.source import utf8_lines
from mixedrec.data.files.wanted import Wanted
from mixedrec.data.output import unguard
from mixedrec.errors import MixedrecError

_MOST_THREADS = 8


def read_delimited(stream: IO[bytes], wanted: Wanted) -> Sheet:
    file = _File(stream, wanted)
    kinds = wanted.kinds(file.names)
    labels = ("id", "winner", "verbatim")
    plain = {name for name, kind in kinds.items() if kind not in labels and wanted.decimal != ","}
    columns = file.read(list(kinds), floats=plain)
    columns |= {name: _as_integers(columns[name]) for name in plain}
    # A float forgets how it was written, so read it again as text if the rest of the file casts doubt on it.
    text = {name: [p.dictionary for p in columns[name] if pa.types.is_dictionary(p.type)] for name in plain}
    floats = [name for name in plain if any(piece.type == pa.float64() for piece in columns[name])]
    commas = floats and any(map(shows_decimal_commas, chain(*text.values())))
    if doubtful := [name for name in floats if commas or text[name]]:
        columns |= file.read(doubtful, floats=set())
    return Sheet(columns, kinds, typed=False, semicolons=file.dialect.sep == ";", place=file.place)


class _File:
    """A text table, which can be read more than once."""

    def __init__(self, stream: IO[bytes], wanted: Wanted) -> None:
        self._stream, self._encoding = stream, wanted.encoding
        self._skip = 0
        head = next(utf8_lines(stream, wanted.encoding), b"")
        sep = "\t" if wanted.sep == r"\t" else wanted.sep  # As a shell passes it.
        self.dialect = Dialect(sep) if sep else find_dialect(head, wanted.is_known)
        records = list(islice(self._records(), SAMPLE_ROWS))
        cells = zip(
            *(unguard(column).to_pylist() for column in self.dialect.split_ragged(records)), strict=True
        )
        rows = [
            [cell.strip() for cell in row[:count]] for row, (_, _, count) in zip(cells, records, strict=True)
        ]
        self.names, first = find_layout(rows, wanted)
        self._skip = records[first][0]

    def _blocks(self) -> Iterator[tuple[int, bytes]]:
        """Yield the records below the header in blocks, each after its first line (from 0)."""
        for line, block in self.dialect.standard(utf8_lines(self._stream, self._encoding)):
            if line < self._skip:
                line, block = self._skip, b"".join(block.splitlines(keepends=True)[self._skip - line :])
            yield line, block

    def _records(self) -> Iterator[tuple[int, bytes, int]]:
        return chain.from_iterable(starmap(self.dialect.records, self._blocks()))

    def read(self, names: list[str], floats: set[str]) -> dict[str, list[pa.Array]]:
        def work(line: int, block: bytes) -> list[pa.Array]:
            cells = dict(zip(self.names, self._split(line, block), strict=True))
            return [_shrink(cells[name], name in floats) for name in names]

        done = list(_in_order(work, self._blocks()))
        return {name: [pieces[at] for pieces in done] for at, name in enumerate(names)}

    def place(self, row: int) -> str:
        left = row
        for line, block in self._blocks():
            if left < (size := len(self._split(line, block)[0])):
                break
            left -= size
        return (
            f"line {next(islice(self.dialect.records(line, block), left, None))[0] + 1} (data row {row + 1})"
        )

    def _split(self, start: int, block: bytes) -> list[pa.Array]:
        """Return a block's columns without its blank rows, and report a row whose cells may be misplaced."""
        if b"\0" in block:
            line = start + block.count(b"\n", 0, block.index(b"\0"))
            raise MixedrecError(
                f"line {line + 1}: a NUL byte shows that the file is not text, or is damaged."
            )
        width = len(self.names)
        with suppress(pa.ArrowInvalid):
            return _without_blank_rows(self.dialect.split(block, width))
        records = list(self.dialect.records(start, block))
        needed = max(at for at, name in enumerate(self.names) if name) + 1
        for line, text, count in records:
            spare = text.rsplit(self.dialect.mark.encode(), max(0, count - width))[1:]
            if count < needed or any(cell.strip() not in (b"", b'""') for cell in spare):
                shown = text[:80].decode(errors="ignore").replace(self.dialect.mark, " | ")
                raise MixedrecError(
                    f"line {line + 1}: there are {count} cells ({shown!r}) where {needed} are expected. "
                    f"Correct or remove the line; text with {self.dialect.sep!r} needs quotation marks."
                )
        return self.dialect.split_ragged(records, width)[:width]


def _in_order(work: Callable[[int, bytes], Any], blocks: Iterator[tuple[int, bytes]]) -> Iterator[Any]:
    """Like a thread pool's ``map``, but only a few blocks are read ahead."""
    pending: deque[Future[Any]] = deque()
    with ThreadPoolExecutor(min(pa.cpu_count(), _MOST_THREADS)) as pool:
        for block in blocks:
            pending.append(pool.submit(work, *block))
            if len(pending) > _MOST_THREADS:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _without_blank_rows(columns: list[pa.Array]) -> list[pa.Array]:
    blank = None
    for column in columns:
        empty = pc.or_(pc.ascii_is_space(column), pc.equal(pc.binary_length(column), 0))
        blank = empty if blank is None else pc.and_(blank, empty)
        if not blank.true_count:
            return columns
    return [column.filter(pc.invert(blank)) for column in columns]


def _shrink(text: pa.Array, floats: bool) -> pa.Array:
    """Return integers if they can be written back as they came, floats if allowed, or else coded text."""
    offsets = np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)
    if offsets[0] == offsets[-1]:
        return pa.nulls(len(text), pa.int32())
    data, lengths = np.frombuffer(text.buffers()[2], np.uint8, offsets[-1]), np.diff(offsets)
    written, longest = data[offsets[0] :], lengths.max()
    if longest <= 18 and written.min() >= ord("0") and written.max() <= ord("9"):
        if not ((data.take(offsets[:-1], mode="clip") == ord("0")) & (lengths > 1)).any():
            present = text if lengths.min() else pc.if_else(lengths > 0, text, None)
            return present.cast(pa.int32() if longest < 10 else pa.int64())
    elif floats and (written == ord(".")).any():
        with suppress(pa.ArrowInvalid):
            _without_missing(text[:64]).cast(pa.float64())  # A cast fails slowly, so try a few cells first.
            complete = written.max() <= ord("9") and lengths.min() > 0
            return (text if complete else _without_missing(text)).cast(pa.float64())
    coded = text.dictionary_encode()
    return pa.DictionaryArray.from_arrays(coded.indices, unguard(coded.dictionary), safe=False)


def _as_integers(pieces: list[pa.Array]) -> list[pa.Array]:
    """If a column's only text is such as NA and -1, make that integers, so that the rest need not be text."""
    coded = {at: piece for at, piece in enumerate(pieces) if pa.types.is_dictionary(piece.type)}
    converted = list(pieces)
    for at, piece in coded.items():
        values = _without_missing(piece.dictionary)
        if not matches(values.drop_null(), r"0|-?[1-9]\d{0,17}").all():
            return pieces
        converted[at] = values.cast(pa.int64()).take(piece.indices)
    return converted


def _without_missing(text: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(text, pa.array(MISSING)), None, text)
