"""From a mixed fit to the errors that outlive its rows. The symbols are those of `estimators.uncertainty`.

S has the errors that follow from beta's, and then those that follow from a few sums of effects outside the
largest factor: each effect of the small factors, and the total of each large one, which the other factors
can take back. Given all effects outside the largest factor, its levels are independent, so where every one
has its own column the result is exact.
"""

from __future__ import annotations

from math import prod

import numpy as np
from scipy.linalg import block_diag

from mixedrec.estimators.traits import outer_levels, rows_with
from mixedrec.estimators.uncertainty import HIGHEST_DF_FLOOR, EffectErrors, VarianceErrors, place_blocks
from mixedrec.inference.contrasts import Tester, tester_for
from mixedrec.inference.fit import MixedFit
from mixedrec.solver import (
    Array,
    Codes,
    Membership,
    Rows,
    blas_threads,
    flat,
    random_part,
    square_root,
    times,
)

# Factors get a column of S for each effect while S stays this small (2 MB), or has this few columns.
_SHARED_CELLS = 2**18
_ALWAYS_SHARED = 8


def effect_errors(fit: MixedFit, rows: Rows | None) -> EffectErrors:
    """`rows` tell which factors nest. Without them, nested factors are treated like crossed ones."""
    problem, spec = fit.problem, fit.design.spec
    with blas_threads(False):
        sums, whole = _errors_through_sums(fit)
    parts = zip(_errors_through_beta(fit), _in_user_units(fit, sums), strict=True)
    shared = [np.concatenate(pair, axis=2) for pair in parts]
    starts = np.cumsum([0, *(len(flat(own)) for own in shared)])
    # A block Cholesky factor of what S leaves, outer factors first: for each factor, the outer level and
    # the block of O that it has in every factor in which it nests, and last in itself.
    blocks: dict[int, dict[int, tuple[Codes, Array]]] = {}
    for f in sorted(range(len(shared)), key=lambda f: len(shared[f])):
        blocks[f] = {}
        outer = {} if rows is None or f in whole else outer_levels(spec, f, rows)
        for g in [g for g in blocks if g in outer and g not in whole]:
            codes = outer[g]
            left = _nested_covariances(fit, shared, f, g, codes) - shared[f] @ shared[g][codes].mT
            for h in blocks[f].keys() & blocks[g].keys():
                left -= blocks[f][h][1] @ blocks[g][h][1][codes].mT
            blocks[f][g] = codes, left @ np.linalg.pinv(blocks[g][g][1], 1e-6, hermitian=True)[codes]
        taken = np.concatenate([shared[f][:, :, problem.n_fixed :], *(b for _, b in blocks[f].values())], 2)
        left = fit.posterior.level_covariances(f) - taken @ taken.mT
        blocks[f][f] = np.arange(len(left)), square_root(left) * (f not in whole)
    own = sum(
        place_blocks(block, starts[f], starts[g], codes, starts[-1])
        for f, parts in blocks.items()
        for g, (codes, block) in parts.items()
    )
    exact = len(whole) == len(problem.all_factors) - 1
    return EffectErrors(tester_for(fit, "normal").root, np.vstack([flat(s) for s in shared]), own, exact)


def fixed_loadings(fit: MixedFit, rows: Rows) -> Array:
    """Return `EffectErrors.fixed_loadings` without the cost of the other errors."""
    through_effects = sum(map(random_part, rows.z, _errors_through_beta(fit)))
    return rows.x[:, fit.problem.scaling.kept] @ tester_for(fit, "normal").root + through_effects


def _in_user_units(fit: MixedFit, errors: list[Array]) -> list[Array]:
    scaling = fit.problem.scaling
    sd = np.sqrt(fit.estimates.scale / scaling.mean_weight)
    return [times(sd * scaling.whitening[f], errors[f]) for f in range(len(fit.problem.factors))]


def _errors_through_beta(fit: MixedFit) -> list[Array]:
    """Return S's first p columns per factor: -G Z'V^-1 X R."""
    point = fit.posterior.point
    pairs = zip(point.solution.system.covariances, point.solution.fixed_scores, strict=False)
    return _in_user_units(fit, [-times(covariance, scores) for covariance, scores in pairs])


def _errors_through_sums(fit: MixedFit) -> tuple[list[Array], list[int]]:
    """Return S's later columns per factor, in the solver's units, and the factors that they cover whole."""
    system = fit.posterior.point.solution.system
    shrink = system.first.shrink
    if system.inverse is None:
        return [shrink[:, :, :0]], []
    coupling = system.coupling
    # With vs() or mm() alone, the eliminated factor is a stand-in, which has no errors to keep.
    stands_in = fit.problem.eliminated == len(fit.problem.factors)
    room = max(_SHARED_CELLS // (coupling.size + len(flat(shrink)) * (not stands_in)), _ALWAYS_SHARED)
    shapes, whole = dict(zip(coupling.rest, coupling.shapes, strict=True)), []
    for factor in sorted(shapes, key=lambda factor: prod(shapes[factor])):
        if (room := room - prod(shapes[factor])) >= 0:
            whole.append(factor)
    parts = [np.eye(n * k) if f in whole else np.tile(np.eye(k), (n, 1)) for f, (n, k) in shapes.items()]
    sums = block_diag(*parts)
    prior = np.einsum("ij,ij->j", sums, coupling.times([levels.covariance for levels in system.rest], sums))
    covariances, among_sums = system.inverse.solve(sums, prior, 1e-7)
    units = (abs(among_sums.diagonal()) + 1e-300) ** -0.5
    values, vectors = np.linalg.eigh(among_sums * units * units[:, None])
    varying = values > 1e-12
    rest = covariances @ (units[:, None] * vectors[:, varying] / np.sqrt(values[varying]))
    if not varying.any():
        rest = np.zeros((coupling.size, 1))
    first = shrink[:0] if stands_in else -times(shrink, coupling.forward(rest))
    return system.in_order(first, coupling.split(rest)), whole


def _nested_covariances(fit: MixedFit, shared: list[Array], inner: int, outer: int, codes: Codes) -> Array:
    """Return the covariance of each inner level's errors with its outer level's, from that of their sum."""
    spec, posterior, n = fit.design.spec, fit.posterior, len(codes)
    inner_alone, outer_alone = (
        posterior.level_covariances(f).diagonal(axis1=1, axis2=2)
        + np.square(shared[f][:, :, : fit.problem.n_fixed]).sum(axis=2)
        for f in (inner, outer)
    )
    found = np.empty((n, inner_alone.shape[1], outer_alone.shape[1]))
    for a, b in np.ndindex(found.shape[1:]):
        z = {
            inner: Membership(np.arange(n), np.tile(np.eye(found.shape[1])[a], (n, 1))),
            outer: Membership(codes, np.tile(np.eye(found.shape[2])[b], (n, 1))),
        }
        together = posterior.prediction_variance(rows_with(spec, np.zeros((n, spec.fixed.width)), z))
        found[:, a, b] = (together - inner_alone[:, a] - outer_alone[codes, b]) / 2
    return found


def variance_errors(fit: MixedFit, tester: Tester) -> VarianceErrors:
    """`tester` is the fit's own for Satterthwaite's tests."""
    assert tester.derivatives is not None and tester.covariance is not None
    problem, parameters, scale = fit.problem, fit.problem.parameters, fit.estimates.scale
    changes = [problem.to_user(parameters.matrix(unit)) for unit in np.eye(parameters.size)]
    variances = parameters.on_diagonal
    traces = np.maximum(fit.posterior.point.traces.diagonal(), 1e-150)
    df = traces**2 / np.maximum(fit.expected_information.diagonal()[variances], 1e-300)
    units = np.ones(parameters.size + 1)
    if not fit.estimates.reml:
        # ML does not count the levels that beta uses up, so it has too many df and too small a variance.
        left = np.clip(1 - np.trace(tester.derivatives[variances], axis1=1, axis2=2) / traces, 0.1, 1)
        df *= left
        units[:-1] = (left[parameters.rows] * left[parameters.columns]) ** -0.75
    return VarianceErrors(
        derivatives=[scale * np.array(own) for own in zip(*changes, strict=True)],
        row_information=[np.linalg.inv(own) / scale for own in problem.to_user(np.eye(parameters.width))],
        covariance=fit.expected_covariance * np.outer(units, units),
        df_floor=float(np.clip(df.min(), 1, HIGHEST_DF_FLOOR)),
        fixed_derivatives=tester.derivatives,
        fixed_covariance=tester.covariance,
    )
