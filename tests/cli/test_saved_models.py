import io

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import mixedrec as mr
from mixedrec.cli import main
from mixedrec.cli.source import Source

DATA = mr.simulate(users=30, items=20, ratings=300).astype({"user": int, "item": int})
DATA = DATA.assign(rating=DATA.rating.round().clip(1, 5), title="film " + DATA.item.astype(str))
F = "rating ~ 1 + (1 | user) + (1 | item)"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(Source, "fit")
    DATA.to_csv("r.csv", index=False)
    DATA[["item", "title"]].drop_duplicates().to_csv("titles.csv", index=False)
    mr.mixedlm(F, DATA).fit().save("model")


def table(command):
    result = CliRunner().invoke(main, command.split())
    assert result.exit_code == 0, result.output
    return pd.read_csv(io.StringIO(result.stdout))


@pytest.mark.parametrize("family", ["gaussian", "ordinal", "latent"])
def test_a_saved_model_answers_as_the_fit_does(family):
    fit = (mr.latent(F, DATA, rank=2) if family == "latent" else mr.glmm(F, DATA, family)).fit()
    fit.save("model")
    expected = mr.recommend(fit, DATA, [3, 4], 2, labels="title")
    pd.testing.assert_frame_equal(table("recommend model r.csv --for 3 --for 4 -n 2"), expected, rtol=1e-5)
    board = mr.leaderboard(fit, labels="title", data=DATA).reset_index()
    for command in ("rank model r.csv --labels title", "rank model --labels titles.csv"):
        pd.testing.assert_frame_equal(table(command), board, rtol=1e-5, check_dtype=False)
    limits = fit.get_prediction(DATA).summary_frame()
    found = table("intervals model --new r.csv --bounds -inf inf")
    np.testing.assert_allclose(found.mean_ci_lower, limits.mean_ci_lower, rtol=1e-5)


def test_a_new_user_is_folded_in():
    pd.DataFrame({"user": "ann", "item": [1, 2, 3], "rating": 1}).to_csv("ann.csv", index=False)
    lists = table("recommend model r.csv --fold-in ann.csv --for ann -n 50 --labels titles.csv")
    assert sorted(lists.item) == sorted(set(DATA.item) - {1, 2, 3}) and lists.title.notna().all()
    assert lists.score.mean() < table("recommend model r.csv --for ann -n 50").score.mean() - 0.3


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("recommend model", "who rated what"),
        ("recommend r.csv r.csv", "not a saved model"),
        ("recommend model r.csv -o r.csv", "input"),
        ("rank model --family ordinal", "leave out --family"),
        ("rank model --winner w", "options for votes"),
        ("rank model --labels title", "RATINGS"),
        ("intervals model --new r.csv --weights w", "leave out --weights"),
    ],
)
def test_refusals(command, message):
    result = CliRunner().invoke(main, command.split())
    assert result.exit_code == 2 and message in result.output
