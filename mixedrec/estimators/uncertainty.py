"""What intervals and ranks need of a fit, in a size that is linear in the levels.

`EffectErrors` is a square root of the covariance of all errors at the fitted variances. With independent
standard normal vectors s and o,

    error of beta = R s[:p],    error of the effects = S s + O o.

S is dense and narrow: it holds what many levels share. O is sparse: a level's own error, and that of the
levels in which it nests.

`VarianceErrors` allows for the variances being estimates. The error variance v of a prediction has the
gradient g in the variance parameters, whose covariance is C, and so Satterthwaite's df = 2 v^2 / g'C g. A
level with n rows leaves the share J = (I + n A G)^-1 of its true effect in the error, where A is the
information in an average row. So g is about the sum of (J z)' dG (J z) over the factors, plus the part that
comes through beta, and exactly that for unseen levels.

Where a variance is fitted near zero, df falls towards zero as well, and t has no useful
quantile. df is then raised to the floor d, and v to the mean sqrt(d g'C g / 2) of the scaled chi-squared
with d degrees of freedom that is as uncertain as v. For a new level of a balanced factor with up to five
levels, that gives the exact t interval for the level's observed mean.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse, special

from mixedrec.estimators.record import Record
from mixedrec.inference.contrasts import normal_tester, require_level, satterthwaite_df
from mixedrec.solver import Array, Codes, Membership, Rows, as_matrix, entries, square_root

# With a higher floor, a factor with many levels and little variance would get needlessly wide limits.
HIGHEST_DF_FLOOR = 4.0
# The cells of a temporary matrix (16 MB), where rows or draws are worked through in batches.
CELLS_AT_ONCE = 2**21
# From here on, two terms of the series for t's quantile are right to nine digits, and far cheaper.
_SERIES_DF = 2000


def t_quantile(df: Array | float, alpha: float) -> Array:
    """Return the half-width, in standard errors, of a two-sided interval."""
    require_level(alpha)
    z, df = special.ndtri(1 - alpha / 2), np.atleast_1d(df)
    quantile = z + ((z**3 + z) / 4 + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * df)) / df
    few = df < _SERIES_DF
    distinct, which = np.unique(df[few], return_inverse=True)
    quantile[few] = special.stdtrit(distinct, 1 - alpha / 2)[which]
    return quantile


@dataclass(frozen=True, eq=False)
class Margin:
    """The variance and degrees of freedom of t intervals, which are never wider than those of `ceiling`.

    Where the errors are known not to be normal, `stretch` gives the factor on the width at each alpha.
    """

    variance: Array
    df: Array | float = np.inf
    ceiling: Margin | None = None
    stretch: Callable[[float], float] | None = None

    def half_width(self, alpha: float) -> Array:
        half = (
            t_quantile(self.df, alpha) * np.sqrt(self.variance) * (self.stretch(alpha) if self.stretch else 1)
        )
        return half if self.ceiling is None else np.minimum(half, self.ceiling.half_width(alpha))


def unseen_variance(record: Record, rows: Rows) -> Array:
    """Return z'G z, summed over the factors in which each row's level is unseen."""
    total = np.zeros(len(rows))
    for z, covariance in zip(rows.z, record.covariances, strict=True):
        if isinstance(z, Membership):
            whole = covariance[0, 0] if z.values is None else np.vecdot(z.values @ covariance, z.values)
            total += (z.codes < 0) * whole
    return total


def absent_variance(record: Record, new: Any) -> Array | float:
    """Return what unseen members of ``vs()`` and ``mm()`` add to new rows. They have no column in Z."""
    factors = zip(record.spec.random, record.covariances, strict=True)
    return sum((f.unseen_squares(new) * g[0, 0] for f, g in factors if f.sharing and new is not None), 0.0)


def effect_matrix(record: Record, rows: Rows) -> sparse.csr_array:
    """Return Z with a column for every effect: factor by factor, and within one level by level."""
    parts = [as_matrix(z, len(effects)) for z, effects in zip(rows.z, record.effects, strict=True)]
    return sparse.csr_array(sparse.hstack(parts, "csr"))


def place_blocks(blocks: Array, row: int, column: int, codes: Codes, size: int) -> sparse.csr_array:
    """Return a square matrix with each level's block in the columns of the level in `codes`."""
    level, a, b = np.indices(blocks.shape).reshape(3, -1)
    places = row + level * blocks.shape[1] + a, column + codes[level] * blocks.shape[2] + b
    return sparse.csr_array((blocks.ravel(), places), shape=(size, size))


def level_roots(level_covariances: Sequence[Array]) -> sparse.csr_array:
    """Return O for levels whose errors are independent, given each factor's (levels, k, k) covariances."""
    parts = [
        place_blocks(square_root(own), 0, 0, np.arange(len(own)), len(own) * own.shape[1])
        for own in level_covariances
    ]
    return sparse.csr_array(sparse.block_diag(parts))


@dataclass(frozen=True, eq=False)
class EffectErrors:
    """R, S and O, with the effects in the order of `effect_matrix`.

    `exact` says whether they give all covariances. Otherwise they give those within a level, with beta and
    between nested levels, and the largest part of the rest.
    """

    fixed_root: Array
    shared: Array
    own: sparse.csr_array
    exact: bool

    @classmethod
    def independent(cls, record: Record, level_covariances: Sequence[Array]) -> EffectErrors:
        """Return errors with no covariance between levels, or with beta."""
        own = level_roots(level_covariances)
        root = normal_tester(record.beta, record.cov_beta).root
        return cls(root, np.zeros((own.shape[0], len(root))), own, False)

    def given_fixed(self) -> EffectErrors:
        """Return the errors that would be left if beta were known."""
        return EffectErrors(np.empty((0, 0)), self.shared[:, len(self.fixed_root) :], self.own, self.exact)

    def loadings(self, record: Record, rows: Rows) -> tuple[Array, sparse.csr_array]:
        """Return how the error of each row's prediction depends on s and on o."""
        z = effect_matrix(record, rows)
        shared = z @ self.shared
        if len(self.fixed_root):
            shared[:, : len(self.fixed_root)] += rows.x[:, record.kept] @ self.fixed_root
        return shared, z @ self.own

    def fixed_loadings(self, record: Record, rows: Rows) -> Array:
        """Return how the error of each row's prediction depends on s[:p], and so on the error of beta."""
        through_effects = effect_matrix(record, rows) @ self.shared[:, : len(self.fixed_root)]
        return rows.x[:, record.kept] @ self.fixed_root + through_effects

    def variance(self, record: Record, rows: Rows) -> Array:
        """Return the error variance of x'beta + z'b. An unseen level adds its whole variance."""
        total = unseen_variance(record, rows)
        step = max(CELLS_AT_ONCE // (self.shared.shape[1] + 1), 1)
        for start in range(0, len(rows), step):
            shared, own = self.loadings(record, rows[start : start + step])
            total[start : start + step] += np.vecdot(shared, shared) + own.power(2).sum(axis=1)
        return total


@dataclass(frozen=True, eq=False)
class VarianceErrors:
    """The errors of m parameters of the covariances over the residual variance, and of that variance.

    Attributes
    ----------
    derivatives, row_information
        Per factor, dG in each parameter (m, k, k), and A (k, k).
    covariance
        C, (m + 1, m + 1), from the expected information; the last parameter is the log residual variance.
    df_floor
        d: the degrees of freedom of the least certain variance, up to `HIGHEST_DF_FLOOR`.
    fixed_derivatives, fixed_covariance
        The M_i and C of a `Tester`, so that a mean of the fixed part gets the limits that its test gives.
    """

    derivatives: Sequence[Array]
    row_information: Sequence[Array]
    covariance: Array
    df_floor: float
    fixed_derivatives: Array
    fixed_covariance: Array

    def fixed_df(self, loadings: Array) -> Array:
        """Return the degrees of freedom of x'beta, given x'R."""
        with np.errstate(invalid="ignore"):
            directions = np.nan_to_num(loadings / np.linalg.norm(loadings, axis=1, keepdims=True))
        return satterthwaite_df(directions, self.fixed_derivatives, self.fixed_covariance)

    def margins(
        self,
        rows: Rows,
        loadings: Array,
        variances: Sequence[Array],
        covariances: Sequence[Array],
        counts: Sequence[Codes],
        shrunk: bool = True,
    ) -> list[Margin]:
        """Return a margin for each of `variances`, which are the rows' own plus any residual noise.

        `loadings` are the rows' `EffectErrors.fixed_loadings`, and the rest describes the fit's factors.
        """
        gradient = np.array([np.vecdot(loadings @ own, loadings) for own in self.fixed_derivatives[:-1]])
        # The variance z'(n A)^-1 J z that shrinking has saved; infinite for an unseen level.
        saved = np.zeros(len(rows))
        for factor, z in enumerate(rows.z):
            information, (at, codes, values) = self.row_information[factor], entries(z)
            at, values = np.arange(len(rows))[at], np.ones((len(codes), 1)) if values is None else values
            sizes, which = np.unique(np.append(counts[factor], 0), return_inverse=True)
            ratios = sizes[:, None, None] * (information @ covariances[factor])
            shares = np.linalg.inv(np.eye(len(information)) + ratios) * (shrunk | (sizes == 0))[:, None, None]
            left, n = np.einsum("nab,nb->na", shares[which[codes]], values), sizes[which[codes]]
            for total, derivative in zip(gradient, self.derivatives[factor], strict=True):
                if derivative.any():
                    total += np.bincount(at, np.vecdot(left @ derivative, left), len(rows))
            own = np.vecdot(values @ np.linalg.inv(information), left) / np.maximum(n, 1)
            saved += np.bincount(at, np.where(n > 0, own, np.inf), len(rows))
        margins = []
        for variance in variances:
            whole = np.vstack([gradient, variance])
            half_doubt = np.maximum(np.einsum("in,in->n", self.covariance @ whole, whole) / 2, 1e-300)
            raised = np.maximum(variance, np.sqrt(self.df_floor * half_doubt))
            # The limits of an unshrunk estimate hold whatever the factors' variances, so none need be wider.
            unshrunk = Margin(variance + saved, 2 / self.covariance[-1, -1])
            margins.append(Margin(raised, np.maximum(raised**2 / half_doubt, self.df_floor), unshrunk))
        return margins
