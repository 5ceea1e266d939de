"""Run one job in a fresh process, and describe the machine that it ran on."""

import contextlib
import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.workloads import CACHE, WORKLOADS

FOLDER = Path(__file__).parent
PEERS = FOLDER / ".peers"
R_TOOLS = ("lme4", "lmerTest", "glmmTMB", "ordinal")


class Job(NamedTuple):
    tool: str
    task: str
    workload: str

    @property
    def key(self) -> str:
        return "/".join(self)

    @property
    def file(self) -> str:
        return self.workload + (".csv" if self.tool in R_TOOLS or self.task.endswith("csv") else ".parquet")

    @property
    def is_peer(self) -> bool:
        return self.tool != "mixedrec"


def rscript() -> str:
    installed = PEERS / "r" / "bin" / "Rscript"
    return os.environ.get("RSCRIPT") or (str(installed) if installed.exists() else "Rscript")


def prepare(job: Job) -> None:
    """Make the job's data, in a process of its own: a child's peak memory starts from its parent's."""
    if not (CACHE / job.file).exists():
        subprocess.run(
            [sys.executable, "-m", "benchmarks.workloads", job.file], cwd=FOLDER.parent, check=True
        )


def _command(job: Job) -> list[str]:
    if job.tool not in R_TOOLS:
        return [sys.executable, "-m", "benchmarks.worker", *job]
    data, workload = str(CACHE / job.file), WORKLOADS[job.workload]
    return [rscript(), str(FOLDER / "worker.R"), job.tool, job.task, data, workload.formula, workload.family]


def measure(job: Job, timeout: float) -> dict[str, Any]:
    """Return the worker's figures; or ``timed_out``, with `timeout` as the seconds; or ``failed``."""
    prepare(job)
    environment = dict(os.environ)
    if job.is_peer and job.tool not in ("pandas", "released") and (PEERS / "python").exists():
        environment["PYTHONPATH"] = str(PEERS / "python")
    with tempfile.TemporaryDirectory() as folder, open(Path(folder, "log"), "w+") as log:
        output = Path(folder, "result.json")
        try:
            process = subprocess.Popen(
                [*_command(job), str(output)],
                cwd=FOLDER.parent,
                env=environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        except FileNotFoundError as error:
            print(f"{error}. Run benchmarks/install_peers.sh, or set RSCRIPT.", file=sys.stderr)
            return {"failed": True}
        try:
            while process.poll() is None and not output.exists():  # loading is not on the clock
                time.sleep(0.05)
            process.wait(timeout)
        except subprocess.TimeoutExpired:
            return {"seconds": timeout, "timed_out": True}
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # the worker's own group, which holds Dask's workers
            process.wait()
        if process.returncode == 0:
            return json.loads(output.read_text())
        log.seek(0)
        print(log.read()[-2000:], file=sys.stderr)
        return {"failed": True}


def _versions() -> dict[str, str]:
    versions = {"Python": platform.python_version()}
    for name in ("mixedrec", "numpy", "scipy", "pandas", "numba", "dask"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    for name in ("gpboost", "mixedlm", "glmm", "scikit-surprise", "myfm", "cmfrec", "choix", "evalica"):
        if found := next(
            iter(metadata.distributions(name=name, path=[str(PEERS / "python"), *sys.path])), None
        ):
            versions[name] = found.version
    script = f"cat(format(getRversion()), sapply(c{R_TOOLS}, function(name) format(packageVersion(name))))"
    with contextlib.suppress(FileNotFoundError, subprocess.CalledProcessError):
        printed = subprocess.check_output([rscript(), "-e", script], text=True)
        versions |= zip(("R", *R_TOOLS), printed.split(), strict=True)
    return versions


def describe_machine() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return {
        "date": datetime.now(UTC).date().isoformat(),
        "processor": next(names, platform.machine()),
        "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "memory_gib": round(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30),
        "system": platform.system(),
        "thread_limits": {name: value for name, value in os.environ.items() if name.endswith("_NUM_THREADS")},
        "versions": _versions(),
    }
