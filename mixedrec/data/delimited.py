"""Delimited text. Threads parse blocks and shrink them to numbers, so a file is never in memory as text."""

import io
import re
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from mixedrec.data.cells import (
    BadCell,
    Notation,
    has_decimal_mark,
    infer_kind,
    plain_integers,
    to_ids,
    to_numbers,
    to_text,
)
from mixedrec.data.layout import UNIT_SEPARATOR, BadLine, Layout, find_layout, records
from mixedrec.data.source import utf8_blocks
from mixedrec.data.wanted import Wanted
from mixedrec.errors import MixedrecError

_MOST_THREADS = 8
_LAYOUT_BYTES = 1 << 20
_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)


def read_delimited(
    stream: IO[bytes], wanted: Wanted, sep: str | None, decimal: str | None, encoding: str | None
) -> pd.DataFrame:
    """Read a text table. The first block decides what each column holds."""
    blocks = utf8_blocks(stream, encoding)
    first = next(blocks, b"")
    head = first[: first.find(b"\n", _LAYOUT_BYTES) + 1 or None].decode()
    layout = find_layout(head, sep, wanted.is_known)
    first = first[len("".join(islice(io.StringIO(head, newline=""), layout.skip)).encode()) :]
    kinds = wanted.kinds([name for name in layout.names if name])
    converted: list[dict[str, Any]] = []
    with ThreadPoolExecutor(min(pa.cpu_count(), _MOST_THREADS)) as pool:
        try:
            text = _parse(first, layout)
            convert = _Converter(text, kinds, layout, decimal)
            converted.append(convert(text))
            for columns in _in_order(pool, lambda block: convert(_parse(block, layout)), blocks):
                converted.append(columns)
        except (BadCell, BadLine) as fault:
            earlier_rows = sum(len(next(iter(columns.values()))) for columns in converted)
            again = chain([first], islice(utf8_blocks(stream, encoding), 1, None))
            raise _located(fault, again, len(converted), earlier_rows, layout) from None
    joined = {}
    for name in kinds:  # Each column's blocks are freed as soon as they are joined.
        joined[name] = convert.join(name, [columns.pop(name) for columns in converted])
    pa.default_memory_pool().release_unused()
    frame = pd.DataFrame(joined, copy=False)
    _refuse_total_row(frame)
    return frame


def _refuse_total_row(frame: pd.DataFrame) -> None:
    """Stop a spreadsheet's last row from becoming a user called Total with one enormous rating."""
    last = frame.tail(1).to_dict("list")
    labels = [name for name, cell in last.items() if cell and _TOTAL.fullmatch(str(cell[0]))]
    if not labels or len(frame) < 3 or frame[labels[0]].eq(last[labels[0]][0]).sum() > 1:
        return
    for _, column in frame.select_dtypes("number").items():
        above = column.iloc[:-1]
        if np.isclose(column.iloc[-1], [above.sum(), above.mean()], rtol=0, atol=0.0051).any():
            raise MixedrecError(
                f"the last row ({last[labels[0]][0]!r}) sums up the rows above it. Remove it."
            )


def _in_order(
    pool: ThreadPoolExecutor, work: Callable[[bytes], Any], blocks: Iterator[bytes]
) -> Iterator[Any]:
    """Like ``pool.map``, but only a few blocks are read ahead."""
    pending: deque[Future[Any]] = deque()
    for block in blocks:
        pending.append(pool.submit(work, block))
        if len(pending) > _MOST_THREADS:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def _located(
    fault: BadCell | BadLine, blocks: Iterator[bytes], block: int, earlier_rows: int, layout: Layout
) -> MixedrecError:
    """Turn a position in a block into a line of the file. Lines are only counted when one is at fault."""
    line = layout.skip + 1 + sum(len(earlier.splitlines()) for earlier in islice(blocks, block))
    if isinstance(fault, BadLine):
        return MixedrecError(f"line {line + fault.line}: {fault.problem}")
    line += next(islice(records(next(blocks).decode(), layout.sep), fault.row, None))[0]
    row = earlier_rows + fault.row + 1
    return MixedrecError(f"line {line} (data row {row}), column {fault.column!r}: {fault.problem}")


def _parse(block: bytes, layout: Layout) -> dict[str, pa.Array]:
    """Split a block into columns of text, without its blank rows."""
    if b"\0" in block:
        raise BadLine(block.count(b"\n", 0, block.index(b"\0")), "a NUL byte shows that the file is damaged.")
    columns = _parse_regular(block, layout) or _parse_irregular(block, layout)
    if b'"' in block and any(_has_line_break(column) for column in columns):
        # An unclosed quotation mark would silently swallow the rows after it.
        deque(records(block.decode(), layout.sep, strict=True), maxlen=0)
    return dict(zip(layout.names, columns, strict=True))


def _has_line_break(column: pa.Array) -> bool:
    data = (column.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
    return b"\n" in data or b"\r" in data


def _parse_regular(block: bytes, layout: Layout) -> list[pa.Array] | None:
    """Parse with Arrow, or return None if the block needs a closer look."""
    sep, quoted = layout.sep, len(layout.sep) == 1 and b'"' in block
    if len(sep) > 1:
        block, sep = block.replace(sep.encode(), UNIT_SEPARATOR.encode()), UNIT_SEPARATOR
    if (quoted and f'{sep} "'.encode() in block) or (sep == " " and b"  " in block):
        return None
    fields = [str(at) for at in range(len(layout.names))]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(block),
            arrow_csv.ReadOptions(column_names=fields, use_threads=False, block_size=len(block) + 1),
            arrow_csv.ParseOptions(delimiter=sep, quote_char=quoted and '"', newlines_in_values=quoted),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(fields, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    columns = [
        column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns
    ]
    blank = None
    for column in columns:
        empty = pc.or_(pc.utf8_is_space(column), pc.equal(pc.binary_length(column), 0))
        blank = empty if blank is None else pc.and_(blank, empty)
        if not blank.true_count:
            return columns
    return [column.filter(pc.invert(blank)) for column in columns]


def _parse_irregular(block: bytes, layout: Layout) -> list[pa.Array]:
    """Parse rows with padding or spare separators, and report any row whose cells could be misplaced."""
    width = len(layout.names)
    needed = max(at for at, name in enumerate(layout.names) if name) + 1
    rows = []
    for line, cells in records(block.decode(), layout.sep):
        if len(cells) < needed or any(cells[width:]):
            raise BadLine(
                line,
                f"there are {len(cells)} cells ({' | '.join(cells)[:80]!r}) where {needed} are expected. "
                f"Correct or remove the line; text that holds {layout.sep!r} needs quotation marks.",
            )
        rows.append(cells + [""] * (width - len(cells)))
    return [pa.array([row[at] for row in rows], pa.string()) for at in range(width)]


class _Converter:
    """Converts each block's columns as the first block suggests, then joins the blocks."""

    def __init__(
        self, first: dict[str, pa.Array], kinds: dict[str, str], layout: Layout, decimal: str | None
    ):
        self.guessed = {name for name, kind in kinds.items() if kind in ("rating", "unknown")}
        self.kinds = kinds | {name: infer_kind(first[name], kinds[name] == "rating") for name in self.guessed}
        numbers = [at for at, name in enumerate(layout.names) if self.kinds.get(name) == "number"]
        cells = [row[at] for row in layout.sample for at in numbers if at < len(row) and "," in row[at]]
        commas = bool(cells) and has_decimal_mark(pd.Series(cells, dtype="str"), ",")
        self.notation = Notation(decimal, commas, layout.sep == ";")

    def __call__(self, text: dict[str, pa.Array]) -> dict[str, Any]:
        return {name: self._convert(name, text[name]) for name in self.kinds}

    def _convert(self, name: str, text: pa.Array) -> Any:
        if self.kinds[name] == "number":
            remedy = f"; if the column holds labels, pass ids=[{name!r}]" if name in self.guessed else ""
            return to_numbers(text, name, self.notation, remedy)
        integers = plain_integers(text) if self.kinds[name] == "id" else None
        return text if integers is None else integers

    def join(self, name: str, chunks: list[Any]) -> Any:
        if self.kinds[name] == "empty":  # So it was in the first block; the others decide.
            text = pa.concat_arrays(chunks)
            self.kinds[name] = infer_kind(text, rating_like=False).replace("empty", "number")
            chunks = [self._convert(name, text)]
        if self.kinds[name] == "number":
            whole = name in self.guessed and all(chunk.dtype.kind == "i" for chunk in chunks)
            return np.concatenate(chunks, dtype=np.int64 if whole else np.float64)
        return to_ids(chunks, name) if self.kinds[name] == "id" else to_text(chunks, name)
