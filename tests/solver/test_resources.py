"""The caller's limits on threads and memory hold."""

import sys

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import mixedrec as mr
from mixedrec import memory as limits
from mixedrec.solver.parallel import threads


def blas_limits():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.mark.parametrize("order", [(2, 1), (1, 2)])
def test_each_call_obeys_the_limit_in_force_and_restores_it(order):
    for limit in order:
        with threadpool_limits(limit):
            with threads.blas_threads(False):
                assert (threads.cores(), blas_limits()) == (limit, {1})
                with threads.blas_threads(True):
                    assert blas_limits() == {limit}
                assert blas_limits() == {1}
            assert blas_limits() == {limit}


@pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")
@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/slurm/job/step", {"slurm/job/memory.max": 2**31, "slurm/job/step/memory.max": "max"}),
        ("4:cpu,memory:/slurm/job", {"memory/slurm/memory.limit_in_bytes": 2**31}),
        ("0::/", {"memory.max": 2**31}),
    ],
)
def test_a_limit_on_any_enclosing_control_group_counts(line, files, tmp_path, monkeypatch):
    for name, content in {"own": line, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(limits, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(limits, "_CGROUP_ROOT", tmp_path)
    assert limits._cgroup_limits() == [2**31]
    with pytest.raises(mr.MixedrecError, match=r"2\.0 GiB of memory"):
        limits.require_memory(2**31, "This", "")
