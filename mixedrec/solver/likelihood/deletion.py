"""How beta moves when rows are deleted and the variances stay as fitted, in time linear in the rows.

At given variances the model is least squares on the rows, plus a pseudo-row for each effect's prior. With the
effects projected out, a row has the design u = sqrt(w) (x - z'M) R and the residual e, where M = G Z'V^-1 X
and R R' = Cov(beta). Deleting one row of leverage h lowers beta by R u'e / (1 - h), exactly.

Deleting a set of rows also deletes the pseudo-rows of the levels that lie wholly inside it. Summed over both,

    change = R (I - sum u'u)^-1 sum u'e.

That is exact where every level lies inside one set. Otherwise it neglects what the set tells of the effects
that it shares with other sets, and so is too small, by little if each set has a small share of their rows.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from mixedrec.solver.likelihood.posterior import Posterior
from mixedrec.solver.linalg.blocks import square_root, times
from mixedrec.solver.problem.coupling import SortedRows
from mixedrec.solver.rows import Array, Codes, FactorRows, Rows, entries, random_part

# Where less than this share of the information on a coefficient is left, the others cannot determine it.
_NOTHING_LEFT = 1e-9


def changes_by_row(posterior: Posterior) -> Array:
    """Return beta less its estimate without each row, (n, p). NaN where that is undetermined."""
    problem, scale = posterior.problem, posterior.estimates.scale

    def leverage(rows: Rows) -> Array:
        rows = Rows(rows.y, rows.x, rows.z[: len(problem.factors)], rows.weights)  # without any stand-in
        return posterior.prediction_variance(rows) * (1.0 if rows.weights is None else rows.weights) / scale

    columns, left = _projected_rows(posterior), np.empty(problem.n_rows)
    for source, rows in _shards(posterior):
        left[source] = 1 - leverage(rows)
    left[left < _NOTHING_LEFT] = np.nan
    return _to_user(posterior, columns[:, :-1] * (columns[:, -1] / left)[:, None])


def changes_by_set(posterior: Posterior, z: tuple[FactorRows, ...], sets: Codes) -> Array:
    """Return the same for each set of rows. ``sets`` (n,) numbers them from 0, and ``z`` is the model's."""
    parts, owners, count = [_projected_rows(posterior)], [sets], int(sets.max()) + 1
    for own, (covariance, scores) in zip(z, _scores(posterior), strict=True):
        owner = sole_owner(own, len(scores), sets)
        prior = times(square_root(covariance).T, scores)[owner >= 0]
        parts.append(prior.reshape(-1, prior.shape[2]))
        owners.append(np.repeat(owner[owner >= 0], len(covariance)))
    columns, owner = np.concatenate(parts), np.concatenate(owners)
    p = columns.shape[1] - 1
    members = sparse.csr_array((np.ones(len(owner)), (owner, np.arange(len(owner)))), (count, len(owner)))
    sums = np.stack([members @ (columns[:, [j]] * columns) for j in range(p)], axis=1)
    left, axes = np.linalg.eigh(np.eye(p) - sums[:, :, :-1])
    left[left < _NOTHING_LEFT] = np.nan
    return _to_user(posterior, (axes @ (axes.mT @ sums[:, :, -1:] / left[:, :, None]))[:, :, 0])


def sole_owner(z: FactorRows, n_levels: int, sets: Codes) -> Codes:
    """Return the set that holds all of each level's rows, or -1 if there is none."""
    rows, levels, _ = entries(z)
    owner = np.full(n_levels, -1)
    owner[levels] = sets[rows]
    owner[levels[owner[levels] != sets[rows]]] = -1
    return owner


def _shards(posterior: Posterior) -> list[tuple[slice | Codes, Rows]]:
    """Return the rows as the solver weights them, each shard with its places among the model's rows."""
    found: list[tuple[slice | Codes, Rows]] = []
    start = 0
    for rows in posterior.problem.rows.map(lambda rows: rows):
        span = slice(start, start := start + len(rows))
        found.append((rows.source if isinstance(rows, SortedRows) else span, rows))
    return found


def _combinations(posterior: Posterior) -> Array:
    """Return the matrix that turns [X y] into [X R, y - X beta]."""
    solution = posterior.point.solution
    return np.block([[solution.fixed_root, -solution.beta[:, None]], [0 * solution.beta, 1]])


def _scores(posterior: Posterior) -> list[tuple[Array, Array]]:
    """Return each factor's G, and Z'V^-1 of those columns."""
    solution, combinations = posterior.point.solution, _combinations(posterior)
    return [(g, s @ combinations) for g, s in zip(solution.system.covariances, solution.scores, strict=False)]


def _projected_rows(posterior: Posterior) -> Array:
    """Return [u e] for each row."""
    problem, combinations = posterior.problem, _combinations(posterior)
    effects, scaling = [times(g, scores) for g, scores in _scores(posterior)], problem.scaling
    found = np.empty((problem.n_rows, len(combinations)))
    for source, rows in _shards(posterior):
        columns = scaling.columns(rows).T @ combinations
        for index, own in enumerate(effects):
            columns -= random_part(scaling.whiten(index, rows.z[index]), own)
        weights = scaling.weights(rows)
        found[source] = columns if weights is None else columns * np.sqrt(weights)[:, None]
    return found


def _to_user(posterior: Posterior, changes: Array) -> Array:
    scaling = posterior.problem.scaling
    root = scaling.mixing[scaling.kept, :-1] @ posterior.point.solution.fixed_root
    return scaling.triangle[-1, -1] * changes @ root.T
