"""Formula text: the response, the fixed part and lme4's bar terms. Nothing here looks at data."""

from __future__ import annotations

import keyword
import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import patsy
from patsy.parse_formula import parse_formula

from mixedrec.errors import MixedrecError
from mixedrec.formula.evaluation.binding import column_names
from mixedrec.formula.terms import MOST_WRITTEN, check_terms

# A term is the code of each variable that it multiplies; the intercept has none.
Shape = tuple[tuple[str, ...], ...]

_LONGEST = 50_000
_MOST_BRACKETS = 30
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`""", re.DOTALL)
_R_OPERATORS = {
    "%in%": "Write x.isin([1, 2]) for membership, or a/b for b within a.",
    "%%|%/%": "Write x % 2 for the remainder, and x // 2 for the quotient.",
    "!(?!=)": "Write ~ for 'not' inside a call, as in I(~flag), or x.notna().",
    "&&": "Write & between bracketed comparisons, as in I((x > 0) & (z < 1)).",
    r"\w+::(?=[A-Za-z])": "Leave the package's name out.",
}


@dataclass(frozen=True)
class Bar:
    """One random term, ``(effects | group)``. `group` holds the code of each crossed variable."""

    effects: str
    group: tuple[str, ...]
    correlated: bool = True


@dataclass(frozen=True)
class Formula:
    """A formula in parts. `response` and `fixed` are patsy code; ``a/b`` is already two bars.

    `fixed` is `estimated` plus the ``offset()`` of each of `offsets`.
    """

    text: str
    response: str
    estimated: str
    bars: tuple[Bar, ...]
    offsets: tuple[str, ...] = ()

    @property
    def fixed(self) -> str:
        """The right side without its random terms."""
        return " + ".join([self.estimated, *(f"offset({code})" for code in self.offsets)])

    @property
    def grouping_columns(self) -> tuple[Hashable, ...]:
        """The columns to the right of the bars."""
        return tuple(dict.fromkeys(n for bar in self.bars for code in bar.group for n in column_names(code)))

    @property
    def variables(self) -> tuple[Hashable, ...]:
        """Every name that stands for a column, as far as can be told without the data."""
        parts = [self.estimated, *(bar.effects for bar in self.bars)]
        codes = [self.response, *(code for part in parts for term in terms_of(part) for code in term)]
        names = [name for code in [*codes, *self.offsets] for name in column_names(code)]
        return tuple(dict.fromkeys([*names, *self.grouping_columns]))


def quote(name: Hashable) -> str:
    """Write a column name so that a formula reads it as that column and never as code."""
    plain = isinstance(name, str) and name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
    if plain and name != "Intercept":
        return str(name)
    return f"Q({str(name) if isinstance(name, str) else int(name)!r})"  # type: ignore[call-overload]


def ratings_formula(rating: Hashable, user: Hashable, item: Hashable) -> str:
    """Return the additive model of ratings for any three column names.

    Examples
    --------
    >>> ratings_formula("stars", "User ID", "item")
    "stars ~ 1 + (1 | Q('User ID')) + (1 | item)"
    """
    return f"{quote(rating)} ~ 1 + (1 | {quote(user)}) + (1 | {quote(item)})"


def parse(formula: str) -> Formula:
    """Split a formula into its response, its fixed part and its bar terms."""
    if not isinstance(formula, str):
        raise MixedrecError(
            f"The formula must be text such as 'y ~ x + (1 | g)', not {type(formula).__name__}."
        )
    return _parse(formula)


@lru_cache(maxsize=512)
def _parse(formula: str) -> Formula:
    sides = _split(_normalise(formula), "~")
    if len(sides) != 2 or not all(sides):
        raise MixedrecError(f"Write the formula as 'response ~ terms', with one '~'; got {formula!r}.")
    response = _unwrap(sides[0])
    compares = re.search(r"[<>]|[=!]=", _outline(response))
    if re.search(r"[:|&]" if compares else r"[-+*/:|]", _outline(response)):
        raise MixedrecError(
            f"The response must be one variable, not {response!r}. Write I({response}) for arithmetic, or "
            f"Q({response!r}) for a column of that name."
        )
    fixed, bars, offsets = [], [], []
    for sign, term in _signed_terms(sides[1], formula):
        inside = _unwrap(term)
        if inside != term and "|" in _outline(inside):
            if sign == "-":
                raise MixedrecError(f"The random term {term} can only be added, with '+'.")
            bars += _bars(inside)
        elif sign == "+" and (call := call_parts(inside))[0] == "offset" and len(call[1]) == 1:
            offsets += call[1]
        else:
            fixed.append(f"{sign} {term}")
    if len(bars) > MOST_WRITTEN:
        raise MixedrecError(f"The formula has {len(bars):,} random terms, and the limit is {MOST_WRITTEN}.")
    fixed_part = " ".join(fixed).removeprefix("+ ") or "1"
    terms_of(fixed_part)
    return Formula(formula, response, fixed_part, tuple(bars), tuple(dict.fromkeys(offsets)))


@lru_cache(maxsize=1024)
def terms_of(part: str) -> Shape:
    """Expand the right side of a formula without bars into its terms, by patsy's rules."""
    text = _normalise(part).removeprefix("~")
    _refuse_bars(text)
    try:
        tree = parse_formula(text)
        check_terms(tree)
        description = patsy.ModelDesc.from_formula(tree)
    except (patsy.PatsyError, SyntaxError) as error:
        raise MixedrecError(f"Cannot read {part!r}: {error}") from None
    if description.lhs_termlist:
        raise MixedrecError(f"{part!r} must not have a response: write only the part after '~'.")
    terms = tuple(
        tuple(quote(f.code) if f.code == "Intercept" else f.code for f in term.factors)
        for term in description.rhs_termlist
    )
    for code in (code for term in terms for code in term):
        if code == ".":
            raise MixedrecError("'.' for all other columns is not supported: name each term.")
        if code.startswith("offset("):
            raise MixedrecError(
                f"{code} can only be added to the fixed part, as in 'y ~ x + {code} + (1 | g)'. To subtract "
                "it, put the minus inside."
            )
    return terms


def hyphenated_names(text: str) -> list[str]:
    """Return unquoted stretches such as ``a-b``, which a formula reads as a without b."""
    return re.findall(r"[\w.]+(?:-[\w.]+)+", _QUOTED.sub(" ", text)) if "-" in text else []


def _normalise(text: str) -> str:
    """Put the text on one line, and spell `a b` as Q('a b') and R's ^ as **."""
    if len(text) > _LONGEST:
        raise MixedrecError(f"The formula has {len(text):,} characters, and the limit is {_LONGEST:,}.")
    text = _QUOTED.sub(lambda m: quote(m[0][1:-1]) if m[0][0] == "`" else m[0], text)
    for pattern, advice in _R_OPERATORS.items():
        if found := re.search(pattern, _QUOTED.sub("_", text)):
            raise MixedrecError(f"A formula cannot hold R's {found[0]}. {advice}")
    text = re.sub(rf"({_QUOTED.pattern})|\^", lambda m: m[1] or "**", text, flags=re.DOTALL)
    return re.sub(r"[\r\n]", " ", text).strip()


def call_parts(code: str) -> tuple[str, list[str]]:
    """Return the function and the arguments if `code` is one call, and otherwise an empty name."""
    call = re.fullmatch(r"(\w+)\s*\((_*)\)", _outline(code))
    return (call[1], _split(code[call.start(2) : -1], ",")) if call else ("", [])


def interaction_parts(name: str) -> list[str]:
    """Split a coefficient's name at the colons between its variables."""
    try:
        return _split(name, ":")
    except MixedrecError:  # a level such as "a)" leaves the brackets unmatched
        return [name]


def _outline(text: str) -> str:
    """Blank out whatever is inside quotes or brackets, keeping all positions."""
    outline, depth = [], 0
    for character in _QUOTED.sub(lambda match: "_" * len(match[0]), text):
        depth -= character in ")]}"
        if depth < 0:
            break
        outline.append("_" if depth else character)
        depth += character in "([{"
        if depth > _MOST_BRACKETS:
            raise MixedrecError(f"The formula nests brackets over {_MOST_BRACKETS} deep, which is the limit.")
    if depth:
        raise MixedrecError(f"The brackets in {text!r} do not match.")
    return "".join(outline)


def _split(text: str, separator: str) -> list[str]:
    cuts = [-1, *(i for i, character in enumerate(_outline(text)) if character == separator), len(text)]
    return [text[cuts[i] + 1 : cuts[i + 1]].strip() for i in range(len(cuts) - 1)]


def _unwrap(text: str) -> str:
    while re.fullmatch(r"\(_*\)", _outline(text)):
        text = text[1:-1].strip()
    return text


def _signed_terms(side: str, formula: str) -> Iterator[tuple[str, str]]:
    if "|" in _outline(side):
        _refuse_bars(side)
    if side[-1] in "+-":
        raise MixedrecError(f"A term is missing at the end of {formula!r}.")
    for match in re.finditer(r"([-+\s]*)([^-+]+)", _outline(side)):
        sign = "-" if match[1].count("-") % 2 else "+"
        yield sign, side[match.start(2) : match.end(2)].strip()


def _refuse_bars(text: str) -> None:
    """Refuse a bar outside any function call, which patsy would take for bitwise OR."""
    outline = _outline(text)
    if "|" in outline:
        raise MixedrecError(
            f"Misplaced '|' in {text!r}. A random term stands in its own brackets and is added to the main "
            "formula, as in 'y ~ x + (x | g)'. For a logical OR, write I(a | b)."
        )
    for match in re.finditer(r"(?<![\w\])])\((_*)\)", outline):
        _refuse_bars(text[match.start(1) : match.end(1)])


def _bars(term: str) -> list[Bar]:
    match = re.fullmatch(r"([^|]*)(\|\|?)([^|]*)", _outline(term))
    effects, group = (term[: match.end(1)].strip(), term[match.start(3) :].strip()) if match else ("", "")
    if not (match and effects and group):
        raise MixedrecError(f"Cannot read the random term ({term}). Write it as (1 | g) or (x | g).")
    if not terms_of(effects):
        raise MixedrecError(f"The random term ({term}) has no effects.")
    return [Bar(effects, codes, match[2] == "|") for codes in _groupings(group)]


def _groupings(text: str) -> list[tuple[str, ...]]:
    """Expand ``a/b`` to ``b:a`` and ``a``, named and ordered as in lme4."""
    text = _unwrap(text)
    nested, crossed = _split(text, "/"), _split(text, ":")
    if len(nested) > 1:
        found: list[tuple[str, ...]] = []
        for part in nested:
            outer = found[0] if found else ()
            inner = _groupings(part)
            found[:0] = [(codes if len(inner) > 1 else codes[::-1]) + outer for codes in inner]
        return found
    parts = [_groupings(part) for part in crossed] if len(crossed) > 1 else []
    if parts and all(len(part) == 1 for part in parts):
        return [tuple(dict.fromkeys(code for part in parts for code in part[0]))]
    if not text or re.search(r"[+*:]", _outline(text)):
        raise MixedrecError(
            f"Cannot group by {text!r}. After the bar write a column, a:b for their combinations, or a/b for "
            "b within a. Crossed factors get a term each: (1 | a) + (1 | b)."
        )
    # A name such as item-id is a column; arithmetic on IDs is never meant.
    return [(quote(text) if "-" in _outline(text) else text,)]
