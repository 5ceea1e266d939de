"""statsmodels' summaries, changed so that names and notes stay plain text in HTML and LaTeX."""

from __future__ import annotations

import html
from typing import Any

from statsmodels.iolib import summary, summary2
from statsmodels.iolib.table import SimpleTable

from mixedrec import text as escape
from mixedrec.estimators.printed import Summary as MixedSummary
from mixedrec.markup import TextTable


class _EscapedTable(SimpleTable):
    def _text_table(self) -> TextTable:
        rows = [[str(cell.data).strip() for cell in row] for row in self]
        if self[0][-1].datatype == "header":
            return TextTable("", rows[0], rows[1:], "l".ljust(len(rows[0]), "r"))
        return TextTable("", [], rows, "lr" * (len(rows[0]) // 2))

    def as_html(self, **style: Any) -> str:
        return self._text_table().markup("html")

    def as_latex_tabular(self, center: bool = True, **style: Any) -> str:
        table = self._text_table().markup("latex", booktabs=False)
        return f"\\begin{{center}}\n{table}\n\\end{{center}}" if center else table


class Summary(summary.Summary):
    """The summary of least squares. Call `escape_tables` once its tables are in."""

    def escape_tables(self) -> None:
        for table in self.tables:
            table.__class__ = _EscapedTable

    def as_html(self) -> str:
        parts = [f"<p><strong>{html.escape(self.tables[0].title)}</strong></p>"]
        parts += [table.as_html() for table in self.tables]
        return "\n".join(parts + [f"<p>{html.escape(note)}</p>" for note in self._notes()])

    def as_latex(self) -> str:
        parts = [rf"\centerline{{\textbf{{{escape.latex(self.tables[0].title)}}}}}"]
        parts += [table.as_latex_tabular() for table in self.tables]
        return "\n".join([*parts, *map(escape.latex, self._notes())])

    def _notes(self) -> list[str]:
        return [self.extra_txt.replace("\n", " ")] if self.extra_txt else []


class _EscapedSummary2(summary2.Summary):
    def _formatted(self) -> MixedSummary:
        own = MixedSummary()
        own.__dict__.update(vars(self), tables=[])
        for table, style in zip(self.tables, self.settings, strict=True):
            form = style["float_format"]
            own.tables.append(
                table.map(lambda cell, form=form: form % cell if isinstance(cell, float) else cell)
            )
        return own

    def as_html(self) -> str:
        return self._formatted().as_html()

    def as_latex(self, label: str = "") -> str:
        return self._formatted().as_latex(label)


def escaped_summary2(stock: summary2.Summary) -> summary2.Summary:
    own = _EscapedSummary2()
    own.__dict__.update(vars(stock))
    return own
