import pytest

import mixedrec as mr


def test_lists_are_not_scored_on_rows_that_the_fit_has_seen():
    data = mr.simulate(60, 30, 900)
    test = data.sample(frac=0.2, random_state=0)
    fit = mr.mixedlm("rating ~ 1 + (1 | user) + (1 | item)", data).fit()
    with pytest.raises(mr.MixedrecError, match="900 rows and train only 720"):
        mr.evaluate_recommendations(fit, data.drop(test.index), test)
