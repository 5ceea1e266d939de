import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, special

import mixedrec as mr
from mixedrec.formula.table import as_table
from mixedrec.ratings import recommendation
from mixedrec.ratings.catalogue import Catalogue
from mixedrec.ratings.picks import Picks, _Spectrum, highest

F = "rating ~ 1 + (1 | user) + (1 | item)"


@pytest.fixture(scope="module")
def clubs():
    """Users mostly pick items of their own club, which is their ID modulo 3."""
    rng = np.random.default_rng(0)
    chance = np.where(np.arange(150)[:, None] % 3 == np.arange(90) % 3, 0.8, 0.04) * np.linspace(1, 0.1, 90)
    user, item = (rng.random(chance.shape) < chance).nonzero()
    rating = (
        3.3 + rng.normal(0, 0.4, 150)[user] + rng.normal(0, 0.5, 90)[item] + rng.normal(0, 0.7, len(user))
    )
    return pd.DataFrame({"user": user, "item": item, "rating": rating.round().clip(1, 5), "year": item % 7})


@pytest.fixture(scope="module")
def fit(clubs):
    return mr.mixedlm(F, clubs).fit()


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 999), st.integers(1, 6), st.integers(6, 400))
def test_highest(seed, n, width):
    values = np.random.default_rng(seed).normal(size=(3, width))
    np.testing.assert_array_equal(highest(values, n), np.argsort(-values)[:, :n])


@pytest.mark.parametrize(
    "build",
    [
        lambda data: mr.mixedlm(F, data).fit(),
        lambda data: mr.mixedlm("rating ~ (year | user) + (1 | item)", data).fit(),
        lambda data: mr.glmm(F.replace("~", ">= 4 ~"), data, "binomial").fit(),
        lambda data: mr.latent("rating ~ year + (1 | item) + (1 | user)", data, rank=2).fit(sweeps=20),
    ],
)
def test_lists_match_the_dense_product(clubs, build, monkeypatch):
    monkeypatch.setattr(recommendation, "_FIRST_ITEMS", 1)
    monkeypatch.setattr(recommendation, "_CELLS_AT_ONCE", 1)
    fit, seen = build(clubs), pd.crosstab(clubs.user, clubs.item).to_numpy()
    pairs = pd.DataFrame({"user": range(150)}).merge(
        clubs.groupby("item").year.first().reset_index(), "cross"
    )
    linear = fit.linear(pairs).to_numpy().reshape(seen.shape)
    catalogue = Catalogue(fit, as_table(clubs), None, {}, None, None)
    centre, unit = recommendation._liking(catalogue, recommendation.PairScores(catalogue))
    picks = Picks.learn(catalogue.picked, catalogue.counts, 0)
    x = np.zeros(seen.shape)
    x[clubs.user, clubs.item] = np.where(fit.design.rows.y < fit.design.rows.y.mean(), 0.5, 1)
    shares = (seen.sum(axis=0) + 0.5) / (seen.sum() + 45)
    chance = np.maximum(
        x[:, picks.known] @ picks.inputs @ picks.outputs[picks.places].T + shares, shares / 1000
    )
    chance *= special.expit((linear - centre) / unit)
    for by, values in (("chance", chance), ("score", linear)):
        found = mr.recommend(fit, clubs, n=3, by=by).item.to_numpy().reshape(-1, 3)
        best = -np.sort(np.where(seen, np.inf, -values))[:, :3]
        np.testing.assert_allclose(np.take_along_axis(values, found, 1), best, rtol=1e-4)


def test_at_full_rank_a_pick_is_the_ridge_regression_on_the_other_items():
    rng = np.random.default_rng(0)
    x = (rng.random((40, 8)) < 0.4).astype(float)
    spectrum = _Spectrum.of(sparse.csr_array(x), rng.normal(size=(8, 8)), 1)
    inputs, outputs = spectrum.factors(8, 0.5)
    scales = (x.sum(axis=0) + 10) ** -0.25
    z = x * scales / np.sqrt(x.sum(axis=1, keepdims=True) + 10)
    values = np.linalg.eigvalsh(z.T @ z)[::-1]
    penalty = values[4] + 1e-4 * values[0]
    slopes = np.linalg.solve(z[:, 1:].T @ z[:, 1:] + penalty * np.eye(7), z[:, 1:].T @ z[:, 0])
    np.testing.assert_allclose(inputs[1:] @ outputs[0], slopes * scales[1:] / scales[0])


def test_lists_are_personal_and_do_not_depend_on_who_else_is_asked(clubs, fit):
    lists = mr.recommend(fit, clubs, n=3)
    assert (lists.user % 3 == lists.item % 3).mean() > 0.95
    assert list(mr.recommend(fit, clubs, ["stranger", 7], 3).item[3:]) == list(lists.item[lists.user == 7])
    everything = mr.recommend(fit, clubs, 7, 1000)
    assert sorted([*everything.item, *clubs.item[clubs.user == 7]]) == list(range(90))


def test_no_pattern_is_found_in_random_picks():
    data = mr.simulate(users=200, items=80, ratings=2000)
    assert mr.recommend(mr.moments(F, data).fit(), data).attrs["patterns"] == 0


@pytest.mark.parametrize("seed", range(3))
def test_no_pattern_is_found_where_raters_are_assigned(seed):
    rng, item = np.random.default_rng(seed), np.arange(100).repeat(20)
    user = np.concatenate([rng.choice(150, 20, replace=False) for _ in range(100)])
    data = pd.DataFrame({"user": user, "item": item, "rating": rng.normal(size=2000) + item % 3})
    assert mr.recommend(mr.moments(F, data).fit(), data).attrs["patterns"] == 0


def test_new_users(clubs, fit):
    mine = pd.DataFrame({"user": 999, "item": [1, 4, 7], "rating": [5, 4, 5]})
    folded = mr.fold_in(fit, mine)
    assert set(mr.recommend(folded, pd.concat([clubs, mine]), 999, 5).item % 3) == {1}
    counts, effects = clubs.item.value_counts(), fit.effects("item").estimate
    for lists in (mr.recommend(folded, mine, n=5), mr.recommend(fit, clubs, "stranger", 5)):
        assert counts[lists.item].min() > counts.median() and effects[lists.item].mean() > 0


@pytest.mark.parametrize("by", ["chance", "score", "popularity"])
def test_min_n_and_labels(clubs, fit, by):
    titled = clubs.assign(title="film " + clubs.item.astype(str))
    lists = mr.recommend(fit, titled, by=by, min_n=30, labels="title")
    assert clubs.item.value_counts()[lists.item].min() >= 30
    assert list(lists.title) == [f"film {item}" for item in lists.item]
    lists = mr.recommend(fit, clubs, "stranger", 90, by=by, labels={3: "three"})
    assert list(lists.dropna().item) == [3] and list(lists.label.dropna()) == ["three"]


@pytest.mark.parametrize("options", [{"by": "rating"}, {"min_n": 10**6}, {"labels": "name"}, {"seed": -1}])
def test_refusals(clubs, fit, options):
    with pytest.raises(mr.MixedrecError, match=r"by must|min_n|no column|seed"):
        mr.recommend(fit, clubs, **options)


def test_metrics_by_hand():
    train = pd.DataFrame({"user": [*"aaabbbccd"], "item": [1, 2, 3, 1, 2, 4, 1, 3, 1]})
    train["rating"] = [5, 3, 1, 4, 4, 2, 5, 1, 3]
    rows = [("c", 4, 5), ("c", 99, 4), ("c", 1, 5), ("new", 1, 4), ("d", 2, 1), ("b", 3, None)]
    test = pd.DataFrame(rows, columns=list(train))
    table = mr.evaluate_recommendations(mr.moments(F, train).fit(), train, test, 2)
    second = 1 / np.log2(3)  # The lists by popularity are 2, 4 for c and 1, 2 for new.
    expected = {"precision": 0.5, "recall": 0.75, "ndcg": (second / (1 + second) + 1) / 2, "coverage": 0.75}
    assert dict(table.loc["popularity", list(expected)]) == pytest.approx(expected)
    assert list(table.users) == [2, 2] and table.attrs["liked"] == 4


def test_lists_beat_popularity(clubs):
    test = clubs.sample(frac=0.2, random_state=0)
    train = clubs.drop(test.index)
    fit = mr.mixedlm(F, train).fit()
    table = mr.evaluate_recommendations(fit, train, test, liked=4)
    assert table.ndcg["model"] > 1.5 * table.ndcg["popularity"]
    for rows, liked, message in ((train, 4, "also in train"), (test, 6, "Lower"), (test, "good", "number")):
        with pytest.raises(mr.MixedrecError, match=message):
            mr.evaluate_recommendations(fit, train, rows, liked=liked)
