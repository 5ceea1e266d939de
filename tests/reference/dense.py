"""The linear mixed model written out with n x n matrices, sharing no code with mixedrec.

    y ~ N(X beta, V),    V = Z G Z' + scale * diag(1 / w)

    ML:    -2 llf = n log(2 pi)       + log|V|                   + r' V^-1 r,   r = y - X beta_hat
    REML:  -2 llf = (n - p) log(2 pi) + log|V| + log|X' V^-1 X|  + r' V^-1 r

These are lme4's conventions. Good for a few hundred rows::

    model = Model(y, X, [Term(subject, np.c_[ones, days]), Term(item)], weights=None, reml=True)
    best = model.fit()                       # best of many restarts
    here = model.at([cov_subject, cov_item], scale)
    here.llf, here.beta, here.cov_beta, here.modes[0], here.conditional_covs[0]

An uncorrelated term, ``(x || g)``, is one `Term` for each column.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize


class Term:
    """A k x k covariance for each level of `groups`, on the columns `z` (an intercept by default)."""

    def __init__(self, groups, z=None):
        self.groups = np.asarray(groups)
        n = len(self.groups)
        self.z = np.ones((n, 1)) if z is None else np.asarray(z, dtype=float).reshape(n, -1)
        self.k = self.z.shape[1]
        self.levels = np.unique(self.groups)

    def covariance_with(self, other, cov):
        """Covariance of this term's contribution to its own rows and to `other`'s."""
        return (self.groups[:, None] == other.groups) * (self.z @ cov @ other.z.T)

    def matrix(self):
        """Z for this term: k adjacent columns for each level, levels sorted."""
        dummies = self.groups[:, None] == self.levels
        return (dummies[:, :, None] * self.z[:, None, :]).reshape(len(self.groups), -1)


@dataclass(frozen=True)
class Fit:
    """Everything that follows from given variances. Lists have one entry for each term."""

    model: "Model"
    covs: list  # k x k, in the response's units
    scale: float
    llf: float
    beta: np.ndarray
    cov_beta: np.ndarray
    modes: list  # levels x k, levels sorted
    conditional_covs: list  # levels x k x k, with beta taken as known, as in lme4
    v_inv: np.ndarray

    @property
    def se(self):
        return np.sqrt(np.diag(self.cov_beta))

    def predict(self, X, terms):
        """Best linear unbiased prediction of x'beta + z'b on new rows, and its error variance.

        The variance allows for estimating beta and leaves out the new rows' own residual.
        An unseen level has effect zero and contributes its whole prior variance.
        """
        model, X = self.model, np.asarray(X, dtype=float)
        triples = list(zip(terms, model.terms, self.covs, strict=True))
        cross = sum(new.covariance_with(old, cov) for new, old, cov in triples)
        prior = sum(((new.z @ cov) * new.z).sum(axis=1) for new, _, cov in triples)
        gain = cross @ self.v_inv
        unexplained = X - gain @ model.X
        mean = X @ self.beta + gain @ (model.y - model.X @ self.beta)
        from_beta = ((unexplained @ self.cov_beta) * unexplained).sum(axis=1)
        return mean, prior - (gain * cross).sum(axis=1) + from_beta


class Model:
    """A response, a fixed design of full rank, random terms and positive precision weights."""

    def __init__(self, y, X, terms, weights=None, reml=True):
        self.y = np.asarray(y, dtype=float)
        self.X = np.asarray(X, dtype=float).reshape(len(self.y), -1)
        self.terms, self.reml = list(terms), reml
        self.weights = np.ones(len(self.y)) if weights is None else np.asarray(weights, dtype=float)
        self.dof = len(self.y) - reml * self.X.shape[1]
        # X = Q R, and least squares is taken out of y, so that odd units cost no digits.
        self._q, self._r = np.linalg.qr(self.X)
        self._least_squares = self._q.T @ self.y
        self._rest = self.y - self._q @ self._least_squares

    def at(self, covs, scale):
        """Evaluate the model at one covariance matrix for each term and a residual variance."""
        covs = [np.atleast_2d(np.asarray(cov, dtype=float)) for cov in covs]
        pairs = list(zip(self.terms, covs, strict=True))
        v = np.diag(scale / self.weights) + sum(term.covariance_with(term, cov) for term, cov in pairs)
        v_inv, q = np.linalg.inv(v), self._q
        information = q.T @ v_inv @ q
        shift = np.linalg.solve(information, q.T @ v_inv @ self._rest)
        residual = self._rest - q @ shift
        deviance = self.dof * np.log(2 * np.pi) + np.linalg.slogdet(v)[1] + residual @ v_inv @ residual
        if self.reml:
            deviance += np.linalg.slogdet(information)[1] + 2 * np.log(np.abs(np.diag(self._r))).sum()

        modes, conditional_covs = [], []
        for term, cov in pairs:
            zg = term.matrix().reshape(len(v), -1, term.k) @ cov
            v_inv_zg = np.tensordot(v_inv, zg, 1)
            modes.append(np.einsum("n,nlk->lk", residual, v_inv_zg))
            conditional_covs.append(cov - np.einsum("nlj,nlk->ljk", zg, v_inv_zg))
        r_inv = np.linalg.inv(self._r)
        beta = r_inv @ (self._least_squares + shift)
        cov_beta = r_inv @ np.linalg.inv(information) @ r_inv.T
        return Fit(self, covs, scale, -deviance / 2, beta, cov_beta, modes, conditional_covs, v_inv)

    def fit(self, restarts=12, seed=0):
        """Maximise the likelihood from `restarts` starting points, and return the best fit."""
        criterion = _Criterion(self)
        rng = np.random.default_rng(seed)
        sizes = [term.k for term in self.terms]
        starts = [[sd * np.eye(k) for k in sizes] for sd in (1.0, 0.05, 5.0)]
        while len(starts) < restarts:
            starts.append([rng.normal(size=(k, k)) * 10 ** rng.uniform(-1.7, 0.8, size=k) for k in sizes])

        def descend(start, method, **options):
            return optimize.minimize(criterion, start, jac=True, method=method, options=options)

        flat = (np.concatenate([factor.ravel() for factor in start]) for start in starts[:restarts])
        runs = [descend(start, "L-BFGS-B", ftol=1e-11, maxcor=25, maxiter=400) for start in flat]
        best = descend(min(runs, key=lambda run: run.fun).x, "BFGS", gtol=1e-7)
        return self.at(*criterion.variances(best.x))


class _Criterion:
    """-2 llf up to a constant, with beta and the scale profiled out, and its gradient.

    A term's covariance is scale * F F' on orthonormal slope columns. F is a full, unbounded square
    matrix, so the search meets no edge. With H = V / scale, P = H^-1 - H^-1 X (X' H^-1 X)^-1 X' H^-1
    and M = P (REML) or H^-1 (ML), the differential is tr[(M - dof * Py y'P / y'Py) dH].
    """

    def __init__(self, model):
        n = len(model.y)
        root = np.sqrt(model.weights / model.weights.mean())
        self.model = model
        self.y = root * model._rest
        self.x = np.linalg.qr(root[:, None] * model._q)[0]
        factors = [np.linalg.qr(root[:, None] * term.z) for term in model.terms]
        self.z = [q * np.sqrt(n) for q, _ in factors]
        self.to_raw = [np.linalg.inv(r) * np.sqrt(n) for _, r in factors]
        self.same = [(term.groups[:, None] == term.groups).astype(float) for term in model.terms]
        self.ends = np.cumsum([term.k**2 for term in model.terms])[:-1]

    def _factors(self, theta):
        parts = np.split(theta, self.ends)
        return [part.reshape(term.k, term.k) for part, term in zip(parts, self.model.terms, strict=True)]

    def _project(self, factors):
        h = np.eye(len(self.y))
        for z, same, factor in zip(self.z, self.same, factors, strict=True):
            zf = z @ factor
            h += same * (zf @ zf.T)
        root = np.linalg.cholesky(h)
        root_inv = linalg.lapack.dtrtri(root, lower=True)[0]
        h_inv = root_inv.T @ root_inv
        h_inv_x = h_inv @ self.x
        information = self.x.T @ h_inv_x
        p = h_inv - h_inv_x @ np.linalg.solve(information, h_inv_x.T)
        log_det = 2 * np.log(root.diagonal()).sum()
        if self.model.reml:
            return p, p, log_det + np.linalg.slogdet(information)[1]
        return p, h_inv, log_det

    def __call__(self, theta):
        factors = self._factors(theta)
        p, m, log_det = self._project(factors)
        py, dof = p @ self.y, self.model.dof
        squares = self.y @ py
        slope = m - np.outer(py, py * (dof / squares))
        gradient = [
            2 * z.T @ (same * slope) @ z @ factor
            for z, same, factor in zip(self.z, self.same, factors, strict=True)
        ]
        value = log_det + dof * np.log(squares / (self.y @ self.y))
        return value, np.concatenate([part.ravel() for part in gradient])

    def variances(self, theta):
        factors = self._factors(theta)
        scale = self.y @ self._project(factors)[0] @ self.y / self.model.dof
        raw = [back @ factor for back, factor in zip(self.to_raw, factors, strict=True)]
        return [scale * factor @ factor.T for factor in raw], scale * self.model.weights.mean()
