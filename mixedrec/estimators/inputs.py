"""From a formula and data to the design and the solver's problem."""

from __future__ import annotations

from typing import Any

from mixedrec.formula import Design, build_design
from mixedrec.solver.problem import Problem


def prepare(formula: str, data: Any, **options: Any) -> tuple[Design, Problem]:
    """The options are those of `build_design`."""
    design = build_design(formula, data, **options)
    return design, problem_of(design)


def problem_of(design: Design) -> Problem:
    return Problem(design.rows, design.spec.factors, design.spec.response)
