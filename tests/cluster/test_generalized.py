import pytest
from numpy.testing import assert_allclose

import mixedrec as mr

dd = pytest.importorskip("dask.dataframe")


def test_ordinal_fit_on_a_cluster(client, ratings, tmp_path):
    formula, frame = (
        "rating ~ x + (1 | user) + (1 | item)",
        ratings.assign(rating=ratings.rating.round().clip(2, 5)),
    )
    data = dd.from_pandas(frame, npartitions=3)
    fit, local = (mr.glmm(formula, own, "ordinal").fit() for own in (data, frame))
    assert abs((fit.params - local.params) / local.bse).max() < 0.05
    assert "ordinal (logit)" in str(fit.summary())
    assert_allclose(fit.predict_proba(data).compute(), local.predict_proba(frame), atol=5e-3)
    fit.save(tmp_path / "model")
    assert_allclose(mr.load(tmp_path / "model").predict(frame), fit.predict(data).compute())
