import pandas as pd
import pytest

import mixedrec as mr

F = "rating ~ 1 + (1 | user) + (1 | item)"
DATA = mr.simulate(40, 12, 300)
TITLES = pd.DataFrame({"movieId": range(12, 0, -1), "year": 1999}).assign(
    title=lambda t: t.movieId.map("Film {}".format)
)


@pytest.mark.parametrize("table", [TITLES, TITLES.set_index("movieId"), TITLES.iloc[:, ::-1]])
def test_a_table_of_titles_labels_the_items(table):
    fit = mr.mixedlm(F, DATA).fit()
    board, lists = mr.leaderboard(fit, "item", labels=table), mr.recommend(fit, DATA, users=1, labels=table)
    assert board["title"].tolist() == [f"Film {item}" for item in board.index]
    assert lists["title"].tolist() == [f"Film {item}" for item in lists["item"]]


def test_an_item_with_two_titles_is_refused():
    twice = pd.concat([TITLES, TITLES.head(1).assign(title="Other")])
    with pytest.raises(mr.MixedrecError, match="movieId 12 has more than one title"):
        mr.leaderboard(mr.mixedlm(F, DATA).fit(), "item", labels=twice)


def test_a_figure_names_the_answers():
    answers = DATA.assign(rating=(DATA["rating"] > 3.5).map({False: "No", True: "Yes"}))
    figure = mr.plots.observed_vs_simulated(mr.glmm(F, answers, "binomial").fit())
    assert [tick.get_text() for tick in figure.axes[0].get_xticklabels()] == ["No", "Yes"]
