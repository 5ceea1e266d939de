"""Refusing data on which a coefficient or a variance has no finite estimate.

The fixed effects *separate* the responses where some direction d of the coefficients, and of any thresholds,
makes no row less likely and some more likely (Albert and Anderson 1984). A linear program looks for the d
with the fewest columns. It starts without constraints, and takes on those of the rows that its answer breaks.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mixedrec.errors import MixedrecError
from mixedrec.solver.problem.problem import Problem
from mixedrec.solver.problem.scaling import Scaling
from mixedrec.solver.responses.discrete import Categorical, Discrete
from mixedrec.solver.responses.sites import SiteRows
from mixedrec.solver.rows import Array

_ROUNDING = 1e-6
_ROWS_PER_ROUND = 100
# A factor with this many times the latent noise's variance puts most levels at a probability of 0 or 1.
_MOST_SIGNAL = 60.0


class SeparationError(MixedrecError):
    """``columns`` are those of X that separate the responses."""

    def __init__(self, message: str, columns: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.columns = columns


class UnboundedError(MixedrecError):
    """A factor's variance has no finite estimate."""


def latent_signal(problem: Problem, family: Discrete, relative: Array) -> Array:
    """Return each factor's variance as a share of the most that is credible."""
    variances = np.array([own.trace() for own in problem.parameters.split(relative)])
    return variances * isinstance(family, Categorical) / (_MOST_SIGNAL * family.noise_variance(0.0, None))


def refuse_unbounded(problem: Problem, family: Discrete, relative: Array) -> None:
    for factor, signal in zip(problem.factors, latent_signal(problem, family, relative), strict=True):
        if signal > 1:
            raise UnboundedError(
                f"The effects of {factor.name} predict {problem.response} perfectly, or nearly, so their "
                f"variance has no finite estimate. If {problem.response} is the same within each level, "
                "model one row per level without this term."
            )


def refuse_separation(problem: Problem, family: Discrete) -> None:
    """``problem`` must hold `SiteRows`."""
    from scipy.optimize import linprog

    scaling, p = problem.scaling, problem.n_fixed
    n_free = max(len(family.table[1]) - 2, 0)
    # The variables are d on the orthonormal columns and the thresholds, then the sizes of the user's d.
    triangle = scaling.triangle[:p, :p]
    sizes = np.linalg.norm(triangle[1:], axis=0) + _ROUNDING * np.linalg.norm(triangle, axis=0)
    to_user = np.c_[sizes[:, None] * scaling.mixing[scaling.kept, :-1], np.zeros((p, n_free))]
    gain = problem.rows.sum(_summed_margins, family, scaling, n_free) / np.sqrt(problem.n_rows)
    held = [np.c_[to_user, -np.eye(p)], np.c_[-to_user, -np.eye(p)], np.r_[-gain, np.zeros(p)][None]]
    while True:
        matrix = np.concatenate(held)
        limits = -1.0 * (np.arange(len(matrix)) == 2 * p)
        found = linprog(np.r_[np.zeros(p + n_free), np.ones(p)], matrix, limits, bounds=(None, None))
        if not found.success:
            return
        broken = np.concatenate(problem.rows.map(_broken_margins, family, scaling, found.x[: p + n_free]))
        if not len(broken):
            break
        held.append(np.c_[-broken, np.zeros((len(broken), p))])
    used = found.x[p + n_free :]
    raise SeparationError(
        f"The fixed effects predict some rows of {problem.response} perfectly, so a coefficient is infinite.",
        scaling.kept[used > 1e-4 * used.max()].tolist(),
    )


def _margins(rows: SiteRows, at: slice, family: Discrete, scaling: Scaling, n_free: int) -> Array:
    """Return a row for each bound on a row's eta, whose product with d must not be negative."""
    x = rows.x[at] @ scaling.mixing[:-1, :-1] * np.sqrt(scaling.n_rows)
    moves = np.eye(n_free + 1)[:, 1:]  # the intercept stands for the first threshold
    lower, upper = family.bounds(rows.observed[at])
    sides = [sign * np.c_[x[own >= 0], -moves[own[own >= 0]]] for sign, own in ((1, lower), (-1, upper))]
    return np.concatenate(sides)


def _summed_margins(rows: SiteRows, family: Discrete, scaling: Scaling, n_free: int) -> Array:
    return np.sum([_margins(rows, at, family, scaling, n_free).sum(axis=0) for at in rows.pieces], axis=0)


def _broken_margins(rows: SiteRows, family: Discrete, scaling: Scaling, direction: Array) -> Array:
    worst: Array = np.empty((0, len(direction)))
    for at in rows.pieces:
        margins = np.concatenate(
            [worst, _margins(rows, at, family, scaling, len(direction) - len(scaling.kept))]
        )
        values, firsts = np.unique(margins @ direction, return_index=True)
        worst = margins[firsts[values < -_ROUNDING * max(abs(direction).max(), 1)][:_ROWS_PER_ROUND]]
    return worst
