"""From a formula and data to the design and the solver's problem."""

from __future__ import annotations

from typing import Any

from mixedrec.data.distributed import is_partitioned
from mixedrec.errors import MixedrecError
from mixedrec.formula import Design, Spec, build_design
from mixedrec.solver import Problem


def prepare(formula: str, data: Any, noise: str | None = None, **options: Any) -> tuple[Design, Problem]:
    """The options are those of `build_design`. The rows of a Dask DataFrame stay on its cluster."""
    if is_partitioned(data):
        if noise is not None:
            raise MixedrecError(
                "noise= needs the rows in one process, and cannot run on Dask. Use .compute()."
            )
        from mixedrec.formula.designs.partitioned import build_partitioned

        remote, rows = build_partitioned(formula, data, **options)
        return remote, _problem(rows, remote.spec)
    design = build_design(formula, data, noise=noise, **options)
    return design, problem_of(design)


def problem_of(design: Design) -> Problem:
    return _problem(design.rows, design.spec)


def _problem(rows: Any, spec: Spec) -> Problem:
    return Problem(rows, spec.factors, spec.response, linked=spec.response_coding.kind != "number")
