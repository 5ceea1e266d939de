import numpy as np
import pytest
from sklearn.model_selection import GroupKFold, ShuffleSplit, StratifiedKFold, TimeSeriesSplit

import mixedrec as mr

F = "rating ~ 1 + (1 | user) + (1 | item)"
DATA = mr.simulate(users=30, items=20, ratings=400).sample(frac=1, random_state=0).reset_index(drop=True)
DATA["rating"] = DATA.rating.round().clip(2, 4).mask(DATA.index % 50 == 3)


def test_a_fixed_test_frame():
    train, test = DATA[DATA.user.astype(int) > 2][:300], DATA[300:].astype({"user": str})
    result = mr.cross_validate(F, train, test=test, methods="reml", bounds=(None, None), solver="exact")
    expected = mr.mixedlm(F, train).fit().predict(test.dropna())
    assert list(result.predictions.index) == list(expected.index) and result.n_unseen > 0
    np.testing.assert_allclose(result.predictions.reml, expected, atol=1e-3)


@pytest.mark.parametrize(
    "splitter", [TimeSeriesSplit(3, gap=9), ShuffleSplit(3, test_size=0.5, random_state=0)]
)
def test_splitters_choose_both_sides(splitter):
    rows = mr.cross_validate(F, DATA, splitter, methods="mean").predictions
    for fold, (train, test) in enumerate(splitter.split(DATA)):
        own = rows[rows.fold == fold]
        assert list(own.index) == sorted(DATA.iloc[test].dropna().index)
        np.testing.assert_allclose(own["mean"], DATA.rating.iloc[train].mean())


def test_splitters_get_groups_and_classes():
    rows = mr.cross_validate(F, DATA, GroupKFold(3), by="user", methods="mean").predictions
    assert rows.fold.groupby(DATA.user).nunique().max() == 1
    rows = mr.cross_validate(F, DATA.dropna(), StratifiedKFold(3), methods="mean").predictions
    assert np.ptp(rows.groupby(["fold", "observed"]).size().unstack(), axis=0).max() <= 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": GroupKFold(3)}, 'by="user"'),
        ({"test": DATA, "folds": 3}, "leave out"),
        ({"test": DATA[["user", "item"]]}, "no column 'rating'"),
        ({"test": DATA[:0]}, "test has no row"),
        ({"test": DATA, "weights": np.ones(400)}, "name a column"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(mr.MixedrecError, match=message):
        mr.cross_validate(F, DATA, **options)
