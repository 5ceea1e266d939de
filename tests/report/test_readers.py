"""A report leads with what its reader came for."""

import numpy as np
import pandas as pd
import pytest

import mixedrec as mr

TRIAL = "score ~ arm * week + (1 | patient)"


def trial(noisier=1.0, seed=1):
    rng = np.random.default_rng(seed)
    patient, week = np.indices((30, 5)).reshape(2, -1)
    arm = patient % 2
    score = 20 - arm * week + rng.normal(0, 2, 30)[patient] + rng.normal(0, 1, 150) * noisier**arm
    frame = pd.DataFrame({"patient": patient, "week": week, "score": score})
    return frame.assign(arm=np.array(["care", "drug"])[arm])


def titles(report):
    return [section.title for section in report.sections]


def test_an_experiment_leads_with_effects_and_ranks_nobody(tmp_path):
    fit = mr.mixedlm(TRIAL, trial()).fit()
    report = mr.report(fit, tmp_path / "trial.md", folds=2)
    assert titles(report)[:2] == ["Inference on the fixed effects", "Marginal means"]
    assert not any("Rank" in title for title in titles(report)) and report.failed_checks == []
    assert report.charts[0].name == "predictions-1" and "unequal" not in str(report)
    pair = fit.marginal_means("arm").pairs().iloc[0]
    assert f"care - drug, is {pair['estimate']:.2f} (95% interval {pair['lower']:.2f} to" in str(report)
    assert str(report) == str(mr.report(TRIAL, trial(), folds=2))


def test_patients_are_not_ranked_in_a_model_without_terms():
    assert "Rankings and reliability" not in titles(mr.report("score ~ (1 | patient)", trial(), folds=2))


def test_unequal_spread_names_the_noise_that_mends_it():
    data = trial(noisier=3)
    assert 'noise="~ arm"' in str(mr.report(TRIAL, data, folds=2))
    fit = mr.mixedlm(TRIAL, data, noise="~ arm").fit()
    report = mr.report(fit, folds=2)
    assert "unequal" not in str(report) and "Variances and noise" in titles(report)
    np.testing.assert_array_equal(report.results["fit"].bse_fe, fit.bse_fe)


def test_ratings_lead_with_the_best_and_the_reliability():
    fit = mr.mixedlm("rating ~ 1 + (1 | user) + (1 | item)", mr.simulate(30, 20, 300)).fit()
    report = mr.report(fit, folds=2)
    assert report.findings[0].lead == f"The top item is {fit.effects('item')['estimate'].idxmax()}."
    assert "reliability of" in report.findings[1].lead
    assert titles(report)[1:5] == [
        "Rankings and reliability",
        "Variances",
        "Cross-checks",
        "Why the estimators differ here",
    ]


def test_what_a_fit_settles_cannot_be_overridden():
    with pytest.raises(mr.MixedrecError, match="already settles family="):
        mr.report(mr.mixedlm(TRIAL, trial()).fit(), family="poisson")
    with pytest.raises(mr.MixedrecError, match="takes a formula"):
        mr.report(trial(), TRIAL)
