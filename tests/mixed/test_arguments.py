"""No argument of fit that would change the answer is ignored."""

import pytest

import mixedrec as mr

MODEL = mr.mixedlm("rating ~ 1 + (1 | user) + (1 | item)", mr.simulate(users=20, items=10, ratings=120))


@pytest.mark.parametrize("spelling", [{"method": "ML"}, {"method": "ml"}, {"REML": False}, {"reml": 0}])
def test_every_spelling_of_ml_fits_by_ml(spelling):
    fit = MODEL.fit(**spelling)
    assert (fit.method, fit.llf) == ("ML", MODEL.fit(reml=False).llf)


def test_an_optimiser_or_reml_as_the_method_fits_by_reml():
    assert {MODEL.fit(method=method).method for method in ("REML", "lbfgs", ["powell", "cg"])} == {"REML"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"method": "banana"}, "banana"),
        ({"method": ["lbfgs", "ML"]}, "'ML'"),
        ({"reml": "False"}, "True or False"),
        ({"reml": True, "method": "ML"}, "disagree"),
        ({"weights": "w"}, "where the model is built"),
        ({"cov_type": "HC3"}, "cov_type"),
    ],
)
def test_other_arguments_are_refused(arguments, cause):
    with pytest.raises(mr.MixedrecError, match=cause):
        MODEL.fit(**arguments)
