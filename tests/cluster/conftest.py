import numpy as np
import pytest

import mixedrec as mr

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="package")
def workers():
    """Two worker processes on loopback. A worker that is stopped is replaced by its nanny."""
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


@pytest.fixture
def client(workers):
    with distributed.Client(workers) as client:
        client.wait_for_workers(2, timeout=60)
        yield client


@pytest.fixture
def ratings():
    frame = mr.simulate(users=150, items=40, ratings=3000, seed=3).astype({"user": int, "item": int})
    rng, n = np.random.default_rng(0), len(frame)
    frame["x"], frame["w"] = rng.normal(size=n), rng.uniform(0.5, 2, n)
    frame["day"], frame["genre"] = rng.integers(12, size=n), rng.choice(["drama", "comedy", "war"], n)
    slopes = rng.normal(0.3, 0.4, frame.user.max() + 1)
    frame["rating"] += slopes[frame.user] * frame.x + rng.normal(0, 0.3, 12)[frame.day]
    return frame
