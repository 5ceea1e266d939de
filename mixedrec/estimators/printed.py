"""A summary as text, HTML and LaTeX."""

import html
import textwrap
from collections.abc import Iterator

from statsmodels.iolib import summary2

from mixedrec import text as escape
from mixedrec.markup import TextTable

_LEAST_WIDTH = 64


class Summary(summary2.Summary):
    """statsmodels' summary, whose HTML and LaTeX keep names and notes as plain text."""

    def __repr__(self) -> str:
        return self.as_text()

    def _text_tables(self) -> Iterator[TextTable]:
        for table, style in zip(self.tables, self.settings, strict=True):
            rows = [["", *table.columns]]
            rows += [[name, *row] for name, row in zip(table.index, table.to_numpy(), strict=True)]
            header, *cells = (list(map(str, row[not style["index"] :])) for row in rows)
            align = "l" * style["index"] + style["align"] * table.shape[1]
            yield TextTable("", header if style["header"] else [], cells, align)

    def as_text(self) -> str:
        blocks = [table.lines() for table in self._text_tables()]
        width = max(_LEAST_WIDTH, *(len(line) for block in blocks for line in block))
        body = f"\n{'-' * width}\n".join("\n".join(block) for block in blocks)
        notes = [textwrap.fill(text, width) for text in self.extra_txt]
        return "\n".join([(self.title or "").center(width).rstrip(), "=" * width, body, "=" * width, *notes])

    def as_html(self) -> str:
        parts = [f"<p><strong>{html.escape(self.title or '')}</strong></p>"]
        parts += [table.markup("html") for table in self._text_tables()]
        return "\n".join(parts + [f"<p>{html.escape(text)}</p>" for text in self.extra_txt])

    def as_latex(self, label: str = "") -> str:
        lines = [r"\begin{table}", r"\centering", rf"\caption{{{escape.latex(self.title or '')}}}"]
        lines += [rf"\label{{{label}}}"] * bool(label)
        lines += [table.markup("latex", booktabs=False) + r"\par\medskip" for table in self._text_tables()]
        return "\n".join([*lines, *(escape.latex(text) + r"\par" for text in self.extra_txt), r"\end{table}"])
