"""Which slow imports each job pays for. Jobs that may load the same share a process, to save time."""

import subprocess
import sys
from pathlib import Path

import pytest

import mixedrec as mr
from benchmarks.votes import simulate_votes

HEAVY = ("statsmodels", "matplotlib", "numba", "scipy.stats", "scipy.optimize", "scipy.interpolate", "dask")
FORMULA = "rating ~ 1 + (1 | user) + (1 | item)"
RUNNER = f"""
import sys
sys.path.insert(0, {str(Path(mr.__file__).parents[1])!r})
import mixedrec as mr
from mixedrec.cli import main

formula = {FORMULA!r}
for job in sys.argv[1:]:
    exec(job) if job.startswith("mr.") else main(job.split(), standalone_mode=False)
    print("loaded:", *(name for name in {HEAVY} if name in sys.modules))
"""
NOTHING: set[str] = set()
NUMBA = {"numba"}
# A printed summary is a subclass of statsmodels', and so are the results of a Gaussian fit by likelihood.
SUMMARY = {"statsmodels"}
GAUSSIAN = {"statsmodels", "scipy.stats", "scipy.optimize", "scipy.interpolate"}
SESSIONS = {
    "saved models": {
        "--help": NOTHING,
        "mr.read_ratings('r.csv')": NOTHING,
        "mr.recommend(mr.load('reml'), mr.read_ratings('r.csv'))": NOTHING,
        "mr.leaderboard(mr.load('reml'))": NOTHING,
        "predict reml r.csv": NOTHING,
        "predict reml r.csv --fold-in new.csv": NOTHING,
        "predict ols r.csv": NOTHING,
        "intervals reml --new r.csv": NOTHING,
        "rank reml": NOTHING,
        "recommend reml r.csv --for 3": NOTHING,
        "mr.moments(formula, mr.read_ratings('r.csv')).fit()": NOTHING,
        "fit r.csv --method moments --json": NOTHING,
        "evaluate r.csv --folds 2": NOTHING,
        "fit r.csv --method moments": SUMMARY,
        "fit r.csv": GAUSSIAN,
        "rank r.csv": GAUSSIAN,
        "reliability r.csv": GAUSSIAN,
        "raters r.csv": GAUSSIAN,
        "report stars.csv --quick": GAUSSIAN | {"matplotlib"},
    },
    "compiled models": {
        "mr.glmm('rating > 3 ~ (1 | user)', mr.read_ratings('r.csv'), 'binomial').fit()": NUMBA,
        "mr.latent(formula, mr.read_ratings('r.csv'), rank=1).fit()": NUMBA,
        "mr.pairwise(mr.read_ratings('v.csv'), 'left', 'right', 'winner').fit()": NUMBA,
        "rank v.csv": NUMBA,
    },
}


@pytest.mark.parametrize("session", SESSIONS)
def test_jobs_load_only_what_they_need(session, tmp_path):
    data, jobs = mr.simulate(users=30, items=20, ratings=300), SESSIONS[session]
    data.to_csv(tmp_path / "r.csv", index=False)
    data.assign(rating=data.rating.round()).to_csv(tmp_path / "stars.csv", index=False)
    data.head(5).assign(user="new").to_csv(tmp_path / "new.csv", index=False)
    simulate_votes(200, 5, 4, 0.5, 0.4)[0].to_csv(tmp_path / "v.csv", index=False)
    mr.mixedlm(FORMULA, data).fit().save(tmp_path / "reml")
    mr.ols("rating ~ C(user) + C(item)", data).fit().save(tmp_path / "ols")
    done = subprocess.run([sys.executable, "-c", RUNNER, *jobs], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    loaded = [set(line.split()[1:]) for line in done.stdout.splitlines() if line.startswith("loaded:")]
    for (job, allowed), found in zip(jobs.items(), loaded, strict=True):
        assert found <= allowed, job
    assert "numba" in loaded[-1] or "statsmodels" in loaded[-1]
