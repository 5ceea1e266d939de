"""What a report says, apart from how it is written. Every string is plain text, never markup."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from mixedrec.markup import TextTable
from mixedrec.report import writers


@dataclass(frozen=True)
class Paragraph:
    """``lead`` opens it in bold. An ``alert`` stands out from the page."""

    text: str
    lead: str = ""
    alert: bool = False
    kind: ClassVar = "paragraph"


@dataclass(frozen=True)
class Chart:
    """``draw`` returns a matplotlib figure. ``name`` is its file's stem, and ``alt`` describes it."""

    name: str
    alt: str
    draw: Callable[[], Any]


@dataclass(frozen=True)
class Figure:
    """Charts under one caption: side by side where there is room."""

    caption: str
    charts: Sequence[Chart]
    kind: ClassVar = "figure"


@dataclass(frozen=True)
class Code:
    """Python, and what it prints. Either may be empty."""

    source: str
    output: str = ""
    kind: ClassVar = "code"


Block = Paragraph | TextTable | Figure | Code


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True, repr=False)
class Document:
    """A report or a lesson. A notebook shows it, and `write` saves it.

    Attributes
    ----------
    findings : sequence of Paragraph
        The opening sentences. Printing the document gives these.
    results : dict
        The fits and tables that it was written from, by name.
    failed_checks : sequence of str
        The names of the cross-checks that failed.
    """

    title: str
    subtitle: str
    findings: Sequence[Paragraph]
    sections: Sequence[Section]
    results: dict[str, Any] = field(default_factory=dict)
    failed_checks: Sequence[str] = ()

    @property
    def blocks(self) -> list[Block]:
        return [block for section in self.sections for block in section.blocks]

    @property
    def charts(self) -> list[Chart]:
        return [chart for block in self.blocks if isinstance(block, Figure) for chart in block.charts]

    def write(self, path: str | os.PathLike[str]) -> Path:
        """Write ``.html`` (self-contained), ``.md`` or ``.tex`` (figures in a folder beside the file)."""
        return writers.write(self, path)

    def to_html(self) -> str:
        """Return the self-contained page."""
        return writers.html_page(self)

    def _repr_html_(self) -> str:
        return writers.html_page(self, whole=False)

    def __repr__(self) -> str:
        return "\n".join([self.title, *(f"- {p.lead} {p.text}" for p in self.findings)])
