import numpy as np
import pytest

import mixedrec as mr
from benchmarks.ranks import coverage
from mixedrec.ratings import ranking
from tests.reference.dense import Model, Term

F = "rating ~ 1 + (1 | user) + (1 | item)"


@pytest.mark.parametrize("solver", ["exact", "iterative"])
def test_scores_take_in_item_covariates(data, solver):
    fit = mr.mixedlm("rating ~ x + year + (1 | user) + (1 | item)", data).fit(solver=solver)
    board = mr.leaderboard(fit, "item", None).sort_index()
    items = data.groupby("item").agg(year=("year", "first"), mean=("rating", "mean"))
    dense = Model(data.rating, np.c_[np.ones(320), data.x, data.year], [Term(data.user), Term(data.item)])
    x = np.c_[np.ones(20), np.full(20, data.x.mean()), items.year]
    terms = [Term(np.ones(20), np.zeros(20)), Term(items.index)]
    mean, variance = dense.at(fit.record.covariances, fit.scale).predict(x, terms)
    np.testing.assert_allclose(board[["score", "se"]], np.c_[mean, variance**0.5], rtol=1e-3)
    np.testing.assert_allclose(board.raw_mean, items["mean"])
    assert board.p_top.sum() == pytest.approx(10)


def test_options(data):
    fit = mr.mixedlm(F, data).fit()
    whole, first = mr.leaderboard(fit, top=None, k=1), mr.leaderboard(fit, top=1)
    assert first.equals(whole[:1]) and list(whole["rank"]) == list(range(1, 21))
    worst = mr.leaderboard(fit, "item", 3, worst=True, labels="genre", data=data)
    assert list(worst.index) == list(whole.index[:-4:-1])
    assert list(worst.genre) == list(data.groupby("item").genre.first()[worst.index])
    assert mr.leaderboard(fit, labels={str(first.index[0]): "Best"}).label.iloc[0] == "Best"
    assert mr.leaderboard(fit, "user", None, min_n=12).n.min() == 12
    shrunk = mr.leaderboard(mr.moments(F, data).fit(), top=None)
    assert shrunk.score.std() < shrunk.raw_mean.std()
    with pytest.raises(mr.MixedrecError, match="data="):
        mr.leaderboard(fit, labels="genre")


def test_slopes_nesting_and_loaded_fits(data, tmp_path):
    fit = mr.mixedlm("rating ~ x + (x | user) + (1 | genre) + (1 | item)", data).fit()
    slopes = mr.leaderboard(fit, "user", None, term="x").score.sort_index()
    np.testing.assert_allclose(slopes, fit.fe_params["x"] + fit.effects("user", "x").estimate)
    board = mr.leaderboard(fit, "item", None)
    rows = data.drop_duplicates("item").set_index("item").loc[board.index].reset_index()
    np.testing.assert_allclose(board.score, fit.predict(rows.assign(user=0, x=data.x.mean())))
    fit.save(tmp_path / "model")
    np.testing.assert_allclose(
        mr.leaderboard(mr.load(tmp_path / "model"), "item", None, data=data).score, board.score
    )


def test_items_that_do_not_differ_tie(data):
    flat = data.assign(rating=data.rating - data.groupby("item").rating.transform("mean"))
    board = mr.leaderboard(mr.mixedlm("rating ~ (1 | item)", flat).fit(), top=None)
    assert (board["rank"] == 1).all() and (board.rank_upper >= 19).all()
    np.testing.assert_allclose(board.p_top, 0.5, atol=0.07)


def test_rank_intervals_cover():
    assert 0.93 < coverage(replicates=12) < 0.98


def test_a_model_without_fixed_effects_ranks_by_its_effects():
    fit = mr.mixedlm("rating ~ 0 + (1 | user) + (1 | item)", mr.simulate()).fit()
    assert mr.leaderboard(fit, "item", top=1).index[0] == fit.effects("item").estimate.idxmax()


@pytest.mark.parametrize("worst", [False, True])
def test_leaving_out_hopeless_levels_changes_no_rank(worst, monkeypatch):
    monkeypatch.setattr(ranking, "_MOST_ALWAYS_DRAWN", 0)
    data = mr.simulate(users=300, items=400, ratings=30_000, item_sd=1.5)
    fit = mr.mixedlm("rating ~ 1 + (1 | user) + (1 | item)", data).fit()
    options = {"worst": worst, "joint": False, "k": 5, "draws": 4000}
    few, whole = mr.leaderboard(fit, "item", 8, **options), mr.leaderboard(fit, "item", None, **options)[:8]
    exact = ["n", "raw_mean", "score", "se", "rank"]
    np.testing.assert_allclose(few[exact], whole[exact])
    np.testing.assert_allclose(few[["rank_lower", "rank_upper"]], whole[["rank_lower", "rank_upper"]], atol=1)
    np.testing.assert_allclose(few.p_top, whole.p_top, atol=0.04)


def test_scores_stay_on_the_scale_and_p_top_names_its_top(data):
    fit = mr.mixedlm("rating ~ year + (1 | user) + (1 | item)", data).fit()
    free, clipped = mr.leaderboard(fit, top=4), mr.leaderboard(fit, top=4, bounds=(1, 3))
    assert free.score.min() > 3 and clipped.equals(free.assign(score=3.0)) and set(free.top_k) == {4}
    # Harsh raters alone saw the best item, and gave it the highest rating.
    harsh = data.user <= 10
    skewed = data.assign(rating=np.where(data.item == 1, 5, (data.rating - 3 * harsh).clip(1, 5)))
    fit = mr.mixedlm(F, skewed[harsh | (data.item != 1)]).fit()
    assert mr.leaderboard(fit).score[1] == 5 < mr.leaderboard(fit, bounds=(None, None)).score[1]


@pytest.mark.parametrize("estimator", [mr.mixedlm, mr.moments])
def test_a_precise_level_does_not_inherit_the_intercepts_error(data, estimator):
    fit = estimator("rating ~ (1 | genre)", data.assign(rating=data.rating + 9 * (data.item % 3))).fit()
    board = mr.leaderboard(fit, "genre")
    np.testing.assert_allclose(board.se, np.sqrt(fit.scale / board.n), rtol=0.01)


def test_raters_are_not_ranked_by_default(data):
    fit = mr.mixedlm(
        "rating ~ (1 | subject) + (1 | rater)", data.assign(subject=data.item, rater=data.user)
    ).fit()
    assert mr.leaderboard(fit).index.name == "subject"
