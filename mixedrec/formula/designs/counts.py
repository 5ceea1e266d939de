"""``count(g)`` as a covariate of its own, and decimals as floats, for marginal means."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from mixedrec.formula.designs import grid
from mixedrec.formula.evaluation.expressions import Expression
from mixedrec.formula.spec import Sample
from mixedrec.formula.table import Table, holds_decimals


def reference_grid(design: Sample, at: Mapping[Any, Any] | None = None) -> grid.Grid:
    """Return the grid of marginal means, with ``count(g)`` as a covariate unless `at` names levels of g."""
    columns = design.table.columns  # gains the counts, since users of the grid look its columns up there

    def with_count_columns(expression: Expression) -> Expression:
        expression = expression.frozen()
        for name, column in expression.counted.items():
            if column not in (at or {}):
                label = f"count({column})"
                columns[label] = pd.Series(expression.values[name](columns[column]), design.index)
                expression = expression.reading(label, instead_of=name)
        return expression

    fixed = design.spec.fixed.with_expressions(with_count_columns)
    table = Table(design.index, dict(columns))
    for variable in design.spec.fixed.variables.values():
        for name in variable.expression.columns:
            if variable.levels is None and holds_decimals(columns[name]):
                table.columns[name] = columns[name].astype(float)
    spec = replace(design.spec, fixed=fixed)
    return grid.reference_grid(
        Sample(spec=spec, table=table, kept=design.kept, n_dropped=design.n_dropped), at
    )
