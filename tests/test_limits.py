"""Requests that cannot fit are refused with their size and the way out, under a real memory cap."""

import subprocess
import sys

import pytest

SCRIPT = """
import resource
import numpy as np, pandas as pd, psutil
import mixedrec as mr

rng = np.random.default_rng(0)
n = 700_000
data = pd.DataFrame({"user": rng.integers(40_000, size=n), "item": rng.integers(15_000, size=n)})
data["y"] = rng.normal(size=n) + rng.normal(size=40_000)[data.user] + rng.normal(size=15_000)[data.item]
F = "y ~ 1 + (1 | user) + (1 | item)"
mr.mixedlm(F, data[:400_000]).fit()
cap = psutil.Process().memory_info().vms + 2**30
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for request in (
    lambda: mr.mixedlm("y ~ C(item) + (1 | user)", data),
    lambda: mr.mixedlm("y ~ 1 + (C(item) | user)", data),
    lambda: mr.mixedlm(F, data).fit(solver="exact"),
    lambda: mr.mixedlm(F, data).fit(solver="statsmodels"),
    lambda: mr.mixedlm(F, data).fit().random_effects_cov,
    lambda: mr.mixedlm(F, data).exog_vc.mats,
):
    try:
        request()
    except mr.MixedrecError as error:
        print(error)
print(mr.mixedlm(F, data).fit().solver)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="address-space caps are only enforced on Linux")
def test_refusals_under_a_cap_of_one_more_gibibyte():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=300)
    *refusals, solver = done.stdout.splitlines()
    ways_out = [
        "random term",
        "after the bar",
        '"iterative"',
        "default solver",
        "effects()",
        "default solver",
    ]
    assert len(refusals) == len(ways_out), done.stdout + done.stderr
    for refusal, way_out in zip(refusals, ways_out, strict=True):
        assert "GiB" in refusal and way_out in refusal
    assert solver == "iterative"
