"""Seeded designs that are hard for an iterative solver, and its errors on them against the exact one."""

import numpy as np
import pandas as pd

import mixedrec as mr

F = "rating ~ 1 + (1 | user) + (1 | item)"


def _rate(rng, user, item, user_sd=0.5, item_sd=0.6):
    effects = (
        user_sd * rng.normal(size=user.max() + 1)[user] + item_sd * rng.normal(size=item.max() + 1)[item]
    )
    return pd.DataFrame({"user": user, "item": item, "rating": 3 + effects + rng.normal(size=len(user))})


def _skewed(rng, levels, n):
    shares = rng.lognormal(0, 1.2, levels)
    return rng.choice(levels, n, p=shares / shares.sum())


def _communities(rng, stray=0.01):
    user, item = _skewed(rng, 1000, 25_000), _skewed(rng, 600, 25_000)
    home = item - item % 20 + user % 20
    return F, _rate(rng, user, np.where(rng.random(len(user)) < stray, item, home)), None


def _chain(rng):
    user = np.repeat(np.arange(900), 8)
    return F, _rate(rng, user, user * 2 // 3 + rng.integers(4, size=len(user)), 1.5, 1.5), None


def _mostly_single(rng):
    user = np.r_[np.arange(3000), rng.integers(150, size=600)]
    return F, _rate(rng, user, _skewed(rng, 900, len(user)), 0.8), None


def _variance_near_zero(rng, factor):
    user, item = _skewed(rng, 900, 12_000), _skewed(rng, 600, 12_000)
    return F, _rate(rng, user, item, **{f"{factor}_sd": 0.01}), None


def _slopes_and_weights(rng):
    user, item = _skewed(rng, 500, 10_000), _skewed(rng, 300, 10_000)
    data = _rate(rng, user, item).assign(x=rng.normal(size=10_000) + 1, w=rng.uniform(0.5, 2, 10_000))
    data["rating"] += data.x * (0.3 * rng.normal(size=500)[user] + 0.2 * rng.normal(size=300)[item])
    return "rating ~ x + (x | user) + (x | item)", data, "w"


def _three_factors(rng):
    user, item = _skewed(rng, 900, 14_000), _skewed(rng, 600, 14_000)
    data = _rate(rng, user, item).assign(studio=item // 10, kind=rng.choice(["a", "b", "c"], 14_000))
    data["rating"] += 0.2 * rng.normal(size=60)[data.studio]
    return "rating ~ kind + (1 | user) + (1 | item) + (1 | studio)", data, None


DESIGNS = {
    "communities": _communities,
    "disconnected": lambda rng: _communities(rng, stray=0),
    "chain": _chain,
    "mostly single ratings": _mostly_single,
    "user variance near zero": lambda rng: _variance_near_zero(rng, "user"),
    "item variance near zero": lambda rng: _variance_near_zero(rng, "item"),
    "slopes and weights": _slopes_and_weights,
    "three factors": _three_factors,
}


def errors_against_exact(name, seed):
    """The worst error of an estimate in its standard errors, the error of llf in llf_se, and the lowest
    share of a factor's levels whose standard error is within 3%."""
    formula, data, weights = DESIGNS[name](np.random.default_rng([7, seed]))
    model = mr.mixedlm(formula, data, weights=weights)
    exact, iterative = model.fit(solver="exact"), model.fit(solver="iterative", seed=seed)
    # A variance at zero has no standard error of its own, so take that of a variance just above it.
    information = exact.mixed_fit.posterior.point.information
    to_params = model.problem.theta_to_user[model.packing.order]
    fallback = np.r_[exact.bse_fe, np.sqrt(np.diag(2 * to_params @ np.linalg.inv(information) @ to_params.T))]
    shares = []
    for group, covariance in exact.varcorr.items():
        if covariance.iloc[0, 0] > 1e-8:
            ratio = iterative.effects(group).se / exact.effects(group).se
            shares.append((abs(ratio - 1) <= 0.03).mean())
    return {
        "estimates": (
            abs(iterative.params - exact.params) / exact.bse.fillna(pd.Series(fallback, exact.bse.index))
        ).max(),
        "llf_in_se": abs(iterative.llf - exact.llf) / iterative.llf_se,
        "llf_se": iterative.llf_se,
        "se_within_3_percent": min(shares),
    }
