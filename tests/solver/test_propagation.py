"""Expectation propagation: exact against a dense one, and message passing against exact."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from mixedrec.solver import Membership, as_matrix
from mixedrec.solver.inverse.messages import Messages, find_runs
from mixedrec.solver.parallel import shards
from mixedrec.solver.responses import fit, sites
from tests.solver.discrete import assert_maximises, propagated, simulate


def crossed(rows, *levels):
    rng = np.random.default_rng(1)
    return [rng.integers(count, size=rows) for count in levels]


def contests(rows, players):
    pairs = np.random.default_rng(1).random((rows, players)).argsort()[:, :2]
    return sparse.csr_array(np.eye(players)[pairs[:, 0]] - np.eye(players)[pairs[:, 1]])


def communities(count, users, items, each):
    """Small groups in which users rate the same few items; one row in a hundred goes elsewhere."""
    rng, user = np.random.default_rng(1), np.arange(count * users).repeat(each)
    home = np.where(rng.random(len(user)) < 0.01, rng.integers(count, size=len(user)), user // users)
    return [user, home * items + rng.integers(items, size=len(user))]


SMALL = {
    "crossed": lambda: simulate("logit", crossed(200, 30, 12), sd=1.2),
    "crossed stars": lambda: simulate("ordinal", crossed(150, 25, 10), offset=True),
    "trials and weights": lambda: simulate("cloglog", crossed(120, 20, 10), trials=5, weighted=True, sd=0.6),
    "nested": lambda: simulate("poisson", [np.arange(150) // 5, np.arange(150) // 15], offset=True, sd=0.6),
    "overdispersed": lambda: simulate("negative binomial", crossed(200, 20, 10), sd=0.7),
    "slopes": lambda: simulate("probit", crossed(250, 15, 10), widths=[2, 1]),
    "one factor": lambda: simulate("ordinal probit", crossed(150, 30)),
    "contests": lambda: simulate("logit", [contests(200, 20)]),
    "contests with judges": lambda: simulate("ordinal", [contests(150, 15), *crossed(150, 12)]),
}


@pytest.mark.parametrize("name", SMALL)
def test_against_dense_propagation(name):
    model = SMALL[name]()
    estimates = model.fit(solver="exact", approximation="ep")
    log_likelihood, effects = propagated(model, model.vector(estimates))
    np.testing.assert_allclose(np.concatenate([own.ravel() for own in estimates.effects]), effects, atol=2e-3)
    assert_maximises(log_likelihood, model, estimates, llf=2e-4, step=0.01, errors=0.04)


def assert_agree(model, ours, theirs, within, errors):
    se = np.sqrt(theirs.covariance.diagonal())
    assert ours.converged and theirs.converged
    assert (abs(model.vector(ours) - model.vector(theirs)) < within * se).all()
    np.testing.assert_allclose(np.sqrt(ours.covariance.diagonal()), se, rtol=errors)
    assert abs(ours.llf - theirs.llf) < 4 * ours.llf_se + within


LARGE = {
    "likes": lambda: simulate("logit", crossed(3000, 900, 150), sd=1.2),
    "stars": lambda: simulate("ordinal", crossed(2000, 300, 80), weighted=True),
    "counts": lambda: simulate("poisson", crossed(2000, 400, 80), offset=True, sd=0.6),
    "repeated pairs": lambda: simulate("logit", [own.repeat(5) for own in crossed(500, 250, 80)]),
    "slopes": lambda: simulate("probit", crossed(3000, 150, 50), widths=[2, 2], sd=0.6),
    "three factors": lambda: simulate("logit", crossed(2500, 400, 80, 10)),
    "nested": lambda: simulate("logit", [np.arange(2400) // 4, np.arange(2400) // 16], sd=1.2),
    "nested thrice": lambda: simulate("logit", [np.arange(2400) // size for size in (12, 3, 48)]),
    "nested and crossed": lambda: simulate(
        "logit", [np.arange(2400) // 6, np.arange(2400) // 24, *crossed(2400, 60)]
    ),
    "contests with judges": lambda: simulate("logit", [contests(2000, 80), *crossed(2000, 150)]),
}


@pytest.mark.parametrize("name", LARGE)
def test_the_iterative_solver_agrees_with_the_exact_one(name):
    model = LARGE[name]()
    assert_agree(model, model.fit(solver="iterative"), model.fit(solver="exact"), 0.06, 0.03)


def test_probes_overrule_the_messages_among_weakly_linked_communities(monkeypatch):
    model = simulate("ordinal", communities(40, 10, 3, 6), sd=1.5)
    exact = model.fit(solver="exact")
    assert_agree(model, model.fit(solver="iterative"), exact, 0.1, 0.04)
    monkeypatch.setattr(fit._Run, "_probes_agree", lambda *_: True)
    errors = model.vector(model.fit(solver="iterative")) - model.vector(exact)
    assert abs(errors / np.sqrt(exact.covariance.diagonal())).max() > 0.1


@pytest.mark.parametrize("width", [1, 2])
def test_messages_are_exact_on_a_tree_with_repeated_pairs(width):
    rng, pairs, counts = np.random.default_rng(0), [(0, 0)], [1, 1]
    for side in rng.integers(2, size=30):  # each new level hangs on an old one of the other factor
        pair = rng.integers(counts)
        pair[side], counts[side] = counts[side], counts[side] + 1
        pairs.append(pair)
    rows = np.arange(len(pairs)).repeat(rng.integers(1, 4, len(pairs)))
    values = None if width == 1 else rng.normal(size=(len(pairs), width))[rows]
    z = [Membership(np.array(pairs)[rows, 0], values), Membership(np.array(pairs)[rows, 1])]
    weights, priors = rng.uniform(0.2, 3, len(rows)), [np.eye(width) + 0.5, np.full((1, 1), 0.7)]

    runs = find_runs(z)
    sides, sent = runs.sides(z), np.zeros((2, len(pairs)))
    received = [np.zeros((count, *g.shape)) for count, g in zip(counts, priors, strict=True)]
    for _ in range(30):
        messages = Messages(received, priors)
        cavity, others = messages.cavities(sides, sent)
        sent = messages.send(sides, runs.total(weights), others, sums := messages.empty_sums())
        received = [own.transpose(2, 0, 1) for own in sums]

    dense = [as_matrix(own, count).toarray() for own, count in zip(z, counts, strict=True)]
    prior = sum(own @ np.kron(np.eye(n), g) @ own.T for own, n, g in zip(dense, counts, priors, strict=True))
    inverse = np.linalg.inv(prior + np.diag(1 / weights))
    np.testing.assert_allclose(runs.by_row(cavity, weights), 1 / inverse.diagonal() - 1 / weights, rtol=1e-5)
    for trace, own, count in zip(messages.traces, dense, counts, strict=True):
        blocks = own.reshape(len(rows), count, -1)
        np.testing.assert_allclose(trace, np.einsum("ila,ij,jlb->ab", blocks, inverse, blocks), rtol=1e-5)


@pytest.mark.parametrize(
    ("family", "levels", "solver"),
    [("ordinal", [60], "exact"), ("negative binomial", [60, 12], "exact"), ("logit", [120, 40], "iterative")],
)
def test_shards_pieces_and_the_order_of_rows_change_nothing(family, levels, solver, monkeypatch):
    model = simulate(family, crossed(600, *levels), offset=True, weighted=True)
    whole = model.fit(solver=solver)
    monkeypatch.setattr(shards, "_MOST_ROWS_PER_SHARD", 250)
    monkeypatch.setattr(sites, "_ROWS_PER_PIECE", 120)
    split = replace(model, rows=model.rows[np.random.default_rng(0).permutation(600)]).fit(solver=solver)
    assert len(split.working.rows.map(len)) > 2
    assert_agree(model, split, whole, 1e-4, 1e-4)
