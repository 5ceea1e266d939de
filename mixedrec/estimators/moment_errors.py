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
from mixedrec.solver.blocks import square_root
from mixedrec.solver.rows import Array, Rows, as_matrix, entries


class MomentErrors:
    """`basis` makes the fixed columns well conditioned, and `effect_variances` are the variances of a."""

    def __init__(self, record: Record, rows: Rows, basis: Array, effect_variances: Sequence[Array]) -> None:
        self._record, self._rows = record, rows
        self._w = w = np.ones(len(rows)) if rows.weights is None else rows.weights
        x, z = rows.x @ basis, self._matrices()
        variances, p = [covariance[0, 0] for covariance in record.covariances], x.shape[1]
        self._to_beta = to_beta = np.linalg.inv(x.T @ (w[:, None] * x))
        self._totals, sums = [w @ own for own in z], [own.T @ (w[:, None] * x) for own in z]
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
                (g != f) * variances[g] * (z[f].T @ (w[:, None] * (z[g] @ pulls[g]))) for g in range(len(z))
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
        whiten = np.linalg.pinv(root)
        self.of_variances = VarianceErrors(
            derivatives=list(np.eye(len(z))[:, :, None, None]),
            row_information=[np.array([[w.mean() / max(record.scale, 1e-150)]])] * len(z),
            covariance=covariance,
            df_floor=float(min(*dfs, HIGHEST_DF_FLOOR)),
            fixed_derivatives=whiten @ changes @ whiten.T,
            fixed_covariance=covariance,
        )

    def _matrices(self) -> list[sparse.csr_array]:
        return [as_matrix(z, len(n)) for z, n in zip(self._rows.z, self._record.counts, strict=True)]

    def pair_covariance(self, new: Rows) -> Array | float:
        """Return what `of_effects` lacks: the covariance of two levels that have fitted rows in common."""
        if len(new.z) != 2 or not len(new):
            return 0.0
        (first, second), (i, j) = self._matrices(), (entries(z)[1] for z in new.z)
        pairs = sparse.csr_array(first.T @ (second * self._w[:, None]))[i, j]
        whole = pairs / (self._totals[0][i] * self._totals[1][j])
        through_beta = np.vecdot(self._means[0][i] @ self._to_beta, self._means[1][j])
        return self._record.scale * ((i >= 0) & (j >= 0)) * (whole - through_beta)
