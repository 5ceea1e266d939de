"""Model matrices with patsy's names, order and coding, filled without a loop over rows."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy
from numpy.typing import NDArray
from scipy import sparse

from mixedrec.formula.columns.bridge import design_info
from mixedrec.formula.columns.variables import Coding, Levels, Variable, learn_coding, learn_variable
from mixedrec.formula.evaluation.binding import Env, bind
from mixedrec.formula.evaluation.expressions import Expression
from mixedrec.formula.syntax import Shape, terms_of
from mixedrec.formula.table import Table, as_table, complete_rows
from mixedrec.memory import require_memory
from mixedrec.solver import Array

# The value of each variable on some rows, by name: codes (n,) or numbers (n, width).
Values = dict[str, Any]


class Term(NamedTuple):
    """A term: its variables as written, which of them are categorical, and its columns."""

    name: str
    variables: tuple[str, ...]
    categorical: tuple[bool, ...]
    columns: slice


@dataclass(frozen=True, eq=False)
class Block:
    """Adjacent columns of one term: all products of a column from each part, the first part fastest."""

    term: tuple[str, ...]
    parts: tuple[tuple[Variable, Coding | None], ...]

    @cached_property
    def widths(self) -> list[int]:
        """The number of columns of each part."""
        return [v.width if c is None else c.width(len(v.levels)) for v, c in self.parts]  # type: ignore[arg-type]

    @property
    def width(self) -> int:
        """The number of columns."""
        return prod(self.widths)

    @property
    def dummies(self) -> list[Variable]:
        """The variables coded as dummies. A cell is one level of each, the last varying fastest."""
        return [variable for variable, coding in self.parts if coding is not None and coding.matrix is None]

    def names(self) -> list[str]:
        """Return the name of each column."""
        names = None
        for variable, coding in self.parts:
            if coding is not None:
                suffixes = coding.names(variable.levels)
            else:
                suffixes = [""] if variable.width == 1 else [f"[{i}]" for i in range(variable.width)]
            own = [variable.name + suffix for suffix in suffixes]
            names = own if names is None else [f"{left}:{right}" for right in own for left in names]
        return ["Intercept"] if names is None else names

    def rows(self, values: Values) -> tuple[Any, Array | None]:
        """Return each row's cell (None without dummies) and its m numbers (None for a lone 1)."""
        cells, numbers = None, None
        for variable, coding in self.parts:
            value = values[variable.name]
            if coding is not None and coding.matrix is None:
                if cells is not None:
                    combined = cells.astype(np.int64) * len(variable.levels) + value  # type: ignore[arg-type]
                    value = np.where((cells < 0) | (value < 0), -1, combined)
                cells = value
                continue
            if coding is not None:
                value = np.pad(coding.matrix, ((0, 1), (0, 0)))[value]  # type: ignore[arg-type]
            if numbers is not None:
                width = value.shape[1] * numbers.shape[1]
                value = (value[:, :, None] * numbers[:, None, :]).reshape(len(value), width)
            numbers = value
        return cells, numbers

    def positions(self) -> NDArray[np.intp]:
        """Return the column of each cell's numbers, (cells, m); -1 for a cell with a reference level."""
        cells, inner, stride = np.zeros(1), np.zeros(1), 1
        for (_, coding), width in zip(self.parts, self.widths, strict=True):
            steps = np.arange(width, dtype=float) * stride
            if coding is None or coding.matrix is not None:
                inner = (steps[:, None] + inner).ravel()
            else:
                steps = steps if coding.reference is None else np.insert(steps, coding.reference, np.nan)
                cells = (cells[:, None] + steps).ravel()
            stride *= width
        return np.fmax(cells[:, None] + inner, -1).astype(np.intp)

    def entries(self, values: Values, n: int) -> tuple[Any, Any, Any]:
        """Return the row, column and value of every entry that is not zero by design."""
        cells, numbers = self.rows(values)
        positions = self.positions()
        table = np.concatenate([positions, np.full_like(positions[:1], -1)])
        columns = table[np.zeros(n, dtype=np.intp) if cells is None else cells]
        present = columns >= 0
        rows = present.nonzero()[0]
        return rows, columns[present], np.ones(len(rows)) if numbers is None else numbers[present]


@dataclass(frozen=True, eq=False)
class Columns:
    """The columns that one side of a formula makes of any data.

    `shape` lists the terms as the formula gave them, and `blocks` the columns in patsy's order.
    """

    shape: Shape
    variables: dict[str, Variable]
    blocks: tuple[Block, ...]

    def __getstate__(self) -> dict[str, Any]:
        return {"shape": self.shape, "variables": self.variables, "blocks": self.blocks}

    @cached_property
    def width(self) -> int:
        """The number of columns."""
        return sum(block.width for block in self.blocks)

    @cached_property
    def names(self) -> list[str]:
        """patsy's name for each column."""
        return [name for block in self.blocks for name in block.names()]

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """The terms, in the order of their columns."""
        spans: dict[tuple[str, ...], slice] = {}
        for block, span in self.spans():
            spans[block.term] = slice(spans.get(block.term, span).start, span.stop)
        return tuple(
            Term(":".join(t) or "Intercept", t, tuple(self.variables[v].levels is not None for v in t), span)
            for t, span in spans.items()
        )

    @property
    def term_slices(self) -> dict[str, slice]:
        """The columns of each term, by the term's name."""
        return {term.name: term.columns for term in self.terms}

    @property
    def is_intercept(self) -> bool:
        """Whether the only column is the intercept."""
        return self.shape == ((),)

    @property
    def expressions(self) -> list[Expression]:
        """The expression of each variable."""
        return [variable.expression for variable in self.variables.values()]

    @cached_property
    def design_info(self) -> patsy.DesignInfo:
        """patsy's description of these columns, which ``build_design_matrices`` accepts."""
        return design_info(self.names, self.variables, [(b.term, b.parts, b.width) for b in self.blocks])

    def spans(self) -> Iterator[tuple[Block, slice]]:
        """Yield each block with its columns."""
        start = 0
        for block in self.blocks:
            yield block, slice(start, start + block.width)
            start += block.width

    def evaluate(self, table: Table, allow_unseen: bool = False) -> Values:
        """Evaluate every variable on rows without missing values."""
        return {name: variable.evaluate(table, allow_unseen) for name, variable in self.variables.items()}

    def evaluate_new(self, table: Table, allow_unseen: bool = False) -> tuple[Values, Any]:
        """Evaluate every variable on any rows. Also return which are incomplete, or None if none is."""
        rows = complete_rows(table, [name for e in self.expressions for name in e.required_to_predict])
        if rows is None and len(table):
            return self.evaluate(table.select(used_columns(self.expressions)), allow_unseen), None
        incomplete = None if rows is None else np.bincount(rows, minlength=len(table)) == 0
        rows = np.arange(0) if rows is None else rows
        complete = table.select(used_columns(self.expressions), rows)
        values: Values = {}
        for name, variable in self.variables.items():
            numeric = variable.levels is None
            values[name] = np.zeros((len(table), variable.width)) if numeric else np.full(len(table), -1)
            if len(rows):
                values[name][rows] = variable.evaluate(complete, allow_unseen)
        return values, incomplete

    def matrix(self, frame: Any, allow_unseen: bool = False) -> Array:
        """Return the matrix (n, width) for `frame`. A row with a missing value is all NaN."""
        table = as_table(frame)
        values, incomplete = self.evaluate_new(table, allow_unseen)
        matrix = self.fill(values, len(table))
        if incomplete is not None:
            matrix[incomplete] = np.nan
        return matrix

    def fill(self, values: Values, n: int) -> Array:
        """Return the matrix for evaluated variables."""
        if self.is_intercept:
            return np.broadcast_to(1.0, (n, 1))
        matrix = np.zeros((n, self.width))
        for block, span in self.spans():
            if not block.dummies:
                numbers = block.rows(values)[1]
                matrix[:, span] = 1.0 if numbers is None else numbers
            elif block.width:
                rows, columns, entries = block.entries(values, n)
                matrix[rows, columns + span.start] = entries
        return matrix

    def fill_sparse(self, values: Values, n: int) -> sparse.csr_array:
        """Return the same matrix as `fill`, without ever holding it densely."""
        pieces = [sparse.csr_array((n, 0))]
        for block in self.blocks:
            if block.width:
                rows, columns, entries = block.entries(values, n)
                pieces.append(sparse.csr_array((entries, (rows, columns)), shape=(n, block.width)))
        return sparse.hstack(pieces, format="csr")

    def require_room(self, n_bytes: int, part: str, way_out: str) -> None:
        """Refuse columns that need more memory than there is, naming the widest term."""
        if n_bytes > 1 << 24:
            widest = max(self.blocks, key=lambda block: block.width)
            name = ":".join(widest.term) or "Intercept"
            require_memory(n_bytes, f"{part}, where {name} makes {widest.width:,} columns,", way_out)

    def with_expressions(self, change: Callable[[Expression], Expression]) -> Columns:
        """Return the same levels and codings, with each variable's expression changed."""
        variables = {name: replace(v, expression=change(v.expression)) for name, v in self.variables.items()}
        blocks = (Block(b.term, tuple((variables[v.name], c) for v, c in b.parts)) for b in self.blocks)
        return Columns(self.shape, variables, tuple(blocks))

    def treatment_coded(self) -> Columns:
        """Return the same terms under default treatment coding, whatever contrasts were asked for."""
        return assemble(self.shape, self.variables, {})


def used_columns(expressions: Sequence[Expression], weights: Hashable | None = None) -> list[Hashable]:
    """Return the columns that the expressions read, and the weights column if any."""
    return _distinct([expression.columns for expression in expressions], weights)


def required_columns(expressions: Sequence[Expression], weights: Hashable | None = None) -> list[Hashable]:
    """Return the columns in which a missing value makes a row incomplete."""
    return _distinct([expression.required for expression in expressions], weights)


def _distinct(lists: list[tuple[Hashable, ...]], weights: Hashable | None) -> list[Hashable]:
    return list(dict.fromkeys(chain(*lists, [] if weights is None else [weights])))


@dataclass(frozen=True)
class Plan:
    """One side of a formula whose names are bound, before it has seen the rows to fit."""

    shape: Shape
    expressions: tuple[Expression, ...]

    @classmethod
    def of(cls, part: str, table: Table, env: Env) -> Plan:
        """Bind the right side of a formula without bars."""
        shape = terms_of(part)
        codes = dict.fromkeys(code for term in shape for code in term)
        return cls(shape, tuple(bind(code, table, env) for code in codes))

    def learn(self, table: Table, levels: Levels | None = None) -> tuple[Columns, Values]:
        """Fix levels, contrasts and transforms from complete rows, and return their values too."""
        variables, values, contrasts = {}, {}, {}
        for expression in self.expressions:
            name = expression.name
            variables[name], values[name], contrasts[name] = learn_variable(expression, table, levels)
        return assemble(self.shape, variables, contrasts), values

    def unlearned(self) -> Plan:
        """Return a copy that can learn from other rows."""
        return replace(self, expressions=tuple(expression.unlearned() for expression in self.expressions))


def assemble(shape: Shape, variables: dict[str, Variable], contrasts: dict[str, Any]) -> Columns:
    """Lay out the columns of the terms in `shape`."""

    def part(name: str, full: bool | None) -> tuple[Variable, Coding | None]:
        variable = variables[name]
        return variable, None if full is None else learn_coding(variable, contrasts.get(name), full)

    categorical = frozenset(name for name, variable in variables.items() if variable.levels is not None)
    blocks = (Block(term, tuple(part(*p) for p in parts)) for term, parts in _layout(shape, categorical))
    return Columns(shape, variables, tuple(blocks))


@lru_cache(maxsize=1024)
def _layout(shape: Shape, categorical: frozenset[str]) -> list[tuple[tuple[str, ...], list[Any]]]:
    """Ask patsy, on two made-up rows, for the order of the terms and where a factor keeps all its levels."""
    two_levels = pd.Categorical([0, 1])
    stand_in = {name: two_levels if name in categorical else np.zeros(2) for term in shape for name in term}
    terms = [patsy.Term([patsy.LookupFactor(name) for name in term]) for term in shape]
    (info,) = patsy.design_matrix_builders([terms], lambda: iter([stand_in]), patsy.EvalEnvironment([]))
    layout = []
    for term, subterms in info.term_codings.items():
        for subterm in subterms:
            full = {
                f.name(): contrast.matrix.shape[1] == 2 for f, contrast in subterm.contrast_matrices.items()
            }
            parts = [(factor.name(), full.get(factor.name())) for factor in subterm.factors]
            layout.append((tuple(factor.name() for factor in term.factors), parts))
    return layout


def lone_columns(variables: Sequence[Variable]) -> Columns:
    """Return numeric variables side by side, in the order given."""
    blocks = tuple(Block((variable.name,), ((variable, None),)) for variable in variables)
    return Columns(tuple(block.term for block in blocks), {v.name: v for v in variables}, blocks)
