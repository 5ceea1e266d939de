"""A document to files, through the templates."""

from __future__ import annotations

import base64
import os
import re
import zlib
from contextlib import ExitStack
from pathlib import Path

from mixedrec.data.output import atomic_path, check_writable
from mixedrec.errors import MixedrecError
from mixedrec.markup import render
from mixedrec.report.content import Content

_FORMATS = {".html": "html", ".htm": "html", ".md": "markdown", ".markdown": "markdown", ".tex": "latex"}
_IMAGES = {"markdown": "png", "latex": "pdf"}


class Document(Content):
    """A report or a lesson. A notebook shows it, and `write` saves it. See `Content` for its attributes."""

    def write(self, path: str | os.PathLike[str]) -> Path:
        """Write ``.html`` (self-contained), ``.md`` or ``.tex`` (figures in a folder beside the file)."""
        return write(self, path)

    def to_html(self) -> str:
        """Return the self-contained page."""
        return html_page(self)

    def _repr_html_(self) -> str:
        return html_page(self, whole=False)

    def __repr__(self) -> str:
        return "\n".join([self.title, *(f"- {p.lead} {p.text}" for p in self.findings)])


def check_path(path: str | os.PathLike[str]) -> str:
    """Return the format that `path` asks for, or raise MixedrecError if a document cannot go there."""
    target = Path(path).expanduser()
    format = _FORMATS.get(target.suffix.lower())
    check_writable(path)
    if format is None:
        raise MixedrecError(f"Cannot tell which format {path} should have. End it in .html, .md or .tex.")
    folder = _figure_folder(target)
    if format in _IMAGES and folder.exists() and not folder.is_dir():
        raise MixedrecError(f"Cannot write {path}: its figures go in a folder {folder}, but that is a file.")
    return format


def write(document: Content, path: str | os.PathLike[str]) -> Path:
    format, target = check_path(path), Path(path).expanduser()
    folder, files = _figure_folder(target), {}
    if format == "html":
        text = html_page(document)
    else:
        images = _images(document, _IMAGES[format])
        sources = {name: f"{folder.name}/{name}.{_IMAGES[format]}" for name in images}
        files = {target.parent / sources[name]: image for name, image in images.items()}
        text = render("mixedrec.report", "document", format, document=document, sources=sources)
    # Nothing is replaced until everything is written, and the document goes last.
    with ExitStack() as stack:
        stack.enter_context(atomic_path(target)).write_bytes(text.encode())
        for file, image in files.items():
            folder.mkdir(exist_ok=True)
            stack.enter_context(atomic_path(file)).write_bytes(image)
    return target


def html_page(document: Content, whole: bool = True) -> str:
    sources = {
        name: "data:image/svg+xml;base64," + base64.b64encode(image).decode()
        for name, image in _images(document, "svg").items()
    }
    return render("mixedrec.report", "document", "html", document=document, sources=sources, whole=whole)


def _figure_folder(target: Path) -> Path:
    """Name the folder in characters that need no quoting in a link or in LaTeX."""
    stem = re.sub(r"[^A-Za-z0-9_-]", "_", target.stem)
    if stem != target.stem:
        stem += f"_{zlib.crc32(os.fsencode(target.stem)):08x}"
    return target.parent / f"{stem}_figures"


def _images(document: Content, format: str) -> dict[str, bytes]:
    from mixedrec.plots import canvas  # Tables alone need no matplotlib.

    return {chart.name: canvas.render(chart.draw, format) for chart in document.charts}
