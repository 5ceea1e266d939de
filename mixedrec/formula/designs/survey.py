"""What a design must learn from rows that lie in many partitions.

A partition is boiled down to its *witnesses*: one row for each level of each categorical variable and
grouping. Witnesses of several partitions are boiled down again. What is left grows with the levels and
not the rows, and `build_design` learns from it just what it would learn from all the rows.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mixedrec.data.ids import encode, stack
from mixedrec.errors import MixedrecError
from mixedrec.formula.columns.grouping import Groups, combine
from mixedrec.formula.columns.matrix import required_columns
from mixedrec.formula.columns.response import MOST_CATEGORIES, is_cbind, rows_to_fit
from mixedrec.formula.columns.rowwise import evenly_spaced, require_row_by_row
from mixedrec.formula.columns.variables import learn_variable
from mixedrec.formula.evaluation.expressions import Expression
from mixedrec.formula.evaluation.transforms import Count, Transform
from mixedrec.formula.table import Table, as_table, count_gaps


@dataclass(frozen=True)
class Findings:
    """The rows kept in each partition, the rows read and dropped in all, and the witnesses.

    ``gaps`` counts each column's missing values, in partitions with no row left.
    """

    sizes: list[int]
    n_read: int
    n_dropped: int
    gaps: Counter[Hashable]
    witnesses: pd.DataFrame | None


@dataclass(frozen=True)
class Survey:
    """The model's expressions, and the cells that need a witness.

    A cell is one value of each of some grouping keys, and of the categorical ones among some variables.
    """

    expressions: Sequence[Expression]
    cells: Sequence[tuple[Sequence[Expression], Sequence[Expression]]]
    weights: Hashable | None
    missing: str
    response: str

    def keep(self, frame: pd.DataFrame) -> tuple[Table, int]:
        """Return a partition's rows to fit, and the number dropped as incomplete."""
        table = as_table(frame)
        rows, n_dropped = rows_to_fit(table, self.expressions, self.weights, self.missing)
        return table.select(frame.columns, rows), n_dropped

    def tally(self, column: Hashable, frame: pd.DataFrame) -> pd.Series:
        """Return the number of rows to fit at each ID of a partition's column."""
        codes, levels = encode(self.keep(frame)[0][column] if len(frame) else frame[column])
        return pd.Series(np.bincount(codes), levels)

    def examine(self, frame: pd.DataFrame) -> Findings:
        table, n_dropped = self.keep(frame) if len(frame) else (as_table(frame), 0)
        if len(table):
            return Findings([len(table)], len(frame), n_dropped, Counter(), self._witnesses(table))
        gaps = count_gaps(as_table(frame), required_columns(self.expressions, self.weights))
        return Findings([0], len(frame), n_dropped, Counter(gaps), None)

    def merge(self, *parts: Findings) -> Findings:
        frames = [part.witnesses for part in parts if part.witnesses is not None]
        return Findings(
            [size for part in parts for size in part.sizes],
            sum(part.n_read for part in parts),
            sum(part.n_dropped for part in parts),
            sum((part.gaps for part in parts), Counter()),
            self._witnesses(_joined(frames)) if frames else None,
        )

    def _witnesses(self, table: Table) -> pd.DataFrame:
        require_row_by_row(self.expressions, table)
        refuse_learning(self.expressions)
        chosen = np.zeros(len(table), dtype=bool)
        chosen[evenly_spaced(len(table))] = True
        if self.response in ("binomial", "ordinal") and not is_cbind(self.expressions[0]):
            # One value past the limit is enough to refuse the response, or to know it for a share.
            codes = Groups.of(self.expressions[0], table).codes
            chosen[np.unique(codes, return_index=True)[1][: MOST_CATEGORIES + 1]] = True
        for keys, variables in self.cells:
            parts = [Groups.of(key, table) for key in keys]
            for expression in variables:
                variable, codes, _ = learn_variable(expression, table, None)
                if variable.levels is not None:
                    parts.append(Groups(codes, variable.levels))
            if parts:
                cells = combine(parts, [str(number) for number in range(len(parts))])
                last = np.zeros(len(cells.levels), dtype=np.intp)
                last[cells.codes] = np.arange(len(table))
                chosen[last] = True
        return table.select(table.columns, chosen.nonzero()[0]).to_frame()


def add_tallies(*parts: pd.Series) -> pd.Series:
    """Add the counts of several partitions by ID."""
    filled = [part for part in parts if len(part)] or [parts[0]]
    codes, levels = encode(stack([pd.Series(part.index) for part in filled]))
    return pd.Series(np.bincount(codes, np.concatenate(filled)).astype(np.int64), levels)


def _joined(frames: Sequence[pd.DataFrame]) -> Table:
    index = frames[0].index.append([frame.index for frame in frames[1:]])
    return Table(index, {name: stack([f[name] for f in frames]).set_axis(index) for name in frames[0]})


def refuse_learning(expressions: Sequence[Expression]) -> None:
    """Refuse a term that learns from the rows, since each partition would teach it something else."""
    for expression in expressions:
        transforms = [own.kind for own in expression.values.values() if isinstance(own, Transform)]
        if expression.statistics.known or set(transforms) - {Count}:
            raise MixedrecError(
                f"{expression.name} depends on other rows than its own, so it cannot be computed on a Dask "
                "DataFrame, one partition at a time. Make it a column first, as in "
                "data.assign(centred=data.x - data.x.mean())."
            )
