"""Numbers and lists as they are written in a sentence or a cell."""

import math
from collections.abc import Iterable
from typing import Any

from mixedrec.ratings.comparison import METHOD_NAMES
from mixedrec.ratings.scores import CrossValidation

MISSING = "\N{EN DASH}"


def number(value: Any, digits: int = 3) -> str:
    """Round to significant digits, keeping every digit before the point."""
    if value is None or math.isnan(value):
        return MISSING
    if value == 0 or math.isinf(value):
        return f"{abs(value) if value == 0 else value:g}"
    power = math.floor(math.log10(abs(float(f"{value:.{digits - 1}e}"))))
    return f"{value:,.{max(digits - 1 - power, 0)}f}" if -5 < power < 12 else f"{value:.{digits - 1}e}"


def numbers(values: Iterable[Any], digits: int = 3, unit: float | None = None) -> list[str]:
    """Format a column with one number of decimals: enough to give ``unit`` (by default the largest value)
    this many significant digits."""
    values = [float(value) for value in values]
    unit = unit or max((abs(value) for value in values if math.isfinite(value)), default=0)
    if not 1e-4 < unit < 1e12:
        return [number(value, digits) for value in values]
    decimals = max(digits - 1 - math.floor(math.log10(unit)), 0)
    return [MISSING if math.isnan(value) else f"{value:z,.{decimals}f}" for value in values]


def count(value: Any) -> str:
    return MISSING if math.isnan(value) else f"{value:,.0f}"


def counted(value: int, noun: str) -> str:
    return f"{value:,} {noun}{'s' * (value != 1)}"


def percent(share: float) -> str:
    if math.isnan(share):
        return MISSING
    return f"{share:z.0%}" if abs(share) >= 0.1 or abs(share) < 1e-7 else f"{number(100 * share, 2)}%"


def chance(p: float) -> str:
    return "< 0.01" if p < 0.01 else "> 0.99" if p > 0.99 else f"{p:.2f}"


def p_value(p: float) -> str:
    return MISSING if math.isnan(p) else "< 0.001" if p < 0.001 else f"{p:.3f}"


def p_relation(p: float) -> str:
    return p_value(p) if p < 0.001 else f"= {p_value(p)}"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def ranges(lower: Iterable[str], upper: Iterable[str]) -> list[str]:
    return [MISSING if MISSING in pair else " to ".join(pair) for pair in zip(lower, upper, strict=True)]


def listed(names: Iterable[str]) -> str:
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last


def design(validation: CrossValidation) -> str:
    folds = validation.n_folds
    return f"{folds}-fold cross-validation" if folds > 1 else "one random holdout"


def standing(validation: CrossValidation, method: str) -> str:
    if method not in validation.tied:
        return "worse"
    return "best" if len(validation.tied) == 1 else "tied for best"


def method(key: str, capital: bool = True) -> str:
    name = METHOD_NAMES.get(key.lower(), key)
    return name if capital or name.isupper() else "the mean alone" if key == "mean" else name.lower()
