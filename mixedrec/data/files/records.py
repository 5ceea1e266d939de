"""JSON with an object per row, and the files of SPSS and Stata."""

import io
import json
import re
import struct
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import IO, Any

import pandas as pd
import pyarrow as pa

from mixedrec.data.files.cells import Sheet, pieces_of
from mixedrec.data.files.source import utf8_lines
from mixedrec.data.files.wanted import Wanted
from mixedrec.errors import MixedrecError


def is_json(stream: IO[bytes], encoding: str | None) -> bool:
    return bool(
        re.match(rb"""\s*((```|#|//).*\n\s*)*(\[\s*)?\{\s*["']""", next(utf8_lines(stream, encoding), b""))
    )


def read_json(stream: IO[bytes], wanted: Wanted) -> Sheet:
    """An absent key is a missing value. Arrow's own reader would round long IDs and refuse mixed types."""
    columns: dict[str, list[pa.Array]] = {}
    count = 0
    for rows in _objects(stream, wanted.encoding):
        if not all(isinstance(row, dict) for row in rows):
            raise MixedrecError("it is JSON, but not with one object for each row.")
        if not count and len(rows) == 1 and all(isinstance(cell, list | dict) for cell in rows[0].values()):
            raise MixedrecError("it is JSON by column. Save an object for each row (orient='records').")
        for name in dict.fromkeys(chain(columns, *rows)):
            columns.setdefault(name, [pa.nulls(count)]).extend(pieces_of([row.get(name) for row in rows]))
        count += len(rows)
    kinds = wanted.kinds(list(columns))
    likely = [name for name, kind in kinds.items() if kind == "rating"]
    for name in likely if len(likely) > 1 else ():  # Beside "overall": 5.0, "vote": "1,234" is no rating.
        if any(piece.type == pa.string() for piece in columns[name]):
            kinds[name] = "unknown"
    return Sheet({name: columns[name] for name in kinds}, kinds)


def _objects(stream: IO[bytes], encoding: str | None) -> Iterator[list[Any]]:
    """Parse a block of lines in one call, as a list. A file that is one list must be parsed whole."""
    blocks, number = utf8_lines(stream, encoding), 0
    try:
        for block in blocks:
            if not number and block.lstrip().startswith(b"["):
                yield json.loads(b"".join([block, *blocks]))
            else:
                yield json.loads(b"[%b]" % re.sub(rb"\}(?=[ \t]*[\r\n]\s*\{)", b"},", block.rstrip()))
            number += block.count(b"\n")
    except (json.JSONDecodeError, RecursionError) as error:
        raise MixedrecError(
            f"line {number + getattr(error, 'lineno', 1)} is not JSON ({getattr(error, 'msg', error)}). "
            "A JSON file needs one object on each line, or one list of objects."
        ) from None


def read_labelled(stream: IO[bytes], form: str, wanted: Wanted) -> Sheet:
    """Ratings and IDs keep their codes. Any other column becomes its labels if each of its values has one."""
    read = partial(_read_spss if form == "SPSS" else _read_stata, stream.read())
    codes, labelled = read(False), read(True)
    kinds = wanted.kinds(list(codes))
    columns = {}
    for name, kind in kinds.items():
        column, labels = codes[name], labelled[name].astype(object)
        present = column.notna()
        numbers = column[present] if column.dtype.kind in "iuf" else None
        if kind == "unknown" and numbers is not None and all(isinstance(x, str) for x in labels[present]):
            column = pd.Categorical(labels, labels[numbers.sort_values().index].unique())
        elif kind == "id" and numbers is not None and ((numbers % 1 == 0) & (numbers.abs() < 2**63)).all():
            column = column.astype("Int64")  # These formats store the ID 7 as 7.0.
        elif numbers is not None:
            column = column.astype(float if column.dtype.kind == "f" else "int64")
        cells = pa.array(column)
        columns[name] = cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells]
    return Sheet(columns, kinds)


def _read_spss(content: bytes, labels: bool) -> pd.DataFrame:
    try:
        import pyreadstat
    except ImportError:
        raise MixedrecError(
            "it is an SPSS file, which needs the spss extra: pip install pyreadstat"
        ) from None
    try:
        return pyreadstat.read_sav(io.BytesIO(content), apply_value_formats=labels)[0]
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise MixedrecError(f"it is an SPSS file that cannot be read ({error}). Save it as CSV.") from None


def _read_stata(content: bytes, labels: bool) -> pd.DataFrame:
    try:
        return pd.read_stata(io.BytesIO(content), convert_categoricals=labels)
    except (ValueError, struct.error) as error:
        cause = " ".join(str(error).split())[:200]
        raise MixedrecError(f"it is a Stata file that cannot be read ({cause}). Save it as CSV.") from None
