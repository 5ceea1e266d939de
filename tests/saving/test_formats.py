import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mixedrec as mr
from mixedrec.estimators import error_sources
from mixedrec.estimators.ols import results as ols_results

RELEASED = Path(__file__).parent / "released"
ROWS = pd.read_csv(RELEASED / "predictions.csv")
F = "rating ~ x + year + (1 | user) + (1 | item)"


@pytest.fixture(scope="module")
def data():
    """Items nest in studios, and those in countries."""
    rng = np.random.default_rng(0)
    user, item = rng.integers(60, size=900), rng.integers(48, size=900)
    frame = pd.DataFrame({"user": user, "item": item, "studio": item // 2, "country": item // 4})
    effects = sum(rng.normal(size=60)[frame[name]] * 0.6 for name in frame)
    x, year = rng.normal(5, size=900), rng.normal(2000, 10, 48)[item]
    rating = effects + x * rng.normal(0.3, 0.3, 48)[item] + year / 50 + rng.normal(size=900)
    return frame.assign(x=x, year=year, w=rng.uniform(0.5, 2, 900), rating=rating)


def reloaded(fit, folder):
    fit.save(folder / "model")
    return mr.load(folder / "model")


@pytest.mark.parametrize("name", ROWS.columns[4:])
def test_released_files_give_their_stored_predictions(name, tmp_path):
    model = mr.load(RELEASED / f"{name}.zip")
    for own in (model, reloaded(model, tmp_path)):
        np.testing.assert_allclose(own.predict(ROWS), ROWS[name], rtol=1e-12)
        assert own.observed_range is None and own.nobs == 400 and "Intercept" in str(own.summary())


def test_what_a_released_file_can_and_cannot_do():
    model = mr.load(RELEASED / "folded.zip")
    assert mr.leaderboard(model, "item").index[0] == model.effects("item").estimate.idxmax()
    with pytest.raises(mr.MixedrecError, match="format 1"):
        model.get_prediction(ROWS)
    user, before = model.effects("user").index[-1], model.effects("user").n.iloc[-1]
    again = mr.fold_in(model, {"user": [user], "item": ["i1"], "rating": [5.0]})
    assert again.effects("user").n[user] == before + 1


@pytest.mark.parametrize(
    ("formula", "shared_cells"),
    [
        (F, 2**18),
        ("rating ~ log(count(item)) + x + (1 | user) + (x | item) + (1 | studio)", 2**18),
        ("rating ~ 0 + (1 | user) + (1 | item)", 2**18),
        ("rating ~ x + year + (x | item) + (1 | studio) + (1 | country)", 0),
    ],
)
def test_a_loaded_model_gives_the_same_intervals_and_leaderboard(
    data, tmp_path, monkeypatch, formula, shared_cells
):
    monkeypatch.setattr(error_sources, "_SHARED_CELLS", shared_cells)
    fit = mr.mixedlm(formula, data, weights="w").fit()
    model, new = reloaded(fit, tmp_path), pd.concat([data[:40], data[:9].assign(item=99)])
    assert model.observed_range == fit.observed_range == (data.rating.min(), data.rating.max())
    for random in (True, False):
        frames = (own.get_prediction(new, random=random).summary_frame() for own in (model, fit))
        pd.testing.assert_frame_equal(*frames, rtol=1e-6)
    board = mr.leaderboard(fit, "item", None)
    pd.testing.assert_frame_equal(mr.leaderboard(model, "item", None), board)
    fit.remove_data()
    pd.testing.assert_frame_equal(mr.leaderboard(fit, "item", None), board)


@pytest.mark.parametrize(("estimator", "options"), [(mr.mixedlm, {"solver": "iterative"}), (mr.moments, {})])
def test_large_crossed_designs_lose_little(data, tmp_path, monkeypatch, estimator, options):
    monkeypatch.setattr(error_sources, "_SHARED_CELLS", 0)
    fit = estimator(F, data).fit(**options)
    model = reloaded(fit, tmp_path)
    assert model.effect_errors.shared.shape[1] <= 9
    ratios = model.get_prediction(data).se_mean / fit.get_prediction(data).se_mean
    assert np.median(abs(ratios - 1)) < 0.04
    pd.testing.assert_frame_equal(mr.leaderboard(model), mr.leaderboard(fit))


@pytest.mark.parametrize("solver", ["exact", "iterative"])
def test_use_does_not_change_the_file(data, tmp_path, solver):
    cold, warm = (mr.mixedlm(F, data).fit(solver=solver) for _ in range(2))
    warm.summary(), warm.get_prediction(), mr.leaderboard(warm, "user", joint=True)
    cold.save(tmp_path / "cold")
    warm.save(tmp_path / "warm")
    assert (tmp_path / "cold").read_bytes() == (tmp_path / "warm").read_bytes()


@pytest.mark.parametrize("limit", [10, 5000])
def test_least_squares_saves_the_same_whether_or_not_bse_was_used(data, tmp_path, monkeypatch, limit):
    monkeypatch.setattr(ols_results, "_MOST_DUMMIES_FOR_SE", limit)
    cold, warm = (mr.ols("rating ~ C(user) + C(item)", data).fit() for _ in range(2))
    assert warm.bse.notna().all()
    cold.save(tmp_path / "cold")
    model = reloaded(warm, tmp_path)
    assert (tmp_path / "cold").read_bytes() == (tmp_path / "model").read_bytes()
    assert model.bse.equals(warm.bse) if limit > 10 else "not saved" in model.notes[-1]
    assert model.observed_range == (data.rating.min(), data.rating.max()) and model.rsquared == warm.rsquared


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"family": {"name": "gamma", "link": "log"}}, "gamma family.*Upgrade"),
        ({"latent": {"rank": 3}}, "latent.*Upgrade"),
        ({"factors": []}, "damaged"),
    ],
)
def test_parts_that_cannot_be_used_are_refused(data, tmp_path, change, message):
    mr.moments(F, data).fit().save(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as old, zipfile.ZipFile(tmp_path / "edited", "w") as new:
        document = json.loads(old.read("model.json"))
        document["fit"].update(change)
        for name in old.namelist():
            new.writestr(name, json.dumps(document) if name == "model.json" else old.read(name))
    with pytest.raises(mr.MixedrecError, match=message):
        mr.load(tmp_path / "edited")
