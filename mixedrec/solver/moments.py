"""The method of moments for random intercepts: Henderson's method I, as in Gao and Owen (2017).

Let r = My be the least-squares residuals, and P_f the projection that averages within the levels of factor
f. The sums of squares r'P_f r and r'r are set to their expectations, which are linear in the variances:

    E r'P r = sum_g variance_g |P M Z_g|^2 + scale tr(P M).

Rows that repeat a pair of levels enter |P_f Z_g|^2 = sum N_lj^2 / n_l through the pair's count N_lj.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mixedrec.errors import MixedrecError
from mixedrec.solver.problem.identifiability import check_identified
from mixedrec.solver.problem.problem import Problem
from mixedrec.solver.problem.scaling import Scaling
from mixedrec.solver.rows import Array, Rows, entries


@dataclass(frozen=True)
class MomentEstimates:
    """In the user's units. ``raw_variances`` has one entry per factor, then the residual's.

    ``effects`` are the levels' mean residuals, and ``effect_variances`` their variances about the true
    effects, which come from the noise and from the other factors. Both are (levels,) per factor.
    """

    beta: Array
    cov_beta: Array
    raw_variances: Array
    effects: tuple[Array, ...]
    effect_variances: tuple[Array, ...]


def fit_moments(problem: Problem) -> MomentEstimates:
    """Fit a problem whose factors are all lone intercepts."""
    check_identified(problem)
    sums, scaling, count = problem.sums, problem.scaling, len(problem.factors)
    weight = [zz[:, 0, 0] for zz in sums.zz]
    fixed = [zt[:, 0, :-1] for zt in sums.zt]
    means = [zt[:, 0] / w[:, None] for zt, w in zip(sums.zt, weight, strict=True)]
    fixed_squares = [b.T @ b for b in fixed]
    repeats = {} if problem.coupling is None else problem.coupling.squared_margins()
    crossed = _crossed_means(problem, fixed, means)
    expected, observed = np.empty((count + 1, count + 1)), np.empty(count + 1)
    for f in range(count):
        between = fixed[f].T @ means[f][:, :-1]
        observed[f] = means[f][:, -1] ** 2 @ weight[f]
        expected[f, -1] = len(weight[f]) - between.trace()
        expected[-1, f] = problem.n_rows - fixed_squares[f].trace()
        for g in range(count):
            whole = problem.n_rows if f == g else (repeats[f, g] / weight[f]).sum()
            expected[f, g] = whole - 2 * crossed[f, g] + np.vdot(between, fixed_squares[g])
    observed[-1], expected[-1, -1] = sums.tt[-1, -1], problem.n_rows - problem.n_fixed
    if np.linalg.cond(expected / abs(expected).max(axis=0)) > 1e12:
        names = ", ".join(factor.name for factor in problem.factors)
        raise MixedrecError(
            f"The moment equations cannot separate the variances of {names} and the residual."
        )
    unit = scaling.triangle[-1, -1]
    raw = np.linalg.solve(expected, observed) * unit**2
    variances = np.maximum(raw, 0)
    mixing = scaling.mixing[scaling.kept]
    middle = variances[-1] * np.eye(problem.n_fixed) + sum(
        v * b for v, b in zip(variances, fixed_squares, strict=False)
    )
    raw[-1] *= scaling.mean_weight
    return MomentEstimates(
        beta=-unit * mixing[:, -1],
        cov_beta=mixing[:, :-1] @ middle @ mixing[:, :-1].T,
        raw_variances=raw,
        effects=tuple(unit * mean[:, -1] for mean in means),
        effect_variances=tuple(
            variances[-1] / w + sum(variances[g] * repeats[f, g] for g in range(count) if g != f) / w**2
            for f, w in enumerate(weight)
        ),
    )


def _crossed_means(problem: Problem, fixed: Sequence[Array], means: Sequence[Array]) -> Array:
    """Return tr(Q'P_f Z_g Z_g'Q) for all f and g, where Q is the orthonormal fixed design."""
    fixed_means = [mean[:, :-1] for mean in means]
    if all(np.ptp(mean, axis=0).max(initial=0) <= 1e-12 * abs(mean).max(initial=0) for mean in fixed_means):
        # With nothing but an intercept, the sum over rows collapses to one over levels.
        totals = [zz[:, 0, 0] @ b for zz, b in zip(problem.sums.zz, fixed, strict=True)]
        return np.array([[mean[0] @ total for total in totals] for mean in fixed_means])
    return problem.rows.sum(_crossed_in_shard, fixed, fixed_means, problem.scaling)


def _crossed_in_shard(rows: Rows, fixed: Sequence[Array], means: Sequence[Array], scaling: Scaling) -> Array:
    total, weights = np.zeros((len(fixed), len(fixed))), scaling.weights(rows)
    codes, weights = [entries(z)[1] for z in rows.z], np.ones(len(rows)) if weights is None else weights
    for f, g in np.ndindex(total.shape):
        pairs = sparse.coo_array((weights, (codes[f], codes[g])), (len(fixed[f]), len(fixed[g])))
        total[f, g] = np.vdot(means[f], pairs @ fixed[g])
    return total
