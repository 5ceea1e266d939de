"""A finished fit, in the user's units."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mixedrec.solver.inverse.system import Probing
from mixedrec.solver.likelihood.criterion import Point
from mixedrec.solver.rows import Array

# A variance is zero when it is this small beside the noise of a typical level's mean, or beside the
# largest in its term, where rounding hides it.
_ZERO_SIGNAL = 1e-8
_ZERO_SHARE = 1e-13


@dataclass(frozen=True)
class Estimates:
    """Frozen results. Sequences have one entry per factor.

    Attributes
    ----------
    beta, cov_beta
        For the columns of X in ``problem.scaling.kept``; the covariance is (X'V^-1 X)^-1.
    scale
        The residual variance at weight 1.
    covariances, effects
        (k, k) and (levels, k), in the response's units.
    singular
        Whether each factor's covariance lacks full rank.
    relative, probing, held_scale, shift
        G, and the settings of the `Criterion` whose optimum it is. The probes are None if it is exact.
    point
        That optimum, kept only to save time, where it is small and costly to remake: after an iterative fit.
    """

    beta: Array
    cov_beta: Array
    scale: float
    covariances: tuple[Array, ...]
    effects: tuple[Array, ...]
    llf: float
    llf_se: float
    reml: bool
    solver: str
    converged: bool
    singular: tuple[bool, ...]
    n_steps: int
    relative: Array
    probing: Probing | None
    held_scale: float | None
    shift: float
    point: Point | None = field(default=None, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"point": None}


def log_likelihood(point: Point, deviance: float) -> float:
    """Turn a deviance in the solver's units into a log-likelihood in the user's."""
    scaling = point.problem.scaling
    log_sizes = 2 * np.log(abs(scaling.triangle.diagonal()))
    fixed = log_sizes[:-1].sum() * point.criterion.reml
    return float(deviance - point.problem.log_weights + point.df * log_sizes[-1] + fixed) / -2


def estimates_at(
    point: Point, deviance: float, llf_se: float, solver: str, converged: bool, n_steps: int
) -> Estimates:
    problem, relative, solution = point.problem, point.relative, point.solution
    scaling, parameters = problem.scaling, problem.parameters
    unit = scaling.triangle[-1, -1]
    mixing = scaling.mixing[scaling.kept]
    variance = point.scale * unit**2
    root = mixing[:, :-1] @ solution.fixed_root
    scale = variance * scaling.mean_weight
    values = parameters.eigen(relative)[0]
    zero = values * problem.level_weight < _ZERO_SIGNAL
    for term in parameters.terms:
        zero[term] |= values[term] < _ZERO_SHARE * values[term.start]
    return Estimates(
        beta=unit * (mixing[:, :-1] @ solution.beta - mixing[:, -1]),
        cov_beta=variance * root @ root.T,
        scale=float(scale),
        covariances=tuple(scale * ratio for ratio in problem.to_user(relative)),
        effects=tuple(
            a[:, :, 0] @ (unit * whitening @ g).T
            for a, g, whitening in zip(
                solution.residual_scores, parameters.split(relative), scaling.whitening, strict=False
            )
        ),
        llf=log_likelihood(point, deviance),
        llf_se=llf_se,
        reml=point.criterion.reml,
        solver=solver,
        converged=converged,
        singular=tuple(bool(zero[span].any()) for span in parameters.factors),
        n_steps=n_steps,
        relative=relative,
        probing=point.criterion.probing if solver == "iterative" else None,
        held_scale=point.criterion.held_scale,
        shift=point.criterion.shift,
        point=point if solver == "iterative" else None,
    )
