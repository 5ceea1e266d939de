"""Users' text in messages, Markdown and LaTeX, so that it stays text. jinja2 does the same for HTML."""

import re
import unicodedata
from collections.abc import Iterable

from anyascii import anyascii

# Control characters, lone surrogates, and the marks that reverse the text after them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# Markup anywhere, links and emoji that GitHub would make, and what opens a list or a rule.
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|#~$&@{}^]|:(?=\S)|(?<=www)\.|^[-+=](?![\d.])", re.IGNORECASE)
_NUMBERED = re.compile(r"^(\d+)([.)])(?=\s|$)")

_LATEX = {char: "\\" + char for char in "#$%&_{}"} | {char: "{" + char + "}" for char in "[]*"}
_LATEX |= {
    char: f"\\text{name}{{}}"
    for char, name in {
        "\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar",
        '"': "quotedbl", "'": "quotesingle", "`": "asciigrave",
    }.items()
}  # fmt: skip
_LATEX |= {
    char: f"\\ensuremath{{{symbol}}}"
    for char, symbol in {
        "\N{MINUS SIGN}": "-", "\N{MULTIPLICATION SIGN}": r"\times", "±": r"\pm", "²": "^2", "≥": r"\geq",
        "≤": r"\leq", "⁻": "^{-}", "¹": "^1",
    }.items()
}  # fmt: skip
_LATEX |= {"\N{EN DASH}": "--", "\N{EM DASH}": "---", "…": r"\dots{}", "\N{NO-BREAK SPACE}": "~"}
# The letters of Latin-1 and Latin Extended-A that the T1 font encoding has.
_T1 = {*map(chr, range(0xA1, 0x17F))} - set("ĦħĸĿŀŉŦŧ\xad")
_OTHER_SCRIPTS = re.compile("([^ -~" + "".join(sorted(_T1 | {c for c in _LATEX if c > "~"})) + "]+)")


def one_line(text: object) -> str:
    return _UNPRINTABLE.sub(" ", str(text))


def markdown(text: object) -> str:
    return _NUMBERED.sub(r"\1\\\2", _MARKDOWN.sub(r"\\\g<0>", one_line(text).strip()))


def fenced(text: str, language: str) -> str:
    """Return a Markdown code block whose fence is longer than any run of backticks inside it."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text}\n{fence}"


def latex(text: object) -> str:
    """Escape text. pdflatex has no fonts for other scripts, so they are transliterated without fontspec."""
    parts = _OTHER_SCRIPTS.split(unicodedata.normalize("NFC", one_line(text)))
    parts[::2] = map(_latin, parts[::2])
    parts[1::2] = (
        rf"{{\ifdefined\setmainfont{{}}{run}\else{{}}{_latin(anyascii(run))}\fi}}" for run in parts[1::2]
    )
    return "".join(parts)


def _latin(text: str) -> str:
    text = re.sub(r"\S{24}(?=\S{4})", "\\g<0>\0", text)  # A long ID has to break somewhere.
    text = re.sub(r"([-,])(?=\1)", "\\1\1", text)  # No ligatures.
    escaped = "".join(_LATEX.get(char, char) for char in text)
    return escaped.replace("\0", r"\allowbreak{}").replace("\1", "{}")


def latex_code(text: str) -> str:
    """Escape lines of code. A verbatim environment could be ended from inside."""
    return "\n".join(r"\mbox{}" + latex(line).replace(" ", "\\ ") + r"\par" for line in text.split("\n"))


def list_names(names: Iterable[object], most: int = 40) -> str:
    """Quote column names for a message."""
    quoted = [repr(name) for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")
