"""The one path from a contrast of the fixed effects to its test.

Write Cov(beta) = R R', and its derivative in variance parameter i as R M_i R'. With C the covariance of
the variance parameters, a contrast l with unit direction u, along R'l, has

    df = 2 / (g'C g),    g_i = u'M_i u                                        (Satterthwaite).

Several rows are split into uncorrelated ones, whose df are pooled by matching the mean of F (Fai and
Cornelius 1996). Kenward and Roger (1997) take C from the expected information, inflate the covariance to

    R (I + 2 sum_ij C_ij (Q_ij - M_i M_j)) R',    Q_ij = U'E_i Z'V^-1 Z E_j U,    U = Z'V^-1 X R,

and scale F to match two moments. Only R'l is ever formed, never l'R R'l, which would lose twice the
digits to a covariate's offset.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from mixedrec.errors import MixedrecError
from mixedrec.inference.fit import MixedFit
from mixedrec.memory import require_memory
from mixedrec.solver import Array, inner, square_root, times

METHODS = ("satterthwaite", "kenward-roger", "normal")
# A hypothesis repeats the others when it adds a singular value below this share of the largest.
_DEPENDENT = 1e-10


class FTest(NamedTuple):
    F: float
    df_num: int
    df_den: float
    p: float


@dataclass(frozen=True, eq=False)
class Tester:
    """What tests need to know of a fit, without its rows: beta, R, the M_i, C and the inflation."""

    beta: Array
    root: Array
    derivatives: Array | None = None
    covariance: Array | None = None
    inflation: Array | None = None

    def t_tests(
        self, rows: Array, values: Array | float = 0.0, alpha: float = 0.05, offset: Array | float = 0.0
    ) -> dict[str, Array]:
        """Test each of ``offset + rows @ beta = values``. A row of NaN, or with no variance, gives NaN."""
        require_level(alpha)
        whitened = rows @ self.root
        se = np.linalg.norm(whitened, axis=1)
        se[se == 0] = np.nan
        directions = whitened / se[:, None]
        df = np.where(np.isnan(se), np.nan, self._df(directions))
        if self.inflation is not None:
            se *= np.sqrt(np.vecdot(directions @ self.inflation, directions))
        estimate = offset + rows @ self.beta
        t = (estimate - values) / se
        reach = -special.stdtrit(df, alpha / 2) * se
        tests = {"estimate": estimate, "se": se, "df": df, "t": t, "p": 2 * special.stdtr(df, -abs(t))}
        return tests | {"lower": estimate - reach, "upper": estimate + reach}

    def f_test(self, rows: Array, values: Array | float = 0.0) -> FTest:
        """Test all of ``rows @ beta = values`` at once. Rows that repeat others count once."""
        whitened, gaps = rows @ self.root, rows @ self.beta - values
        sizes = np.linalg.norm(whitened, axis=1)
        if not (used := sizes > 0).any():
            return FTest(np.nan, 0, np.nan, np.nan)
        whitened, gaps, sizes = whitened[used], gaps[used] / sizes[used], sizes[used]
        left, singular, basis = np.linalg.svd(whitened / sizes[:, None], full_matrices=False)
        q = int((singular > _DEPENDENT * singular[0]).sum())
        left, singular, basis = left[:, :q], singular[:q], basis[:q]
        if np.any(values) and np.linalg.norm(gaps - left @ (gaps @ left)) > 1e-6 * (1 + np.linalg.norm(gaps)):
            raise MixedrecError("The hypotheses contradict each other. Remove one of those that overlap.")
        z = gaps @ left / singular
        if self.inflation is None:
            turned = np.linalg.svd(whitened @ basis.T, full_matrices=False)[2] @ basis
            statistic, df = z @ z / q, _pooled(self._df(turned))
        else:
            factor, df = self._matched_moments(basis)
            statistic = factor * z @ np.linalg.solve(basis @ self.inflation @ basis.T, z) / q
        p = special.chdtrc(q, q * statistic) if np.isinf(df) else special.fdtrc(q, df, statistic)
        return FTest(float(statistic), q, float(df), float(p))

    def _df(self, directions: Array) -> Array:
        if self.derivatives is None or self.covariance is None:
            return np.full(len(directions), np.inf)
        return satterthwaite_df(directions, self.derivatives, self.covariance)

    def _matched_moments(self, basis: Array) -> tuple[float, float]:
        """Return Kenward and Roger's scale for F, and its denominator df."""
        assert self.derivatives is not None and self.covariance is not None
        q = len(basis)
        within = basis @ self.derivatives @ basis.T
        traces, cells = np.trace(within, axis1=1, axis2=2), within.reshape(len(within), -1)
        a1, a2 = traces @ self.covariance @ traces, np.vdot(self.covariance @ cells, cells)
        # Where all directions share one error term the test is exact, and the general form can be 0 / 0.
        if a1 > q * a2 * (1 - 1e-9):
            return 1.0, 2 * q / a2
        b = (a1 + 6 * a2) / (2 * q)
        g = ((q + 1) * a1 - (q + 4) * a2) / ((q + 2) * a2)
        c1, c2, c3 = np.array([g, q - g, q + 2 - g]) / (3 * q + 2 * (1 - g))
        rho = ((1 - a2 / q) / (1 - c2 * b)) ** 2 * (1 + c1 * b) / (q * (1 - c3 * b))
        df = 4 + (q + 2) / (q * rho - 1)
        factor = 1.0 if abs(df - 2) < 0.01 else df * (1 - a2 / q) / (df - 2)
        if not (df > 0 and factor > 0):
            raise MixedrecError(
                "Kenward-Roger's F approximation does not exist for this hypothesis, because there are too "
                'few levels. Use ddf="satterthwaite".'
            )
        return factor, df


def satterthwaite_df(directions: Array, derivatives: Array, covariance: Array) -> Array:
    """Return the degrees of freedom of each row u of ``directions``, given the M_i and C."""
    gradients = np.vecdot(directions @ derivatives, directions).T
    with np.errstate(divide="ignore"):
        return 2 / np.vecdot(gradients @ covariance, gradients)


def _pooled(df: Array) -> float:
    if np.isinf(df).all() or np.ptp(df) < 1e-6 * df.min():
        return float(df.mean())
    return 2.0 if df.min() <= 2 else float(2 + 1 / np.mean(1 / (df - 2)))


def require_level(alpha: float) -> None:
    if not 0 < alpha < 1:
        raise MixedrecError(f"alpha must be between 0 and 1, such as 0.05 for 95% intervals, not {alpha!r}.")


def normal_tester(beta: Array, covariance: Array) -> Tester:
    """Return normal tests for any estimates. Those without a positive variance get NaN."""
    known = covariance.diagonal() > 0
    sd = np.sqrt(np.where(known, covariance.diagonal(), 1))
    correlation = np.where(np.outer(known, known), covariance / sd / sd[:, None], 0)
    root = square_root(np.nan_to_num(correlation))
    sizes = np.where(known, np.linalg.norm(root, axis=1), np.inf)
    return Tester(beta, (sd / sizes)[:, None] * root)


def tester_for(fit: MixedFit, method: str) -> Tester:
    """Return the tests of one of `METHODS`."""
    beta, point, scaling = fit.estimates.beta, fit.posterior.point, fit.problem.scaling
    sd = np.sqrt(fit.estimates.scale / scaling.mean_weight)
    root = sd * scaling.mixing[scaling.kept, :-1] @ point.solution.fixed_root
    if method == "normal":
        return Tester(beta, root)
    parameters, p = fit.problem.parameters, len(beta)
    derivatives = [
        inner(u, times(unit, u))
        for u, basis in zip(point.solution.fixed_scores, parameters.bases, strict=True)
        for unit in basis
    ]
    if method == "satterthwaite":
        stack = np.array([*derivatives, np.eye(p) / point.scale])
        return Tester(beta, root, stack, fit.variance_covariance)
    if not fit.estimates.reml:
        raise MixedrecError('Kenward-Roger needs a REML fit. Fit with reml=True, or use ddf="satterthwaite".')
    stack, m = np.array([*derivatives, np.eye(p)]), parameters.size
    effects = sum(u.shape[0] * u.shape[1] for u in point.solution.fixed_scores)
    require_memory(
        32 * m * p * (m * p + effects), f"Kenward-Roger for {p:,} coefficients", 'Use ddf="satterthwaite".'
    )
    covariance = fit.expected_covariance
    products = point.solution.system.gram(parameters.directions(point.solution.fixed_scores), 1e-5).reshape(
        m, p, m, p
    )
    weights, own = covariance[:m, :m], stack[:m]
    bias = np.einsum("ij,iajb->ab", weights, products) - (own @ np.tensordot(weights, own, 1)).sum(axis=0)
    return Tester(beta, root, stack, covariance, np.eye(p) + bias + bias.T)
