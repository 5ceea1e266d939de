import io

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import mixedrec as mr
from mixedrec.cli import questions
from mixedrec.ratings.popularity import fit_for_ranking

F = "rating ~ 1 + (1 | user) + (1 | item)"


def ratings(slope):
    rng = np.random.default_rng(0)
    counts = np.ceil(60 / np.arange(1, 81) ** 0.9).astype(int)
    item = np.repeat(np.arange(80), counts)
    user = np.concatenate([rng.choice(70, count, replace=False) for count in counts])
    quality = slope * np.log(counts) + 0.3 * rng.normal(size=80)
    rating = 3 + quality[item] + 0.5 * rng.normal(size=70)[user] + 0.7 * rng.normal(size=len(item))
    return pd.DataFrame({"user": user, "item": item, "rating": rating.round().clip(1, 5)})


@pytest.mark.parametrize(("slope", "word"), [(0.4, "higher"), (-0.4, "lower")])
def test_each_item_has_its_own_count_in_its_score(slope, word):
    data = ratings(slope)
    found = fit_for_ranking(F, data, "item")
    assert word in found.sentence and "log(count(item))" in found.sentence
    by_hand = data.assign(popularity=np.log(data.groupby("item").item.transform("size")))
    expected = mr.leaderboard(mr.mixedlm(F + " + popularity", by_hand).fit(), top=None)
    pd.testing.assert_frame_equal(mr.leaderboard(found.fit, top=None), expected)


def test_the_term_needs_support():
    complete = ratings(0).drop_duplicates(["item"]).rating
    equal_counts = pd.DataFrame({"user": np.arange(80) % 8, "item": np.arange(80) // 8, "rating": complete})
    for data in (ratings(0), equal_counts, ratings(0).query("item < 2")):
        found = fit_for_ranking(F, data, "item")
        assert found.sentence is None and list(found.fit.fe_params.index) == ["Intercept"]


@pytest.mark.parametrize("command", [questions.rank, questions.recommend])
def test_commands_add_it_only_to_their_own_formula(tmp_path, command):
    data = ratings(0.4)
    data.rename(columns={"item": "Film ID"}).to_csv(tmp_path / "ratings.csv", index=False)
    fit = mr.mixedlm(F + " + log(count(item))", data).fit()
    expected = mr.leaderboard(fit) if command is questions.rank else mr.recommend(fit, data)
    result = CliRunner().invoke(command, [str(tmp_path / "ratings.csv")])
    assert "log(count(Q('Film ID')))" in result.stderr
    np.testing.assert_allclose(pd.read_csv(io.StringIO(result.stdout)).score, expected.score, rtol=1e-5)
    own = ["--formula", "rating ~ (1 | user) + (1 | Q('Film ID'))"]
    result = CliRunner().invoke(command, [str(tmp_path / "ratings.csv"), *own])
    assert result.exit_code == 0 and "count" not in result.stderr
