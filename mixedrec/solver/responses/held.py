"""The sites of a generalized model whose parameters are all known."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mixedrec.solver.inverse.choice import choose_solver
from mixedrec.solver.inverse.system import Probing
from mixedrec.solver.problem.problem import Problem
from mixedrec.solver.responses.discrete import Discrete
from mixedrec.solver.responses.sites import SiteRows
from mixedrec.solver.responses.sweeps import Sweeper
from mixedrec.solver.rows import Array

# In standard errors that the variances would have, if they were estimated.
_SETTLED = 1e-6


def settled_sites(problem: Problem, family: Discrete, covariances: Sequence[Array]) -> tuple[Array, Array]:
    """Return each row's precision and working response, by expectation propagation.

    With them and a residual variance of 1, the Gaussian model has the effects' posterior. The problem is
    built with ``linked=True``, from rows in this process.
    """
    sweeper = Sweeper(problem, family, by_quadrature=False)
    exact = choose_solver(problem, "auto") == "exact" or len(problem.all_factors) == 1
    vector = np.concatenate([sweeper.parameters.pack(problem.to_relative(covariances)), family.extras])
    sweeper.settle(vector, None if exact else Probing((), tolerance=1e-10), _SETTLED)
    sites = np.empty((2, problem.n_rows))
    for source, *values in sweeper.problem.rows.map(_sites):
        sites[:, source] = values
    return sites[0], sites[1]


def _sites(rows: SiteRows) -> tuple:
    return rows.source, rows.weights, rows.y
