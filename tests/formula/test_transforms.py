from pathlib import Path

import numpy as np
import pandas as pd
import patsy
import pytest

import mixedrec as mr
from mixedrec.formula import Spec, build_design

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    "term",
    [
        "bs(x, 3)",
        "bs(k, df=7)",
        "bs(x, 6, None, 2, True, -9, 9)",
        "bs(x, knots=[0.5, -0.5], degree=0)",
        "cr(x, 3)",
        "cr(k, df=4, lower_bound=1, constraints='center')",
        "cr(x, knots=[0], constraints=[1, 2, 3])",
        "cc(x, df=4)",
        "cc(x, 3, constraints='center')",
        "te(cr(x, df=3), cc(k, df=3), constraints='center')",
        "te(x, bs(k, 3))",
    ],
)
def test_splines_match_patsy_after_saving(term):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=80), "k": rng.poisson(3, 80), "y": 1.0, "g": np.arange(80) % 5})
    state, arrays = build_design(f"y ~ {term} + (1 | g)", data).spec.to_state()
    got = Spec.from_state(state, arrays).fixed.matrix(data[:3])
    np.testing.assert_allclose(got, patsy.dmatrix(term, data)[:3], atol=1e-10)


def test_released_splines_and_dateutil_zones_load(tmp_path):
    """The file was saved in format 1, and y holds that fit's predictions."""
    rows = pd.read_csv(HERE / "splines_format1.csv")
    rows["day"] = pd.to_datetime(rows.day, utc=True)
    model = mr.load(HERE / "splines_format1.zip")
    model.save(tmp_path / "again")
    for loaded in (model, mr.load(tmp_path / "again")):
        np.testing.assert_allclose(loaded.predict(rows), rows.y, atol=1e-10)


def test_the_callers_own_stateful_transform():
    class Lowest:
        def memorize_chunk(self, x):
            self.lowest = x.min()

        def memorize_finish(self):
            pass

        def transform(self, x):
            return x - self.lowest

    data = pd.DataFrame({"x": [3.0, 4, 6], "y": [0.0, 2, 6]})
    fit = mr.ols("y ~ 0 + above(x)", data, eval_env={"above": patsy.stateful_transform(Lowest)}).fit()
    np.testing.assert_allclose(fit.predict({"x": [10]}), 14)
