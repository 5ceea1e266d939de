"""The cross-checks of a generalized fit, against SciPy's distributions and a plain grid for the integrals.

The *core* is the rows of a few levels of one factor, with the rest of the fitted predictor as an offset. That
is a model of one intercept and one variance, whose likelihood a grid can give.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import optimize, special, stats

from mixedrec.errors import MixedrecError
from mixedrec.estimators.fitted import Fitted
from mixedrec.estimators.generalized.families import choose_family
from mixedrec.ratings.checks import Check
from mixedrec.ratings.factors import codes_of, main_factors, rows_of
from mixedrec.solver import (
    Array,
    Factor,
    Family,
    Membership,
    NegativeBinomial,
    Ordinal,
    Poisson,
    Posterior,
    Problem,
    Rows,
    fit_generalized,
    random_part,
)

_SAMPLED_ROWS, _CORE_LEVELS, _CORE_ROWS = 5_000, 30, 400
_GRID = np.linspace(-14, 14, 141)  # In posterior standard deviations.
_NOISES = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}


def family_checks(fit: Fitted, seed: int) -> Iterator[Check]:
    rng, rows = np.random.default_rng(seed), fit.design.rows
    some = rows[np.sort(rng.choice(len(rows), min(len(rows), _SAMPLED_ROWS), replace=False))]
    linear = fit.record.predictor.linear(some)
    theirs = _log_chances(fit.family, some, linear[:, None])[:, 0]
    gap = abs(fit.family.log_density(some.y, linear, 0.0, some.trials) - theirs) / (1 + abs(theirs))
    yield Check("The rows' log-probabilities equal SciPy's", "likelihood", float(gap.max()), 1e-5)
    yield from _integral_checks(fit, _core(fit, rng))


def _log_chances(family: Family, rows: Rows, eta: Array) -> Array:
    """Return log p of each row's response, for a row of `eta` each."""
    y = rows.y[:, None]
    if isinstance(family, NegativeBinomial):
        return stats.nbinom.logpmf(
            y, family.dispersion, family.dispersion / (family.dispersion + np.exp(eta))
        )
    if isinstance(family, Poisson):
        return stats.poisson.logpmf(y, np.exp(eta))
    noise = _NOISES[family.link]
    if isinstance(family, Ordinal):
        edges, cell = np.r_[-np.inf, family.thresholds, np.inf], family.categories.searchsorted(y)
        low, high = edges[cell] - eta, edges[cell + 1] - eta
        chance = np.where(low > 0, noise.sf(low) - noise.sf(high), noise.cdf(high) - noise.cdf(low))
        return np.log(np.maximum(chance, 1e-300))
    trials = 1 if rows.trials is None else rows.trials[:, None]
    return stats.binom.logpmf(np.rint(y * trials), trials, noise.cdf(eta))


def _core(fit: Fitted, rng: np.random.Generator) -> Rows:
    if not (factors := main_factors(fit.spec)):
        raise MixedrecError("The likelihood is checked on a grouping factor, and the model has none.")
    record, rows, factor = fit.record, fit.design.rows, factors[0]
    size = len(record.counts[factor])
    at = rows_of(codes_of(rows, factor), size, rng.permutation(size)[:_CORE_LEVELS])
    core = rows[np.sort(rng.permutation(at)[:_CORE_ROWS])]
    offset = record.predictor.linear(core) - random_part(core.z[factor], record.effects[factor])
    codes = np.unique(codes_of(core, factor), return_inverse=True)[1]
    return replace(core, x=np.ones((len(core), 1)), z=(Membership(codes),), offset=offset)


def _integral_checks(fit: Fitted, core: Rows) -> Iterator[Check]:
    codes = codes_of(core, 0)
    problem = Problem(core, [Factor("the core", int(codes.max()) + 1)], fit.spec.response, linked=True)
    found = fit_generalized(problem, choose_family(fit.family).start(problem))
    sd = max(float(np.sqrt(found.covariances[0][0, 0])), 1e-6)
    widths = np.maximum(np.sqrt(Posterior(found.working, found).level_covariances(0)[:, 0]), 1e-6)
    effects = found.effects[0] + widths * _GRID
    members = np.eye(len(effects))[codes].T * (1 if core.weights is None else core.weights)
    assert core.offset is not None
    eta = (core.offset + found.beta[0])[:, None] + effects[codes]
    logs = members @ np.maximum(_log_chances(found.family, core, eta), -1e6)
    logs += np.log(widths * (_GRID[1] - _GRID[0]))

    def deviance(change: Array) -> float:
        """Moving the effects' mean is moving the intercept."""
        prior = stats.norm.logpdf(effects, sd * change[0], sd * np.exp(change[1]))
        return -2 * float(special.logsumexp(logs + prior, axis=1).sum())

    ours = deviance(np.zeros(2))
    best = optimize.minimize(deviance, np.zeros(2), bounds=[(-0.5, 0.5)] * 2).fun
    yield Check("The core's log-likelihood equals a grid's", "likelihood", abs(found.llf + ours / 2), 0.02)
    yield Check("SciPy finds no better mean and variance there", "optimum", max(ours - best, 0) / 2, 0.02)
