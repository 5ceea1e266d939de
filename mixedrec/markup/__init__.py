"""Tables and templates in plain text, HTML, Markdown and LaTeX, for summaries and reports alike."""

from mixedrec.markup.tables import TextTable
from mixedrec.markup.templating import render

__all__ = ["TextTable", "render"]
