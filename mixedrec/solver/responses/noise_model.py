"""The residual SD of each row: its distribution, and its estimation from the residuals.

A row with noise columns d, in level g, has variance exp(2 d'gamma) / (tau_g weight), where the levels'
precisions tau are gamma distributed with mean 1 and shape a. A level whose rows have n residual degrees of
freedom, and the sum of squares S in units of exp(2 d'gamma) / weight, has the posterior

    tau ~ Gamma(a + n / 2, a + S / 2),

and adds log(a^a Gamma(a + n / 2) / (Gamma(a) (a + S / 2)^(a + n / 2))) to the log-likelihood (Smyth 2004).
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import scipy
from scipy import special

from mixedrec.solver.likelihood.curvature import covariance_root
from mixedrec.solver.rows import Array, Codes

# At the upper end, the levels' SDs differ by 0.05%: they are equal.
LEAST_SHAPE, MOST_SHAPE = 0.1, 1e6


@dataclass(frozen=True, eq=False)
class Noise:
    """A fitted model of the noise. Everywhere, ``x`` has its columns and code -1 is an unseen level.

    Attributes
    ----------
    coefficients, covariance
        gamma, whose first entry is the intercept, and its covariance.
    centre
        The columns of the average row, whose log SD has no error but that of the residual variance.
    shape, log_shape_se
        a, and the standard error of its logarithm.
    df, squares, level_x
        n, S and the mean columns of each level; empty without a random term.
    """

    coefficients: Array
    covariance: Array
    centre: Array
    shape: float = MOST_SHAPE
    log_shape_se: float = 0.0
    df: Array = field(default_factory=lambda: np.zeros(0))
    squares: Array = field(default_factory=lambda: np.zeros(0))
    level_x: Array = field(default_factory=lambda: np.zeros((0, 0)))

    @property
    def spread(self) -> float:
        """The SD of the levels' log SDs."""
        return 0.0 if self.shape >= MOST_SHAPE else float(np.sqrt(special.polygamma(1, self.shape)) / 2)

    @property
    def spread_se(self) -> float:
        """Its standard error, which is NaN at zero."""
        slope = -self.shape * special.polygamma(2, self.shape) / 8
        return float(slope * self.log_shape_se / self.spread) if self.spread else np.nan

    @property
    def parameters(self) -> Array:
        """gamma, and then `spread` if there is a random term."""
        return np.append(self.coefficients, [self.spread] * bool(len(self.df)))

    def posterior(self) -> tuple[Array, Array]:
        """Return the shape and rate of each level's precision, and last of an unseen level's."""
        return self.shape + np.append(self.df, 0) / 2, self.shape + np.append(self.squares, 0) / 2

    def variance(self, x: Array, codes: Codes | None, expected: bool = True) -> Array:
        """Return the expected variance at weight 1, or else one over the expected precision.

        The first grows without limit as a level's shape falls to 1, so it is held to twice the second.
        """
        fixed = np.exp(2 * (x @ self.coefficients))
        if codes is None:
            return fixed
        shapes, rates = self.posterior()
        return fixed * (rates / (np.maximum(shapes - 1, shapes / 2) if expected else shapes))[codes]

    def doubt(self, x: Array, codes: Codes | None) -> Array:
        """Return one over the degrees of freedom of each row's variance, given the average row's."""
        gaps = x - self.centre
        fixed = 2 * np.vecdot(gaps @ self.covariance, gaps)
        return fixed if codes is None else fixed + 0.5 / self.posterior()[0][codes]

    def draw(self, x: Array, codes: Codes | None, rng: np.random.Generator) -> Array:
        """Return the rows' variances at weight 1, with new precisions for all levels."""
        fixed = self.variance(x, None)
        return fixed if codes is None else fixed / rng.gamma(self.shape, 1 / self.shape, len(self.df))[codes]


class LevelLikelihood:
    """The deviance of the rows' weighted ``squares``, each on its ``df``, with the precisions integrated out.

    Its vector is the coefficients of the log variance on a constant and on ``columns`` (n, k), then log a.
    """

    def __init__(self, columns: Array, codes: Codes, n_levels: int, squares: Array, df: Array) -> None:
        self.df: Array = np.bincount(codes, df, n_levels).astype(float)
        self._df_totals = np.append(self.df.sum(), df @ columns)
        if not columns.shape[1]:  # a level's rows then count as one
            squares, columns = np.bincount(codes, squares, n_levels).astype(float), np.empty((n_levels, 0))
            codes = np.arange(n_levels)
        self._columns, self._codes, self._squares = columns, codes, squares

    def sums(self, vector: Array) -> Array:
        """Return S of each level, and then minus its derivative in each slope: (k + 1, levels)."""
        scaled = self._squares * np.exp(-vector[0] - self._columns @ vector[1:-1])
        terms = [scaled, *(scaled * column for column in self._columns.T)]
        return np.array([np.bincount(self._codes, term, len(self.df)) for term in terms])

    def __call__(self, vector: Array) -> tuple[float, Array]:
        """Return the deviance and its gradient."""
        a, half, sums = np.exp(vector[-1]), self.df / 2, self.sums(vector)
        growth, precisions = np.log1p(sums[0] / (2 * a)), (a + half) / (a + sums[0] / 2)
        ratio = special.gammaln(half + 1) - special.betaln(a, half + 1) - np.log(a + half) - half * vector[-1]
        deviance = self._df_totals @ vector[:-1] + 2 * ((a + half) * growth - ratio).sum()
        in_shape = special.digamma(a + half) - special.digamma(a) - growth + 1 - precisions
        return float(deviance), np.append(self._df_totals - sums @ precisions, -2 * a * in_shape.sum())

    def minimum(self, start: Array) -> Array:
        # Units of about one standard error make the problem round.
        units = np.append(np.full(len(start) - 1, self._df_totals[0] ** -0.5), len(self.df) ** -0.5)
        limits = np.log([LEAST_SHAPE, MOST_SHAPE])
        start = np.append(start[:-1], min(start[-1], np.log(10 + self.df.mean())))  # it is flat far beyond
        base = self(start)[0]

        def scaled(moves: Array) -> tuple[float, Array]:
            deviance, gradient = self(start + moves * units)
            return deviance - base, gradient * units

        bounds = [(-30 / unit, 30 / unit) for unit in units[:-1]] + [tuple((limits - start[-1]) / units[-1])]
        options = {"gtol": 1e-5, "ftol": 1e-11}
        moves = scipy.optimize.minimize(scaled, 0 * start, jac=True, bounds=bounds, options=options).x
        found = start + moves * units
        equal = np.append(found[:-1], limits[1])
        return equal if self(equal)[0] <= self(found)[0] + 1e-6 else found

    def covariance(self, vector: Array) -> Array:
        """Return the covariance of the estimates. A shape at its upper limit counts as known."""
        steps = 1e-4 * np.eye(len(vector))
        hessian = np.array([self(vector + step)[1] - self(vector - step)[1] for step in steps]) / 2e-4
        if vector[-1] >= np.log(MOST_SHAPE):
            hessian[-1] = hessian[:, -1] = 0
        root = covariance_root((hessian + hessian.T) / 2)
        return root @ root.T

    def integration_cost(self, vector: Array) -> float:
        """Return what integrating the precisions out adds to the deviance at their posterior means."""
        a, squares = np.exp(vector[-1]), self.sums(vector)[0]
        precisions = (a + self.df / 2) / (a + squares / 2)
        held = self._df_totals @ vector[:-1] + precisions @ squares - self.df @ np.log(precisions)
        return self(vector)[0] - float(held)
