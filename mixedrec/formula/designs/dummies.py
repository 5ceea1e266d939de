"""The design of least squares, in which dummies stay sparse."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from mixedrec.data import role_of
from mixedrec.errors import MixedrecError
from mixedrec.formula.columns.matrix import Block, Columns, Plan, Values
from mixedrec.formula.columns.response import response_values
from mixedrec.formula.designs.build import bind_offsets, keep_rows, refuse_hyphens, weights_name
from mixedrec.formula.evaluation.binding import Env, bind
from mixedrec.formula.spec import Sample, Spec
from mixedrec.formula.syntax import parse
from mixedrec.formula.table import as_table
from mixedrec.solver import Array, Membership, Rows


@dataclass(frozen=True, eq=False)
class DummyBlock:
    """Sparse columns of one term.

    Attributes
    ----------
    name : str
        The term, such as ``C(user)`` or ``C(user):x``.
    variables : tuple of str
        Its categorical variables. A cell is one level of each.
    levels : Index
        The cells, with reference levels; a MultiIndex for several variables.
    columns : ndarray, (cells, m)
        The position among all columns of each cell's m numbers; -1 where the cell has no column because
        it holds a reference level.
    """

    name: str
    variables: tuple[str, ...]
    levels: pd.Index
    columns: NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class DummyLayout:
    """A split of `fixed` into dense columns and sparse blocks of dummies. It holds no rows."""

    fixed: Columns

    @staticmethod
    def _is_sparse(block: Block) -> bool:
        return bool(block.dummies) and block.width > 0

    @cached_property
    def dense(self) -> Columns:
        """The columns that are not in any sparse block."""
        blocks = tuple(block for block in self.fixed.blocks if not self._is_sparse(block))
        return Columns(tuple(block.term for block in blocks), self.fixed.variables, blocks)

    @cached_property
    def dense_columns(self) -> NDArray[np.intp]:
        """The position of each dense column among all columns."""
        spans = [span for block, span in self.fixed.spans() if not self._is_sparse(block)]
        return np.array([i for span in spans for i in range(span.start, span.stop)], dtype=np.intp)

    @cached_property
    def blocks(self) -> tuple[DummyBlock, ...]:
        """The sparse blocks, in the order of their columns."""
        blocks = []
        for block, span in self.fixed.spans():
            if self._is_sparse(block):
                names, levels = tuple(v.name for v in block.dummies), [v.levels for v in block.dummies]
                cells = levels[0] if len(levels) == 1 else pd.MultiIndex.from_product(levels, names=names)
                positions = block.positions()
                columns = np.where(positions < 0, -1, positions + span.start)
                blocks.append(DummyBlock(":".join(block.term), names, cells, columns))
        return tuple(blocks)

    def fill(self, values: Values, n: int) -> tuple[Array, tuple[Membership, ...]]:
        """Return the dense columns, and each row's cell and numbers in each sparse block."""
        z = tuple(Membership(*block.rows(values)) for block in self.fixed.blocks if self._is_sparse(block))
        return self.dense.fill(values, n), z

    def encode(self, new: Any, *, allow_unseen: bool = False) -> Rows:
        """Return new rows, with y NaN and no offset. An incomplete row is NaN in x and in the values of z.

        An unseen level is an error unless `allow_unseen`; then it has code -1, or zeros in dense columns.
        """
        table = as_table(new)
        values, incomplete = self.fixed.evaluate_new(table, allow_unseen)
        x, z = self.fill(values, len(table))
        if incomplete is not None:
            blank = np.where(incomplete, np.nan, 1.0)[:, None]
            x = x * blank
            z = tuple(Membership(own.codes, blank if own.values is None else own.values * blank) for own in z)
        return Rows(np.broadcast_to(np.nan, len(table)), x, z)


@dataclass(frozen=True, eq=False, kw_only=True)
class DummyDesign(Sample):
    """The data of least squares.

    ``rows.x`` holds the columns ``layout.dense_columns``, and ``rows.z`` one Membership for each of
    ``layout.blocks``. ``spec.fixed.names`` names all columns, in patsy's order.
    """

    rows: Rows
    layout: DummyLayout

    def to_sparse(self) -> sparse.csr_array:
        """Return the whole model matrix, with columns in patsy's order."""
        return self.spec.fixed.fill_sparse(self.spec.fixed.evaluate(self.table), len(self.table))


def build_dummy_design(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    subset: Any = None,
    missing: str = "drop",
    env: Env | None = None,
) -> DummyDesign:
    """Build the design of least squares. The parameters are those of `build_design`."""
    parsed, table, env = parse(formula), as_table(data), {} if env is None else env
    if parsed.bars:
        group = ":".join(f"C({code})" for code in parsed.bars[0].group)
        raise MixedrecError(
            f"Least squares has no random terms. Write {group} for dummies, or use mr.mixedlm."
        )
    refuse_hyphens([formula], table)
    outcome, plan = bind(parsed.response, table, env), Plan.of(parsed.estimated, table, env)
    offsets = bind_offsets(parsed, table, env)
    kept = keep_rows(table, [outcome, *plan.expressions, *offsets.expressions], weights, subset, missing)
    table, n = kept.table, len(kept.table)
    y = response_values(outcome, table)
    fixed, values = plan.learn(table)
    _refuse_numeric_ids(fixed, values)
    layout = DummyLayout(fixed)
    dense = layout.dense.width
    # Each column also has a name, a coefficient and a place in the layout.
    fixed.require_room(
        (0 if layout.dense.is_intercept else 8 * dense * (n + 4 * dense)) + 200 * fixed.width,
        "The model matrix",
        "Use treatment coding for ID columns, and do not cross two of them in one term.",
    )
    spec = Spec(formula, outcome, fixed, weights=weights_name(weights), offsets=offsets)
    return DummyDesign(
        spec=spec,
        table=table,
        kept=kept.positions,
        n_dropped=kept.n_dropped,
        rows=Rows(y, *layout.fill(values, n), kept.weights, spec.offset(table)),
        layout=layout,
    )


def _refuse_numeric_ids(fixed: Columns, values: Values) -> None:
    for name, variable in fixed.variables.items():
        bare = variable.levels is None and variable.expression.code is None
        # Missing values turn a column of integers into floats, so look at the values.
        if bare and role_of(variable.expression.label) in ("user", "item") and not (values[name] % 1).any():
            raise MixedrecError(
                f"{name} looks like an ID column but holds numbers, so it would get one slope. "
                f"Write C({name}) for a coefficient per ID, or I({name}) if a slope is meant."
            )
