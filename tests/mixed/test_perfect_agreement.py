"""Raters who agree exactly leave no residual, and so no maximum of the likelihood."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import mixedrec as mr
from mixedrec.cli import main

F = "rating ~ 1 + (1 | rater) + (1 | essay)"
DATA = pd.DataFrame(
    [(r, e, float(e % 5 + 1)) for r in range(4) for e in range(12)], columns=["rater", "essay", "rating"]
)


def test_saving_and_folding_in(tmp_path):
    mr.mixedlm(F, DATA).fit().save(tmp_path / "model")
    loaded = mr.load(tmp_path / "model")
    np.testing.assert_allclose(loaded.predict(DATA), DATA.rating, atol=1e-6)
    assert np.isnan(loaded.llf) and "nan" not in str(loaded.summary())
    new = DATA[:1].assign(essay=99, rating=4.5)
    assert mr.fold_in(loaded, new).predict(new).item() == pytest.approx(4.5, abs=1e-4)


def test_report():
    report = mr.report(F, DATA)
    assert not report.failed_checks and " nan" not in repr(report)


def test_commands(tmp_path):
    DATA.rename(columns={"rater": "a", "essay": "b"}).to_csv(file := tmp_path / "scores.csv", index=False)
    model = [str(file), "--formula", "rating ~ (1 | a) + (1 | b)"]
    found = CliRunner().invoke(main, ["reliability", *model, "--user", "a", "--item", "b"])
    assert "Raters needed per b for a reliability of 0.8: 1" in found.output
    assert json.loads(CliRunner().invoke(main, ["fit", *model, "--json"]).stdout)["llf"] is None


def test_raters_who_differ_by_a_constant_are_perfectly_consistent():
    data = DATA.assign(rating=DATA.rating + DATA.rater)
    essays, raters = DATA.rating[:12].var(), np.arange(4).var(ddof=1)
    noisy = pd.concat([data, DATA[:12].assign(rater=9, rating=np.arange(12) % 3)])
    for found in (mr.reliability(data), mr.reliability(noisy, without=[9])):
        wanted = [essays / (essays + raters), 1]
        np.testing.assert_allclose(found.table.icc[["ICC(2,1)", "ICC(3,1)"]], wanted, rtol=1e-4)
    report = mr.report(F, data)
    assert not report.failed_checks and " nan" not in repr(report)
