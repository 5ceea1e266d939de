"""Numbers as people write them: 3.5, 3,5, 1,234.5 and 1 234. A column has one format."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from mixedrec.data.files.cells import MISSING, Text, matches
from mixedrec.errors import MixedrecError

NUMBER = r"[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:inf|infinity))"
_LEAD = r"[-+]?[1-9]\d{0,2}"
_EITHER = {mark: rf"{_LEAD}[{mark}]\d{{3}}" for mark in ".,"}  # 1,234: a thousand, or about one?
_FRACTION = {mark: rf"[-+]?\d*[{mark}]\d+([eE][-+]?\d+)?" for mark in ".,"}
_GROUPED = {",": _LEAD + r"(,\d{3})+(\.\d+)?", ".": _LEAD + r"(\.\d{3})+(,\d+)?"}
_SPACED = _LEAD + "([ '\u00a0\u202f\u2019]" + r"\d{3})+([.,]\d+)?"
ANY_NUMBER = "\u2212?(" + "|".join([NUMBER, _FRACTION[","], *_GROUPED.values(), _SPACED]) + ")"


@dataclass(frozen=True)
class Notation:
    """What the whole file shows about the way it writes numbers."""

    decimal: str | None  # As the caller gave it.
    decimal_commas: bool
    semicolons: bool


def shows_decimal_commas(text: pd.Series | pa.Array) -> bool:
    """Tell whether some value, such as 3,5 or 1.250.000, rules out a decimal point."""
    found = matches(text, rf"\s*({_FRACTION[',']}|{_GROUPED['.']})\s*")
    return bool(found.any() and (found & ~matches(text, rf"\s*{_LEAD}[.,]\d{{3}}\s*")).any())


def cast(text: pd.Series, to: pa.DataType) -> np.ndarray:
    return pa.array(text).cast(to).to_numpy(zero_copy_only=False)


def _plainly(values: pd.Series, notation: Notation) -> tuple[pd.Series, np.ndarray]:
    """Rewrite numbers with a decimal point and no grouping. Also return which of them are ambiguous."""
    values = values.str.replace("\u2212", "-")
    values = values.mask(matches(values, _SPACED), values.str.replace("[^-+0-9.,]", "", regex=True))
    either = {mark: matches(values, _EITHER[mark]) for mark in ".,"}
    grouped = {mark: matches(values, _GROUPED[mark]) & ~either[mark] for mark in ".,"}
    is_decimal = {mark: (matches(values, _FRACTION[mark]) & ~either[mark]).any() for mark in ".,"}
    commas = is_decimal[","] or (notation.decimal_commas and not is_decimal["."])
    doubtful = {
        ".": commas and not is_decimal["."],
        ",": not (commas or (notation.semicolons and not is_decimal["."])),
    }
    ambiguous = np.zeros(len(values), dtype=bool)
    for mark in ".,":
        groups = notation.decimal != mark if notation.decimal else grouped[mark].any()
        if notation.decimal is None and (is_decimal[mark] if groups else doubtful[mark]):
            ambiguous |= either[mark]
        values = values.mask(grouped[mark] | (either[mark] & groups), values.str.replace(mark, ""))
    return values.str.replace(",", "."), ambiguous


def to_numbers(
    text: Text, notation: Notation, place: Callable[[int], str], name: str, guessed: bool
) -> np.ndarray:
    """Return a column as integers or floats, with NaN where it is missing. `place` names a faulty row."""
    settled = text.values.isin(MISSING).to_numpy() | ~np.isnan(text.stored)
    values, ambiguous = text.values.mask(settled, "0"), np.zeros(len(settled), dtype=bool)
    if not settled.any() and matches(values, r"-?\d{1,18}").all():
        return cast(values, pa.int64())[text.positions]
    if notation.decimal_commas or notation.decimal == "," or not matches(values, NUMBER).all():
        values, ambiguous = _plainly(values, notation)
    if (bad := ambiguous | ~matches(values, NUMBER)).any():
        row = int(bad[text.positions].argmax())
        value = text.values[text.positions[row]][:60]
        where = f"{place(row)}, column {name!r}"
        if ambiguous[text.positions[row]]:
            raise MixedrecError(
                f"{where}: {value!r} could have a decimal mark or a thousands separator. "
                'Give decimal="," or decimal=".", or save the file with plain numbers.'
            )
        remedy = f"; if the column holds labels, pass ids=[{name!r}]" if guessed else ""
        raise MixedrecError(
            f"{where}: {value!r} is not a number. Correct it, or leave the cell empty; "
            f"if it means no answer, pass na_values=[{value!r}]{remedy}."
        )
    return np.where(settled, text.stored, cast(values, pa.float64()))[text.positions]
