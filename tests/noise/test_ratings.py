"""Fold-in, cross-validation and diagnostics follow the noise."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mixedrec as mr
from mixedrec.ratings.description import diagnose
from tests.noise.common import F, ratings

DATA = ratings(users=100, items=40, n=3000, slope=0.2)


@pytest.mark.parametrize("noise", ["~ x", "~ (1 | user)", "~ x + (1 | user)"])
def test_folded_in_raters_get_what_a_refit_gives_them(noise, tmp_path):
    old, new = DATA[DATA.user >= 5], DATA[DATA.user < 5]
    refit, fit = (mr.mixedlm(F, rows, noise=noise, weights="w").fit() for rows in (DATA, old))
    mr.fold_in(fit, new[::2]).save(tmp_path / "half")
    at_once, in_turn = mr.fold_in(fit, new), mr.fold_in(mr.load(tmp_path / "half"), new[1::2])
    for folded, error in ((at_once, 0.05), (in_turn, 0.1)):
        widths = (np.diff(own.get_prediction(new).conf_int(True)) for own in (folded, refit))
        assert_allclose(*widths, rtol=error)
        # A refit's errors also hold the shift that all users share against the items.
        assert_allclose(*(own.effects("user")["se"].sort_index()[:5] for own in (folded, refit)), atol=0.03)
    if "|" in noise:
        tables = [own.noise_effects("user").sort_index() for own in (at_once, refit)]
        assert_allclose(tables[0][:5], tables[1][:5], rtol=0.05)
        pd.testing.assert_frame_equal(tables[0][5:], fit.noise_effects("user"))


def test_cross_validation_scores_each_raters_own_noise():
    folds = np.arange(len(DATA)) % 2
    plain, own = (
        mr.cross_validate(F, DATA, folds, methods="reml", noise=noise) for noise in (None, "~ x + (1 | user)")
    )
    assert own.summary["log_loss"].item() < plain.summary["log_loss"].item() - 0.03
    test = DATA[folds == 0]
    alone = mr.mixedlm(F, DATA[folds == 1], noise="~ x + (1 | user)").fit().get_prediction(test)
    losses = np.log(2 * np.pi * alone.se_obs**2) / 2 + ((test.y - alone.linear) / alone.se_obs) ** 2 / 2
    held = own.predictions.loc[test.index]
    assert_allclose(held["reml_log_loss"], losses, atol=1e-4)
    assert_allclose(held[["reml_lower", "reml_upper"]], alone.conf_int(True), atol=1e-4)


def test_cross_validation_refuses_noise_that_it_would_ignore():
    with pytest.raises(mr.MixedrecError, match="noise="):
        mr.cross_validate(F, DATA, methods="moments", noise="~ x")


def test_standardised_residuals_use_each_rows_noise():
    residuals = diagnose(mr.mixedlm(F, DATA, noise="~ x + (1 | user)").fit()).residuals["standardised"]
    assert_allclose(residuals.groupby(DATA.sd > DATA.sd.median()).std(), 1, atol=0.15)
