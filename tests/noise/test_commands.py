"""The commands follow --noise."""

import io
import json

import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import mixedrec as mr
from mixedrec.cli import main
from tests.noise.common import ratings

DATA = ratings(slope=0.3).rename(columns={"y": "rating"})
F, NOISE = "rating ~ 1 + (1 | user) + (1 | item)", "~ kind + x + (1 | user)"


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("r.csv", index=False)


def run(line, status=0):
    result = CliRunner().invoke(main, [*line.split(), "--noise", NOISE], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else result.stdout


def table(line):
    return pd.read_csv(io.StringIO(run(line)))


def test_commands_give_what_python_does():
    fit = mr.mixedlm(F, DATA, noise=NOISE).fit()
    assert json.loads(run("fit r.csv --json"))["noise_params"] == pytest.approx(fit.noise_params.to_dict())
    assert_allclose(table("rank r.csv")["score"], mr.leaderboard(fit, "item")["score"])
    limits = fit.get_prediction(DATA, bounds=fit.observed_range).summary_frame()
    assert_allclose(table("intervals r.csv --new r.csv")["obs_ci_upper"], limits["obs_ci_upper"])
    scores = mr.cross_validate(F, DATA, 2, noise=NOISE).summary
    assert_allclose(table("evaluate r.csv --folds 2")["log_loss"], scores["log_loss"])


@pytest.mark.parametrize("line", ["fit r.csv --method moments", "fit r.csv --method ols", "report r.csv"])
def test_commands_refuse_noise_that_they_would_ignore(line):
    assert "--noise" in run(line, status=2)
