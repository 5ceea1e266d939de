from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy.stats import rankdata

import mixedrec as mr
from benchmarks.screening import DESIGNS, flags, study
from mixedrec.ratings.sheet import ScoreSheet, krippendorff

BAD = ["random", "reversed", "constant"]
F = "rating ~ 1 + (1 | rater) + (1 | item)"


@pytest.fixture(scope="module")
def sheet():
    return study(np.random.default_rng(0), 1, 30, 0.75)


@pytest.mark.parametrize("design", ["complete", "8 per target"])
def test_bad_raters_are_flagged_and_honest_ones_are_not(design):
    rng = np.random.default_rng(5)
    found = pd.concat(flags(study(rng, *DESIGNS[design], 0.75)) for _ in range(30 // DESIGNS[design][0]))
    rates = found.groupby("kind").flagged.mean()
    assert (rates[BAD] >= 0.95).all()
    assert found.flagged[~found.kind.isin(BAD)].mean() <= 0.01
    assert rates["harsh"] == 0
    bad = found[found.kind.isin(BAD)]
    assert (bad.reason == bad.kind).mean() > 0.9


def test_fits_and_tables_give_one_answer_with_real_ids(sheet):
    data = sheet.assign(rater=sheet.kind + sheet.rater.astype(str))
    table = mr.screen_raters(data)
    assert len(table) == 30
    assert set(table.index[:6]) == set(table.index[table.flagged]) == set(data.rater[data.kind.isin(BAD)])
    assert (table.bias.filter(like="harsh") < -0.9).all()
    fits = [mr.mixedlm("rating ~ C(rater) + (1 | item)", data), mr.glmm(F, data, family="ordinal")]
    for model in fits:
        pd.testing.assert_series_equal(mr.screen_raters(model.fit()).reason, table.reason)
    pd.testing.assert_frame_equal(mr.screen_raters(pd.concat([data, data])), table)


def test_a_score_that_nearly_everyone_gives_is_no_fault():
    rng = np.random.default_rng(1)
    rater, item = np.divmod(np.arange(600), 30)
    rare = (item < 2) & (rng.random(600) < 0.6)
    data = pd.DataFrame({"rater": rater, "item": item, "rating": 1.0 * rare})
    assert (data.groupby("rater").rating.max() == 0).any()
    assert not mr.screen_raters(data).flagged.any()


def test_reliability_without_raters_is_that_of_a_new_fit(sheet):
    bad = sheet.kind.isin(BAD)
    found, wanted = mr.reliability(sheet, without=sheet.rater[bad].unique()), mr.reliability(sheet[~bad])
    pd.testing.assert_frame_equal(found.table, wanted.table, atol=1e-5)
    pd.testing.assert_frame_equal(found.alpha, wanted.alpha)
    with pytest.raises(mr.MixedrecError, match="no 'nobody'"):
        mr.reliability(sheet, without=["nobody"])


def test_screening_needs_raters(sheet):
    with pytest.raises(mr.MixedrecError, match="needs raters"):
        mr.screen_raters(mr.mixedlm("rating ~ 1 + (1 | item)", sheet).fit())


@pytest.mark.parametrize("seed", range(4))
def test_alpha_is_its_definition_on_incomplete_data(seed):
    data = study(np.random.default_rng(seed), 1, 60, 0.6).sample(130, random_state=seed)
    found = mr.reliability(data).alpha
    data = data[data.groupby("item").rating.transform("size") > 1]
    for scale in found.index:
        v = pd.Series(rankdata(data.rating) if scale == "ordinal" else data.rating.to_numpy())

        def total(values, scale=scale):
            gaps = np.array([a - b for a, b in permutations(values, 2)])
            return ((gaps != 0) if scale == "nominal" else gaps**2).sum() / (len(values) - 1)

        wanted = 1 - sum(total(own) for _, own in v.groupby(data.item.to_numpy())) / total(v)
        assert found.alpha[scale] == pytest.approx(wanted, abs=1e-12)
        assert found.lower[scale] < wanted < found.upper[scale]


def test_alpha_limits_cover():
    rng, targets = np.random.default_rng(0), np.arange(120) // 4
    draws = (rng.normal(size=30)[targets] + rng.normal(size=120) for _ in range(300))
    found = pd.DataFrame([krippendorff(ScoreSheet(targets, None, y), 0.05).loc["interval"] for y in draws])
    assert 0.91 < ((found.lower < 0.5) & (found.upper > 0.5)).mean() < 0.985


@pytest.mark.parametrize("family", [None, "ordinal"])
def test_the_report_lists_the_flagged_and_does_not_rank_them(sheet, family):
    data = sheet.assign(rater=sheet.kind + sheet.rater.astype(str))
    document = mr.report(None, data, family=family, folds=2)
    assert "Screening flags 6 of 30 raters." in str(document)
    tables = {block.caption: block.rows for block in document.blocks if block.kind == "table"}
    ranked = [row[1] for caption, rows in tables.items() if "unflagged raters" in caption for row in rows]
    assert len(ranked) == 10 and not any(name.startswith(tuple(BAD)) for name in ranked)
    _, before, after = tables["Reliability with and without those who are flagged."][0]
    kept = mr.glmm(F, data[~data.kind.isin(BAD)], family or "gaussian").fit()
    assert float(after) == pytest.approx(mr.reliability(kept).table.icc["ICC(2,1)"], abs=0.002)
    assert float(before) < float(after) - 0.15
