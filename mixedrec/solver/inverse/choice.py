"""Choosing between the exact and the iterative solver, and refusing an exact fit that cannot run."""

from __future__ import annotations

import numpy as np

from mixedrec.errors import MixedrecError
from mixedrec.memory import require_memory
from mixedrec.solver.inverse.banded import BandedInverse
from mixedrec.solver.inverse.bordered import BorderedInverse
from mixedrec.solver.inverse.exact import ExactInverse
from mixedrec.solver.inverse.system import System
from mixedrec.solver.linalg.graph import reach_from
from mixedrec.solver.parallel.shards import LocalRows
from mixedrec.solver.problem.border import MOST_BORDER_LEVELS
from mixedrec.solver.problem.layout import SECONDS_PER_FLOP
from mixedrec.solver.problem.problem import Problem
from mixedrec.solver.rows import Membership

_BUDGET_SECONDS = 0.4
_BUDGET_SECONDS_PER_ENTRY = 5e-8
_SAMPLED_ROWS = 500_000
_DENSE_COPIES = 3
# Levels that are this many rows apart may lie along a band, whose stretches are far smaller than the whole.
_DEPTH_OF_A_BAND = 60


def choose_solver(problem: Problem, solver: str, slowness: float = 1.0) -> str:
    """Return "exact" or "iterative". A fit that needs more factorisations has a greater ``slowness``."""
    if solver not in ("auto", "exact", "iterative"):
        raise MixedrecError(f'solver must be "auto", "exact", "iterative" or "statsmodels", not {solver!r}.')
    if solver == "iterative":
        return solver
    if len(problem.all_factors) == 1:
        return "exact"
    if not problem.rows.local:
        if solver == "exact":
            raise MixedrecError('solver="exact" needs the rows in one process. Use solver="iterative".')
        return "iterative"
    block = _sampled_block(problem)
    if solver == "auto" and slowness * SECONDS_PER_FLOP * block**3 > _BUDGET_SECONDS:
        return "iterative"
    _require_room(block**2, block)
    layout = problem.layout
    assert problem.coupling is not None
    budget = _BUDGET_SECONDS + _BUDGET_SECONDS_PER_ENTRY * problem.coupling.n_entries
    if solver == "auto" and slowness * layout.seconds > budget:
        del problem.filling
        return "iterative"
    _require_room(layout.n_cells, layout.largest_block)
    return "exact"


def exact_inverse(system: System) -> ExactInverse:
    layout = system.problem.layout
    return (BandedInverse if layout.stretches else BorderedInverse if len(layout.border) else ExactInverse)(
        system
    )


def _require_room(cells: float, block: float) -> None:
    require_memory(
        8 * _DENSE_COPIES * cells,
        f'solver="exact" on {block:,.0f} or more connected effects',
        'Use solver="iterative", or leave the choice to solver="auto".',
    )


def _sampled_block(problem: Problem) -> float:
    """Return a quick lower bound on the largest dense block of large data, from a sample of its rows."""
    if problem.n_rows <= _SAMPLED_ROWS:
        return 0.0
    assert isinstance(problem.rows, LocalRows)
    # A stride connects rows that are sorted by a factor; a head does so where the stride splits levels.
    step = problem.n_rows // _SAMPLED_ROWS + 1
    sample = problem.rows.rows[np.r_[0 : problem.n_rows : step, 0 : _SAMPLED_ROWS // 4]]
    factors = [
        (f, z) for f, z in zip(problem.all_factors, sample.z, strict=True) if isinstance(z, Membership)
    ]
    # Small factors could be set aside as a border, so they prove nothing.
    factors = [(f, z) for f, z in factors if f.n_levels > MOST_BORDER_LEVELS]
    if len(factors) < 2:
        return 0.0
    offsets = np.cumsum([0] + [f.n_levels for f, _ in factors])
    nodes = np.array([z.codes + offset for (_, z), offset in zip(factors, offsets, strict=False)])
    reached, depth = reach_from(
        np.bincount(nodes[0]).argmax(), nodes[:-1].ravel(), nodes[1:].ravel(), offsets[-1]
    )
    eliminated = problem.all_factors[problem.eliminated]
    widths = np.repeat([f.width * (f is not eliminated) for f, _ in factors], np.diff(offsets))
    return float(widths[reached].sum()) / (depth if depth > _DEPTH_OF_A_BAND else 1)
