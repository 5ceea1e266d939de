"""Time mixedrec beside its peers, and merge each finished suite into benchmarks/results.json."""

import argparse
import json
from typing import Any

from benchmarks.measure import FOLDER, describe_machine, measure, prepare
from benchmarks.suites import SUITES
from benchmarks.targets import Measured, Row
from mixedrec.data import atomic_path

RESULTS = FOLDER / "results.json"
OUR_TIMEOUT = 900
HEADINGS = Row("Work", "mixedrec", "Against", "Ratio", "Target", "Result", "Log-likelihood, ours - theirs")


def read_results() -> dict[str, Any]:
    """``{suite: {"machine": ..., "measurements": ...}}``, as last stored."""
    return json.loads(RESULTS.read_text()) if RESULTS.exists() else {}


def markdown_table(rows: list[Row]) -> str:
    used = [index for index in range(len(HEADINGS)) if any(row[index] for row in rows)]
    lines = [HEADINGS, ["---"] * len(HEADINGS), *rows]
    return "\n".join("| " + " | ".join(line[index] for index in used) + " |" for line in lines)


def run(names: list[str], ours_only: bool, timeout: float | None) -> None:
    measured: Measured = {}  # a job that two suites share runs once
    machine = None if ours_only else describe_machine()
    for name in names:
        suite, results = SUITES[name], read_results()
        for job in suite.jobs:
            if job.key in measured:
                continue
            if ours_only and job.is_peer:
                measured[job.key] = results.get(name, {}).get("measurements", {}).get(job.key, {})
            else:
                measured[job.key] = measure(job, (timeout or suite.patience) if job.is_peer else OUR_TIMEOUT)
                print(job.key, json.dumps(measured[job.key]), flush=True)
        print(f"\n{suite.title}\n{markdown_table(suite.rows(measured))}\n", flush=True)
        if not ours_only:
            entry = {"machine": machine, "measurements": {job.key: measured[job.key] for job in suite.jobs}}
            with atomic_path(RESULTS) as path:
                path.write_text(json.dumps(read_results() | {name: entry}, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SUITES, default=list(SUITES), help="suites, in order")
    parser.add_argument("--ours-only", action="store_true", help="use the stored peer times; write nothing")
    parser.add_argument(
        "--timeout", type=float, help="seconds before a peer is stopped; each suite has a default"
    )
    parser.add_argument("--prepare", action="store_true", help="only make and cache the data")
    args = parser.parse_args()
    if args.prepare:
        for name in args.only:
            for job in SUITES[name].jobs:
                prepare(job)
    else:
        run(args.only, args.ours_only, args.timeout)


if __name__ == "__main__":
    main()
