"""``count(g)`` as a covariate of its own, for marginal means."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from mixedrec.formula import grid
from mixedrec.formula.expressions import Expression
from mixedrec.formula.spec import Sample
from mixedrec.formula.table import Table


def reference_grid(design: Sample, at: Mapping[Any, Any] | None = None) -> grid.Grid:
    """Return the grid of marginal means, with ``count(g)`` as a covariate unless `at` names levels of g."""
    columns = dict(design.table.columns)

    def with_count_columns(expression: Expression) -> Expression:
        for name, column in expression.counted.items():
            if column not in (at or {}):
                label = f"count({column})"
                columns[label] = pd.Series(expression.values[name](columns[column]), design.index)
                expression = expression.reading(label, instead_of=name)
        return expression

    spec = replace(design.spec, fixed=design.spec.fixed.with_expressions(with_count_columns))
    table = Table(design.index, columns)
    return grid.reference_grid(
        Sample(spec=spec, table=table, kept=design.kept, n_dropped=design.n_dropped), at
    )
