"""The benchmark's verdicts follow from its measurements. Nothing is timed here."""

import pytest

from benchmarks import publish
from benchmarks.measure import Job
from benchmarks.suites import SUITES
from benchmarks.targets import Limit, MeanSpeed, Speed

OURS, LME4, MIXEDLM = (Job(tool, "fit", "star") for tool in ("mixedrec", "lme4", "mixedlm"))


@pytest.mark.parametrize(
    ("peer", "ratio", "verdict"),
    [
        ({"seconds": 3}, "3x as fast", "met"),
        ({"seconds": 1.5}, "1.5x as fast", "missed"),
        ({"seconds": 3, "timed_out": True}, "> 3x as fast", "met"),
        ({"seconds": 1.5, "timed_out": True}, "> 1.5x as fast", "undecided"),
        ({"failed": True}, "", "not measured"),
    ],
)
def test_the_faster_peer_sets_the_ratio(peer, ratio, verdict):
    target = Speed("work", OURS, (LME4, MIXEDLM), faster=2)
    measured = {OURS.key: {"seconds": 1}, LME4.key: {"seconds": 10}, MIXEDLM.key: peer}
    for row in (target.row(measured), MeanSpeed("mean", (target, target), 2).row(measured)):
        assert (row.ratio, row.verdict) == (ratio, verdict)


@pytest.mark.parametrize(("seconds", "verdict"), [(19, "met"), (21, "missed")])
def test_time_per_row(seconds, verdict):
    target = Speed("work", OURS, (LME4,), within=2, size=10)
    assert target.row({OURS.key: {"seconds": seconds}, LME4.key: {"seconds": 1}}).verdict == verdict


def test_our_own_time_out_meets_nothing():
    measured = {OURS.key: {"seconds": 1, "timed_out": True}, LME4.key: {"seconds": 100}}
    assert Speed("work", OURS, (LME4,), faster=2).row(measured).verdict == "not measured"


@pytest.mark.parametrize(("value", "verdict"), [(0.9, "missed"), (0.95, "met"), (0.99, "missed")])
def test_limit(value, verdict):
    assert (
        Limit("work", OURS, "coverage", 0.98, low=0.93).row({OURS.key: {"coverage": value}}).verdict
        == verdict
    )


def test_publishing_replaces_only_the_marked_part(tmp_path):
    machine = dict.fromkeys(["date", "processor", "cores", "memory_gib", "system"], "?")
    machine |= {"versions": {}, "thread_limits": {}}
    measurements = {job.key: {"seconds": 30 if job.is_peer else 1} for job in SUITES["1m"].jobs}
    page = tmp_path / "benchmarks.md"
    page.write_text(f"before\n{publish.START}\nstale\n{publish.END}\nafter\n")
    publish.publish({"1m": {"machine": machine, "measurements": measurements}}, tmp_path)
    text = page.read_text(encoding="utf-8")
    assert text.startswith("before\n") and text.endswith("after\n") and "stale" not in text
    assert "| synthetic 1m: exact fit | 1 s | lme4 30 s | 30x as fast | ≥ 40x as fast | missed |" in text
    assert (tmp_path / "img" / "scaling.png").read_bytes().startswith(b"\x89PNG")
