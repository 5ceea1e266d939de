"""A table of formatted cells, and its text in each format."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from mixedrec.markup.templating import render

_LINE_CHARACTERS = 104  # What fits across a LaTeX page in a table's type.


@dataclass(frozen=True)
class TextTable:
    """Cells of plain text. ``align`` has an l (text) or r (numbers) per column; ``header`` may be empty.

    ``alerts`` are the numbers of the rows that stand out, and ``rules`` of those with a line above.
    """

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str
    alerts: Sequence[int] = ()
    rules: Sequence[int] = ()
    kind: ClassVar = "table"

    @classmethod
    def of(
        cls, caption: str, columns: Mapping[str, Iterable[Any]], text: int = 1, alerts: Sequence[int] = ()
    ) -> TextTable:
        """Build a table from its columns, of which the first ``text`` are not numbers."""
        rows = [[str(cell) for cell in row] for row in zip(*columns.values(), strict=True)]
        return cls(caption, list(columns), rows, ("l" * text).ljust(len(columns), "r"), alerts)

    def lines(self) -> list[str]:
        """Return the header and the rows, padded for a fixed-width font."""
        rows = [self.header, *self.rows] if self.header else self.rows
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        pads = [f"{'<' if side == 'l' else '>'}{w}" for side, w in zip(self.align, widths, strict=False)]
        return ["  ".join(map(format, row, pads)).rstrip() for row in rows]

    def markup(self, format: str, booktabs: bool = True) -> str:
        """Return "html", "markdown" or "latex", to paste into a document of the user's own."""
        return render("mixedrec.markup", "table", format, table=self, number=None, booktabs=booktabs)

    def latex_columns(self) -> str:
        """Return the column types: natural widths if they fit the page, or else shares of it that wrap."""
        cells = [max((len(row[j]) for row in self.rows), default=0) for j in range(len(self.header))]
        room = _LINE_CHARACTERS - 2.5 * len(cells)
        if sum(max(size, len(name)) for size, name in zip(cells, self.header, strict=True)) <= room:
            return self.align
        words = [min(max(map(len, name.split()), default=1), 24) for name in self.header]
        sizes = [max(min(size, 48), word) + 2 for size, word in zip(cells, words, strict=True)]
        while sum(sizes) > room and max(sizes) > 16:
            sizes[sizes.index(max(sizes))] -= 1
        return "".join(
            rf">{{\ragged{'right' if side == 'l' else 'left'}\arraybackslash}}"
            rf"p{{\dimexpr{0.999 * size / sum(sizes):.4f}\linewidth-2\tabcolsep}}"
            for size, side in zip(sizes, self.align, strict=True)
        )
