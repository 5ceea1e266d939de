"""How far our estimates and glmmTMB's lie from the maximum likelihood, on small crossed binary designs.

Run ``python -m benchmarks.monte_carlo [DESIGNS OF EACH KIND]``.

The maximum is found without any of our solver. Given the items' effects the users are independent, and
quadrature integrates over each. Importance sampling integrates over the items, with the same draws for all
parameters. Each maximum is found twice, from independent draws, which measures the method's own error.
"""

import sys

import numpy as np
import pandas as pd
from numpy.polynomial.hermite_e import hermegauss
from scipy import optimize, special, stats

from benchmarks.crossed_logit import by_glmmtmb, by_mixedrec

# Users, items, and ratings by each user.
KINDS = [(100, 12, 3), (50, 12, 6), (24, 12, 12)]
NAMES, TRUTH = ["intercept", "x", "user SD", "item SD"], np.array([0.5, 0.5, 1.5, 1.0])
DRAWS = 1024
NODES, WEIGHTS = hermegauss(30)
WIDENING = 1.1  # of the proposal, since the posterior's tails are heavier than a normal's


def design(users: int, items: int, each: int, rng: np.random.Generator) -> pd.DataFrame:
    user, item = np.arange(users).repeat(each), rng.random((users, items)).argsort()[:, :each].ravel()
    x = rng.normal(size=len(user))
    eta = TRUTH @ [np.ones(len(x)), x, rng.normal(size=users)[user], rng.normal(size=items)[item]]
    return pd.DataFrame({"user": user, "item": item, "x": x, "rating": rng.binomial(1, special.expit(eta))})


class Likelihood:
    """``theta`` holds the parameters in `NAMES`, and ``u`` (draws, items) the items' standardised effects."""

    def __init__(self, data: pd.DataFrame) -> None:
        by_user = (
            data[name].to_numpy().reshape(data["user"].nunique(), -1) for name in ("item", "x", "rating")
        )
        self.item, self.x, y = by_user
        self.sign, self.n_items = 2 * y - 1, self.item.max() + 1

    def joint(self, theta: np.ndarray, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return log p(y, u) for each draw, less a constant, and its gradient in theta."""
        effects = u[:, self.item]
        odds = np.exp(-self.sign * (theta[0] + theta[1] * self.x + theta[3] * effects))
        p = 1 / (1 + odds[..., None] * np.exp(-self.sign[..., None] * theta[2] * NODES))
        mass = p.prod(axis=2) * WEIGHTS  # by draw, user and node
        total = mass.sum(axis=2)
        moments = (mass / total[..., None])[..., None] * np.c_[np.ones(len(NODES)), NODES]
        slope, by_node = self.sign * np.moveaxis((1 - p) @ moments, -1, 0)
        gradient = np.sum([slope, slope * self.x, by_node, slope * effects], axis=(2, 3)).T
        return np.log(total).sum(axis=1) - (u**2).sum(axis=1) / 2, gradient

    def proposal(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the peak of u's posterior, and a root of the inverse curvature there."""

        def height(u: np.ndarray) -> float:
            return -self.joint(theta, u[None])[0][0]

        peak = optimize.minimize(height, np.zeros(self.n_items)).x
        curvature = optimize.approx_fprime(peak, lambda u: optimize.approx_fprime(u, height, 1e-4), 1e-4)
        return peak, WIDENING * np.linalg.cholesky(np.linalg.inv(curvature))

    def maximum(self, start: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        peak, root = self.proposal(start)
        normals = stats.qmc.MultivariateNormalQMC(np.zeros(self.n_items), seed=rng).random(draws)
        u = peak + normals @ root.T

        def objective(theta: np.ndarray) -> tuple[float, np.ndarray]:
            parts = [self.joint(theta, own) for own in np.split(u, draws // 32)]
            values, gradients = map(np.concatenate, zip(*parts, strict=True))
            values += (normals**2).sum(axis=1) / 2
            return -special.logsumexp(values), -special.softmax(values) @ gradients

        # The draws describe the likelihood only near the parameters for which they were made.
        near = optimize.Bounds(start - 0.3, start + 0.3)
        found = optimize.minimize(objective, start, jac=True, bounds=near, tol=1e-8).x
        return found if abs(found - start).max() < 0.1 else self.maximum(found, draws, rng)


def maxima(data: pd.DataFrame, rng: np.random.Generator) -> np.ndarray:
    likelihood = Likelihood(data)
    start = likelihood.maximum(TRUTH, DRAWS // 8, rng)
    found = np.array([likelihood.maximum(start, DRAWS, rng) for _ in range(2)])
    return np.c_[found[:, :2], abs(found[:, 2:])]


def main(designs: int = 8) -> None:
    rng = np.random.default_rng(0)
    for kind in KINDS:
        samples = [design(*kind, rng) for _ in range(designs)]
        first, second = np.array([maxima(data, rng) for data in samples]).swapaxes(0, 1)
        errors = {"Monte Carlo": (first - second) / 2}
        for tool, found in (("mixedrec", by_mixedrec(samples)), ("glmmTMB", by_glmmtmb(samples))):
            estimates = np.c_[found[["intercept", "x"]], np.sqrt(found[["user", "item"]])]
            errors[tool] = estimates - (first + second) / 2
        ours, theirs = (np.linalg.norm(errors[tool], axis=1) for tool in ("mixedrec", "glmmTMB"))
        print("{} users, {} items, {} ratings each.".format(*kind), end=" ")
        print(f"We are closer on {(ours < theirs).sum()} of {designs}. Root mean square errors:")
        table = {tool: np.sqrt((own**2).mean(axis=0)) for tool, own in errors.items()}
        print(pd.DataFrame(table, NAMES).T.round(4), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
