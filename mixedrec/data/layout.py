"""Where the table is in a text file: its separator, its header and its first row. Only a sample is read."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, product
from statistics import median_high

from mixedrec.data.cells import MISSING
from mixedrec.errors import MixedrecError

_SAMPLE_ROWS = 200
_MOST_TITLE_ROWS = 60
_SEPARATORS = ("::", "\t", ";", ",", "|")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_MOVIELENS_NAMES = ["user", "item", "rating", "timestamp"]
_ROW_NAME_HEADERS = ("", "Unnamed: 0")

# The parsers take one character, so a longer separator, such as "::", is replaced by this one.
UNIT_SEPARATOR = "\x1f"


@dataclass(frozen=True)
class Layout:
    """The shape of a text table."""

    sep: str
    names: list[str]  # One per field; empty for a field that is left out.
    skip: int  # Lines above the first row of data.
    sample: list[list[str]]


def records(text: str, sep: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line (from 0) and the stripped cells of each record that is not blank."""
    if len(sep) > 1:
        text = text.replace(sep, UNIT_SEPARATOR)
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=sep if len(sep) == 1 else UNIT_SEPARATOR,
        quoting=csv.QUOTE_MINIMAL if len(sep) == 1 else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict,
    )
    line = 0
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield line, cells
            line = reader.line_num
    except csv.Error:
        raise BadLine(line, 'a quotation mark (") is not closed. Close it or remove it.') from None


class NoRows(MixedrecError):
    """A table with only a header, which is no fault in one part of a larger table."""


class BadLine(MixedrecError):
    """A fault on a line, counted from 0 at the start of the text that was being parsed."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line + 1}: {problem}")
        self.line, self.problem = line, problem


def find_layout(text: str, sep: str | None, is_known: Callable[[str], bool]) -> Layout:
    """Find the table in the first part of a file. `is_known` tells which names may be in its header."""
    sep = sep or _separator(text, is_known)
    found = list(islice(records(text, sep), _SAMPLE_ROWS))
    if not found:
        raise MixedrecError("the file is empty.")
    rows = [cells for _, cells in found]
    header, first = _find_header(rows, is_known)
    sample = rows[first:]
    if not sample:
        raise NoRows(f"there are no rows below the header ({', '.join(rows[-1])[:200]}).")
    names = _movielens_names(sample) if header is None else _names(rows[header], sample)
    return Layout(sep, names, found[first][0], sample)


def _separator(text: str, is_known: Callable[[str], bool]) -> str:
    lines = list(islice(filter(str.strip, io.StringIO(text, newline=None)), 60))
    for line, sep in product(lines, _SEPARATORS):
        # A header that we can read settles it, unless the line is only a note about the columns.
        named = sum(is_known(cell.strip().strip('"')) for cell in line.split(sep))
        if named > 1 and sep in lines[-1] and sep in lines[len(lines) // 2]:
            return sep
    # Quoted text may hold anything; what is left shows which separators are possible at all.
    bare = re.sub(r'"[^"]*"', "x", "".join(lines)).splitlines() or [""]
    possible = [sep for sep in _SEPARATORS if 2 * sum(sep in line for line in bare) >= len(bare)]
    if not possible:
        spaced = 2 * sum(" " in line.strip() for line in bare) > len(bare) and any(
            map(_is_value, bare[-1].split())
        )
        return next((sep for sep in "\t;," if sep in bare[-1]), " " if spaced else ",")
    if len(possible) == 1:
        return possible[0]
    from clevercsv import Detector

    # Titles and notes would count against the true separator. The detector takes single characters.
    table = "\n".join(line for line in bare if any(sep in line for sep in possible))
    choices = {sep if len(sep) == 1 else "^": sep for sep in possible}
    dialect = Detector().detect(table.replace("::", "^"), delimiters=list(choices))
    if dialect is None or dialect.delimiter not in choices:
        raise MixedrecError(
            f"the separator could be {' or '.join(map(repr, possible))}. Give it with sep=, or add a header."
        )
    return choices[dialect.delimiter]


def _is_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) or (cell in MISSING and cell != "")


def _find_header(rows: list[list[str]], is_known: Callable[[str], bool]) -> tuple[int | None, int]:
    """Return the positions of the header, if there is one, and of the first row of data.

    The header is the first row with several known names. Failing that, it is the fullest row above the
    first full row with a number in it. Any rows above the header are titles and notes.
    """
    filled = [sum(map(bool, row)) for row in rows]
    full = median_high(filled[len(filled) // 2 :])
    uses = Counter(cell for row in rows for cell in row)  # A recurring "student" or "book" is a value.
    known = [sum(uses[cell] == 1 and is_known(cell) for cell in row) for row in rows[:_MOST_TITLE_ROWS]]
    # A header may leave its first cell empty, over row names.
    rank = [
        (names, min(cells + (not row[0]), full))
        for names, cells, row in zip(known, filled, rows, strict=False)
    ]
    best, first = None, 0
    for position, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        if known[position] > 1 and not any(map(_is_value, row)):
            return position, position + 1
    for position, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        if any(map(_is_value, row)) and (best is not None or not known[position]):
            if filled[position] >= full:
                first = position
                break
        elif rank[position][1] >= min(full, max(2, full - 1)) and (
            best is None or rank[position] > rank[best]
        ):
            best = position
    if best is not None:
        return best, best + 1
    # Without a header, a row with a missing value is still data.
    return None, min([first, *(at for at in range(first) if all(map(_is_value, filter(None, rows[at]))))])


def _names(header: list[str], sample: list[list[str]]) -> list[str]:
    width = median_high(map(len, sample))
    distinct_firsts = len({row[0] for row in sample}) == len(sample)
    if (
        distinct_firsts
        and all(len(row) == len(header) + 1 for row in sample)
        and any(row[-1] for row in sample)
    ):
        header = ["", *header]  # R's write.table gives its row names no header cell.
    while len(header) > width and not header[-1]:
        header = header[:-1]
    names = [" ".join(name.splitlines()) for name in header]
    if width > len(names) and not any(any(row[len(names) :]) for row in sample):
        names += [""] * (width - len(names))  # Rows end with a separator.
    for at, name in enumerate(header):
        if at == 0 and name in _ROW_NAME_HEADERS and distinct_firsts:
            names[0] = ""
        elif not name and any(at < len(row) and row[at] for row in sample):
            names[at] = f"column_{at + 1}"
    return names


def _movielens_names(sample: list[list[str]]) -> list[str]:
    width = len(sample[0])
    while not any(any(row[width - 1 :]) for row in sample):
        width -= 1  # Rows end with a separator.
    fullest = max(sample, key=lambda row: sum(map(bool, row[:width])))
    ids = all(cell.removesuffix(".0").isdecimal() for cell in fullest[:2])
    thirds = [row[2].replace(",", ".") for row in sample if len(row) > 2]
    ratings = [abs(float(cell)) for cell in thirds if _NUMBER.fullmatch(cell)]
    rated = bool(ratings) and max(ratings) <= 100
    timed = width == 4 and len(fullest) > 3 and fullest[3][:1].isdecimal()
    if (width == 2 and ids) or (width == 3 and ids and rated) or (timed and rated):
        return _MOVIELENS_NAMES[:width] + [""] * (len(sample[0]) - width)
    raise MixedrecError(
        f"there is no header above the first row ({', '.join(sample[0])[:200]}), and the columns are not "
        "MovieLens' user, item, rating and timestamp. Add a first line that names the columns."
    )
