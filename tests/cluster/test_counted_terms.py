import numpy as np
import pytest

import mixedrec as mr

dd = pytest.importorskip("dask.dataframe")


def test_counts_span_all_partitions(client, ratings):
    ratings = ratings.assign(x=ratings.x.mask(ratings.index < 600))
    formula, data = "rating ~ x + log(count(item)) + (1 | user) + (1 | item)", dd.from_pandas(ratings, 6)
    fit, want = mr.mixedlm(formula, data).fit(), mr.mixedlm(formula, ratings).fit()
    np.testing.assert_allclose(fit.fe_params, want.fe_params, atol=1e-4)
    np.testing.assert_allclose(fit.predict(data).compute(), want.predict(ratings), atol=1e-3)
