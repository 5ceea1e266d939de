"""Tests, means and intervals against stored output of lmerTest, pbkrtest, emmeans and lme4."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mixedrec as mr
from tests.reference import stored

CASES = list(stored.INFERENCE)
METHODS = [(name, ddf) for name in CASES for ddf in stored.read("inference")["cases"][name]["coef"]]


@cache
def fitted(name):
    case = stored.inference(name)
    return mr.mixedlm(case["formula"], case["frame"], weights=case["weights"]).fit(), case


def assert_same_table(ours, rows):
    theirs = stored.table(rows)
    theirs = theirs.rename(lambda label: label.replace("Diet", "") if " - " in label else label)
    assert len(ours) == len(theirs)
    ours = ours.loc[theirs.index]
    for column in theirs:
        if column == "p":  # far in the tail, three digits of the statistic are fewer of p
            assert_allclose(ours["p"], theirs["p"], rtol=1e-3, atol=1e-7)
        else:
            assert_allclose(ours[column], theirs[column], rtol=5e-4, atol=1e-6, err_msg=column)


@pytest.mark.parametrize(("name", "ddf"), METHODS)
def test_coefficients(name, ddf):
    fit, case = fitted(name)
    assert_same_table(fit.coef_table(ddf), case["coef"][ddf])


@pytest.mark.parametrize(("name", "ddf"), METHODS)
def test_type_three(name, ddf):
    fit, case = fitted(name)
    assert_same_table(fit.anova(ddf), case["anova"][ddf])


@pytest.mark.parametrize(("name", "ddf"), [pair for pair in METHODS if stored.INFERENCE[pair[0]]["means"]])
def test_marginal_means(name, ddf):
    fit, case = fitted(name)
    for spec in case["means"]:
        means = fit.marginal_means(spec["factor"], by=spec["by"], at=spec["at"], ddf=ddf)
        assert_same_table(means.table, spec[ddf]["table"])
        assert (means.table["estimable"] == means.table["se"].notna()).all()
        for adjust in ("tukey", "holm"):
            theirs = spec[ddf][adjust]
            if name == "empty_cell" and spec["by"]:
                # The one comparison left at b = v needs no adjustment, yet emmeans rounds its df to 60.
                theirs = [h if h["b"] == "v" else t for t, h in zip(theirs, spec[ddf]["holm"], strict=True)]
            assert_same_table(means.pairs(adjust), theirs)


@pytest.mark.parametrize("name", CASES)
def test_profile_limits(name):
    fit, case = fitted(name)
    ours, theirs = fit.profile_ci(), stored.table(case["profile"])
    assert sorted(ours.index) == sorted(theirs.index)
    widths = (theirs["upper"] - theirs["lower"]).to_numpy()[:, None]
    assert_allclose((ours.loc[theirs.index] - theirs) / widths, 0, atol=1e-3)


@pytest.mark.parametrize("name", CASES)
def test_likelihood_ratios(name):
    fit, case = fitted(name)
    for comparison in case["lrt"]:
        small = mr.mixedlm(comparison["smaller"], case["frame"], weights=case["weights"]).fit()
        table = mr.anova(fit, small, refit=True)
        lost_a_factor = len(small.varcorr) < len(fit.varcorr)
        for (_, ours), theirs in zip(table.iterrows(), comparison["rows"], strict=True):
            for column, value in theirs.items():
                expected = np.nan if value is None else value / (2 if column == "p" and lost_a_factor else 1)
                assert_allclose(ours[column], expected, rtol=1e-4, atol=1e-9, err_msg=column)
