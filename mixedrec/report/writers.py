"""A document to files, through the templates."""

from __future__ import annotations

import base64
import os
import re
import zlib
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from mixedrec.data import escape
from mixedrec.data.output import atomic_path
from mixedrec.errors import MixedrecError

if TYPE_CHECKING:
    from mixedrec.report.content import Document, Table

_FORMATS = {".html": "html", ".htm": "html", ".md": "markdown", ".markdown": "markdown", ".tex": "latex"}
_SUFFIXES = {"html": "html", "markdown": "md", "latex": "tex"}
_IMAGES = {"markdown": "png", "latex": "pdf"}
_LINE_CHARACTERS = 104  # What fits across a LaTeX page in a table's type.


def check_path(path: str | os.PathLike[str]) -> str:
    """Return the format that `path` asks for, or raise MixedrecError if a document cannot go there."""
    target = Path(path).expanduser()
    format = _FORMATS.get(target.suffix.lower())
    if target.is_dir() or os.fspath(path).endswith(os.sep):
        raise MixedrecError(f"Cannot write {path}: it is a folder. Give a file name, such as report.html.")
    if format is None:
        raise MixedrecError(f"Cannot tell which format {path} should have. End it in .html, .md or .tex.")
    if not target.parent.is_dir():
        raise MixedrecError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    folder = _figure_folder(target)
    if format in _IMAGES and folder.exists() and not folder.is_dir():
        raise MixedrecError(f"Cannot write {path}: its figures go in a folder {folder}, but that is a file.")
    for place in (target.parent, target):
        if place.exists() and not os.access(place, os.W_OK):
            raise MixedrecError(f"Cannot write {path}: {place} is read-only.")
    return format


def write(document: Document, path: str | os.PathLike[str]) -> Path:
    format, target = check_path(path), Path(path).expanduser()
    folder, files = _figure_folder(target), {}
    if format == "html":
        text = html_page(document)
    else:
        images = _images(document, _IMAGES[format])
        sources = {name: f"{folder.name}/{name}.{_IMAGES[format]}" for name in images}
        files = {target.parent / sources[name]: image for name, image in images.items()}
        text = _render(format, "document", document=document, sources=sources)
    # Nothing is replaced until everything is written, and the document goes last.
    with ExitStack() as stack:
        stack.enter_context(atomic_path(target)).write_bytes(text.encode())
        for file, image in files.items():
            folder.mkdir(exist_ok=True)
            stack.enter_context(atomic_path(file)).write_bytes(image)
    return target


def html_page(document: Document, whole: bool = True) -> str:
    sources = {
        name: "data:image/svg+xml;base64," + base64.b64encode(image).decode()
        for name, image in _images(document, "svg").items()
    }
    return _render("html", "document", document=document, sources=sources, whole=whole)


def table_text(table: Table, format: str) -> str:
    """Return one table, to paste into a document of the user's own."""
    if format not in _SUFFIXES:
        raise MixedrecError(f"format must be 'latex', 'html' or 'markdown', not {format!r}.")
    return _render(format, "table", table=table, number=None)


def _figure_folder(target: Path) -> Path:
    """Name the folder in characters that need no quoting in a link or in LaTeX."""
    stem = re.sub(r"[^A-Za-z0-9_-]", "_", target.stem)
    if stem != target.stem:
        stem += f"_{zlib.crc32(os.fsencode(target.stem)):08x}"
    return target.parent / f"{stem}_figures"


def _images(document: Document, format: str) -> dict[str, bytes]:
    from mixedrec.plots.canvas import render  # Tables alone need no matplotlib.

    return {panel.name: render(panel.draw, format) for panel in document.panels}


def _render(format: str, template: str, **values: Any) -> str:
    return _environment(format).get_template(f"{template}.{_SUFFIXES[format]}").render(values)


class _Markup(str):
    """Text that is already in the output's language."""


@cache
def _environment(format: str) -> jinja2.Environment:
    """Every value that a template prints is escaped, unless a filter has marked it."""
    quote = {"markdown": escape.markdown, "latex": escape.latex}.get(format)

    def finalize(value: object) -> object:
        if quote is None:
            return str(value).encode(errors="replace").decode()
        return value if isinstance(value, _Markup) else quote(value)

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mixedrec.report"),
        autoescape=quote is None,
        finalize=finalize,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        **(_LATEX_DELIMITERS if format == "latex" else {}),
    )
    environment.filters |= {
        "markup": _Markup,
        "fenced": lambda text, language: _Markup(escape.fenced(text, language)),
        "code": lambda text: _Markup(escape.latex_code(text)),
        "columns": _latex_columns,
    }
    return environment


_LATEX_DELIMITERS: dict[str, Any] = {
    "block_start_string": "<%",
    "block_end_string": "%>",
    "variable_start_string": "<<",
    "variable_end_string": ">>",
    "comment_start_string": "<#",
    "comment_end_string": "#>",
}


def _latex_columns(table: Table) -> _Markup:
    """Return the column types: natural widths if they fit the page, or else shares of it that wrap."""
    cells = [max((len(row[j]) for row in table.rows), default=0) for j in range(len(table.header))]
    room = _LINE_CHARACTERS - 2.5 * len(cells)
    if sum(max(size, len(name)) for size, name in zip(cells, table.header, strict=True)) <= room:
        return _Markup(table.align)
    words = [min(max(map(len, name.split()), default=1), 24) for name in table.header]
    sizes = [max(min(size, 48), word) + 2 for size, word in zip(cells, words, strict=True)]
    while sum(sizes) > room and max(sizes) > 16:
        sizes[sizes.index(max(sizes))] -= 1
    return _Markup(
        "".join(
            rf">{{\ragged{'right' if side == 'l' else 'left'}\arraybackslash}}"
            rf"p{{\dimexpr{0.999 * size / sum(sizes):.4f}\linewidth-2\tabcolsep}}"
            for size, side in zip(sizes, table.align, strict=True)
        )
    )
