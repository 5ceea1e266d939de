import datetime
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mixedrec as mr
from mixedrec import memory as limits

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


def wide_data():
    rng = np.random.default_rng(0)
    data = mr.simulate(users=30, items=12, ratings=300)
    user = data.user.astype(int)
    return data.assign(
        x=rng.normal(size=300),
        z=rng.uniform(1, 2, 300),
        g=rng.choice(["a", "b", "é"], 300),
        flag=rng.random(300) < 0.5,
        day=pd.Timestamp("2020-01-01", tz="Europe/Paris") + pd.to_timedelta(user, "D"),
        date=[datetime.date(2020, 1, number) for number in user],
        half=user / 2,
        huge=user + 2**60,
        text="00" + user.astype(str),
        band=pd.cut(user, 6),
    )


KNOTS = [0.5, -0.5]


@pytest.mark.parametrize("model", [mr.mixedlm, mr.moments, mr.ols])
@pytest.mark.parametrize(
    "fixed",
    [
        "bs(x, df=5)",
        "bs(x, knots=KNOTS, degree=2)",
        "cr(x, df=4, constraints='center') + cc(z, df=3, constraints='center')",
        "te(cr(x, df=3), cr(z, df=3), constraints='center')",
        "center(x) * C(g, Sum) + standardize(np.log(z))",
        "C(g, Treatment('b')) + flag + C(g, Poly):I(x**2)",
        "pd.cut(z, [0, 1.5, 3]) + x.clip(0, 1)",
    ],
)
def test_transforms_predict_identically(tmp_path, model, fixed):
    data = wide_data()
    fit = model(f"rating ~ {fixed} + {'user' if model is mr.ols else '(1 | user)'}", data).fit()
    fit.save(tmp_path / "model")
    loaded = mr.load(tmp_path / "model")
    for rows in (data, data[7:8]):
        pd.testing.assert_series_equal(loaded.predict(rows), fit.predict(rows), check_exact=True)
    assert mr.table([loaded]).splitlines()[2] == mr.table([fit]).splitlines()[2]


@pytest.mark.parametrize("ids", ["day", "date", "half", "huge", "text", "band", "flag:text", "g/half"])
def test_every_kind_of_id_survives(tmp_path, ids):
    data = wide_data()
    fit = mr.mixedlm(f"rating ~ x + (x | {ids}) + (1 | item)", data).fit()
    fit.save(tmp_path / "model")
    loaded = mr.load(tmp_path / "model")
    pd.testing.assert_series_equal(loaded.predict(data), fit.predict(data), check_exact=True)
    for group in fit.varcorr:
        pd.testing.assert_frame_equal(loaded.effects(group), fit.effects(group))


def test_a_file_that_claims_more_than_memory_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "_NEVER_REFUSED", 0)
    monkeypatch.setattr(limits, "available_memory", lambda: 1000)
    with pytest.raises(mr.MixedrecError, match="GiB"):
        mr.load(HERE / "format1.zip")


def test_format_1_still_predicts():
    rows = mr.read_ratings(HERE / "format1.csv")
    assert mr.load(HERE / "format1.zip").predict(rows).tolist() == pytest.approx(rows.expected.tolist())


def test_damaged_and_newer_files(tmp_path):
    (tmp_path / "cut").write_bytes((HERE / "format1.zip").read_bytes()[:900])
    with pytest.raises(mr.MixedrecError, match="cut short"):
        mr.load(tmp_path / "cut")
    with zipfile.ZipFile(tmp_path / "new", "w") as archive:
        archive.writestr("model.json", '{"program": "mixedrec", "format": 3}')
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
