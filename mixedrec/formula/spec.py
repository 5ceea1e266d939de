"""The frozen design: `Spec` turns any data into the solver's rows, and `Design` holds the fitted ones."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixedrec.errors import MixedrecError
from mixedrec.formula.columns.grouping import Groups
from mixedrec.formula.columns.matrix import Columns, lone_columns, used_columns
from mixedrec.formula.columns.noise import NoiseSpec
from mixedrec.formula.columns.random import RandomSpec
from mixedrec.formula.columns.response import ResponseCoding, rows_to_fit
from mixedrec.formula.evaluation.expressions import Expression
from mixedrec.formula.saving.state import dump_fields, restore_fields
from mixedrec.formula.table import Table, as_numbers, as_table, complete_rows, refuse_partitioned
from mixedrec.solver import Array, Factor, Rows


@dataclass(frozen=True, eq=False)
class Spec:
    """Everything learned from the fitted rows that is needed to encode others. It holds no rows.

    Attributes
    ----------
    formula : str or None
        None for a model built from arrays.
    outcome : Expression
        What makes the response.
    fixed : Columns
    random : tuple of RandomSpec
        In the order of ``Rows.z``.
    weights : str or None
        The weights column, if weights were given by name.
    group_name : str or None
        statsmodels' name for ``groups``, if given.
    offsets : Columns
        A column for each ``offset()``.
    response_coding : ResponseCoding
        The kind of response, and its labels.
    noise : NoiseSpec or None
        The model of the residual SD.
    """

    formula: str | None
    outcome: Expression
    fixed: Columns
    random: tuple[RandomSpec, ...] = ()
    weights: Hashable | None = None
    group_name: str | None = None
    offsets: Columns = field(default_factory=partial(lone_columns, ()))
    response_coding: ResponseCoding = field(default_factory=ResponseCoding)
    noise: NoiseSpec | None = None

    @property
    def response(self) -> str:
        """The name of the response."""
        return self.outcome.label

    @property
    def factors(self) -> tuple[Factor, ...]:
        """The solver's description of each random factor."""
        return tuple(factor.factor for factor in self.random)

    @property
    def expressions(self) -> list[Expression]:
        """Every expression of the model, the response first."""
        parts: list[Columns | RandomSpec] = [self.fixed, self.offsets, *self.random]
        parts += [self.noise.columns] if self.noise else []
        return [self.outcome, *(e for part in parts for e in part.expressions)]

    @property
    def columns(self) -> list[Hashable]:
        """Every column that the model reads, with the response and the weights."""
        return used_columns(self.expressions, self.weights)

    @property
    def stateful(self) -> bool:
        """Whether a term such as ``center(x)`` or ``I(x - x.mean())`` learned from the fitted rows."""
        return any(expression.stateful for expression in self.expressions)

    def unlearned(self) -> Spec:
        """Return the same levels and codings, with transforms that will learn from the next rows they see."""
        afresh = partial(Columns.with_expressions, change=Expression.unlearned)
        return replace(
            self,
            outcome=self.outcome.unlearned(),
            fixed=afresh(self.fixed),
            offsets=afresh(self.offsets),
            random=tuple(replace(factor, parts=tuple(map(afresh, factor.parts))) for factor in self.random),
        )

    def encode(self, new: Any, *, random: bool = True, response: bool = False, drop: bool = False) -> Rows:
        """Turn new data into rows for the solver.

        Parameters
        ----------
        new : DataFrame, dict or record array
            For a model built from arrays, also the fixed matrix itself.
        random : bool
            Whether to encode the random factors. An unseen or missing ID has code -1.
        response : bool
            Whether to read the response and its trials, and the weights if `new` has their column.
            Otherwise y is NaN.
        drop : bool
            Whether to leave out rows that a fit would: incomplete ones, and those of weight zero or no
            trials. Otherwise every row stays, and one with a missing covariate or offset is NaN.
        """
        table = self._table(new)
        if drop:
            table = table.select(self.columns, self.kept_rows(table)[0])
        z = tuple(factor.encode(table) for factor in self.random) if random else ()
        x, offset = self.fixed.matrix(table), self.offset(table)
        if not response:
            return Rows(np.broadcast_to(np.nan, len(table)), x, z, offset=offset)
        weighted = self.weights is not None and self.weights in table and self.response_coding.trials is None
        weights = as_numbers(table[self.weights], "The weights", table) if weighted else None
        y, trials = self._response_and_trials(table)
        return Rows(y, x, z, weights, offset, trials)

    def offset(self, data: Any) -> Array | None:
        """Return each row's sum of the ``offset()`` terms, NaN where one is missing, or None without any."""
        return self.offsets.matrix(data).sum(axis=1) if self.offsets.width else None

    def kept_rows(self, data: Any) -> tuple[NDArray[np.intp] | None, int]:
        """Return the positions that a fit would keep (None for all), and how many rows are incomplete."""
        return rows_to_fit(as_table(data), self.expressions, self.weights, "drop")

    def new_response(self, data: Any) -> Array:
        """Return the response of new rows as ``Rows.y`` holds it, NaN where it is missing."""
        return self._response_and_trials(as_table(data))[0]

    def _response_and_trials(self, table: Table) -> tuple[Array, Array | None]:
        coding = self.response_coding
        counted = () if coding.trials is None else (coding.trials,)
        rows = complete_rows(table, self.outcome.required + counted)
        y, trials = coding.encode(self.outcome, table.select(self.outcome.columns + counted, rows))
        if rows is None:
            return y, trials
        padded = np.full((2, len(table)), np.nan)
        padded[0, rows], padded[1, rows] = y, np.nan if trials is None else trials
        return padded[0], None if trials is None else padded[1]

    def _table(self, new: Any) -> Table:
        refuse_partitioned(new)
        names = self.fixed.names if self.formula is None else None
        if (
            names is None
            or isinstance(new, Mapping | Table)
            or set(names) <= set(getattr(new, "columns", ()))
        ):
            return as_table(new)
        matrix = np.asarray(new, dtype=float)
        if matrix.ndim < 2:
            matrix = matrix.reshape((-1, 1) if len(names) == 1 else (1, -1))
        if matrix.shape[1] != len(names):
            raise MixedrecError(f"The new rows have {matrix.shape[1]} columns, but exog has {len(names)}.")
        return as_table(pd.DataFrame(matrix, columns=names))

    def to_state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return JSON-able facts and plain arrays from which `from_state` rebuilds this Spec.

        Raises
        ------
        MixedrecError
            If the formula uses code that a saved file may not hold, such as the caller's own function.
        """
        return dump_fields(vars(self))

    @staticmethod
    def from_state(state: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Spec:
        """Rebuild a Spec. Only column names, arithmetic and known transforms are accepted."""
        return Spec(**restore_fields(state, arrays))


@dataclass(frozen=True, eq=False, kw_only=True)
class Sample:
    """The rows of the user's data that a model was built on.

    Attributes
    ----------
    spec : Spec
    table : Table
        The columns in use, on the kept rows.
    kept : ndarray or None
        The positions of the kept rows in the data, or None for all.
    n_dropped : int
        The rows left out for a missing value. Rows of weight zero are absent, and not counted.
    """

    spec: Spec
    table: Table
    kept: NDArray[np.intp] | None
    n_dropped: int

    @property
    def index(self) -> pd.Index:
        """The labels of the kept rows."""
        return self.table.index

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The columns in use, on the kept rows. Later edits of the user's data do not reach it."""
        return self.table.to_frame()


@dataclass(frozen=True, eq=False, kw_only=True)
class Design(Sample):
    """A mixed model's data: the solver's `rows`, and statsmodels' `groups` if given."""

    rows: Rows
    groups: Groups | None = None
