"""Saying, in the data's own words, which fixed effects predict the response perfectly."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from mixedrec.formula import Design, Term
from mixedrec.solver import Problem, SeparationError
from mixedrec.text import list_names

_CELLS_NAMED = 3


def explained(error: SeparationError, design: Design, problem: Problem) -> SeparationError:
    """Return the error with the names of the terms and, where there are any, of the levels at fault."""
    fixed, response = design.spec.fixed, design.spec.response
    terms = [
        t for t in fixed.terms if t.variables and set(error.columns) & set(range(fixed.width)[t.columns])
    ]
    if not terms:
        return error
    cause = f"The term {terms[0].name} predicts" if len(terms) == 1 else None
    cause = cause or f"Together, the terms {list_names([term.name for term in terms])} predict"
    cells = [cell for term in terms for cell in _one_sided_cells(design, term)] if problem.rows.local else []
    if cells:
        detail = "; ".join(cells[:_CELLS_NAMED]) + "; and so on" * (len(cells) > _CELLS_NAMED)
        remedy = "Merge such a level with a similar one, leave its rows out, or make the factor a random term"
    else:
        detail = f"see {list_names([fixed.names[column] for column in error.columns])}"
        remedy = "Leave a term out, and check that none is computed from the response"
    return SeparationError(
        f"{cause} some rows of {response} perfectly (separation), so a coefficient has no finite estimate: "
        f"{detail}. {remedy}.",
        error.columns,
    )


def _one_sided_cells(design: Design, term: Term) -> list[str]:
    """Describe each level of a term, or value of an indicator, whose responses are all at one end."""
    spec, coding = design.spec, design.spec.response_coding
    keys = {}
    for name in term.variables:
        variable = spec.fixed.variables[name]
        values = variable.evaluate(design.table)
        if variable.levels is not None:
            keys[name] = pd.Index(variable.levels).take(values)
        elif variable.width == 1 and len(pd.unique(values.ravel())) == 2:
            keys[name] = values.ravel()
        else:
            return []
    ends = {0.0: "0"} if coding.kind == "count" else {0.0: "a failure", 1.0: "a success"}
    if coding.labels:
        ends = {coding.values[end]: repr(coding.labels[end]) for end in (0, -1)}
    cells = pd.Series(design.rows.y).groupby(list(keys.values()), observed=True).agg(["min", "max", "size"])
    return [
        f"it is always {ends[low]} where {_conditions(term.variables, cell)} ({size:,} row{'s' * (size > 1)})"
        for cell, low, high, size in cells.itertuples()
        if low == high and low in ends
    ]


def _conditions(names: Sequence[str], cell: object) -> str:
    levels = cell if isinstance(cell, tuple) else (cell,)
    return " and ".join(f"{name} is {level!r}" for name, level in zip(names, levels, strict=True))
