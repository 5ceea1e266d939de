"""The check that a term's value in a row follows from that row, given what the fit has learned."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixedrec.errors import MixedrecError
from mixedrec.formula.columns.variables import ids_of
from mixedrec.formula.evaluation.expressions import Expression
from mixedrec.formula.evaluation.safety import Unsafe, guarded_code
from mixedrec.formula.table import Table, find_gaps

_TRIAL_ROWS = 16


def evenly_spaced(n: int) -> NDArray[np.intp]:
    """Return a few positions among n rows, from the first to the last."""
    return np.linspace(0, n - 1, min(n, _TRIAL_ROWS)).astype(np.intp)


def require_row_by_row(expressions: Iterable[Expression], table: Table) -> None:
    """Refuse a term such as ``x.rank()``, which would mean something else on other rows.

    `table` holds the rows to fit, and an expression learns its statistics from them here.
    """
    for expression in map(Expression.without_coding, expressions):
        if not _is_elementwise(expression) and not _same_alone(expression, table.select(expression.columns)):
            raise MixedrecError(
                f"{expression.name} depends on other rows than its own, so it would mean something else in "
                "predictions and cross-validation. Make it a column of the data first. Statistics written "
                "in the term, as in I(x - x.mean()), are learned at the fit and need no column."
            )


def _is_elementwise(expression: Expression) -> bool:
    """Whether the code alone shows it: what a file may hold is elementwise, but for two look-ups."""
    if expression.code is None:
        return True
    try:
        return not re.search("isin|digitize", guarded_code(expression))
    except Unsafe:
        return False


def _same_alone(expression: Expression, table: Table) -> bool:
    """Evaluate some rows alone, with those that a clip or a fill would single out: extremes and gaps."""
    together = _values(expression, table)
    if len(together) != len(table):
        return True  # refused later, in better words
    rows = [*evenly_spaced(len(table)), *(gap.argmax() for gap in find_gaps(table, table.columns).values())]
    for column in [*table.columns.values(), together]:
        if column.ndim == 1 and column.dtype.kind in "iufbmM" and pd.notna(column).any():
            rows += [column.argmin(), column.argmax()]
    rows = list(dict.fromkeys(rows))
    try:
        alone = [_values(expression, table.select(table.columns, np.array([row]))) for row in rows]
        return _same(np.concatenate([own.ravel() for own in alone]), together[rows].ravel())
    except ValueError:
        return False


def _values(expression: Expression, table: Table) -> Any:
    value = expression.evaluate(table)
    coded = not isinstance(value, pd.Series) and hasattr(value, "contrast")
    return np.atleast_1d(np.asarray(ids_of(expression, table) if coded else value))


def _same(left: Any, right: Any) -> bool:
    if left.shape != right.shape:
        return False
    if left.dtype.kind in "iufb" and right.dtype.kind in "iufb":
        # Vector and scalar routines may round differently.
        rounding = 1e-12 * np.abs(right[np.isfinite(right)], dtype=float).max(initial=0)
        return bool(np.allclose(left, right, rtol=1e-9, atol=rounding, equal_nan=True))
    return pd.Series(left, dtype=object).equals(pd.Series(right, dtype=object))
