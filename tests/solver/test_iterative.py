"""The iterative solver against the exact one, on designs that are hard for it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mixedrec as mr
from mixedrec.solver.linalg import krylov
from tests.reference.hard_designs import DESIGNS, errors_against_exact

F = "rating ~ 1 + (1 | user) + (1 | item)"


@pytest.mark.parametrize("name", DESIGNS)
def test_estimates_and_standard_errors_match_the_exact_solver(name):
    errors = errors_against_exact(name, seed=0)
    assert errors["estimates"] < 0.05
    assert errors["llf_in_se"] < 4.5
    assert errors["se_within_3_percent"] >= 0.99


def test_every_run_gives_the_same_numbers_and_a_seed_changes_the_probes():
    model = mr.mixedlm(F, mr.simulate(users=900, items=700, ratings=12000))
    first, second, other = (model.fit(solver="iterative", seed=seed) for seed in (0, 0, 1))
    assert first.llf == second.llf != other.llf
    assert (first.params == second.params).all()
    assert first.effects("item").equals(second.effects("item"))
    assert first.solver == "iterative" and first.llf_se > 0
    assert "iterative" in str(first.summary())


def test_a_solve_that_does_not_converge_is_an_error(monkeypatch):
    monkeypatch.setattr(krylov, "MOST_ITERATIONS", 3)
    formula, data, weights = DESIGNS["chain"](np.random.default_rng(0))
    with pytest.raises(mr.ConvergenceError, match="did not converge"):
        mr.mixedlm(formula, data, weights=weights).fit(solver="iterative")


def test_lanczos_gives_functions_of_the_matrix():
    rng = np.random.default_rng(0)
    vectors, values = np.linalg.qr(rng.normal(size=(40, 40)))[0], rng.uniform(0.2, 2, 40)
    matrix, rhs = (vectors * values) @ vectors.T, rng.normal(size=(40, 3))
    done = krylov.conjugate_gradients(lambda v: matrix @ v, rhs, 1e-8, keep_basis=True)
    assert_allclose(done.solution, np.linalg.solve(matrix, rhs), atol=1e-6)
    assert_allclose(done.apply(lambda x: x**-0.5), (vectors / np.sqrt(values)) @ vectors.T @ rhs, atol=1e-5)
    assert_allclose(done.quadrature(np.log), np.log(values) @ (vectors.T @ rhs) ** 2)


def test_auto_is_exact_on_a_large_nested_design_and_iterative_on_a_large_crossed_one():
    rng = np.random.default_rng(0)
    classes = rng.integers(50_000, size=200_000)
    y = rng.normal(size=50_000)[classes] + rng.normal(size=10_000)[classes // 5] + rng.normal(size=200_000)
    nested = mr.mixedlm(
        "y ~ 1 + (1 | c) + (1 | school)", {"y": y, "c": classes, "school": classes // 5}
    ).fit()
    assert (nested.solver, nested.llf_se) == ("exact", 0)
    assert_allclose(nested.vcomp, 1, atol=0.06)
    assert mr.mixedlm(F, mr.simulate(users=9000, items=8000, ratings=90_000)).fit().solver == "iterative"


@pytest.mark.parametrize("solver", ["exact", "iterative"])
def test_a_response_without_noise_is_refused_unless_it_is_of_scores(solver):
    data = mr.simulate(users=30, items=20, ratings=300)
    user, item = data.user.cat.codes * 1.0, data.item.cat.codes * 1.0
    with pytest.raises(mr.MixedrecError, match="residual variance is zero"):
        mr.mixedlm(F, data.assign(rating=np.sin(user) + np.cos(item))).fit(solver=solver)
    fit = mr.mixedlm(F, data.assign(rating=user % 3 + item % 5)).fit(solver=solver)
    wanted = (np.arange(30) % 3).var(ddof=1), (np.arange(20) % 5).var(ddof=1)
    assert_allclose([fit.varcorr[name].iloc[0, 0] for name in ("user", "item")], wanted, rtol=0.01)
    assert np.isnan(fit.llf) and any("residual variance is zero" in note for note in fit.notes)


def test_an_ml_refit_from_the_reml_point_matches_a_fit_from_scratch():
    data = mr.simulate(users=900, items=700, ratings=12000)
    refit, exact = mr.compare(F, data, solver="iterative").ml, mr.mixedlm(F, data).fit(reml=False)
    assert refit.method == "ML"
    assert (abs(refit.params - exact.params) < 0.05 * exact.bse).all()
    assert abs(refit.llf - exact.llf) < 4 * refit.llf_se
    assert_allclose(refit.bse, exact.bse, rtol=0.01)


def test_a_faint_variance_still_gives_its_effects_the_right_standard_errors():
    assert errors_against_exact("user variance near zero", seed=12)["se_within_3_percent"] == 1


@pytest.mark.parametrize("added", ["x", "(1 | day)"])
@pytest.mark.parametrize("small_solver", ["iterative", "exact"])
def test_anova_on_weak_links_matches_the_exact_test(added, small_solver):
    rng = np.random.default_rng(0)
    school = np.tile(np.arange(6000) // 30, 3)
    school = np.where(rng.random(18_000) < 0.02, rng.integers(200, size=18_000), school)
    data = {"pupil": np.tile(np.arange(6000), 3), "teacher": school * 6 + rng.integers(6, size=18_000)}
    data |= {"school": school, "day": rng.integers(40, size=18_000), "x": rng.normal(size=18_000)}
    sds = {"pupil": 0.8, "teacher": 0.25, "school": 0.3, "day": 0.03}
    data["y"] = sum(rng.normal(0, sd, 6000)[data[name]] for name, sd in sds.items())
    data["y"] += 0.013 * data["x"] + rng.normal(0, 0.5, 18_000)
    base = "(1 | pupil) + (1 | teacher) + (1 | school)"
    small, large = (mr.mixedlm(f"y ~ {terms}", data) for terms in (base, f"{added} + {base}"))
    exact = mr.anova(small.fit(reml=False, solver="exact"), large.fit(reml=False, solver="exact")).iloc[1]
    ours = mr.anova(
        small.fit(reml=False, solver=small_solver), large.fit(reml=False, solver="iterative", seed=3)
    )
    ours = ours.iloc[1]
    assert ours.llf_se > 0.1 and ours.chisq_se < 0.3
    assert abs(ours.chisq - exact.chisq) < 0.01 + 4 * ours.chisq_se
    assert_allclose(ours.p, exact.p, rtol=0.3)
