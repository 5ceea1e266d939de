import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import mixedrec as mr
from tests.latent.conftest import F, ratings, rmse

PAIRS = pd.DataFrame({"user": [0, 1, 999, 2, 999], "item": [3, 4, 5, 999, 999]})


def test_a_prediction_is_the_sum_of_its_parts(fit, test):
    effects = [fit.effects(name).estimate[test[name]].to_numpy() for name in ("user", "item")]
    p, q = (fit.factors(name).loc[test[name]].to_numpy() for name in ("user", "item"))
    assert fit.predict(test).to_numpy() == pytest.approx(
        fit.fe_params.item() + sum(effects) + np.vecdot(p, q)
    )


def test_blocks_agree_with_rows(fit):
    means, variances = fit.predict_block(np.array([4, -1]))
    rows = fit.get_prediction(pd.DataFrame({"user": np.repeat([4, 999], 80), "item": np.tile(range(80), 2)}))
    assert means.ravel() == pytest.approx(rows.predicted_mean)
    assert variances.ravel() == pytest.approx(rows.var_pred_mean, abs=0.005)
    assert fit.predict_block(np.array([7]), "item")[0][0, 4] == pytest.approx(means[0, 7])


def test_unseen_levels_are_as_uncertain_as_the_population(fit, train):
    assert fit.get_prediction(PAIRS).se_obs[-1] == pytest.approx(train.rating.std(), rel=0.08)
    assert fit.get_prediction(PAIRS, random=False).se_obs == pytest.approx([train.rating.std()] * 5, rel=0.08)


def test_the_summary_gives_the_share_of_taste(fit, train):
    share = float(str(fit.summary()).split("Taste explains ")[1].split("%")[0]) / 100
    assert share == pytest.approx(train.term.var() / train.rating.var(), abs=0.06)
    assert f"taste: explained | {fit.taste_variance:.3f}" in str(mr.table([fit]))


def test_a_loaded_model_is_the_same_whatever_the_sweeps(fit, train, tmp_path):
    fit.save(tmp_path / "long")
    mr.latent(F, train).fit(sweeps=20).save(tmp_path / "short")
    assert (tmp_path / "long").stat().st_size == pytest.approx((tmp_path / "short").stat().st_size, abs=50)
    loaded = mr.load(tmp_path / "long")
    for answer in (
        lambda own: own.get_prediction(PAIRS).summary_frame(),
        lambda own: own.factors("item"),
        lambda own: mr.similar(own, 3),
        mr.leaderboard,
    ):
        assert_frame_equal(answer(loaded), answer(fit))
    assert str(loaded.summary()) == str(fit.summary())


def test_similar_items_have_correlated_tastes(fit):
    terms = ratings(share=1).pivot(index="user", columns="item", values="term")
    item = terms.std().idxmax()
    found = mr.similar(fit, item, n=5, labels={own: f"film {own}" for own in terms})
    assert terms.corr()[item][found.index].min() > 0.9
    assert found.similarity.is_monotonic_decreasing and item not in found.index
    assert list(found.label) == [f"film {own}" for own in found.index]
    assert mr.similar(fit, item, n=500, min_n=50).n.min() >= 50
    assert len(mr.similar(fit, 0, n=500, group="user")) == 149


def test_the_leaderboard_ranks_the_average_user_s_ratings(fit):
    truth = ratings(share=1).groupby("item").truth.mean()
    board = mr.leaderboard(fit, top=None)
    assert rmse(board.score, truth[board.index]) < 0.13


def test_lists_by_score_follow_each_user_s_predictions(fit, train):
    lists = mr.recommend(fit, train, users=[0, 1], n=3, bounds=(None, None))
    assert lists.score.to_numpy() == pytest.approx(fit.predict(lists).to_numpy())


@pytest.mark.parametrize("side", ["user", "item"])
def test_new_levels_are_folded_in(train, test, side, tmp_path):
    base = mr.latent(F, train[train[side] >= 20]).fit(sweeps=80)
    few, later = train[train[side] < 20].groupby(side).head(12), test[test[side] < 20]
    before = base.predict(test)
    folded = mr.fold_in(base, few)
    assert rmse(folded.predict(later), later.truth) < 0.5 * rmse(base.predict(later), later.truth)
    assert later.rating.between(*folded.get_prediction(later).conf_int(obs=True).T).mean() > 0.91
    assert (folded.effects(side).n[range(20)] == 12).all()
    assert base.predict(test).equals(before)
    assert folded.predict(test)[test[side] >= 20].equals(before[test[side] >= 20])

    mr.fold_in(base, few[::2]).save(tmp_path / "half")
    in_steps = mr.fold_in(mr.load(tmp_path / "half"), few[1::2])
    assert_frame_equal(*(own.get_prediction(later).summary_frame() for own in (in_steps, folded)))


def test_a_new_user_may_rate_a_new_item(fit):
    new = pd.DataFrame({"user": [999], "item": [999], "rating": [6.0]})
    assert fit.predict(new).item() + 0.5 < mr.fold_in(fit, new).predict(new).item() < 6


def test_cross_validation_compares_it(train):
    result = mr.cross_validate(F, train, holdout=0.2, methods=["reml", "latent"])
    assert result.best == "latent"
    assert result.summary.loc["latent", "coverage"] == pytest.approx(0.95, abs=0.025)
    with pytest.warns(mr.MixedrecWarning, match="exactly two random factors"):
        mr.cross_validate("rating ~ (1 | user)", train, holdout=0.2, methods=["reml", "latent"])


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("rating ~ (1 | user)", {}, "exactly two.*user"),
        (f"{F} + (1 | held)", {}, "exactly two.*held"),
        ("rating ~ (term | user) + (1 | item)", {}, "user has a random slope"),
        ("rating ~ 0 + term + (1 | user) + (1 | item)", {}, "an intercept"),
        ("rating ~ (1 | user) + (1 | team)", {}, "user is nested in team"),
        ("rating ~ (1 | team) + (1 | mm(user, item))", {}, "one ID for each row"),
        (F, {"rank": 0}, "rank must be"),
        (F, {"rank": 2.5}, "rank must be"),
    ],
)
def test_other_models_are_refused(formula, options, message):
    with pytest.raises(mr.MixedrecError, match=message):
        mr.latent(formula, ratings().eval("team = user // 10"), **options)


def test_questions_that_have_no_answer_are_refused(fit, train):
    additive = mr.mixedlm(F, train).fit()
    for ask, message in [
        (lambda: mr.similar(fit, 999), "no item 999"),
        (lambda: mr.similar(additive, 1), "mr.latent"),
        (lambda: mr.reliability(fit), "mr.mixedlm"),
        (lambda: additive.factors("item"), "mr.latent"),
        (lambda: mr.latent(F, train).fit(sweeps=3), "sweeps must be"),
    ]:
        with pytest.raises(mr.MixedrecError, match=message):
            ask()
