"""Codes for "no answer", such as 99 on a scale from 1 to 5."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from mixedrec.data.files.numbers import NUMBER
from mixedrec.data.files.wanted import Kind, Wanted, listed
from mixedrec.errors import MixedrecError

_REPEATED_DIGITS = [int(digit * length) for digit in "123456789" for length in range(2, 10)]
_USUAL = [*_REPEATED_DIGITS, 9, 97, 98, 997, 998, 9997, 9998, 99.9, 99.99, 999.9, 999.99]
_CODES = np.array([*_USUAL, *(-code for code in _USUAL), -1, -7, -8])
_ENOUGH_ROWS = 20  # Fewer rows than this do not show where a scale ends.


def _given(name: str, wanted: Wanted) -> list[str] | None:
    codes = wanted.na_values.get(name) if isinstance(wanted.na_values, Mapping) else wanted.na_values
    return None if codes is None else [str(code).strip() for code in listed(codes)]


def codes_for(name: str, kind: Kind, wanted: Wanted) -> list[str]:
    """Return the caller's codes that must be emptied as text, before the column's type is decided."""
    codes = _given(name, wanted) or []
    if kind == "id":  # User 99 is somebody, unless the caller means this very column.
        return codes if isinstance(wanted.na_values, Mapping) else []
    return [code for code in codes if kind != "verbatim" and not re.fullmatch(NUMBER, code)]


def without_codes(frame: pd.DataFrame, kinds: dict[str, Kind], wanted: Wanted) -> pd.DataFrame:
    """Empty the cells that hold the caller's numeric codes, and refuse a code that was not declared."""
    by_column = isinstance(wanted.na_values, Mapping)
    numbers = [name for name in frame if frame[name].dtype.kind in "iuf" and kinds[name] != "verbatim"]
    ratings = {name for name in numbers if kinds[name] in ("number", "rating")}
    for name in frame:
        given = _given(name, wanted)
        codes = [float(code) for code in given or [] if re.fullmatch(NUMBER, code)]
        column = frame[name]
        if codes and by_column and isinstance(column.dtype, pd.CategoricalDtype):
            frame[name] = column.mask(column.isin(codes)).cat.remove_unused_categories()
        if name not in numbers:
            continue
        if codes and ratings and name not in ratings and not by_column:  # Trial 99 of 200 is no code.
            rest = column[~column.isin(codes)]
            codes = [code for code in codes if not rest.min() - 1 <= code <= rest.max() + 1]
        if codes and (coded := column.isin(codes)).any():
            frame[name] = column = column.mask(coded)
        if given != [] and kinds[name] != "winner":
            _refuse_codes(column, name, name in ratings)
    return frame


def _refuse_codes(column: pd.Series, name: str, is_rating: bool) -> None:
    values = column.to_numpy()
    if not len(values) or not np.isin([np.fmin.reduce(values), np.fmax.reduce(values)], _CODES).any():
        return
    counts = column.value_counts()
    suspect = counts.index.isin(_CODES)
    rest = counts.index[~suspect].to_numpy(float)
    if len(rest) < 2:
        return
    low, high, size = rest.min(), rest.max(), abs(rest).max()
    # Another column is judged only if it looks like answers on a short scale.
    if not is_rating and (size > 10 or len(rest) < 3 or (rest % 1).any()):
        return
    plenty = is_rating and counts[~suspect].sum() >= _ENOUGH_ROWS

    def is_far(code: float) -> bool:
        if code == -1:  # Below a scale that has no zero.
            return plenty and low >= 1 and len(rest) > 2
        gap = max(code - high, low - code)
        clear = abs(code) >= 5 * size or (plenty and (code >= 1.8 * size or code < 0 <= low))
        return clear and gap >= max(3, 0.9 * (high - low))

    found = [code for code, count in sorted(counts[suspect].items()) if count > 1 and is_far(code)]
    if found:
        codes = [f"{code:.10g}" for code in found]
        raise MixedrecError(
            f"column {name!r} has {' and '.join(codes)} in {counts.loc[found].sum():,} rows, and otherwise "
            f"runs from {low:g} to {high:g}. If that is a code for no answer, pass "
            f"na_values=[{', '.join(codes)}] (--na-values={','.join(codes)}). "
            "If it is real, pass na_values=[] (--na-values none)."
        )
