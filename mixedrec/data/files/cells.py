"""Cells as a file stores them, before anything is decided about their columns."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mixedrec.data.files.wanted import Kind

MISSING = ["", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", ".", "\\N"]
MISSING += ["#NV", "#N/B", "#N/D"]  # Excel's #N/A in other languages.
# Whole numbers from here on lose digits in a spreadsheet, and soon after in a float.
LONG_INTEGER = 10**15


@dataclass
class Sheet:
    """Each column's cells, in consecutive pieces whose types may differ."""

    columns: dict[str, list[pa.Array]]
    kinds: dict[str, Kind]
    typed: bool = True  # The format tells text from numbers, so text is text.
    semicolons: bool = False
    place: Callable[[int], str] = lambda row: f"row {row + 1}"
    first_row: int = 0


@dataclass(frozen=True)
class Text:
    """A column as its distinct `values`, so that slow steps run once for each, and each row's position."""

    positions: np.ndarray
    values: pd.Series
    stored: np.ndarray  # For each value, the float that the file holds, or NaN if it holds text.

    @classmethod
    def of(cls, pieces: list[pa.Array], trim: bool = True) -> "Text":
        encoded = [pc.dictionary_encode(piece, null_encoding="encode") for piece in map(_plain, pieces)]
        written = pa.chunked_array([piece.dictionary.cast(pa.large_string()) for piece in encoded])
        written = written.fill_null("")
        distinct = pc.dictionary_encode(
            pc.utf8_trim_whitespace(written) if trim else written
        ).combine_chunks()
        values, moved = [distinct.dictionary], distinct.indices.to_numpy()
        stored, positions, start, count = [np.full(len(values[0]), np.nan)], [], 0, len(values[0])
        for piece in encoded:
            size = len(piece.dictionary)
            own = moved[start : start + size]
            if pa.types.is_floating(piece.dictionary.type):  # The float 1.250 is not the text "1.250".
                values += written[start : start + size].chunks
                stored.append(piece.dictionary.to_numpy(zero_copy_only=False))
                own, count = np.arange(count, count + size, dtype=np.int32), count + size
            positions.append(own[piece.indices.to_numpy()])
            start += size
        rows = np.concatenate(positions)
        used = np.zeros(count, dtype=bool)
        used[rows] = True
        text = pd.Series(pa.chunked_array(values), dtype="str")
        if not used.all():
            rows, text = (used.cumsum() - 1)[rows], text[used].reset_index(drop=True)
        return cls(rows, text, np.concatenate(stored)[used])


def _plain(piece: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(piece.type):
        return piece.dictionary_decode() if piece.null_count else piece
    return piece if is_number(piece.type) else piece.cast(pa.large_string())


def is_number(held: pa.DataType) -> bool:
    return pa.types.is_integer(held) or pa.types.is_floating(held)


def matches(text: pd.Series | pa.Array, pattern: str) -> np.ndarray:
    """Like ``str.fullmatch``, but always in Arrow, where a digit is one of 0 to 9."""
    found = pc.match_substring_regex(
        pa.array(text) if isinstance(text, pd.Series) else text, f"^(?:{pattern})$"
    )
    return found.fill_null(False).to_numpy(zero_copy_only=False)


def pieces_of(cells: Sequence[object]) -> list[pa.Array]:
    """Store Python values, with None for an empty cell. No integer becomes a float that would round it."""
    types = set(map(type, cells)) - {type(None)}
    longest = max((abs(cell) for cell in cells if type(cell) is int), default=0)
    if types in ({bool}, {str}) or (types <= {int, float} and longest < (2**53 if float in types else 2**63)):
        return [pa.array(cells)]
    runs = groupby(cells, lambda cell: isinstance(cell, float))
    return [pa.array(list(run if floats else map(spell, run))) for floats, run in runs]


def spell(cell: object) -> str:
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False)
    return "" if cell is None else str(cell)
