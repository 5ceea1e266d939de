"""From cells to IDs, numbers and text. Each column's type is decided once, from all of its cells."""

import re
import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mixedrec.data.files.cells import LONG_INTEGER, MISSING, Sheet, Text, is_number, matches
from mixedrec.data.files.missing import codes_for, without_codes
from mixedrec.data.files.numbers import ANY_NUMBER, NUMBER, Notation, cast, shows_decimal_commas, to_numbers
from mixedrec.data.files.wanted import Kind, Wanted, listed
from mixedrec.data.ids import as_categorical
from mixedrec.errors import MixedrecError, MixedrecWarning

TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)
_WITH_UNIT = r"-?[$€£¥] ?-?[\d.,]+|-?[\d.,]+( ?[%$€£¥]| \pL{1,5})"
_WORDS = r"\pL\D*"  # Such as yes, or strongly agree.
# R writes 100000 as 1e+05, whenever that is exact and shorter.
_R_ROUND_NUMBER = r"[1-9](e\+0[5-9]|\.\de\+0[7-9]|\.\d\de\+0[89]|(\.\d{1,4})?e\+1[0-4])"
_MOST_LABELS = 20  # More distinct numbers than this are measurements.


def to_frame(sheet: Sheet, wanted: Wanted) -> pd.DataFrame:
    """Convert a sheet, emptying it on the way so that no column is held twice."""
    columns: dict[str, Any] = {}
    numbers: dict[str, Text] = {}
    for name, kind in sheet.kinds.items():
        words = codes_for(name, kind, wanted)
        mixed = any(is_number(piece.type) for piece in sheet.columns[name])
        cells = _gather(sheet.columns.pop(name), kind, sheet.typed and not words)
        if isinstance(cells, Text):
            if words:
                cells = replace(cells, values=cells.values.mask(cells.values.isin(words), ""))
            holds = _holds(cells, name, kind, wanted)
            if sheet.typed and kind == "unknown" and not mixed:  # Text that only had words to be emptied.
                holds = "verbatim"
            if holds == "number":
                numbers[name] = cells
            elif holds == "id":
                columns[name] = _to_ids(cells, name)
            else:
                columns[name] = _to_text(cells, name) if holds == "text" else _as_written(cells)
        else:
            columns[name] = _from_arrow(cells, name, kind)
        del cells
        pa.default_memory_pool().release_unused()
    commas = any(shows_decimal_commas(text.values) for text in numbers.values())
    notation = Notation(wanted.decimal, commas, sheet.semicolons)
    for name, text in numbers.items():
        guessed = sheet.kinds[name] != "number"
        values = to_numbers(text, notation, sheet.place, name, guessed)
        columns[name] = values if guessed else values.astype(np.float64, copy=False)
    frame = pd.DataFrame({name: columns[name] for name in sheet.kinds}, copy=False)
    frame.index += sheet.first_row
    if not sheet.typed:
        _refuse_total_row(frame)
    return without_codes(frame, sheet.kinds, wanted)


def _gather(pieces: list[pa.Array], kind: Kind, typed: bool) -> pa.ChunkedArray | Text:
    """Join a column's pieces: in their own type if they share one that needs no reading, or else as text."""
    types = {piece.type for piece in pieces if piece.null_count < len(piece)}
    if types and all(map(pa.types.is_decimal, types)) and kind != "verbatim":
        return _from_decimals(pieces, kind)
    if len(types) > 1 and all(map(is_number, types)):
        types = {pa.int64() if all(map(pa.types.is_integer, types)) else pa.float64()}
    if len(types) <= 1:
        held = types.pop() if types else pieces[0].type if typed else pa.string()
        held = pa.float64() if pa.types.is_null(held) else held
        values = held.value_type if pa.types.is_dictionary(held) else held
        is_text = values in (pa.string(), pa.large_string(), pa.string_view())
        # A typed file's text is read only for numbers, or for IDs that have no order of their own.
        if not is_text or (typed and kind not in ("number", "rating") and (kind != "id" or values != held)):
            with suppress(pa.ArrowInvalid):  # An integer is too long for the floats beside it.
                return pa.chunked_array([_as_type(piece, held) for piece in pieces], held)
    return Text.of(pieces, trim=kind != "verbatim")


def _as_type(piece: pa.Array, held: pa.DataType) -> pa.Array:
    return pa.nulls(len(piece), held) if piece.null_count == len(piece) else piece.cast(held)


def _from_decimals(pieces: list[pa.Array], kind: Kind) -> pa.ChunkedArray | Text:
    """A database exports the ID 7 as 7.0000000000. Only a fraction that is no ID becomes a float."""
    try:
        whole = pa.chunked_array([piece.cast(pa.decimal256(76, 0)) for piece in pieces])
    except pa.ArrowInvalid:
        text = pa.chunked_array([piece.cast(pa.string()) for piece in pieces])
        if kind != "id":
            return text.cast(pa.float64())
        return Text.of(pc.replace_substring_regex(text, r"\.0+$|(\.\d*[1-9])0+$", r"\1").chunks)
    try:
        return whole.cast(pa.int64())
    except pa.ArrowInvalid:
        return Text.of(whole.chunks)


def _from_arrow(column: pa.ChunkedArray, name: str, kind: Kind) -> Any:
    if kind == "verbatim":
        return pd.arrays.ArrowExtensionArray(column)
    if kind == "number":
        held = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        if not (is_number(held) or pa.types.is_boolean(held)):
            raise MixedrecError(f"column {name!r} holds {column.type}, not numbers.")
        return column.cast(pa.float64(), safe=False).to_numpy()
    gaps = pa.types.is_integer(column.type) and 0 < column.null_count < len(column)
    if kind == "id" or (gaps and pc.max(pc.abs(column)).as_py() >= LONG_INTEGER):
        return as_categorical(column.to_pandas(types_mapper=pd.ArrowDtype if gaps else None).rename(name))
    return (column.cast(pa.int64()) if column.type == pa.int32() else column).to_pandas()


def _holds(text: Text, name: str, kind: Kind, wanted: Wanted) -> str:
    if kind == "winner":
        return "number" if matches(text.values, r"|-?[012](\.0)?|0[.,]5").all() else "id"
    if kind == "number" and name not in listed(wanted.numeric):  # The response may be a choice.
        answers = text.values[~text.values.isin(MISSING)]
        return "text" if len(answers) and matches(answers, _WORDS).all() else "number"
    return kind if kind in ("id", "number", "verbatim") else _infer(text, kind == "rating")


def _infer(text: Text, rating_like: bool) -> str:
    """Tell whether a column that nobody described holds an "id", a "number" or "text".

    A few strays do not make a column of numbers text: they are reported when it is converted.
    """
    present = ~text.values.isin(MISSING).to_numpy()
    whole = text.values[matches(text.values, r"[-+]?\d+")]
    if len(whole) == present.sum() and not rating_like:
        too_long = (whole.str.lstrip("-+").str.len() > (18 if present.all() else 15)).any()
        if too_long or whole.str.lstrip("0").nunique() < whole.nunique():
            return "id"  # As numbers, distinct values would merge.
    numeric = matches(text.values, ANY_NUMBER) & present
    if (numeric == present).all():
        return "number"
    counts = np.bincount(text.positions, minlength=len(present))
    numbers, strays = counts[numeric].sum(), counts[present & ~numeric].sum()
    mostly = numbers > strays and (strays == 1 or numbers >= 19 * strays or numeric.sum() > _MOST_LABELS)
    return "number" if mostly or (rating_like and numbers) else "text"


def _to_ids(text: Text, name: str) -> pd.Categorical:
    """Levels are integers where that loses nothing, and otherwise text."""
    values = text.values.mask(text.values == "")
    others = values[values != "NA"].dropna()
    if len(others) and matches(others, NUMBER).all():
        ids = _in_numeric_order(as_categorical(values.mask(values == "NA")), name)
    else:
        ids = as_categorical(values)
    return pd.Categorical.from_codes(ids.codes[text.positions], dtype=ids.dtype, validate=False)


def _in_numeric_order(ids: pd.Categorical, name: str) -> pd.Categorical:
    levels = pd.Series(ids.categories)
    if len(rounded := levels[matches(levels, r"\d\.\d{1,5}E\+\d\d")]):
        raise rounded_ids(name, rounded.iloc[0])
    whole = levels.str.removesuffix(".0")  # pandas writes integers like this once one is missing.
    if (short := matches(whole, _R_ROUND_NUMBER)).any():
        whole[short] = cast(whole[short], pa.float64()).astype(np.int64).astype(str)
    if matches(whole, r"0|-?[1-9]\d{0,17}").all() and whole.is_unique:
        ids = ids.rename_categories(cast(whole, pa.int64()))
        return ids.reorder_categories(ids.categories.sort_values())
    return ids.reorder_categories(ids.categories.take(np.argsort(cast(levels, pa.float64()), kind="stable")))


def rounded_ids(name: str, example: object) -> MixedrecError:
    return MixedrecError(
        f"column {name!r} has IDs such as {example!r}, which a spreadsheet has rounded, so that "
        "different IDs look alike. Export the file again with that column formatted as text."
    )


def _as_written(text: Text) -> Any:
    return text.values.mask(text.values == "").array.take(text.positions)


def _to_text(text: Text, name: str) -> Any:
    """TRUE and FALSE become booleans."""
    values = text.values
    missing = values.isin(["", "NA"])
    true, false = values.isin(["TRUE", "True", "true"]), values.isin(["FALSE", "False", "false"])
    if (true | false | missing).all():
        return (true.astype("boolean").mask(missing) if missing.any() else true).array.take(text.positions)
    labels = values[~missing]
    if (values == "NA").any():
        if matches(labels, "[A-Z]{2,5}").all() and (labels.str.len() == 2).any():  # Beside EU, it is a place.
            missing = values == ""
            _warn(f"'NA' in column {name!r} was read as a label. If it is missing, pass na_values=['NA'].")
        else:
            _warn(f"'NA' in column {name!r} was read as missing. If it is a label, pass ids=[{name!r}].")
    if len(labels) > _MOST_LABELS and matches(labels, _WITH_UNIT).all():
        _warn(f"Column {name!r} was read as text. For numbers, remove units as in {labels.iloc[0]!r}.")
    return values.mask(missing).array.take(text.positions)


def _warn(message: str) -> None:
    warnings.warn(message, MixedrecWarning, stacklevel=6)


def _refuse_total_row(frame: pd.DataFrame) -> None:
    """Stop a spreadsheet's last row from becoming a user called Total with one enormous rating."""
    last = frame.tail(1).to_dict("list")
    labels = [name for name, cell in last.items() if cell and TOTAL.fullmatch(str(cell[0]))]
    if not labels or len(frame) < 3 or frame[labels[0]].eq(last[labels[0]][0]).sum() > 1:
        return
    for _, column in frame.select_dtypes("number").astype(float).items():
        above = column.iloc[:-1]
        if np.isclose(column.iloc[-1], [above.sum(), above.mean()], rtol=0, atol=0.0051).any():
            raise MixedrecError(
                f"the last row ({last[labels[0]][0]!r}) sums up the rows above it. Remove it."
            )
