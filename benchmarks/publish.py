"""Rewrite the tables in docs/benchmarks.md, and docs/img/scaling.png, from benchmarks/results.json."""

import json
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.measure import FOLDER
from benchmarks.run import markdown_table, read_results
from benchmarks.suites import SUITES
from benchmarks.workloads import SHAPES
from mixedrec.data import atomic_path

DOCS = FOLDER.parent / "docs"
START, END = "<!-- results:start -->", "<!-- results:end -->"
# Job prefix: label, Okabe-Ito colour, marker.
CURVES = {
    "lme4/fit": ("lme4", "#D55E00", "s"),
    "gpboost/ml": ("GPBoost", "#E69F00", "D"),
    "mixedrec/exact": ("mixedrec, exact", "#56B4E9", "v"),
    "mixedrec/fit": ("mixedrec", "#0072B2", "o"),
}


def _machines(results: dict[str, Any]) -> list[str]:
    suites = defaultdict(list)
    for name, entry in results.items():
        suites[json.dumps(entry["machine"])].append(name)
    paragraphs = []
    for text, names in suites.items():
        machine = json.loads(text)
        versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
        limits = "".join(f", {name}={value}" for name, value in machine["thread_limits"].items())
        which = f" (suites {', '.join(names)})" if len(suites) > 1 else ""
        paragraphs.append(
            f"Measured on {machine['date']}{which}: {machine['processor']}, {machine['cores']} cores, "
            f"{machine['memory_gib']} GiB, {machine['system']}{limits}. Versions: {versions}."
        )
    return paragraphs


def results_markdown(results: dict[str, Any]) -> str:
    tables, verdicts = [], Counter[str]()
    for name, suite in SUITES.items():
        rows = suite.rows(results.get(name, {}).get("measurements", {}))
        verdicts.update(row.verdict for row in rows if row.target)
        tables += [
            f"### {suite.title} (`{name}`)",
            markdown_table(rows) if name in results else "Not measured.",
        ]
    tally = "Targets: " + ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()) + "."
    figure = "![Seconds to fit against the number of ratings](img/scaling.png)"
    return "\n\n".join([*_machines(results), tally, figure, *tables])


def scaling_figure(results: dict[str, Any]) -> Figure:
    measured = {key: value for entry in results.values() for key, value in entry["measurements"].items()}
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    ax = figure.subplots()
    for prefix, (label, colour, marker) in CURVES.items():
        found = {SHAPES[shape][0]: measured.get(f"{prefix}/{shape}", {}) for shape in SHAPES}
        seconds = {rows: result["seconds"] for rows, result in found.items() if "seconds" in result}
        if seconds:
            ax.plot(list(seconds), list(seconds.values()), color=colour, marker=marker, label=label)
        for rows in seconds:
            if found[rows].get("timed_out"):
                ax.annotate("stopped unfinished", (rows, seconds[rows]), (8, -3), textcoords="offset points")
    ax.set(
        xscale="log", yscale="log", xlabel="Ratings (synthetic)", ylabel="Seconds from DataFrame to results"
    )
    ax.set_xticks([rows for rows, _, _ in SHAPES.values()], list(SHAPES))
    ax.yaxis.set_major_formatter("{x:g}")
    ax.spines[["top", "right"]].set_visible(False)
    ax.minorticks_off()
    ax.grid(alpha=0.25)
    ax.legend(frameon=False)
    return figure


def publish(results: dict[str, Any], docs: Path = DOCS) -> None:
    page = docs / "benchmarks.md"
    text = page.read_text(encoding="utf-8")
    head, tail = text[: text.index(START)], text[text.index(END) :]
    with atomic_path(page) as path:
        path.write_text(f"{head}{START}\n\n{results_markdown(results)}\n\n{tail}", encoding="utf-8")
    (docs / "img").mkdir(exist_ok=True)
    with atomic_path(docs / "img" / "scaling.png") as path:
        scaling_figure(results).savefig(path, format="png", dpi=130)


if __name__ == "__main__":
    if not (stored := read_results()):
        raise SystemExit("There are no results yet. Run: python -m benchmarks.run")
    publish(stored)
