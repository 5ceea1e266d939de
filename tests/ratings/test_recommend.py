from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import block_diag

import mixedrec as mr
from mixedrec.ratings import folding
from mixedrec.ratings.recommendation import _first_unrated

F = "rating ~ 1 + (1 | user) + (1 | item)"


def by_brute_force(fit, data, n, **options):
    users, items = data[["user", "age"]].drop_duplicates(), data[["item", "year", "genre"]].drop_duplicates()
    pairs = users.merge(items, how="cross").assign(x=data.x.mean())
    pairs = pairs.assign(score=fit.predict(pairs, **options)).merge(data[["user", "item"]], how="left_anti")
    return pairs.sort_values(["user", "score"], ascending=[True, False]).groupby("user").head(n)


@pytest.mark.parametrize(
    ("model", "formula"),
    [
        (mr.mixedlm, F),
        (mr.moments, F),
        (mr.ols, "rating ~ x + C(user) + C(item)"),
        (mr.mixedlm, "rating ~ x + year + (x | user) + (1 | item)"),
        (mr.mixedlm, "rating ~ age * genre + (year | user) + (1 | item)"),
        (mr.mixedlm, "rating ~ (1 | user:genre) + (1 | user) + (age | item)"),
    ],
)
def test_lists_match_brute_force(data, model, formula, tmp_path):
    data = data.assign(age=data.user % 7)
    fit = model(formula, data).fit()
    expected = by_brute_force(fit, data, 9)
    fit.save(tmp_path / "model")
    for own in (fit, mr.load(tmp_path / "model")):
        found = mr.recommend(own, data, n=9, by="score")
        np.testing.assert_allclose(found[["user", "item", "score"]], expected[["user", "item", "score"]])


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 999), st.integers(1, 5), st.floats(0, 1))
def test_common_order(seed, n, density):
    rng = np.random.default_rng(seed)
    rated, scores = rng.random((6, 90)) < density**0.2, rng.normal(size=90)
    sides = {"users": SimpleNamespace(ids=range(6)), "items": SimpleNamespace(ids=range(90))}
    catalogue = SimpleNamespace(wanted=np.arange(6), rated=rated.nonzero(), **sides)
    for own, found in zip(rated, _first_unrated(catalogue, np.argsort(-scores), n), strict=True):
        assert list(found[found >= 0]) == [item for item in np.argsort(-scores) if not own[item]][:n]


def test_users(data):
    fit = mr.mixedlm(F, data).fit()
    found = mr.recommend(fit, data, ["stranger", "3"], 4, by="score")
    assert list(found.item[:4]) == list(fit.effects("item").estimate.nlargest(4).index)
    assert list(found.item[4:]) == list(mr.recommend(fit, data, 3, 4, by="score").item)
    assert not set(found.item[4:]) & set(data.item[data.user == 3])
    assert mr.recommend(fit, data, []).empty
    with pytest.raises(mr.MixedrecError, match="covariate"):
        mr.recommend(fit, data, at={"x": 1})


@pytest.mark.parametrize("solver", ["exact", "iterative"])
def test_fold_in_matches_the_dense_model(data, tmp_path, monkeypatch, solver):
    monkeypatch.setattr(folding, "choose_solver", lambda *_: solver)
    held = (data.user > 27) | (data.item > 18)
    fit, new = mr.mixedlm("rating ~ x + (x | user) + (1 | item)", data[~held], weights="w").fit(), data[held]
    fit.save(tmp_path / "model")
    folded = mr.fold_in(mr.load(tmp_path / "model"), new)
    (users, items), values = fit.record.covariances, np.c_[np.ones(len(new)), new.x]
    user_covs, item_covs = (
        [*fit.level_covariances(0), *[users] * 3],
        [*fit.level_covariances(1), *[items] * 2],
    )
    prior = block_diag(*user_covs, *item_covs)
    z = np.eye(30)[new.user - 1][:, :, None] * values[:, None]
    z = np.c_[z.reshape(len(new), -1), np.eye(20)[new.item - 1]]
    gain = prior @ z.T @ np.linalg.inv(z @ prior @ z.T + np.diag(fit.scale / new.w))
    mean, se = gain @ (new.rating - fit.predict(new)), np.sqrt(np.diag(prior - gain @ z @ prior))
    for found, at in (
        (folded.effects("user", "x")[27:], np.s_[55:60:2]),
        (folded.effects("item")[18:], np.s_[78:]),
    ):
        np.testing.assert_allclose(found.estimate, mean[at], atol=1e-8)
        np.testing.assert_allclose(found.se, se[at], rtol=1e-8 if solver == "exact" else 0.03)
    np.testing.assert_allclose(folded.predict(data[~held]), fit.predict())


def test_fold_in_new_kinds_of_id(data, tmp_path):
    fit = mr.mixedlm("rating ~ (1 | user) + (1 | item) + (1 | user:genre)", data).fit()
    new = pd.DataFrame({"user": "ann", "item": [1, 4, 2], "genre": list("aab"), "rating": [9, 9, 2]})
    with pytest.warns(mr.MixedrecWarning, match="2 of the rows"):
        folded = mr.fold_in(fit, pd.concat([new, data[:2]]))
    assert list(folded.new_levels["user"]) == ["ann"] and folded.effects("user").n["ann"] == 3
    assert (folded.predict(new) > fit.predict(new))[:2].all()
    folded.save(tmp_path / "model")
    both = pd.concat([new, data], ignore_index=True)
    np.testing.assert_allclose(mr.load(tmp_path / "model").predict(both), folded.predict(both))
    np.testing.assert_allclose(folded.predict(data), fit.predict())
    assert not {1, 2, 4} & set(mr.recommend(folded, both, "ann", 20).item)
    assert "ann" in mr.leaderboard(folded, "user", None).index


def test_items_without_their_covariates_are_left_out(data):
    fit = mr.mixedlm("rating ~ year + (1 | user) + (1 | item)", data).fit()
    part = data[data.item > 3]
    with pytest.warns(mr.MixedrecWarning, match="3 of the model's items"):
        found = mr.recommend(fit, part, n=20, by="score")
    whole = mr.recommend(fit, data, n=20, by="score").query("item > 3")
    np.testing.assert_allclose(found[["user", "item", "score"]], whole[["user", "item", "score"]])


@pytest.mark.parametrize(("model", "formula"), [(mr.mixedlm, F), (mr.ols, "rating ~ C(user) + C(item)")])
def test_scores_stay_on_the_scale_in_their_unclipped_order(data, model, formula):
    data = data.assign(rating=(data.rating + data.user % 2 + data.item % 2).clip(2.5, 4))
    fit = model(formula, data).fit()
    found, free = mr.recommend(fit, data), mr.recommend(fit, data, bounds=(None, None))
    assert free.score.max() > 4 and fit.predict(free).max() == pytest.approx(free.score.max())
    pd.testing.assert_frame_equal(found, free.assign(score=free.score.clip(2.5, 4)))


def test_a_second_fold_in_adds_to_the_first(data, tmp_path):
    fit = mr.mixedlm("rating ~ x + (x | user) + (1 | item)", data, weights="w").fit()
    new = data.drop_duplicates("item")[:8].assign(user=99)
    at_once, first = mr.fold_in(fit, new), mr.fold_in(fit, new[:3])
    first.save(tmp_path / "model")
    for model in (first, mr.load(tmp_path / "model")):
        second = mr.fold_in(model, new[3:])
        pd.testing.assert_frame_equal(second.effects("user", "x"), at_once.effects("user", "x"))
        pd.testing.assert_frame_equal(*(mr.leaderboard(own, "user", None) for own in (second, at_once)))
    assert first.effects("user").n[99] == 3
    assert mr.leaderboard(second, "user", None).raw_mean[99] == pytest.approx(
        np.average(new.rating, weights=new.w)
    )


def test_a_folded_in_level_has_the_intervals_of_a_refit(data):
    formula, held = "rating ~ x + year + (1 | user) + (1 | item)", data.item == 20
    folded, refit = (
        mr.fold_in(mr.mixedlm(formula, data[~held]).fit(), data[held]),
        mr.mixedlm(formula, data).fit(),
    )
    found, expected = (mr.leaderboard(own, "item", None).loc[20] for own in (folded, refit))
    np.testing.assert_allclose(
        found[["n", "raw_mean", "score", "se"]], expected[["n", "raw_mean", "score", "se"]], rtol=0.1
    )
    np.testing.assert_allclose(*(own.get_prediction(data[held]).se_obs for own in (folded, refit)), rtol=0.05)


def test_fold_in_without_residual_variance():
    user, item = np.indices((4, 8)).reshape(2, -1)
    fit = mr.moments(
        "rating ~ 0 + (1 | user) + (1 | item)", {"user": user, "item": item, "rating": item * 1.0}
    ).fit()
    assert fit.scale == 0
    folded = mr.fold_in(fit, {"user": [1, 2], "item": [99, 99], "rating": [7.0, 7.0]})
    assert np.isfinite(folded.effects("item").loc[99]).all() and folded.effects("item").estimate[99] > 0
