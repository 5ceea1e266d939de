"""Templates that escape every value they print."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

from mixedrec import text as escape
from mixedrec.errors import MixedrecError

if TYPE_CHECKING:
    import jinja2

_SUFFIXES = {"html": "html", "markdown": "md", "latex": "tex"}


def render(package: str, template: str, format: str, **values: Any) -> str:
    """Fill a template from the ``templates`` folder of `package`. It may include the table's."""
    if format not in _SUFFIXES:
        raise MixedrecError(f"format must be 'latex', 'html' or 'markdown', not {format!r}.")
    return _environment(package, format).get_template(f"{template}.{_SUFFIXES[format]}").render(values)


class _Markup(str):
    """Text that is already in the output's language."""


@cache
def _environment(package: str, format: str) -> jinja2.Environment:
    """Every value that a template prints is escaped, unless a filter has marked it."""
    import jinja2  # Deferred, since every fit imports its summary, and few are shown as markup.

    quote = {"markdown": escape.markdown, "latex": escape.latex}.get(format)

    def finalize(value: object) -> object:
        if quote is None:
            return str(value).encode(errors="replace").decode()
        return value if isinstance(value, _Markup) else quote(value)

    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (package, "mixedrec.markup")]),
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
