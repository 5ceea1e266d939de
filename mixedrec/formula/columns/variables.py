"""One variable of a formula: numbers, or levels with their contrast codings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import patsy
from patsy.contrasts import code_contrast_matrix

from mixedrec.data import encode, lookup
from mixedrec.errors import MixedrecError
from mixedrec.formula.evaluation.expressions import Expression
from mixedrec.formula.evaluation.spellings import NthLevel
from mixedrec.formula.table import Table, as_numbers, holds_decimals, require_finite
from mixedrec.memory import require_memory
from mixedrec.solver import Array, Codes
from mixedrec.text import list_names

# Levels known beforehand, by the name of a variable.
Levels = Mapping[str, Any]

_FRACTIONS = ("floating", "mixed-integer-float")
_Coded = type(patsy.builtins.C(None))


class UnseenLevel(MixedrecError):
    """A row has a level that a categorical variable lacks."""


@dataclass(frozen=True, eq=False)
class Variable:
    """Categorical if it has `levels`; otherwise `width` columns of numbers."""

    expression: Expression
    levels: pd.Index | None = None
    width: int = 1

    @property
    def name(self) -> str:
        """The name as written in the formula."""
        return self.expression.name

    def evaluate(self, table: Table, allow_unseen: bool = False) -> Any:
        """Return codes (n,) or numbers (n, width) for complete rows. An allowed unseen level is -1."""
        if self.levels is not None:
            return _known_codes(self.name, self.levels, ids_of(self.expression, table), table, allow_unseen)
        numbers = _numbers(self.expression.evaluate(table), self.expression.label, table)
        if numbers.shape[1] != self.width:
            raise MixedrecError(
                f"{self.name} has {numbers.shape[1]} columns, but was fitted with {self.width}."
            )
        return numbers


@dataclass(frozen=True, eq=False)
class Coding:
    """The columns that stand for a categorical variable in one term.

    Without a `matrix` (levels, columns) these are dummies for every level but `reference`, if any.
    """

    reference: int | None = None
    matrix: Array | None = None
    suffixes: tuple[str, ...] = ()

    def width(self, n_levels: int) -> int:
        """Return the number of columns."""
        return n_levels - (self.reference is not None) if self.matrix is None else self.matrix.shape[1]

    def names(self, levels: pd.Index) -> list[str]:
        """Return patsy's suffix for each column."""
        if self.matrix is not None:
            return list(self.suffixes)
        if self.reference is None:
            return level_suffixes(levels)
        suffixes = level_suffixes(levels, "T.")
        del suffixes[self.reference]
        return suffixes


def level_suffixes(levels: pd.Index, prefix: str = "") -> list[str]:
    """Return patsy's ``[level]`` for each level."""
    return [f"[{prefix}{level if isinstance(level, str) else repr(level)}]" for level in levels.tolist()]


def ids_of(expression: Expression, table: Table) -> pd.Series:
    """Evaluate an expression as one label per row."""
    return _labels(expression.evaluate(table), expression.name, table)


def _labels(value: Any, name: str, table: Table) -> pd.Series:
    while isinstance(value, _Coded):
        value = value.data
    if not isinstance(value, pd.Series) or len(value) != len(table):
        value = table.as_column(value, name)
    if value.ndim > 1:
        raise MixedrecError(f"{name} must have one value per row to be categorical.")
    return value


def _numbers(value: Any, name: str, table: Table) -> Array:
    numbers = as_numbers(value, name, table, text=True)
    if numbers.ndim not in (1, 2) or len(numbers) != len(table):
        raise MixedrecError(f"{name} must give one value for each of the {len(table):,} rows.")
    return require_finite(numbers if numbers.ndim == 2 else numbers[:, None], name, table)


def _known_codes(name: str, levels: pd.Index, ids: pd.Series, table: Table, allow_unseen: bool) -> Codes:
    codes = lookup(levels.astype(int) if levels.dtype == bool and ids.dtype.kind in "iuf" else levels, ids)
    if not allow_unseen and len(codes) and codes.min() < 0:
        row = int(codes.argmin())
        known = list_names(levels.tolist(), 8)
        raise UnseenLevel(
            f"{name} is {ids.iloc[row : row + 1].tolist()[0]!r} in {table.label(row)}, which is not one of "
            f"its levels in the model ({known}). Correct or remove such rows."
        )
    return codes


def learn_levels(name: str, ids: pd.Series, table: Table, levels: Any = None) -> tuple[Codes, pd.Index]:
    """Return the code of each row and the levels, which are those that occur unless given."""
    if levels is not None:
        levels = pd.Index(levels, tupleize_cols=False)
        if not levels.is_unique:
            raise MixedrecError(f"The levels given for {name} must differ from each other.")
        return _known_codes(name, levels, ids, table, False), levels
    codes, levels = encode(ids)
    if codes.min() < 0:
        raise MixedrecError(
            f"{name} has no level in {table.label(int(codes.argmin()))}. Give it one, or remove the row."
        )
    return codes, levels


def learn_variable(expression: Expression, table: Table, given: Levels | None) -> tuple[Variable, Any, Any]:
    """Return the variable, its value on `table`, and the contrast that the formula asks for."""
    value = expression.evaluate(table)
    contrast, levels = getattr(value, "contrast", None), None
    if isinstance(value, _Coded):
        levels = value.levels
    else:
        value = value if hasattr(value, "dtype") else np.asarray(value)
        contrast = None if isinstance(value, pd.Series) else contrast
        if value.dtype.kind in "iufc" or value.ndim != 1 or holds_decimals(value):
            numbers = _numbers(value, expression.label, table)
            return Variable(expression, None, numbers.shape[1]), numbers, None
        if value.dtype.kind in "mM":
            raise MixedrecError(
                f"{expression.label} holds dates or times. Write C({expression.name}) for one level per "
                "value, or convert it to a number such as days since the start."
            )
        if value.dtype == object and pd.api.types.infer_dtype(value) in _FRACTIONS:
            raise MixedrecError(
                f"{expression.label} holds numbers as Python objects, which would get one level each. "
                f"Convert it with pd.to_numeric for a slope, or write C({expression.name}) for levels."
            )
    expression = expression.without_coding()
    ids = _labels(value, expression.name, table)
    if levels is None and given:
        levels = given.get(expression.name)
    codes, found = learn_levels(expression.name, ids, table, levels)
    if levels is None and found.dtype == bool and len(found) == 1:
        codes, found = codes + np.int32(found[0]), pd.Index([False, True])
    return Variable(expression, found), codes, contrast


def learn_coding(variable: Variable, contrast: Any, full: bool) -> Coding:
    """Code a categorical variable with a column for every level (`full`), or with one fewer."""
    levels = variable.levels
    assert levels is not None
    try:
        contrast = contrast() if callable(contrast) else contrast
        if contrast is None or type(contrast) is patsy.Treatment:
            return Coding(
                None if full else _reference(variable.name, levels, getattr(contrast, "reference", None))
            )
        require_memory(
            24 * len(levels) ** 2,
            f"The contrast matrix of {variable.name}, with {len(levels):,} levels,",
            "Use the default treatment coding, or make it a random term such as (1 | user).",
        )
        coded = code_contrast_matrix(full, levels.tolist(), contrast)
    except (patsy.PatsyError, AttributeError, TypeError) as error:
        raise MixedrecError(f"Cannot use the contrast in {variable.name}: {error}") from error
    if len(coded.matrix) != len(levels):
        raise MixedrecError(
            f"The contrast in {variable.name} has {len(coded.matrix)} rows for {len(levels)} levels."
        )
    return Coding(None, np.asarray(coded.matrix, dtype=float), tuple(coded.column_suffixes))


def _reference(name: str, levels: pd.Index, reference: Any) -> int:
    """Find a reference level as patsy does: by value, and failing that by position."""
    if reference is None:
        return 0
    if isinstance(reference, NthLevel) and 1 <= reference <= len(levels):
        return reference - 1
    if reference in (values := levels.tolist()):
        return values.index(reference)
    # IDs read from a file are text, so 7 means the level "7" before it means the eighth level.
    if (found := int(lookup(levels, pd.Series([reference]))[0])) >= 0:
        return found
    if isinstance(reference, int) and -len(levels) <= reference < len(levels):
        return reference % len(levels)
    raise MixedrecError(f"In {name}, the reference level {reference!r} does not occur in the fitted rows.")
