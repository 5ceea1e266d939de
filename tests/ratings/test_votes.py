import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import mixedrec as mr
from benchmarks.votes import coverage, simulate_votes
from mixedrec.data.votes import find_votes

COLUMNS = "left", "right", "winner"


def fitted(votes, **options):
    return mr.pairwise(votes, *COLUMNS, **options).fit()


@pytest.fixture(scope="module")
def votes():
    data = simulate_votes(900, 6, 5, 0.6, 0.4)[0]
    return data.assign(left="m" + data.left.astype(str), right="m" + data.right.astype(str))


@pytest.fixture(scope="module")
def fit(votes):
    return fitted(votes, by="prompt")


def test_many_votes_give_the_maximum_likelihood_scores():
    votes = simulate_votes(30_000, 6)[0]
    votes[["a", "b"]] = np.random.default_rng(0).integers(3, size=(len(votes), 2))
    x = np.c_[np.ones(len(votes)), votes.a - votes.b, (np.eye(6)[votes.left] - np.eye(6)[votes.right])[:, 1:]]
    wanted = sm.Logit((votes.winner == "left").to_numpy(), x).fit(disp=0)
    fit = fitted(votes, covariates=[("a", "b")])
    gaps = mr.head_to_head(fit).xs(0, level="opponent").sort_index()
    np.testing.assert_allclose(np.r_[fit.fe_params, gaps.estimate], wanted.params, atol=0.004)
    np.testing.assert_allclose(np.r_[fit.bse_fe, gaps.se], wanted.bse, rtol=0.02)
    assert fit.advantage().estimate == fit.fe_params["Intercept"]


def test_merging_votes_changes_nothing(votes, fit):
    ordered = votes.assign(winner=pd.Categorical(votes.winner, ["right", "tie", "left"], ordered=True))
    plain = mr.glmm(fit.spec.formula, ordered, family="ordinal")
    plain.problem.factors = fit.problem.factors  # with the same prior
    plain = plain.fit()
    assert fit.llf == pytest.approx(plain.llf, abs=0.2)
    pd.testing.assert_frame_equal(fit.predict_proba(), plain.predict_proba(), atol=0.004)
    pd.testing.assert_frame_equal(fit.effects("vs(left, right)"), plain.effects("vs(left, right)"), atol=0.01)
    assert fit.nobs == 900
    assert fit.advantage().estimate == pytest.approx(-plain.thresholds.mean(), abs=0.003)
    np.testing.assert_allclose(fit.predict(votes), fit.predict_proba() @ [0, 0.5, 1])


def test_a_saved_model_answers_alike(votes, fit, tmp_path):
    fit.save(tmp_path / "votes.zip")
    loaded = mr.load(tmp_path / "votes.zip")
    pd.testing.assert_frame_equal(mr.head_to_head(loaded), mr.head_to_head(fit))
    pd.testing.assert_frame_equal(loaded.predict_proba(votes), fit.predict_proba())
    assert loaded.notes == fit.notes


def test_both_solvers_agree(votes, fit):
    other = mr.pairwise(votes, *COLUMNS, by="prompt").fit(solver="iterative")
    gap = mr.head_to_head(other)[["estimate", "se"]] - mr.head_to_head(fit)[["estimate", "se"]]
    assert abs(gap).max().max() < 0.03


@pytest.mark.parametrize(
    ("sides", "words"),
    [
        (("model_a", "model_b"), ("model_a", "model_b", "tie (bothbad)")),
        (("model_a", "model_b"), ("A", "B", "Both are bad")),
        (("Model A", "Model B"), ("A is better", " model_b", "Tie")),
        (("HomeTeam", "AwayTeam"), ("H", "A", "D")),
        (("home", "away"), ("1", "2", "X")),
        (("white", "black"), ("1-0", "0-1", "1/2-1/2")),
        (("p", "q"), (1, 0, 0.5)),
        (("p", "q"), ("first", "second", "draw")),
    ],
)
def test_spellings_of_the_winner(votes, sides, words):
    data = votes.rename(columns=dict(zip(COLUMNS, sides, strict=False)))
    data["winner"] = data.winner.map(dict(zip(["left", "right", "tie"], words, strict=True)))
    found, wanted = mr.pairwise(data, *sides, "winner"), mr.pairwise(votes, *COLUMNS)
    np.testing.assert_array_equal(found.merged.design.rows.y, wanted.merged.design.rows.y)


def test_winners_by_name_by_points_and_by_a_given_code(votes):
    wanted = mr.pairwise(votes, *COLUMNS).merged.design.rows.y
    letters = votes.replace({f"m{i}": name for i, name in enumerate("ABCDXL")})
    names = np.select(
        [votes.winner == "left", votes.winner == "right"], [letters.left, letters.right], "draw"
    )
    codes = votes.winner.map({"left": 1, "right": 0, "tie": 2})
    for model in (
        mr.pairwise(letters.assign(winner=names), *COLUMNS),
        mr.pairwise(votes.assign(a=codes > 0, b=codes != 1), "left", "right", ("a", "b")),
        mr.pairwise(votes.assign(winner=codes), *COLUMNS, outcomes={1: "first", 0: "second", 2: "tie"}),
    ):
        np.testing.assert_array_equal(model.merged.design.rows.y, wanted)
    with pytest.raises(mr.MixedrecError, match="outcomes="):
        mr.pairwise(votes.assign(winner=codes), *COLUMNS)
    names[0] = next(name for name in "ABL" if name not in letters.iloc[0].tolist())
    with pytest.raises(mr.MixedrecError, match="who won row 0"):
        mr.pairwise(letters.assign(winner=names), *COLUMNS)


def test_rows_that_say_nothing_are_counted(votes):
    odd = pd.DataFrame([["m1", "m1", "left"], ["m1", None, "left"], ["m1", "m2", None]], columns=COLUMNS)
    fit = fitted(pd.concat([votes, odd]))
    assert (fit.nobs, fit.n_dropped) == (900, 2)
    assert any("both sides: 1 of" in note for note in fit.notes)


@pytest.mark.parametrize("games", [["ab"] * 10, ["ab", "bc", "ac"] * 8, ["ab", "ac", "bc", "cb"] * 20])
def test_an_unbeaten_contestant_has_a_finite_score(games):
    data = pd.DataFrame(map(list, games), columns=["winner", "loser"])
    fit = mr.pairwise(data, "winner", "loser", "winner").fit()
    effects = fit.effects()
    assert fit.converged and effects.estimate.idxmax() == "a" and 0.5 < effects.estimate["a"] < 10
    assert effects.n["a"] == (data.winner == "a").sum()
    assert fit.advantage().estimate == 0 and abs(fit.fe_params["Intercept"]) < 1e-3


def test_contestants_without_a_chain_of_games_are_named(votes):
    apart = pd.DataFrame([["x", "y", "left"], ["y", "x", "tie"]] * 30, columns=COLUMNS)
    with pytest.warns(mr.MixedrecWarning, match="no chain of games.*'x', 'y'"):
        fit = fitted(pd.concat([votes, apart]))
    table = mr.head_to_head(fit)
    assert table.linked["x", "y"] and not table.linked["x", "m1"]
    assert table.se["x", "m1"] > 2 * table.se["m2", "m1"]
    assert mr.leaderboard(fit).component.sort_index().tolist() == [1] * 6 + [2] * 2


def test_intervals_cover_only_with_the_prompts():
    cases = [simulate_votes(4000, 20, 10, 0.8, seed=seed) for seed in range(4)]
    assert np.mean([coverage(*case, "prompt") for case in cases]) > 0.9
    assert np.mean([coverage(*case, None) for case in cases]) < 0.8


@pytest.mark.parametrize(
    ("names", "wanted"),
    [
        ("id model_a model_b winner judge", ("model_a", "model_b", "winner")),
        ("HomeTeam AwayTeam FTR", ("HomeTeam", "AwayTeam", "FTR")),
        (
            "home_team away_team home_score away_score",
            ("home_team", "away_team", ("home_score", "away_score")),
        ),
        ("winner loser", ("winner", "loser", "winner")),
        ("left right", ("left", "right", None)),
        ("user item rating", None),
        ("a b y", None),
    ],
)
def test_usual_columns(names, wanted):
    assert find_votes(names.split()) == wanted


def test_the_leaderboard_of_votes(votes, fit, tmp_path):
    board = mr.leaderboard(fit)
    points = votes.winner.map({"left": 1, "tie": 0.5, "right": 0})
    own = pd.concat([points.set_axis(votes.left), 1 - points.set_axis(votes.right)]).groupby(level=0)
    np.testing.assert_allclose(board[["n", "raw_mean"]].sort_index(), own.agg(["size", "mean"]))
    np.testing.assert_allclose(board.score, fit.effects("vs(left, right)").estimate[board.index])
    # The variances of scores about their mean add up to those of all differences, over twice their number.
    assert (board.se**2).sum() == pytest.approx((mr.head_to_head(fit).se ** 2).sum() / 12)
    assert "component" not in board
    fit.save(tmp_path / "votes.zip")
    pd.testing.assert_frame_equal(mr.leaderboard(mr.load(tmp_path / "votes.zip")), board)
    cells = mr.leaderboard(fit, "vs(left, right):prompt", top=None).score
    gap = cells["m1", 2] - cells["m0", 2]
    assert gap == pytest.approx(fit.linear({"left": ["m1"], "right": ["m0"], "prompt": [2]})[0])


@pytest.mark.parametrize("solver", ["exact", "iterative"])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_members_are_ranked_by_what_each_would_give_alone(votes, family, solver):
    rng = np.random.default_rng(0)
    level = (votes.left.str[1].astype(int) + votes.right.str[1].astype(int)) / 6
    data = votes.assign(y=rng.poisson(np.exp(level)))
    fit = mr.glmm("y ~ 1 + (1 | mm(left, right))", data, family=family).fit(solver=solver)
    board = mr.leaderboard(fit, bounds=(None, None))
    assert list(board.index) == [f"m{i}" for i in range(5, -1, -1)]
    alone = fit.predict({"left": list(board.index), "right": list(board.index)})
    np.testing.assert_allclose(board.score, alone, rtol=0.01)


def test_a_new_contestant_is_predicted_but_not_folded_in(votes):
    rng = np.random.default_rng(0)
    data = votes.assign(y=votes.left.str[1].astype(int) - votes.right.str[1].astype(int) + votes.prompt)
    data["y"] += rng.normal(size=len(data))
    fit = mr.mixedlm("y ~ 1 + (1 | vs(left, right)) + (1 | prompt)", data).fit()
    new = pd.DataFrame({"left": ["m0", "new"], "right": "m1", "prompt": 0, "y": 0.0})
    se = fit.get_prediction(new).se_mean
    assert se[1] ** 2 > fit.varcorr["vs(left, right)"].iloc[0, 0] > 20 * se[0] ** 2
    with pytest.raises(mr.MixedrecError, match=r"cannot add a level to vs\(left, right\)"):
        mr.fold_in(fit, new)
    folded = mr.fold_in(fit, data[data.prompt == 4].assign(prompt=9))
    assert folded.effects("prompt").estimate[9] == pytest.approx(fit.effects("prompt").estimate[4], abs=0.05)
    assert list(mr.leaderboard(folded, without=["m5"]).index) == ["m4", "m3", "m2", "m1", "m0"]


@pytest.mark.parametrize("seed", range(6))
def test_few_votes_give_usable_scores(seed):
    fit = fitted(simulate_votes(20, 4, ties=0.4 * (seed % 2), seed=seed)[0])
    board = mr.leaderboard(fit)
    assert fit.converged and not fit.is_singular
    assert board.se.between(0.1, 3).all() and board.score.nunique() == 4
    assert np.isfinite(mr.head_to_head(fit).upper).all()


def test_the_prior_on_the_spread_is_the_stated_one():
    even = {"l": ["a"] * 2, "r": ["b"] * 2, "w": ["a", "b"], "n": [30, 30]}
    fit = mr.pairwise(even, "l", "r", "w", weights="n", advantage=False).fit()
    sds, gaps = np.linspace(0.05, 3, 600)[:, None], np.linspace(-4, 4, 2001)
    likelihood = (np.exp(-(gaps**2) / (4 * sds**2)) / sds / (2 + 2 * np.cosh(gaps)) ** 30).sum(axis=1)
    wanted = sds[(likelihood * sds[:, 0] * np.exp(-0.55 * sds[:, 0])).argmax(), 0]
    assert fit.params.iloc[-1] ** 0.5 == pytest.approx(wanted, rel=0.03)


@pytest.mark.parametrize(("size", "upsets"), [(4, 0), (40, 0), (40, 1)])
def test_a_transitive_tournament_is_ranked_in_order(size, upsets):
    games = [(a, b, 50) for a in range(size) for b in range(a + 1, size)] + [(1, 0, 1)] * upsets
    fit = mr.pairwise(
        pd.DataFrame(games, columns=["won", "lost", "n"]), "won", "lost", "won", weights="n"
    ).fit()
    board = mr.leaderboard(fit, top=None)
    assert list(board.index) == list(range(size)) and np.isfinite(board.se).all()
    assert any("added the other way" in note for note in fit.notes)


def test_anova_compares_models_whose_votes_merge_differently(votes, fit):
    plain, fair = fitted(votes), fitted(votes, advantage=False)
    table = mr.anova(fit, plain, fair)
    assert table.npar.tolist() == [own.n_parameters for own in (fair, plain, fit)] == [2, 3, 4]
    np.testing.assert_allclose(table.bic, [fair.bic, plain.bic, fit.bic], atol=0.5)
    advantage = plain.advantage()
    assert table.chisq.iloc[1] == pytest.approx((advantage.estimate / advantage.se) ** 2, rel=0.05)
    assert table.p.iloc[2] < 0.01
    with pytest.raises(mr.MixedrecError, match="different votes"):
        mr.anova(fit, fitted(votes[1:]))


def test_an_iterative_fit_ends_exactly_where_one_solve_is_cheap(votes, fit, monkeypatch):
    monkeypatch.setattr("mixedrec.solver.responses.fit._SOLVES_PER_FIT", 1e12)
    other = fitted(votes, by="prompt")
    assert (other.solver, other.llf_se, other.mixed_fit.estimates.probing) == ("iterative", 0, None)
    assert other.llf == pytest.approx(fit.llf, abs=0.1)
    np.testing.assert_allclose(mr.leaderboard(other).se, mr.leaderboard(fit).se, rtol=0.02)
