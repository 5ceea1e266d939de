"""Separators and quotation marks. Text is brought into standard CSV, and Arrow splits that into cells."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from mixedrec.errors import MixedrecError

MOST_CELL_BYTES = 1 << 25
_SAMPLE_LINES = 100
_SAMPLE_BYTES = 100_000
# Arrow and the detector take one character, so a longer separator, such as "::", is replaced by this one.
_UNIT = "\x1f"
_MARKS = f"\t{_UNIT};,|"
_DOUBLED = r'"(?:[^"]++|"")*+"'
_BACKSLASHED = r'"(?:[^"\\]++|\\.)*+"'


def find_dialect(head: bytes, is_known: Callable[[str], bool]) -> "Dialect":
    """Return the dialect that CleverCSV finds most consistent. `is_known` tells the names of columns."""
    text = head[:_SAMPLE_BYTES].decode(errors="ignore").replace("\0", "").replace("::", _UNIT)
    unpadded = (re.sub(" *([,;|\t ]) *", r"\1", line).strip(" ") for line in text.splitlines())
    lines = list(islice(filter(None, unpadded), _SAMPLE_LINES))
    # Lists of genres are as consistent as columns, so offer only what a header has, if we can see one.
    headers = [line for line in lines if sum(map(is_known, re.split(f'"?[{_MARKS}]"?', line.strip('"')))) > 1]
    sample = "\n".join(headers or lines)
    spaced = not headers and re.search(r'(?<!\S)-?[\d.,]+(?!\S)|" "', sample)  # Unlike a list of full names.
    marks = [mark for mark in _MARKS + (" " if spaced else "") if mark in sample]
    if not all(any(mark in line for mark in marks) for line in headers or lines or [""]):
        marks.insert(0, "\t")  # It may be one column, as in "3,5".
    offered = [(mark, '"', escape) for mark in marks for escape in (["", "\\"] if '\\"' in text else [""])]
    mark, _, escape = offered[0] if len(offered) == 1 else _most_consistent("\n".join(lines), offered)
    return Dialect(mark.replace(_UNIT, "::"), bool(escape))


def _most_consistent(sample: str, offered: list[tuple[str, str, str]]) -> tuple[str, str, str]:
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    scores = ConsistencyDetector().compute_consistency_scores(sample, [SimpleDialect(*d) for d in offered])
    return max(offered, key=lambda dialect: scores[SimpleDialect(*dialect)].Q or 0)


@dataclass(frozen=True)
class Dialect:
    sep: str
    backslashes: bool = False  # Where a cell could be read both ways, \" is a quotation mark.

    @property
    def mark(self) -> str:
        return self.sep if len(self.sep) == 1 else _UNIT

    @cached_property
    def _cell(self) -> str:
        """One cell. The groups are its text as: quoted, quoted with backslashes, and ``"Heat" (1995)``."""
        ends = rf"{re.escape(self.mark)}\r\n"
        if len(self.sep) > 1:
            return f"[^{ends}]*+"
        pad = "" if self.sep == " " else " *+"
        quoted = [f"(?P<doubled>{_DOUBLED})", f"(?P<backslashed>{_BACKSLASHED})"]
        either = "|".join(quoted[::-1] if self.backslashes else quoted)
        literal = f'(?P<literal>"(?:[^"{ends}]|"")*+"[^{ends}]*+)'
        return f'(?>{pad}(?:{either}){pad}(?![^{ends}])|{pad}{literal}|(?!{pad}")[^{ends}]*+)'

    @cached_property
    def _record(self) -> str:
        cell = re.sub(r"\(\?P<\w+>", "(?:", self._cell)
        return rf"{cell}(?:{re.escape(self.mark)}{cell})*+(?:\r\n?|\n)"

    def standard(self, blocks: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
        """Turn blocks of whole lines into blocks of whole records of standard CSV, each after its line."""
        line, rest = 0, b""
        for block in blocks:
            block, rest = rest + block, b""
            if len(self.sep) > 1:
                block = block.replace(self.sep.encode(), _UNIT.encode())
            elif b'"' in block and not self._is_standard(block):
                whole = re.match(f"(?s)(?:{self._record})*+".encode(), block)
                end = whole.end() if whole else 0
                block, rest = block[:end], block[end:]
                if not self._is_standard(block):
                    cells = rf"(?s)(?<![^{re.escape(self.sep)}\r\n])(?= *\"){self._cell}"
                    block = re.sub(cells.encode(), _requote, block)
            if self.sep == " " and (b"  " in block or b"\n " in block or block.startswith(b" ")):
                block = re.sub(rf"(?m)((?<!\S){_DOUBLED})|^ +| +(?=[ \r\n])".encode(), rb"\1", block)
            yield line, block
            line += _count_lines(block)
            if len(rest) > MOST_CELL_BYTES:
                break
        if rest:
            raise MixedrecError(
                f'line {line + 1}: a quotation mark (") is not closed. Close it or remove it.'
            )

    def _is_standard(self, block: bytes) -> bool:
        """Check a block's quotation marks in Arrow, which is many times faster than `re`."""
        ends = rf"{re.escape(self.sep)}\r\n".replace("\\\t", "\t")
        cell = f'"(?:[^"]|"")*"|(?: *[^" {ends}][^{ends}]*)| *'
        text = pa.array([block], pa.large_binary())
        suspect = self.backslashes and b"\\" in block
        return not suspect and pc.match_substring_regex(text, f"^(?:(?:{cell})[{ends}])*$")[0].as_py()

    def records(self, line: int, block: bytes) -> Iterator[tuple[int, bytes, int]]:
        """Yield the first line (from 0), the text and the number of cells of each record but blank ones."""
        mark = self.mark.encode()
        cells = re.compile(f"(?s){self._cell}{re.escape(self.mark)}".encode())
        blank = re.compile(rf'(?:\s|{re.escape(self.mark)}|"\s*"(?!"))*+'.encode())
        for found in re.finditer(f"(?s){self._record}".encode(), block):
            text = found[0].rstrip(b"\r\n")
            if not blank.fullmatch(text):
                yield line, text, len(cells.findall(text + mark)) if b'"' in text else text.count(mark) + 1
            line += len(found[0].splitlines())

    def split(self, block: bytes, width: int) -> list[pa.Array]:
        """Return the columns of standard CSV whose records all have `width` cells."""
        fields, quoted = [str(at) for at in range(width)], len(self.sep) == 1 and b'"' in block
        table = arrow_csv.read_csv(
            pa.BufferReader(block or b"\n"),
            arrow_csv.ReadOptions(column_names=fields, use_threads=False, block_size=len(block) + 2),
            arrow_csv.ParseOptions(delimiter=self.mark, quote_char=quoted and '"', newlines_in_values=quoted),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(fields, pa.string()), check_utf8=False),
        )
        return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table]

    def split_ragged(self, records: list[tuple[int, bytes, int]], least: int = 1) -> list[pa.Array]:
        """Return the columns of `records`, of which the shorter ones get empty cells."""
        width, mark = max([least, *(count for _, _, count in records)]), self.mark.encode()
        return self.split(
            b"".join(text + mark * (width - count) + b"\n" for _, text, count in records), width
        )


def _count_lines(block: bytes) -> int:
    """Like ``len(block.splitlines())`` for whole lines, but many times faster."""
    data = np.frombuffer(block, np.uint8)
    ends = data == ord("\n")
    if b"\r" in block:
        ends |= (data == ord("\r")) & ~np.append(ends[1:], False)
    return int(np.count_nonzero(ends))


def _requote(cell: re.Match[bytes]) -> bytes:
    if cell["doubled"]:
        return cell["doubled"]
    text = cell["literal"] or re.sub(rb'\\(["\\])', rb"\1", (cell["backslashed"] or b"")[1:-1])
    return b'"' + text.replace(b'"', b'""') + b'"' if text else cell[0]
