"""Default fits of well-known data sets against polished lme4 fits."""

import pytest

import mixedrec as mr
from tests.reference import stored
from tests.reference.agreement import assert_agrees

MODELS = [("lme4", name, method) for name in stored.LME4 for method in ("reml", "ml")]
MODELS += [("inference", name, "reml") for name in stored.INFERENCE]


@pytest.fixture(scope="module", params=MODELS, ids=lambda model: "-".join(model[1:]))
def fits(request):
    source, name, method = request.param
    case = getattr(stored, source)(name)
    model = mr.mixedlm(case["formula"], case["frame"], weights=case["weights"])
    return model.fit(reml=method == "reml"), case[method]


def test_estimates(fits):
    ours, theirs = fits
    assert_agrees(ours, **{key: theirs[key] for key in ("llf", "fe", "se", "scale", "varcorr")})
    assert ours.nobs == theirs["nobs"]
    assert ours.is_singular == theirs["singular"]


def test_information_criteria(fits):
    ours, theirs = fits
    assert ours.aic == pytest.approx(theirs["aic"], abs=2e-3)
    assert ours.bic == pytest.approx(theirs["bic"], abs=2e-3)


def test_conditional_modes_and_their_sds(fits):
    ours, theirs = fits
    floor = 1e-4 * theirs["scale"] ** 0.5
    for group, rows in theirs["effects"].items():
        for row in rows:
            effects = ours.effects(group, term=row["term"])
            effects.index = [":".join(key) if isinstance(key, tuple) else key for key in effects.index]
            effect = effects.loc[row["level"]]
            assert effect["estimate"] == pytest.approx(row["estimate"], abs=0.01 * row["se"] + floor), row
            assert effect["se"] == pytest.approx(row["se"], rel=5e-3, abs=floor), row


def test_stored_insteval_fit_has_its_known_values():
    fit = stored.lme4("insteval")["reml"]
    variances = [fit["varcorr"]["s"][0][0], fit["varcorr"]["d"][0][0], fit["scale"]]
    assert fit["llf"] == pytest.approx(-118891.940, abs=1e-3)
    assert variances == pytest.approx([0.10621, 0.27373, 1.38718], abs=1e-5)
