"""One Python expression of a formula, with its names bound, and what it learns from the fitted rows."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from mixedrec.errors import MixedrecError
from mixedrec.formula.evaluation.programs import name_parts, program_of, strip_coding
from mixedrec.formula.evaluation.transforms import BUILTINS, Transform
from mixedrec.formula.table import Table, holds_decimals, is_sequence

_HANDLES_GAPS = re.compile(r"\b(fillna|isna|isnull|notna|notnull|isnan|nan_to_num)\(")


@dataclass(frozen=True)
class ModuleName:
    """A module by name, since modules cannot be pickled."""

    name: str


@dataclass
class Statistics:
    """The parts of an expression that sum up the rows, such as ``x.mean()``, by their code.

    They are None until the first evaluation, which is on the fitted rows, and fixed from then on.
    """

    known: dict[str, Any] | None = None


@dataclass(frozen=True, eq=False)
class Expression:
    """A bound expression. `name` is as written, and `code` is what runs; None is just the one column."""

    name: str
    columns: tuple[Hashable, ...]
    code: str | None = None
    values: dict[str, Any] = field(default_factory=dict)
    statistics: Statistics = field(default_factory=Statistics)

    @property
    def label(self) -> str:
        """The name without any quoting around a lone column."""
        return str(self.columns[0]) if self.code is None else self.name

    @property
    def required(self) -> tuple[Hashable, ...]:
        """The columns in which a missing value makes the row incomplete."""
        return () if self.sharing == "mm" or _HANDLES_GAPS.search(self.code or "") else self.columns

    @property
    def sharing(self) -> str | None:
        """The function, "vs" or "mm", of a grouping whose IDs lie in all its columns; otherwise None."""
        return (
            self.code[:2] if self.code and not self.values and self.code.startswith(("vs(", "mm(")) else None
        )

    @property
    def counted(self) -> dict[str, Hashable]:
        """The column of each ``count(g)``, by the name that the call is bound to."""
        return {} if self.code is None else program_of(self.code).counted

    @property
    def required_to_predict(self) -> tuple[Hashable, ...]:
        """`required` without the columns that are only counted: there a missing ID is an unseen one."""
        read = self.columns if self.code is None else program_of(self.code).read
        return tuple(name for name in self.required if name in read)

    def reading(self, column: Hashable, instead_of: str) -> Expression:
        """Return a copy that reads `column` where this one makes the count named `instead_of`."""
        assert self.code is not None
        code = self.code.replace(f"{instead_of}(Q({self.counted[instead_of]!r}))", f"Q({column!r})")
        program = program_of(code)
        return replace(
            self, code=code, columns=tuple(dict.fromkeys([*program.read, *program.counted.values()]))
        )

    @property
    def stateful(self) -> bool:
        """Whether the expression learns from the fitted rows."""
        return bool(self.statistics.known) or any(isinstance(v, Transform) for v in self.values.values())

    def frozen(self) -> Expression:
        """Return the expression with each learned statistic as a constant."""
        if self.code is None or not self.statistics.known:
            return self
        names = {text: f"_s{i}" for i, text in enumerate(self.statistics.known)}
        code, used = name_parts(self.code, tuple(names.items()))
        values = self.values | {names[text]: value for text, value in self.statistics.known.items()}
        return Expression(self.name, self.columns, code, _only(values, used), Statistics({}))

    def evaluate(self, table: Table) -> Any:
        """Return the value on the rows of `table`."""
        if self.code is None:
            return table[self.columns[0]]
        if self.statistics.known:
            return self.frozen().evaluate(table)
        found = {}

        def watch(text: str, value: Any) -> Any:
            if _is_statistic(value, table):
                found[text] = value
            return value

        program = program_of(self.code, watched=self.statistics.known is None)
        ids = {name: table[name] for name in self.columns}
        columns = {
            n: _widen(ids[n], program.multiplies) if program.computes else ids[n] for n in program.read
        }
        values = {
            k: import_module(v.name) if isinstance(v, ModuleName) else v for k, v in self.values.items()
        }
        try:
            with np.errstate(all="ignore"):
                value = eval(
                    program.code, {**BUILTINS, **values, "Q": columns.get, "_ids": ids.get, "_watch": watch}
                )
        except Exception as error:
            raise MixedrecError(f"Cannot evaluate {self.name}: {str(error).rstrip('.')}.") from error
        if self.statistics.known is None:
            self.statistics.known = found
        return value

    def without_coding(self) -> Expression:
        """Return ``x`` for ``C(x, ...)``: once levels and contrasts are known, only x is needed."""
        if self.code is None:
            return self
        code, column, names = strip_coding(self.code)
        if column:
            return Expression(self.name, column)
        return replace(self, code=code, values=_only(self.values, names))

    def unlearned(self) -> Expression:
        """Return a copy whose transforms and statistics have yet to learn."""
        values = {k: Transform(v.kind) if isinstance(v, Transform) else v for k, v in self.values.items()}
        return replace(self, values=values, statistics=Statistics())


def _only(values: dict[str, Any], names: frozenset[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in names}


def _is_statistic(value: Any, table: Table) -> bool:
    """Return whether `value` is data, but not one entry for each row."""
    if is_sequence(value):
        return len(table) not in getattr(value, "shape", [len(value)])
    return pd.api.types.is_scalar(value) or isinstance(value, dict | set) or getattr(value, "shape", 1) == ()


def _widen(column: Any, multiplies: bool) -> Any:
    """Give arithmetic room: integers overflow silently, and float32 loses digits."""
    if holds_decimals(column):
        return column.astype(float)
    if isinstance(column, pd.Series) and column.dtype == object:
        column = column.infer_objects()
    dtype = getattr(column, "dtype", None)
    if not isinstance(dtype, np.dtype) or dtype.kind not in "iuf" or (dtype == np.uint64 and not multiplies):
        return column
    wide = np.float64 if multiplies or dtype.kind == "f" else np.int64
    return column if dtype == wide else column.astype(wide)
