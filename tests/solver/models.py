"""Seeded models of every structure, built both for the solver and for the dense reference."""

import numpy as np

from mixedrec.solver.problem.problem import Problem
from mixedrec.solver.rows import Factor, Membership, Rows
from tests.reference import dense

# name: (rows, [(levels, terms), ...], nested)
SHAPES = {
    "one factor": (90, [(12, (1,))], False),
    "slopes": (120, [(15, (3,))], False),
    "crossed": (200, [(9, (1,)), (25, (1,))], False),
    "crossed slopes": (240, [(20, (2,)), (8, (2, 1))], False),
    "three factors": (300, [(30, (1,)), (60, (2,)), (15, (2,))], False),
    "nested": (400, [(130, (1,)), (40, (2,)), (7, (1,))], True),
    "one large block": (500, [(110, (1,)), (120, (1,))], False),
}


def build(name, seed=0, weighted=False, reml=True):
    """Return the problem, its rows and the dense model; the dense model has one term per block of G."""
    rng = np.random.default_rng(seed)
    n, shape, nested = SHAPES[name]
    x = np.c_[np.ones(n), rng.normal(size=n) + 3]
    weights = rng.uniform(0.5, 6, n) if weighted else None
    y = x @ [2, 1] + rng.normal(size=n)
    zs, factors, terms, codes = [], [], [], None
    for index, (levels, sizes) in enumerate(shape):
        if nested and codes is not None:
            codes = np.r_[np.arange(levels), rng.integers(levels, size=codes.max() + 1 - levels)][codes]
        else:
            shares = rng.dirichlet(np.full(levels, 0.3 if name == "one large block" else 2))
            codes = rng.permutation(np.r_[np.arange(levels), rng.choice(levels, n - levels, p=shares)])
        k = sum(sizes)
        values = np.c_[np.ones(n), 2 * rng.normal(size=(n, k - 1)) + 1]
        y += (values * rng.normal(size=(levels, k))[codes]).sum(axis=1) * 0.7
        zs.append(Membership(codes.astype(np.int32), None if k == 1 else values))
        factors.append(Factor(f"g{index}", levels, sizes))
        terms += [dense.Term(codes, part) for part in np.split(values, np.cumsum(sizes)[:-1], axis=1)]
    rows = Rows(y, x, tuple(zs), weights)
    return Problem(rows, factors), rows, dense.Model(y, x, terms, weights, reml)


def dense_at(model, problem, estimates):
    whole = problem.parameters.join(estimates.covariances)
    return model.at([whole[term, term] for term in problem.parameters.terms], estimates.scale)


def from_dense(model):
    """The problem for a dense model, with the terms on one grouping merged into a factor."""
    merged = {}
    for term in model.terms:
        merged.setdefault(term.groups.tobytes(), []).append(term)
    zs, factors = [], []
    for index, terms in enumerate(merged.values()):
        codes = np.unique(terms[0].groups, return_inverse=True)[1]
        zs.append(Membership(codes, np.hstack([term.z for term in terms])))
        factors.append(Factor(f"g{index}", codes.max() + 1, tuple(term.k for term in terms)))
    return Problem(Rows(model.y, model.X, tuple(zs), model.weights), factors)
