"""What cannot run on a cluster is refused, and bad input gets the errors of one process."""

import pickle
import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import pytest

import mixedrec as mr
from mixedrec.data import read_partitioned

CROSSED = "rating ~ 1 + (1 | user) + (1 | item)"


def spread(frame):
    return dd.from_pandas(frame, npartitions=3)


@pytest.mark.parametrize(
    ("formula", "change", "options"),
    [
        (CROSSED, lambda d: d.assign(rating=3.0), {}),
        (CROSSED, lambda d: d.assign(item=-d.user), {}),
        (CROSSED, lambda d: d.assign(rating=d.rating.mask(d.index == 1234, np.inf)), {}),
        (CROSSED, lambda d: d.assign(rating=np.nan), {}),
        (CROSSED, lambda d: d.assign(item=1), {}),
        (CROSSED, lambda d: d[:0], {}),
        (CROSSED, lambda d: d.drop(columns="item"), {}),
        (CROSSED, lambda d: d.assign(w=0.0), {"weights": "w"}),
        (CROSSED, lambda d: d.assign(w=d.w.mask(d.index == 2500, -1)), {"weights": "w"}),
        (CROSSED, lambda d: d.assign(user=d.user.mask(d.index == 2500)), {"missing": "raise"}),
        (f"{CROSSED} + x", lambda d: d.assign(x=d.x.mask(d.index == 77, -np.inf)), {}),
    ],
)
def test_bad_input_gets_the_same_message(client, ratings, formula, change, options):
    messages = []
    for data in (change(ratings), spread(change(ratings))):
        with pytest.raises(mr.MixedrecError) as caught:
            mr.mixedlm(formula, data, **options).fit()
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


@pytest.mark.parametrize(
    "term",
    [
        "center(x)",
        "bs(x, 4)",
        "I(x - x.mean())",
        "x.clip(upper=x.quantile(0.9999))",
        "pd.qcut(x, 3)",
        "gap.fillna(gap.mean())",
    ],
)
def test_terms_that_rest_on_other_rows(client, ratings, term):
    data = spread(ratings.assign(gap=ratings.x.mask(ratings.index == 1234)))
    with pytest.raises(mr.MixedrecError, match="depends on other rows"):
        mr.mixedlm(f"{CROSSED} + {term}", data)


def test_arguments_with_one_value_per_row(client, ratings):
    data = spread(ratings)
    for name, value in {"weights": data.w, "groups": ratings.day, "subset": data.x > 0}.items():
        with pytest.raises(mr.MixedrecError, match=f"{name}="):
            mr.mixedlm(CROSSED, data, **{name: value})
    with pytest.raises(mr.MixedrecError, match="Dask"):
        mr.mixedlm(CROSSED, ratings, weights=data.w)
    with pytest.raises(mr.MixedrecError, match="Dask"):
        mr.MixedLM(data.rating, data[["x"]], data.user)


def test_nothing_gathers_the_rows(client, ratings):
    model = mr.mixedlm(CROSSED, spread(ratings))
    for solver in ("exact", "statsmodels"):
        with pytest.raises(mr.MixedrecError, match=f'solver="{solver}"'):
            model.fit(solver=solver)
    fit = mr.mixedlm("rating ~ x + (1 | user)", spread(ratings)).fit()
    asks = {
        "resid": lambda: fit.resid,
        "fittedvalues": lambda: fit.fittedvalues,
        "random_effects": lambda: fit.random_effects,
        "exog": lambda: fit.model.exog,
        "predict": fit.predict,
        "get_prediction": lambda: fit.get_prediction(ratings),
        "bootstrap": lambda: fit.bootstrap(),
        "pickled": lambda: pickle.dumps(fit),
    }
    for name, ask in asks.items():
        with pytest.raises(mr.MixedrecError, match=name):
            ask()


@pytest.mark.parametrize("name", ["ols", "compare", "cross_validate", "recommend", "report"])
def test_other_entry_points(ratings, name):
    data = spread(ratings)
    calls = {
        "ols": lambda: mr.ols("rating ~ x", data),
        "compare": lambda: mr.compare(CROSSED, data),
        "cross_validate": lambda: mr.cross_validate(CROSSED, data),
        "recommend": lambda: mr.recommend(mr.moments(CROSSED, ratings).fit(), data),
        "report": lambda: mr.report(CROSSED, data),
    }
    with pytest.raises(mr.MixedrecError, match=f"Dask.*{name}"):
        calls[name]()


def test_a_client_is_needed(ratings):
    with pytest.raises(mr.MixedrecError, match=r"no dask\.distributed Client"):
        mr.moments(CROSSED, spread(ratings))


def test_a_closed_client_is_named(client, ratings):
    model = mr.mixedlm(CROSSED, spread(ratings))
    client.close()
    with pytest.raises(mr.MixedrecError, match="closed"):
        model.fit()


def test_files_that_cannot_be_read(client, tmp_path):
    with pytest.raises(mr.MixedrecError, match="No file matches"):
        read_partitioned(tmp_path / "*.csv")
    (tmp_path / "a.csv").write_text("user,item,rating,x\n1,1,3,0.5\n2,1,4,1.5\n")
    (tmp_path / "b.csv").write_text("user,item,rating,x\n1,2,3,low\n2,2,4,high\n")
    with pytest.raises(mr.MixedrecError, match=r"b\.csv: line 2.*'low' is not a number"):
        mr.moments(f"{CROSSED} + x", read_partitioned(tmp_path / "*.csv"))


def test_others_need_no_dask():
    script = f"""
import sys
import mixedrec as mr
data = mr.simulate()
mr.mixedlm({CROSSED!r}, data).fit().predict(data)
assert not {{"dask", "distributed"}} & set(sys.modules)
sys.modules["dask"] = None
mr.data.read_partitioned("*.csv")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert "pip install 'dask[dataframe,distributed]'" in done.stderr
