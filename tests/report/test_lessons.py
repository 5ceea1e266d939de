from math import comb, prod

import numpy as np
import pytest

import mixedrec as mr
from mixedrec.report.content import Code

QUICK = {"coin": {"repeats": 500}, "moments": {"repeats": 10}, "pseudoreplication": {"repeats": 10}}


@pytest.mark.parametrize("name", mr.teaching.LESSONS)
def test_a_lessons_code_prints_what_it_shows(name, capsys):
    lesson, variables = mr.teaching.LESSONS[name](seed=1, **QUICK.get(name, {})), {}
    for block in lesson.blocks:
        if isinstance(block, Code):
            exec(block.source, variables)
            assert capsys.readouterr().out.split() == block.output.split() != []
    assert {"rng", "data", "runs"} & set(variables)  # The data were made in plain sight.
    assert lesson._repr_html_().count("<img") == len(lesson.charts) > 0


def test_coin_estimates():
    results = mr.teaching.coin().results
    assert (round(results["moments"], 2), results["ml"]) == (4.33, 5)
    chance = prod(comb(u - 1, 4) / 2**u for u in (7, 10, 9))
    assert np.exp(results["log_likelihood"][5]) == pytest.approx(chance)
    moments = results["simulation"].loc[3, "Moments"]
    assert abs(moments["bias"]) < 4 * moments["bias_se"]
    assert moments["variance"] == pytest.approx(5 / 6, rel=0.05)


def test_bisection_finds_the_first_peak():
    tosses = np.random.default_rng(0).integers(1, 14, (300, 2))
    peaks = [max(range(1, min(k) + 1), key=lambda r: prod(comb(u - 1, r - 1) for u in k)) for k in tosses]
    variables = {}
    for block in mr.teaching.coin(repeats=100).blocks:
        if isinstance(block, Code):
            exec(block.source, variables)
    assert variables["most_likely"](tosses).tolist() == peaks


def test_coin_takes_any_tosses():
    assert "1 and equally at 2" in mr.teaching.coin([2], repeats=100).findings[0].text
    assert mr.teaching.coin([1, 90_000], repeats=100).results["ml"] == 1
    for tosses in ([], [0], [2.5], ["7"]):
        with pytest.raises(mr.MixedrecError, match="tosses"):
            mr.teaching.coin(tosses)


def test_dummies_agree_until_items_enter():
    results = mr.teaching.dummies().results
    assert np.ptp(results["by_user"].to_numpy(), axis=1).max() < 1e-9
    gaps = results["levels"].diff(axis=1).iloc[:, 1].abs()
    assert gaps["Ann"] < 1e-9 < 0.1 < gaps["Cy"]


def test_shrinkage_helps_most_with_few_ratings():
    rmse = mr.teaching.shrinkage().results["rmse"]
    assert rmse.loc[1].tolist() == pytest.approx([1, 0.2**0.5], rel=0.15)
    assert rmse.loc[100].tolist() == pytest.approx([0.1, 0.1], rel=0.2)


def test_the_right_mixed_models_are_the_tests_on_subjects():
    results = mr.teaching.pseudoreplication(repeats=30).results
    drug, cue = results["drug"], results["cue"]
    assert drug["(1 | subject)"].tolist() == pytest.approx(drug["Subjects' means"].tolist(), abs=1e-3)
    assert (cue["(cue | subject)"] - cue["Subjects' differences"]).abs().median() < 1e-3
    assert (drug["Rows"] < 0.05).mean() > 0.3 and (cue["(1 | subject)"] < 0.05).mean() > 0.2
