import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import mixedrec as mr
from mixedrec.formula import build_design
from mixedrec.formula.designs.partitioned import build_partitioned


@pytest.mark.parametrize(
    ("left", "response", "weights"),
    [
        ("word", "binomial", None),
        ("cbind(s, n - s)", "binomial", None),
        ("share", "binomial", "n"),
        ("grade", "ordinal", None),
    ],
)
def test_partitions_agree_on_the_response(client, left, response, weights):
    i = np.arange(600)
    data = pd.DataFrame({"g": i % 5, "n": i % 4, "s": i % 4 // 2, "days": 1.0 + i})
    data["share"], data["word"] = data.s / data.n, np.where(i == 301, "correct", "wrong")
    data["grade"] = pd.Categorical(data.word, ["wrong", "never", "correct"], ordered=True)
    formula = f"{left} ~ offset(log(days)) + (1 | g)"
    want = build_design(formula, data, response=response, weights=weights)
    design, rows = build_partitioned(formula, dd.from_pandas(data, 3), response=response, weights=weights)
    assert design.spec.response_coding == want.spec.response_coding
    parts = client.gather(rows.futures)
    for name in ("y", "offset", "trials")[: 2 if want.rows.trials is None else 3]:
        np.testing.assert_array_equal(
            np.concatenate([getattr(p, name) for p in parts]), getattr(want.rows, name)
        )


def test_shared_factors_are_refused(client, ratings):
    with pytest.raises(mr.MixedrecError, match=r"mm\(user, item\) .* Dask"):
        mr.mixedlm("rating ~ (1 | mm(user, item))", dd.from_pandas(ratings, 2))
