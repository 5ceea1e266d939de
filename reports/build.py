"""Rebuild the reports and lessons in this folder: ``python reports/build.py``."""

import shutil
from pathlib import Path

from PIL import Image

import mixedrec as mr
from mixedrec.data import EXAMPLES

HERE = Path(__file__).parent
TITLES = {"movielens": "MovieLens film ratings", "insteval": "InstEval: students rate lecturers"}
ORDINAL = "InstEval, as ordered categories"


def save(name: str, document: mr.report.Document) -> str:
    """Write a document, and return its row of the index."""
    figures = HERE / f"{name}_figures"
    shutil.rmtree(figures, ignore_errors=True)
    document.write(HERE / f"{name}.md")
    for path in figures.glob("*.png"):  # A palette makes them small enough for git.
        with Image.open(path) as image:
            small = image.convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
        small.save(path, optimize=True)
    about = (
        " ".join(finding.lead for finding in document.findings)
        if name not in mr.teaching.LESSONS
        else document.subtitle
    )
    return f"| [{document.title}]({name}.md) | {about} |"


def main() -> None:
    reports = [
        save(name, mr.report(None, mr.example(name), title=title, source=EXAMPLES[name].credit))
        for name, title in TITLES.items()
    ]
    stars = mr.report(
        None, mr.example("insteval"), family="ordinal", title=ORDINAL, source=EXAMPLES["insteval"].credit
    )
    reports.append(save("insteval_ordinal", stars))
    lessons = [save(name, lesson()) for name, lesson in mr.teaching.LESSONS.items()]
    parts = [
        "# Reports and lessons",
        "`make reports` makes everything here. For your own data, see [the manual](../docs/reports.md).",
        "\n".join(["| Report | Findings |", "|---|---|", *reports]),
        "\n".join(["| Lesson | Subject |", "|---|---|", *lessons]),
        "## Sources",
        "\n".join(f"- {title}. {EXAMPLES[name].credit}" for name, title in TITLES.items()),
    ]
    (HERE / "README.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
