"""The kinds of target, and how each turns measurements into a row of the table.

A peer that ran out of time gives a lower bound, which can meet a target but cannot miss one.
"""

from dataclasses import dataclass
from statistics import geometric_mean
from typing import Any, NamedTuple

from benchmarks.measure import Job

Measured = dict[str, dict[str, Any]]  # by Job.key

NAMES = {
    ("gpboost", "ml"): "GPBoost",
    ("gpboost", "generalized"): "GPBoost",
    ("lme4", "generalized"): "glmer",
    ("ordinal", "generalized"): "clmm",
    ("released", "summary"): "mixedrec 0.1.0",
    ("released", "fit"): "the fit of mixedrec 0.1.0",
    ("myfm", "taste"): "myFM",
    ("surprise", "taste"): "SVD++",
    ("pandas", "means"): "pandas group-by",
    ("surprise", "baseline"): "BaselineOnly",
    ("surprise", "svd"): "SVD",
}


class Row(NamedTuple):
    work: str
    ours: str = ""
    against: str = ""
    ratio: str = ""
    target: str = ""
    verdict: str = "not measured"
    llf_gap: str = ""


def _figure(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"


def _time(result: dict[str, Any]) -> str:
    if "seconds" not in result:
        return "failed" if result else "not run"
    seconds = result["seconds"]
    text = f"{_figure(seconds * 1000)} ms" if seconds < 0.1 else f"{_figure(seconds)} s"
    return f"> {text}" if result.get("timed_out") else text


def _verdict(met: bool, lower_bound: bool = False) -> str:
    return "met" if met else "undecided" if lower_bound else "missed"


def name_of(job: Job) -> str:
    return NAMES.get((job.tool, job.task), job.tool)


@dataclass(frozen=True)
class Speed:
    """Our job is `faster` times as fast as the fastest of `against`, or takes `within` times its time.

    With neither, the ratio is only reported. `size` is how many times larger our job is, and
    `same_fit` is the job of ours whose log-likelihood the others should reproduce.
    """

    work: str
    ours: Job
    against: tuple[Job, ...]
    faster: float | None = None
    within: float | None = None
    label: str | None = None
    size: float = 1
    same_fit: Job | None = None

    @property
    def jobs(self) -> tuple[Job, ...]:
        return (self.ours, *self.against, *filter(None, [self.same_fit]))

    def speedup(self, measured: Measured) -> tuple[float, bool] | None:
        """Their time over ours, and whether that is only a lower bound."""
        ours, *others = (measured.get(job.key, {}) for job in (self.ours, *self.against))
        if ours.get("timed_out") or not all("seconds" in result for result in (ours, *others)):
            return None
        fastest = min(others, key=lambda result: result["seconds"])
        return self.size * fastest["seconds"] / ours["seconds"], "timed_out" in fastest

    def _llf_gaps(self, measured: Measured) -> str:
        ours = measured.get(self.same_fit.key, {}) if self.same_fit else {}
        others = (measured.get(job.key, {}) for job in self.against)
        gaps = [ours["llf"] - other["llf"] for other in others if "llf" in ours and "llf" in other]
        error = f" (± {ours['llf_se']:.2g})" if gaps and ours.get("llf_se") else ""
        return ", ".join(f"{gap:+.2g}" for gap in gaps) + error

    def row(self, measured: Measured) -> Row:
        against = (f"{self.label or name_of(job)} {_time(measured.get(job.key, {}))}" for job in self.against)
        target = f"≥ {self.faster:g}x as fast" if self.faster else ""
        target = f"≤ {self.within:g}x the time" if self.within else target
        row = Row(self.work, _time(measured.get(self.ours.key, {})), ", ".join(against), target=target)
        if (found := self.speedup(measured)) is None:
            return row
        speedup, bound = found
        if self.within:
            ratio, needed = f"{'< ' * bound}{_figure(1 / speedup)}x the time", 1 / self.within
        else:
            ratio, needed = f"{'> ' * bound}{_figure(speedup)}x as fast", self.faster
        verdict = _verdict(speedup >= needed, bound) if needed else ""
        return row._replace(ratio=ratio, verdict=verdict, llf_gap=self._llf_gaps(measured))


@dataclass(frozen=True)
class MeanSpeed:
    """The geometric mean of several speed-ups is at least `faster`."""

    work: str
    parts: tuple[Speed, ...]
    faster: float
    jobs = ()

    def row(self, measured: Measured) -> Row:
        row = Row(self.work, target=f"≥ {self.faster:g}x as fast")
        found = [speedup for part in self.parts if (speedup := part.speedup(measured))]
        if len(found) < len(self.parts):
            return row
        mean, bound = geometric_mean(speedup for speedup, _ in found), any(bound for _, bound in found)
        ratio = f"{'> ' * bound}{_figure(mean)}x as fast"
        return row._replace(ratio=ratio, verdict=_verdict(mean >= self.faster, bound))


@dataclass(frozen=True)
class Limit:
    """A figure that one of our jobs records lies below `high`, and above `low`."""

    work: str
    ours: Job
    figure: str
    high: float | None
    low: float = 0
    unit: str = ""

    @property
    def jobs(self) -> tuple[Job, ...]:
        return (self.ours,)

    def row(self, measured: Measured) -> Row:
        bounds = f"{self.low:g} to {self.high:g}" if self.low else f"< {self.high} {self.unit}"
        row = Row(self.work, target=bounds.strip() if self.high else "")
        if (value := measured.get(self.ours.key, {}).get(self.figure)) is None:
            return row
        verdict = _verdict(self.low <= value <= self.high) if self.high else ""
        return row._replace(ours=f"{_figure(value)} {self.unit}".strip(), verdict=verdict)


@dataclass(frozen=True)
class Accuracy:
    """Our held-out RMSE beside a peer's; below it, if `required`."""

    work: str
    ours: Job
    peer: Job
    required: bool

    @property
    def jobs(self) -> tuple[Job, ...]:
        return (self.ours, self.peer)

    def row(self, measured: Measured) -> Row:
        target = "lower" if self.required else ""
        ours, theirs = (measured.get(job.key, {}).get("rmse") for job in self.jobs)
        if ours is None or theirs is None:
            return Row(self.work, target=target)
        verdict = _verdict(ours < theirs) if self.required else ""
        against = f"{name_of(self.peer)} {theirs:.4f}"
        return Row(self.work, f"{ours:.4f}", against, f"{ours / theirs:.4f}", target, verdict)


Target = Speed | MeanSpeed | Limit | Accuracy
