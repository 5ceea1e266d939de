"""From columns of text to IDs and numbers. Anything slower than a cast works on the distinct values."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mixedrec.data.ids import as_categorical
from mixedrec.errors import MixedrecError, MixedrecWarning

MISSING = ["", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", ".", "\\N"]

NUMBER = r"[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:inf|infinity))"
_LEAD = r"[-+]?[1-9]\d{0,2}"
_EITHER = {mark: rf"{_LEAD}[{mark}]\d{{3}}" for mark in ".,"}  # 1,234: a thousand, or about one?
_FRACTION = {mark: rf"[-+]?\d*[{mark}]\d+([eE][-+]?\d+)?" for mark in ".,"}
_GROUPED = {",": _LEAD + r"(,\d{3})+(\.\d+)?", ".": _LEAD + r"(\.\d{3})+(,\d+)?"}
_SPACED = _LEAD + "([ '\u00a0\u202f\u2019]" + r"\d{3})+([.,]\d+)?"
_WITH_UNIT = r"-?[$€£¥] ?-?[\d.,]+|-?[\d.,]+( ?[%$€£¥]| \pL{1,5})"
_MOST_LABELS = 20  # More distinct numbers than this are measurements.


class BadCell(MixedrecError):
    """A fault in a row, counted from 0 at the start of the block that was being converted."""

    def __init__(self, row: int, column: str, problem: str) -> None:
        super().__init__(f"row {row + 1}, column {column!r}: {problem}")
        self.row, self.column, self.problem = row, column, problem


@dataclass(frozen=True)
class Notation:
    """What is known about the way a file writes numbers."""

    decimal: str | None = None  # As the caller gave it.
    decimal_commas: bool = False  # Some value, such as 3,5, can only have a decimal comma.
    semicolons: bool = False


def matches(text: pd.Series, pattern: str) -> pd.Series:
    """Like ``str.fullmatch``, but always in Arrow, where a digit is one of 0 to 9."""
    found = pc.match_substring_regex(pa.array(text), f"^(?:{pattern})$").fill_null(False)
    return pd.Series(found.to_numpy(zero_copy_only=False), text.index)


def has_decimal_mark(text: pd.Series, mark: str) -> bool:
    """Tell whether some value can only be read with `mark` as its decimal mark."""
    return bool((matches(text, _FRACTION[mark]) & ~matches(text, _EITHER[mark])).any())


def plain_integers(text: pa.Array) -> np.ndarray | None:
    """Return the integers if every cell is just digits with no leading zero, so that nothing is lost."""
    if not len(text) or text.null_count:
        return None
    offsets = np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)
    lengths = np.diff(offsets)
    longest = lengths.max()
    if lengths.min() == 0 or longest > 18:
        return None
    data = np.frombuffer(text.buffers()[2], np.uint8, offsets[-1])
    digits = data[offsets[0] :]
    if digits.min() < ord("0") or digits.max() > ord("9"):
        return None
    if ((data.take(offsets[:-1]) == ord("0")) & (lengths > 1)).any():
        return None
    return text.cast(pa.int32() if longest < 10 else pa.int64()).to_numpy()


def _distinct(text: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, pd.Series]:
    """Return each cell's position among the distinct values, and those values without outer spaces."""
    encoded = pc.dictionary_encode(text.fill_null("") if text.null_count else text)
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.combine_chunks()
    return encoded.indices.to_numpy(), pd.Series(pc.utf8_trim_whitespace(encoded.dictionary), dtype="str")


def _cast(text: pd.Series, to: pa.DataType) -> np.ndarray:
    return pa.array(text).cast(to).to_numpy(zero_copy_only=False)


def _without_commas(values: pd.Series, notation: Notation) -> tuple[pd.Series, pd.Series]:
    """Rewrite numbers such as 3,5 and 1,234.5 plainly. Also return which of them are ambiguous."""
    values = values.str.replace("\u2212", "-")
    spaced = matches(values, _SPACED)
    values = values.mask(spaced, values.str.replace("[^-+0-9.,]", "", regex=True))
    either = {mark: matches(values, _EITHER[mark]) for mark in ".,"}
    grouped = {mark: matches(values, _GROUPED[mark]) & ~either[mark] for mark in ".,"}
    ambiguous = pd.Series(False, values.index)
    commas = has_decimal_mark(values, ",")
    points = has_decimal_mark(values, ".")
    for mark in ".,":
        if notation.decimal not in (None, mark) or (notation.decimal is None and grouped[mark].any()):
            grouped[mark] |= either[mark]
        elif notation.decimal is None:
            comma_file = commas or (notation.decimal_commas and not points)
            if mark == "." and comma_file and not points:
                ambiguous |= either["."]
            if mark == "," and not (comma_file or (notation.semicolons and not points)):
                ambiguous |= either[","]
    for mark in ".,":
        values = values.mask(grouped[mark], values.str.replace(mark, ""))
    return values.str.replace(",", "."), ambiguous


def to_numbers(text: pa.Array, name: str, notation: Notation, remedy: str = "") -> np.ndarray:
    """Return a column as integers or floats, with NaN where it is missing. Raise BadCell for other text."""
    if (integers := plain_integers(text)) is not None:
        return integers
    if not notation.decimal_commas and notation.decimal != ",":
        try:
            # Whole numbers take the longer way, where they keep all their digits.
            if pc.any(pc.match_substring(text[:64], ".")).as_py():
                return text.cast(pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            pass
    positions, written = _distinct(text)
    missing = written.isin(MISSING)
    values, ambiguous = written.mask(missing, "0"), pd.Series(False, written.index)
    if notation.decimal_commas or notation.decimal == "," or not matches(values, NUMBER).all():
        values, ambiguous = _without_commas(values, notation)
    bad = (ambiguous | ~matches(values, NUMBER)).to_numpy()
    if bad.any():
        row = int(bad[positions].argmax())
        value = written[positions[row]]
        problem = f"{value[:60]!r} is not a number. Correct it, or leave the cell empty{remedy}."
        if ambiguous[positions[row]]:
            problem = (
                f"{value!r} could have a decimal mark or a thousands separator. "
                'Give decimal="," or decimal=".", or save the file with plain numbers.'
            )
        raise BadCell(row, name, problem)
    if not missing.any() and matches(values, r"-?\d{1,18}").all():
        return _cast(values, pa.int64())[positions]
    return np.where(missing, np.nan, _cast(values, pa.float64()))[positions]


def infer_kind(text: pa.Array, rating_like: bool) -> str:
    """Tell whether a column that nobody described is an "id", a "number", "text" or "empty".

    A few strays do not make a column of numbers text: they are reported when it is converted.
    """
    if plain_integers(text) is not None:
        return "number"
    positions, values = _distinct(text)
    present = ~values.isin(MISSING)
    if not present.any():
        return "empty"
    digits = values[matches(values, r"\d+")]
    if len(digits) == present.sum() and not rating_like:
        too_long = (digits.str.len() > (18 if present.all() else 15)).any()
        if too_long or digits.str.lstrip("0").nunique() < digits.nunique():
            return "id"  # As numbers, distinct values would merge.
    numeric = matches(values, NUMBER) & present
    if not numeric.equals(present):
        numeric = matches(_without_commas(values, Notation())[0], NUMBER) & present
    counts = np.bincount(positions, minlength=len(values))
    numbers, strays = counts[numeric].sum(), counts[present & ~numeric].sum()
    mostly = numbers > strays and (strays == 1 or numbers >= 19 * strays or numeric.sum() > _MOST_LABELS)
    return "number" if not strays or mostly or (rating_like and numbers) else "text"


def to_ids(chunks: list[np.ndarray | pa.Array], name: str) -> pd.Categorical:
    """Join the blocks of an ID column. Levels are integers where that loses nothing, and otherwise text."""
    if all(isinstance(chunk, np.ndarray) for chunk in chunks):
        return as_categorical(pd.Series(np.concatenate(chunks), copy=False))
    positions, values = _distinct(pa.chunked_array([pc.cast(chunk, pa.string()) for chunk in chunks]))
    values = values.mask(values == "")
    others = values[values != "NA"].dropna()
    numbers = len(others) > 0 and matches(others, NUMBER).all()
    if numbers:
        values = values.mask(values == "NA")
    ids = as_categorical(values)
    if numbers:
        ids = _in_numeric_order(ids, name)
    return pd.Categorical.from_codes(ids.codes[positions], dtype=ids.dtype, validate=False)


def _in_numeric_order(ids: pd.Categorical, name: str) -> pd.Categorical:
    levels = pd.Series(ids.categories)
    rounded = levels[matches(levels, r"\d\.\d{1,5}E\+\d\d")]
    if len(rounded):
        raise MixedrecError(
            f"column {name!r} has IDs such as {rounded.iloc[0]!r}, which a spreadsheet has rounded, so that "
            "different IDs look alike. Export the file again with that column formatted as text."
        )
    whole = levels.str.removesuffix(".0")  # pandas writes integers like this once one is missing.
    if matches(whole, r"0|-?[1-9]\d{0,17}").all() and whole.is_unique:
        ids = ids.rename_categories(_cast(whole, pa.int64()))
        return ids.reorder_categories(ids.categories.sort_values())
    order = np.argsort(_cast(levels, pa.float64()), kind="stable")
    return ids.reorder_categories(ids.categories.take(order))


def to_text(chunks: list[pa.Array], name: str) -> pd.api.extensions.ExtensionArray:
    """Join the blocks of a column of text. TRUE and FALSE become booleans."""
    text = pd.Series(pc.utf8_trim_whitespace(pa.chunked_array(chunks)), dtype="str")
    missing = text.isin(["", "NA"])
    true, false = text.isin(["TRUE", "True", "true"]), text.isin(["FALSE", "False", "false"])
    if (true | false | missing).all():
        return (true.astype("boolean").mask(missing) if missing.any() else true).array
    if (text == "NA").any():
        _warn(f"'NA' in column {name!r} was read as a missing value. If it is a label, pass ids=[{name!r}].")
    first = text[:1000][~missing[:1000]]
    if first.nunique() > _MOST_LABELS and matches(first, _WITH_UNIT).all():
        _warn(
            f"Column {name!r} was read as text. To model it as numbers, remove units as in {first.iloc[0]!r}."
        )
    return text.mask(missing).array


def _warn(message: str) -> None:
    warnings.warn(message, MixedrecWarning, stacklevel=6)
