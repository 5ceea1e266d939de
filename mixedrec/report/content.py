"""What a report says, apart from how it is written. Every string is plain text, never markup."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from mixedrec.markup import TextTable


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
class Content:
    """All that a `Document` holds.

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
