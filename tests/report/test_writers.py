import shutil
import subprocess
from functools import partial
from html.parser import HTMLParser

import matplotlib
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import mixedrec as mr
from mixedrec import text as escape
from mixedrec.markup import TextTable
from mixedrec.report import words
from mixedrec.report.content import Chart, Code, Figure, Paragraph, Section
from mixedrec.report.writers import Document

AWKWARD = [
    "<b>bold</b> & <i>co</i>",
    r"$\frac{a$ 100% #1 a_b ~^ \end{document}",
    "[link](page.html) *star* `tick` | pipe ```",
    "七人の侍 Брат Αθήνα Amélie Łódź 🎬 \ue000",
    '1. two\nlines -- "quoted" it\'s {{ x }}',
    "x" * 90,
]
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts.append(data)


def document(texts):
    values = pd.DataFrame({texts[1]: 1.0, texts[0]: 2.0}, index=texts)
    chart = partial(mr.plots.dot_chart, values, title=texts[1], xlabel=texts[3])
    blocks = [
        *(Paragraph(text, text) for text in texts),
        *(Code(text, text) for text in texts),
        TextTable(texts[1], texts[:2], [[text, text] for text in texts], "lr", alerts=[1]),
        Figure(texts[2], [Chart("chart", texts[4], chart)]),
    ]
    return Document(texts[0], texts[1], [Paragraph(texts[2], "Lead.")], [Section(texts[3], blocks)])


@pytest.mark.parametrize("suffix", ["html", "md"])
def test_text_stays_text(tmp_path, suffix):
    def page(texts):
        text = document(texts).write(tmp_path / f"r.{suffix}").read_text("utf-8")
        return Page(MARKDOWN.render(text) if suffix == "md" else text)

    awkward = page(AWKWARD)
    assert awkward.tags == page(list("abcdef")).tags
    assert {AWKWARD[0], AWKWARD[1], AWKWARD[2]} <= set(awkward.texts)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text("ab1 .)-+=*_`[]()<>|#~$&;:!\\\n", min_size=1))
def test_markdown_reads_back_as_the_same_text(text):
    page = Page(MARKDOWN.render(escape.markdown(text)))
    assert set(page.tags) <= {"p"}
    assert "".join(page.texts).strip() == text.replace("\n", " ").strip()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_any_text(tmp_path):
    letters = " ".join(map(chr, range(0x21, 0x250)))
    path = document([*AWKWARD, letters]).write(tmp_path / "my 100% report.tex")
    shutil.copy(path, tmp_path / "main.tex")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "main.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stdout[-1500:]
    assert "Brat" in path.read_text("utf-8")


@pytest.mark.parametrize("suffix", ["html", "md", "tex"])
def test_same_bytes_whatever_the_matplotlib_settings(tmp_path, suffix):
    def files(name):
        (folder := tmp_path / name).mkdir()
        document(AWKWARD).write(folder / f"r.{suffix}")
        return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}

    first = files("a")
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black"}):
        assert files("b") == first
        assert matplotlib.rcParams["axes.facecolor"] == "black"
    assert len(first) == (1 if suffix == "html" else 2)


def test_a_failed_figure_leaves_the_old_file(tmp_path):
    (path := tmp_path / "r.md").write_text("old")
    broken = Document("t", "s", [], [Section("s", [Figure("c", [Chart("p", "a", lambda: 1 / 0)])])])
    with pytest.raises(ZeroDivisionError):
        broken.write(path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_numbers():
    assert [words.number(x) for x in (0.99996, 12345.6, 1.234e-7, 0)] == ["1.00", "12,346", "1.23e-07", "0"]
    assert words.numbers([1.5, -0.0001, float("nan")]) == ["1.50", "0.00", words.MISSING]
