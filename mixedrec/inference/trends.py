"""Simple slopes: the marginal means of the prediction's derivative, as in R's emtrends."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mixedrec.errors import MixedrecError
from mixedrec.formula import Design, reference_grid
from mixedrec.inference.contrasts import Tester
from mixedrec.inference.estimable import FixedColumns
from mixedrec.inference.estimated import MarginalMeans
from mixedrec.inference.means import averaged, columns_named
from mixedrec.text import list_names

_STEP = 1e-5  # of the central differences, as a share of the covariate's range


def marginal_trends(
    design: Design,
    tester: Tester,
    columns: FixedColumns,
    covariate: Hashable,
    by: Any,
    within: Any,
    at: Mapping[Any, Any] | None,
    alpha: float,
) -> MarginalMeans:
    """Return the slope in `covariate` for each level of `by` and `within`."""
    known = covariates(design)
    if covariate not in known:
        has = f"The model has {list_names(known)}" if known else "The model has none"
        raise MixedrecError(
            f"A slope needs a numeric column of the fixed part, and {covariate!r} is not one. {has}. "
            'For a factor, use marginal_means(...).contrast("poly").'
        )
    observed = design.table[covariate].astype(float)
    at = {covariate: observed.mean()} | dict(at or {})
    grid = reference_grid(design, at)
    points, low, high = grid.values[covariate].to_numpy(float), observed.min(), observed.max()
    step = _STEP * ((high - low) or 1)
    # At an end of the data the difference is one-sided, since a spline or a root may not exist beyond it.
    below, above = points - step * (points != low), points + step * ((points != high) | (low == high))
    first, last = (reference_grid(design, at | {covariate: side}) for side in (below, above))
    run = (last.frame[covariate] - first.frame[covariate]).to_numpy()
    slopes = replace(grid, x=(last.x - first.x) / run[:, None], offset=(last.offset - first.offset) / run)
    compared, within = (columns_named(given, design, list(grid.values)) for given in (by, within))
    if covariate not in compared + within and (len(points) > 1 or not compared):
        (within if compared else compared).append(covariate)
    return averaged(design, slopes, tester, columns, compared, within, alpha)


def covariates(design: Design) -> list[Hashable]:
    """Return the numeric columns of the fixed part, other than those that it uses as factors."""
    grid, variables = reference_grid(design), design.spec.fixed.variables.values()
    read = {name for v in variables if v.levels is None for name in v.expression.columns}
    read |= set(grid.values) - {name for v in variables for name in v.expression.columns}  # count(g)
    return [
        name
        for name, values in grid.values.items()
        if name in read and name not in grid.factors and pd.api.types.is_numeric_dtype(np.asarray(values))
    ]
