"""Seeded models of discrete responses, and their likelihoods by SciPy, brute force and dense EP."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy import sparse, special, stats
from scipy.linalg import block_diag

from mixedrec.solver import (
    Binomial,
    Factor,
    Membership,
    NegativeBinomial,
    Ordinal,
    Poisson,
    Problem,
    Rows,
    as_matrix,
    fit_generalized,
    ordinal_family,
    parameters_for,
)

STARS = np.array([1.0, 2.0, 3.5, 5.0])
FAMILIES = {
    "logit": Binomial(),
    "probit": Binomial("probit"),
    "cloglog": Binomial("cloglog"),
    "ordinal": Ordinal(STARS, np.array([-1.0, 0.2, 1.5])),
    "ordinal probit": Ordinal(STARS, np.array([-1.0, 0.2, 1.5]), "probit"),
    "poisson": Poisson(),
    "negative binomial": NegativeBinomial(dispersion=1.5),
}
# The event is eta + noise > 0, and these are the distributions of the noise.
_NOISE = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_r}


def log_pmf(family, y, eta, trials=1):
    """log p(y | eta), from `scipy.stats` alone."""
    if isinstance(family, NegativeBinomial):
        return stats.nbinom.logpmf(y, family.dispersion, special.expit(np.log(family.dispersion) - eta))
    if isinstance(family, Poisson):
        return stats.poisson.logpmf(y, np.exp(eta))
    noise = _NOISE[family.link]
    if isinstance(family, Binomial):
        events = np.rint(y * trials)
        ways = np.log(special.comb(trials, events))
        return ways + events * noise.logsf(-eta) + (trials - events) * noise.logcdf(-eta)
    edges, k = np.r_[-np.inf, family.thresholds, np.inf], family.categories.searchsorted(y)
    low, high = edges[k] - eta, edges[k + 1] - eta
    flip = np.where(low + high > 0, -1, 1)  # to the tail that keeps its digits
    return np.log(abs(noise.cdf(flip * high) - noise.cdf(flip * low)) + 1e-300)


@dataclass(frozen=True)
class Model:
    """A parameter vector is laid out as the estimates' ``covariance``."""

    rows: Rows
    factors: list
    family: object

    def problem(self):
        return Problem(self.rows, self.factors, linked=True)

    def fit(self, **options):
        problem, family = self.problem(), self.family
        if isinstance(family, Ordinal):
            family = ordinal_family(problem, family.link)
        return fit_generalized(problem, family, **options)

    def vector(self, estimates):
        parameters = self.problem().parameters
        theta = parameters.pack(parameters.join(estimates.covariances))
        return np.r_[estimates.beta, theta, list(estimates.family.values.values())]

    def at(self, vector):
        """Return the fixed part of eta, each factor's covariance, and the family."""
        parameters, family = self.problem_parameters, self.family
        beta, theta, own = np.split(vector, np.cumsum([self.rows.x.shape[1], parameters.size]))
        if len(own):
            is_ordinal = isinstance(family, Ordinal)
            family = replace(family, thresholds=own) if is_ordinal else replace(family, dispersion=own[0])
        offset = 0 if self.rows.offset is None else self.rows.offset
        return self.rows.x @ beta + offset, parameters.split(parameters.matrix(theta)), family

    @property
    def problem_parameters(self):
        return parameters_for(tuple(factor.terms for factor in self.factors))

    def log_rows(self, family, eta):
        """Each row's log-likelihood at ``eta`` (rows, nodes)."""
        rows = self.rows
        weights, trials = (1 if own is None else own[:, None] for own in (rows.weights, rows.trials))
        return weights * log_pmf(family, rows.y[:, None], eta, trials)


def simulate(family, groups, *, widths=None, sd=0.9, trials=None, offset=False, weighted=False, seed=0):
    """``groups`` holds each factor's codes, or its matrix of memberships."""
    rng, family, n = np.random.default_rng(seed), FAMILIES[family], groups[0].shape[0]
    x = np.c_[np.ones(n), 2 * rng.normal(size=n) + 1]
    offsets = rng.uniform(-0.5, 0.5, n) if offset else None
    eta, zs, factors = x @ [0.1, 0.25] + (offsets if offset else 0), [], []
    for index, (group, k) in enumerate(zip(groups, widths or [1] * len(groups), strict=True)):
        if sparse.issparse(group):
            z, levels = group, group.shape[1]
        else:
            values = None if k == 1 else np.c_[np.ones(n), rng.normal(0.3, 0.8, (n, k - 1))]
            codes = np.unique(group, return_inverse=True)[1]
            z, levels = Membership(codes, values), codes.max() + 1
        eta += as_matrix(z, levels) @ rng.normal(0, sd, levels * k)
        zs.append(z)
        factors.append(Factor(f"g{index}", levels, (k,)))
    trials = trials and rng.integers(1, trials + 1, n) * 1.0
    weights = rng.integers(1, 4, n) * 1.0 if weighted else None
    return Model(
        Rows(family.simulate(eta, trials, rng), x, tuple(zs), weights, offsets, trials), factors, family
    )


def normal_grid(nodes, width=1):
    """Return points (nodes ** width, width) and log weights for a standard normal."""
    x, w = hermegauss(nodes)
    picks = np.array(list(product(range(nodes), repeat=width)))
    return x[picks], np.log(w / w.sum())[picks].sum(axis=1)


def integrated(model, centre, nodes):
    """Return the log-likelihood of a model with one factor, as a function of the parameter vector.

    Each level has one fixed grid of effects, placed by its posterior at ``centre``.
    """
    (z,), (factor,) = model.rows.z, model.factors
    values = np.ones((len(z.codes), 1)) if z.values is None else z.values
    by_level = as_matrix(Membership(z.codes), factor.n_levels).T
    x, log_weights = normal_grid(nodes, factor.width)
    log_weights += (x**2).sum(axis=1) / 2
    seen = {}

    def masses(vector, points, roots):
        fixed, (g,), family = model.at(vector)
        key = fixed.tobytes(), str(family.values), points.tobytes()
        if key not in seen:
            eta = fixed[:, None] + np.einsum("nk,nqk->nq", values, points[z.codes])
            seen[key] = by_level @ model.log_rows(family, eta)
        prior = -(np.vecdot(points @ np.linalg.inv(g), points) + np.linalg.slogdet(g)[1]) / 2
        return seen[key] + prior + log_weights + np.linalg.slogdet(roots)[1][:, None]

    roots = np.tile(np.linalg.cholesky(model.at(centre)[1][0]), (factor.n_levels, 1, 1))
    points = x @ roots.mT
    for _ in range(5):
        shares = special.softmax(masses(centre, points, roots), axis=1)[..., None]
        means = (shares * points).sum(axis=1, keepdims=True)
        spread = (shares * (points - means)).mT @ (points - means)
        roots = np.linalg.cholesky(spread + 0.05 * roots @ roots.mT)
        points = means + x @ roots.mT
    return lambda vector: special.logsumexp(masses(vector, points, roots), axis=1).sum()


def propagated(model, centre):
    """Return EP's log-likelihood as a function of the parameter vector, and the effects at ``centre``.

    Sites are exp(nu eta - tau eta^2 / 2), and the algebra is dense.
    """
    parts = zip(model.rows.z, model.factors, strict=True)
    z = np.hstack([as_matrix(own, factor.n_levels).toarray() for own, factor in parts])
    x, log_weights = normal_grid(24)

    def sweep(vector, tau, nu):
        fixed, covariances, family = model.at(vector)
        roots = (
            np.kron(np.eye(f.n_levels), np.linalg.cholesky(g))
            for f, g in zip(model.factors, covariances, strict=True)
        )
        root = block_diag(*roots)
        loadings = z @ root
        precision = np.eye(len(root)) + loadings.T @ (tau[:, None] * loadings)
        gain, pull = loadings @ np.linalg.inv(precision), nu - tau * fixed
        m, v = fixed + gain @ (loadings.T @ pull), np.vecdot(gain, loadings)
        # The cavity times the site is N(m, v), so this grid serves the cavity times the likelihood too.
        eta = m[:, None] + np.sqrt(v)[:, None] * x.T
        masses = log_weights + model.log_rows(family, eta) - (nu * eta.T - tau * eta.T**2 / 2).T
        shares = special.softmax(masses, axis=1)
        mean = np.vecdot(shares, eta)
        variance = np.vecdot(shares, (eta - mean[:, None]) ** 2)
        of_sites = (
            nu @ fixed - tau @ fixed**2 / 2 + (pull @ (m - fixed) - np.linalg.slogdet(precision)[1]) / 2
        )
        llf = of_sites + special.logsumexp(masses, axis=1).sum()
        return llf, root @ (gain.T @ pull), 1 / variance - 1 / v, mean / variance - m / v

    def settle(vector, tau, nu, damping, tolerance):
        for _ in range(500):
            llf, effects, more_tau, more_nu = sweep(vector, tau, nu)
            if abs(np.r_[more_tau, more_nu]).max() < tolerance:
                return llf, effects, tau, nu
            tau, nu = tau + damping * more_tau, nu + damping * more_nu
        raise AssertionError("the dense EP did not settle")

    _, effects, *sites = settle(centre, np.ones(len(z)), np.zeros(len(z)), 0.6, 1e-7)
    return lambda vector: settle(vector, *sites, 0.9, 2e-4)[0], effects


def assert_maximises(log_likelihood, model, estimates, *, llf, step, errors):
    """The estimates have this height, lie ``step`` standard errors from the peak, and have its curvature."""
    centre, covariance = model.vector(estimates), estimates.covariance
    free = np.arange(isinstance(model.family, Ordinal), len(centre))  # thresholds take in the intercept
    root = np.zeros((len(centre), len(free)))
    root[free] = np.linalg.cholesky(covariance[np.ix_(free, free)])
    height, h = log_likelihood(centre), 0.02

    def both_ways(direction):
        return np.array([log_likelihood(centre + sign * h * direction) - height for sign in (1, -1)])

    # Along the columns of the root, a right covariance makes the information the identity.
    along = np.array([both_ways(direction) for direction in root.T])
    information = np.diag(-along.sum(axis=1)) / h**2
    for i, j in zip(*np.triu_indices(len(free), 1), strict=True):
        mixed = along[[i, j]].sum() - both_ways(root[:, i] + root[:, j]).sum()
        information[i, j] = information[j, i] = mixed / (2 * h**2)
    found = {
        "llf": abs(height - estimates.llf),
        "step": np.linalg.norm(along @ [1, -1]) / (2 * h),
        "errors": abs(np.linalg.eigvalsh(information) ** -0.5 - 1).max(),
    }
    assert estimates.converged and found["llf"] < llf and found["step"] < step and found["errors"] < errors, (
        found
    )
