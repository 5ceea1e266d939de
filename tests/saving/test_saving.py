import json
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import mixedrec as mr

HERE = Path(__file__).parent
DATA = mr.simulate(users=20, items=10, ratings=120).assign(x=lambda d: d.index % 7 * 1.0)
F = "rating ~ center(x) + (1 | user) + (1 | item)"


@pytest.mark.parametrize(
    ("model", "formula"), [(mr.mixedlm, F), (mr.moments, F), (mr.ols, "rating ~ x + item")]
)
def test_round_trip(tmp_path, model, formula):
    fit = model(formula, DATA).fit()
    fit.save(tmp_path / "first")
    mr.load(tmp_path / "first").save(tmp_path / "second")
    loaded = mr.load(tmp_path / "second")
    pd.testing.assert_series_equal(loaded.predict(DATA), fit.predict(DATA), check_exact=True)
    pd.testing.assert_frame_equal(loaded.effects("item"), fit.effects("item"))
    assert "Intercept" in str(loaded.summary())
    with pytest.raises(mr.MixedrecError, match="training rows"):
        _ = loaded.resid


def test_format_1_still_predicts():
    rows = mr.read_ratings(HERE / "format1.csv")
    assert mr.load(HERE / "format1.zip").predict(rows).tolist() == pytest.approx(rows.expected.tolist())


def test_damaged_and_newer_files(tmp_path):
    (tmp_path / "cut").write_bytes((HERE / "format1.zip").read_bytes()[:900])
    with pytest.raises(mr.MixedrecError, match="cut short"):
        mr.load(tmp_path / "cut")
    with zipfile.ZipFile(tmp_path / "new", "w") as archive:
        archive.writestr("model.json", '{"program": "mixedrec", "format": 2}')
    with pytest.raises(mr.MixedrecError, match="Upgrade"):
        mr.load(tmp_path / "new")


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [("outcome", {"code": "print(1)"}, "may not"), ("fit", {"effects": []}, "damaged")],
)
def test_edited_files(tmp_path, part, change, message):
    with zipfile.ZipFile(HERE / "format1.zip") as old, zipfile.ZipFile(tmp_path / "edited", "w") as new:
        document = json.loads(old.read("model.json"))
        (document | document["spec"])[part].update(change)
        for name in old.namelist():
            new.writestr(name, json.dumps(document) if name == "model.json" else old.read(name))
    with pytest.raises(mr.MixedrecError, match=message):
        mr.load(tmp_path / "edited")
