"""The errors of estimates by moments, which are linear in the responses.

Let m be a level's mean of X, and a its mean of the noise and of the other factors' effects. The level's
estimate has the error a - m'd, where d = (X'WX)^-1 X'W (Z b + e) is the error of beta. d is a sum of
independent parts, one for each factor and one for the noise, and those make the shared errors.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from mixedrec.estimators.record import Record
from mixedrec.estimators.uncertainty import HIGHEST_DF_FLOOR, EffectErrors, VarianceErrors
from mixedrec.solver import Array, Rows, entries, square_root


class MomentErrors:
    """`basis` makes the fixed columns well conditioned, and `effect_variances` are the variances of a."""

    def __init__(self, record: Record, rows: Rows, basis: Array, effect_variances: Sequence[Array]) -> None:
        self._record, self._rows = record, rows
        self._codes = z = [entries(own)[1] for own in rows.z]
        x, sizes = rows.x @ basis, [len(counts) for counts in record.counts]
        weighted = x if rows.weights is None else x * rows.weights[:, None]

        def level_sums(factor: int, columns: Array) -> Array:
            sums = np.empty((sizes[factor], columns.shape[1]))
            for total, column in zip(sums.T, columns.T, strict=True):
                total[:] = np.bincount(z[factor], column if rows.weights is None else column * rows.weights)
            return sums

        variances, p = [covariance[0, 0] for covariance in record.covariances], x.shape[1]
        self._to_beta = to_beta = np.linalg.inv(x.T @ weighted)
        self._totals = [np.bincount(codes, rows.weights).astype(float) for codes in z]
        sums = [level_sums(f, x) for f in range(len(z))]
        self._means = [own / total[:, None] for own, total in zip(sums, self._totals, strict=True)]
        # How d depends on each level's true effect, and so how Cov(d) depends on each variance.
        pulls = [own @ to_beta for own in sums]
        changes = np.array([*(pull.T @ pull for pull in pulls), record.scale * to_beta])
        parts = square_root(np.array([*variances, 1])[:, None, None] * changes)
        # Turn the parts' axes so that the first p are those of d itself.
        turn, triangle = np.linalg.qr(np.concatenate(parts), mode="complete")
        root, whiten_parts = triangle[:p].T, np.linalg.pinv(parts, hermitian=True)
        shared, own_sd, doubts, dfs = [], [], [], []
        for f, (total, alone) in enumerate(zip(self._totals, effect_variances, strict=True)):
            with_parts = [
                0 * pulls[f] if g == f else variances[g] * level_sums(f, pulls[g][z[g]])
                for g in range(len(z))
            ] + [record.scale * pulls[f]]
            loadings = np.hstack(np.array(with_parts) @ whiten_parts) @ turn / total[:, None]
            own_sd.append(np.sqrt(np.maximum(alone - np.vecdot(loadings, loadings), 0)))
            loadings[:, :p] -= self._means[f] @ root
            shared.append(loadings)
            # The variance is estimated from the levels' weighted squared means, less what beta takes of them.
            taken = np.vecdot(sums[f], pulls[f])
            dfs.append(max(len(total) - np.sum(taken / total), 1))
            squares = np.mean(np.square(total * (variances[f] + alone)))
            doubts.append(2 * dfs[-1] * squares / max(total.sum() - taken.sum(), total.min()) ** 2)
        own = sparse.diags_array(np.concatenate(own_sd), format="csr")
        self.of_effects = EffectErrors(basis[record.kept] @ root, np.vstack(shared), own, len(z) == 1)
        covariance = np.diag([*doubts, 2 / max(len(rows) - sum(dfs) - p, 1)])
        whiten, to_ratios = np.linalg.pinv(root), np.eye(len(covariance))
        to_ratios[:-1, -1] = np.negative(variances)
        self.of_variances = VarianceErrors(
            derivatives=list(np.eye(len(z))[:, :, None, None]),
            row_information=[np.array([[self._totals[0].sum() / len(rows) / max(record.scale, 1e-150)]])]
            * len(z),
            covariance=to_ratios @ covariance @ to_ratios.T,
            df_floor=float(min(*dfs, HIGHEST_DF_FLOOR)),
            fixed_derivatives=whiten @ changes @ whiten.T,
            fixed_covariance=covariance,
        )

    def pair_covariance(self, new: Rows) -> Array | float:
        """Return what `of_effects` lacks: the covariance of two levels that have fitted rows in common."""
        if len(new.z) != 2 or not len(new):
            return 0.0
        weights = np.ones(len(self._rows)) if self._rows.weights is None else self._rows.weights
        i, j = (entries(z)[1] for z in new.z)
        pairs = sparse.csr_array((weights, tuple(self._codes)))[i, j]
        whole = pairs / (self._totals[0][i] * self._totals[1][j])
        through_beta = np.vecdot(self._means[0][i] @ self._to_beta, self._means[1][j])
        return self._record.scale * ((i >= 0) & (j >= 0)) * (whole - through_beta)
