"""Where the table is among a file's first rows: its header, its first row of data and its names."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import pairwise, zip_longest
from statistics import median_high

from mixedrec.data.files.cells import MISSING
from mixedrec.data.files.wanted import Wanted
from mixedrec.errors import MixedrecError

SAMPLE_ROWS = 200
_MOST_TITLE_ROWS = 60
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_TIME = re.compile(r"\d{8,}(\.\d+)?|\d+[-/.]\d+[-/.]\d.*")
_SURVEYMONKEY = re.compile(r"respondent.?id,collector.?id", re.IGNORECASE)
_MOVIELENS_NAMES = ["user", "item", "rating", "timestamp"]
_ROW_NAME_HEADERS = ("", "Unnamed: 0")

Rows = list[list[str]]


class NoRows(MixedrecError):
    """A table with only a header, which is no fault in one part of a larger table."""


def find_layout(rows: Rows, wanted: Wanted) -> tuple[list[str], int]:
    """Return a name for each field, empty for one that is left out, and the position of the first data row.

    `rows` are the file's first that are not blank.
    """
    if not rows:
        raise MixedrecError("the file is empty.")
    header: int | None
    if len(rows) > 1 and _SURVEYMONKEY.fullmatch(",".join(rows[0][:2])) and not rows[1][0]:
        rows, header, first = [_surveymonkey_names(*rows[:2]), *rows[1:]], 0, 2
    else:
        header, first = _qualtrics_header(rows) or _find_header(rows, wanted.is_known)
    if wanted.names is not None and header is not None and not any(map(wanted.is_known, rows[header])):
        first = header
        header = None
    if header is None and wanted.wide and wanted.names is None and _is_numbered_header(rows[first:]):
        header, first = first, first + 1
    sample = rows[first:]
    if not sample:
        raise NoRows(f"there are no rows below the header ({', '.join(rows[header or 0])[:200]}).")
    if header is not None and wanted.names is None:
        return _names(rows[header], sample, bool(wanted.wide) or wanted.interpreted is not None), first
    fields = width = median_high(map(len, sample))
    while width > len(wanted.names or "1") and not any(any(row[width - 1 :]) for row in sample):
        width -= 1  # Rows end with a separator.
    names = _assumed_names(sample, width, wanted) if wanted.names is None else list(wanted.names)
    if len(names) != width or not any(names):
        raise MixedrecError(
            f"names has {len(names)} names for {width} columns ({', '.join(sample[0])[:200]})."
        )
    return names + [""] * (fields - width), first


def _surveymonkey_names(questions: list[str], parts: list[str]) -> list[str]:
    """A question stands over the first of its columns, and below it is the name of each part."""
    names, question, uses = [], "", Counter(parts)
    for above, part in zip_longest(questions, parts, fillvalue=""):
        question = above or question
        if part in ("", "Response", "Open-Ended Response"):
            names.append(above)
        else:
            names.append(part if uses[part] == 1 else f"{question} - {part}")
    return names


def _qualtrics_header(rows: Rows) -> tuple[int | None, int] | None:
    """Below the names, Qualtrics puts the questions' wording and, in CSV, a row of its own IDs."""
    for at, row in enumerate(rows[1:_MOST_TITLE_ROWS], 1):
        if any(cell.startswith('{"ImportId"') for cell in row):
            return max(0, at - 2), at + 1
    for at, (names, wording) in enumerate(pairwise(rows[:_MOST_TITLE_ROWS])):
        if {("StartDate", "Start Date"), ("ResponseId", "Response ID")} & set(
            zip(names, wording, strict=False)
        ):
            return at, at + 2
    return None


def _is_numbered_header(rows: Rows) -> bool:
    """Tell whether a wide sheet starts with IDs that are numbers, as in ``clip,101,102,103``."""
    (corner, *ids), below = rows[0], rows[1:]
    if _is_value(corner) or not below or len(set(ids)) < len(ids) or not all(map(str.isdecimal, ids)):
        return False
    numbers, scores = _numbers(ids), _numbers([cell for row in below for cell in row[1:]])
    if not corner or _is_value(below[0][0]) or max(numbers) > 2 * max(scores, default=0):
        return True
    if numbers == list(range(1, len(ids) + 1)):
        raise MixedrecError(
            f"the first row ({', '.join(rows[0])[:200]}) could be a header or scores. "
            "If it is a header, empty its first cell; if not, name the columns with names=."
        )
    return False


def _numbers(cells: list[str]) -> list[float]:
    return [abs(float(cell.replace(",", "."))) for cell in cells if _NUMBER.fullmatch(cell)]


def _is_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) or (cell in MISSING and cell != "")


def _find_header(rows: Rows, is_known: Callable[[str], bool]) -> tuple[int | None, int]:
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


def _names(header: list[str], sample: Rows, row_names: bool) -> list[str]:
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
        if at == 0 and name in _ROW_NAME_HEADERS and distinct_firsts and not row_names:
            names[0] = ""
        elif not name and any(at < len(row) and row[at] for row in sample):
            names[at] = f"column_{at + 1}"
    return names


def _assumed_names(sample: Rows, width: int, wanted: Wanted) -> list[str]:
    """Name the columns of a file without a header, if it is wide or laid out as one of MovieLens' is."""
    if wanted.wide:
        labelled = not any(_is_value(row[0]) for row in sample)
        return [str(at + (not labelled)) for at in range(width)]
    columns = [[row[at] for row in sample if at < len(row) and row[at] not in MISSING] for at in range(4)]
    whole = [bool(cells) and all(cell.removesuffix(".0").isdecimal() for cell in cells) for cells in columns]
    films = 2 * sum(bool(re.search(r"\(\d{4}\)$", cell)) for cell in columns[1]) > len(sample)
    if width > 1 and (wanted.titles or (whole[0] and films and len(set(columns[0])) == len(sample))):
        return ["item", "title", *(f"column_{at + 1}" for at in range(2, width))]
    users, items, ratings = map(_numbers, columns[:3])
    rated = bool(ratings) and max(ratings) <= 100
    timed = width == 4 and bool(columns[3]) and bool(_TIME.fullmatch(columns[3][0]))
    if not (whole[0] and whole[1]):
        cause = "the first two columns are not whole numbers, so either could be the user"
    elif not (width == 2 or (rated and (width == 3 or timed))):
        cause = "the columns are not MovieLens' user, item, rating and timestamp"
    elif width < 4 and _could_be_scores(users, items, max(ratings, default=0)):
        cause = "the first two columns could be scores as well as IDs"
    else:
        return _MOVIELENS_NAMES[:width]
    raise MixedrecError(
        f"there is no header above the first row ({', '.join(sample[0])[:200]}), and {cause}. Name the "
        'columns in order, as in names=["item", "user", "rating"] (--names item,user,rating). For a sheet '
        'with a column per rater or per item, pass wide="users" or wide="items" (--wide).'
    )


def _could_be_scores(users: list[float], items: list[float], highest: float) -> bool:
    """Tell whether supposed IDs fit the ratings' scale. The first column may also number the rows."""
    top = next(end for end in (10, 20, 100) if highest <= end)
    pairs = list(zip(users, items, strict=False))
    in_order = any(order == sorted(set(order)) for order in (pairs, [pair[::-1] for pair in pairs]))
    numbered = len(set(users)) == len(users)
    crossed = in_order and not numbered and len(pairs) >= 1.5 * max(len(set(users)), len(set(items)))
    return max(items) <= top and (max(users) <= top or numbered) and not crossed
