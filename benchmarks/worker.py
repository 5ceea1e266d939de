"""Take one measurement in this process: ``python -m benchmarks.worker TOOL TASK WORKLOAD OUTPUT``.

worker.R follows the same rules. OUTPUT is created empty when the clock first starts, and then filled.
"""

import gc
import json
import resource
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from time import perf_counter
from typing import Any

LONG = 3.0  # seconds: a first run this long, set-up included, is the only one
BUDGET = 1.0  # seconds spent on repeats after a warm-up
MOST_RUNS = 30


def best_run(set_up: Callable[[], Callable[[], Any]], output: Path) -> dict[str, Any]:
    def run() -> dict[str, Any]:
        timed = set_up()  # anew each time, so that no run finds what an earlier one cached
        gc.collect()
        output.touch()
        start = perf_counter()
        facts = timed()
        return {"seconds": perf_counter() - start, **(facts or {})}

    start = perf_counter()
    runs = [run()]
    if perf_counter() - start < LONG:
        start = perf_counter()
        runs = [run()]
        while perf_counter() - start < BUDGET and len(runs) < MOST_RUNS:
            runs.append(run())
    return min(runs, key=lambda run: run["seconds"]) | {"runs": len(runs)}


def main(tool: str, task: str, workload: str, output: str) -> None:
    if tool == "released":
        sys.path.insert(0, str(Path(__file__).parent / ".peers" / "released"))
    if tool in ("mixedrec", "released"):
        set_up = getattr(import_module("benchmarks.ours"), task)
    else:
        set_up = getattr(import_module("benchmarks.peers"), f"{tool}_{task}")
    result = best_run(lambda: set_up(workload), Path(output))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    result["peak_gib"] = peak / (2**30 if sys.platform == "darwin" else 2**20)
    Path(output).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
