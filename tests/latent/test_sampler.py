import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

import mixedrec as mr
from mixedrec.solver.latent import kernels
from mixedrec.solver.latent.sides import Side
from tests.latent.conftest import F, ratings, rmse


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(1, 70), st.integers(2, 9), st.integers(1, 700), st.booleans())
def test_a_draw_follows_the_dense_formula(levels, k, n, weighted):
    rng = np.random.default_rng(n)
    codes, others, y = rng.integers(levels, size=n), rng.integers(9, size=n), rng.standard_normal(n, "f")
    weights = rng.uniform(0.5, 2, n) if weighted else None
    theirs, pulls, noise, last = (rng.standard_normal((size, k), "f") for size in (9, levels, levels, levels))
    precision, typical = np.cov(rng.normal(size=(k, 30))), rng.normal(size=k)
    side, draws, means, doubts = (
        Side.of(codes, levels, others, weights),
        last.copy(),
        0 * noise,
        np.zeros(levels),
    )
    rows = side.starts, side.others, y[side.order], side.roots
    kernels.draw_levels(
        *rows, theirs, 1.5, precision, np.zeros(k), pulls, typical, noise, draws, means, doubts
    )
    for level in range(levels):
        own = codes == level
        x, w = np.c_[np.ones(own.sum()), theirs[others[own], 1:]], weights[own] if weighted else 1
        a = precision + 1.5 * (x.T * w) @ x
        mean = np.linalg.solve(a, pulls[level] + 1.5 * (x.T * w) @ (y[own] - theirs[others[own], 0]))
        assert means[level] == pytest.approx(mean, abs=1e-3)
        fresh = (draws[level] - mean - kernels.CARRIED * (last[level] - mean)) / np.sqrt(
            1 - kernels.CARRIED**2
        )
        assert np.linalg.cholesky(a).T @ fresh == pytest.approx(noise[level], abs=1e-3)
        assert doubts[level] == pytest.approx(typical @ np.linalg.solve(a, typical), rel=1e-3)


def test_planted_taste_is_found(fit, train, test):
    assert (
        rmse(fit.predict(test), test.truth)
        < 0.3
        < 0.7
        < rmse(mr.mixedlm(F, train).fit().predict(test), test.truth)
    )
    assert fit.taste_variance == pytest.approx(train.term.var(), rel=0.12)
    assert fit.scale == pytest.approx(0.25, rel=0.15)


def test_intervals_cover(fit, test):
    for alpha in (0.2, 0.05):
        frame = fit.get_prediction(test).summary_frame(alpha)
        covered = test.rating.between(frame.obs_ci_lower, frame.obs_ci_upper)
        assert covered.mean() == pytest.approx(1 - alpha, abs=0.03)
        assert test.truth.between(frame.mean_ci_lower, frame.mean_ci_upper).mean() > 1 - alpha - 0.04


def test_intervals_follow_errors_that_are_not_normal():
    data = ratings(300, 200, taste=0, noise=0)
    data["rating"] += np.random.default_rng(0).uniform(-2, 2, len(data))
    held = data.query("held")
    lower, upper = (
        mr.latent(F, data.query("not held")).fit(sweeps=30).get_prediction(held).conf_int(obs=True).T
    )
    assert held.rating.between(lower, upper).mean() == pytest.approx(0.95, abs=0.02)  # normal limits: 0.997


def test_without_taste_it_is_the_mixed_model():
    data = ratings(taste=0)
    rng = np.random.default_rng(1)
    data = data.assign(x=rng.normal(size=len(data)), year=rng.normal(2000, 10, 80)[data.item])
    data = data.assign(w=rng.choice([1.0, 9.0], len(data)), known=rng.normal(size=len(data)))
    data["rating"] = data.truth + 0.3 * data.x - 0.05 * data.year + data.known + rng.normal(0, data.w**-0.5)
    formula = "rating ~ x + year + offset(known) + (1 | user) + (1 | item)"
    train, held = data.query("not held"), data.query("held")
    ours, mixed = (model(formula, train, weights="w").fit() for model in (mr.latent, mr.mixedlm))
    assert (abs(ours.fe_params - mixed.fe_params) < 0.3 * mixed.bse_fe).all()
    assert ours.bse_fe.to_numpy() == pytest.approx(mixed.bse_fe, rel=0.15)
    assert ours.scale == pytest.approx(mixed.scale, rel=0.12)
    assert rmse(ours.predict(held), held.rating) < 1.005 * rmse(mixed.predict(held), held.rating)
    assert ours.taste_variance < 0.005
    assert rmse(ours.effects("item").estimate, mixed.effects("item").estimate) < 0.03


def test_a_seed_gives_the_same_numbers_on_any_threads():
    data = ratings(400, 250)
    found = []
    for threads, seed in [(1, 0), (3, 0), (1, 1)]:
        with threadpool_limits(threads):
            found.append(mr.latent(F, data, rank=3).fit(sweeps=20, seed=seed).predict())
    assert found[0].equals(found[1])
    assert not found[0].equals(found[2])


@pytest.mark.parametrize(("unit", "origin"), [(1e-8, 0), (1e6, 1e12)])
def test_units_do_not_matter(fit, train, test, unit, origin):
    other = mr.latent(F, train.assign(rating=train.rating * unit + origin)).fit(sweeps=150)
    assert rmse((other.predict(test) - origin) / unit, fit.predict(test)) < 0.05


@pytest.mark.parametrize(
    "options", [{"noise": 0}, {"noise": 0, "taste": 0}, {"share": 1, "users": 40, "items": 30}]
)
def test_extreme_data_are_fitted(options):
    data = ratings(**options)
    held = data.query("held")
    found = mr.latent(F, data.query("not held")).fit(sweeps=100).get_prediction(held)
    assert rmse(found.predicted_mean, held.truth) < (0.3 if "share" in options else 0.05)
    assert np.isfinite(found.conf_int(obs=True)).all()
