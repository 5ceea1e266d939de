"""The usual columns of a table of votes, and the ways in which people write who won."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixedrec.data.ids import encode, lookup
from mixedrec.data.roles import candidates
from mixedrec.errors import MixedrecError
from mixedrec.text import list_names

# A vote is the first contestant's points.
FIRST, TIE, SECOND = 1.0, 0.5, 0.0
Winner = str | tuple[str, str]

_CONTESTANT = "model|player|team|option|system|contestant|candidate|item|image|stimulus|method|fighter|name"
_MARKS = (
    *(("a", "b"), ("1", "2"), ("left", "right"), ("first", "second")),
    *(("home", "away"), ("home", "visitor"), ("white", "black")),
)
_WINNERS = (
    "winner",
    "won",
    "preferred",
    "preference",
    "chosen",
    "choice",
    "result",
    "outcome",
    "vote",
    "ftr",
)
_POINTS = ("score", "goals", "points", "winner")
_PROMPT = re.compile("(prompt|question)(id)?")
_TIE = re.compile(r"(tie|tied|draw|drawn|both|neither|equal|same)(\W|_|$).*|d|x|=|bothbad|no preference")
_NO_ANSWER = ("", "na", "n/a", "nan", "null")
_CHESS = {"1-0": FIRST, "0-1": SECOND, "1/2-1/2": TIE, "½-½": TIE, "0.5-0.5": TIE}
_SIDES = {"first": FIRST, "left": FIRST, "tie": TIE, "second": SECOND, "right": SECOND}


class VoteColumns(NamedTuple):
    """`winner` is None where the table has two sides, but no usual column that says who won."""

    left: str
    right: str
    winner: Winner | None


def _key(text: object) -> str:
    return re.sub(r"[\W_]", "", str(text).casefold())


def find_votes(names: Sequence[str]) -> VoteColumns | None:
    """Return the columns of a table of votes, or None if these names are not those of one."""
    by_key = {_key(name): name for name in names}
    winner: Winner | None = next((by_key[key] for key in _WINNERS if key in by_key), None)
    for first, second in _MARKS:
        side = re.compile(f"({_CONTESTANT}|){first}({_CONTESTANT}|)(id|name|)")
        for match in filter(None, map(side.fullmatch, by_key)):
            before, after, ending = match.groups()
            other = by_key.get(before + second + after + ending)
            if other is None or (len(first) == 1 and not before + after and winner is None):
                continue
            left = by_key[match[0]]
            return VoteColumns(left, other, winner or _points(by_key, (first, second), (left, other)))
    for first, second in (("winner", "loser"), ("winnername", "losername"), ("winnerid", "loserid")):
        if first in by_key and second in by_key:
            return VoteColumns(by_key[first], by_key[second], by_key[first])
    return None


def votes_in_place_of_ratings(names: Sequence[str]) -> VoteColumns | None:
    """As `find_votes`, but None for a table that also has the usual columns of ratings."""
    return None if all(candidates(names, role) for role in ("user", "item", "rating")) else find_votes(names)


def _points(by_key: dict[str, str], *stems: tuple[str, str]) -> tuple[str, str] | None:
    """Find two columns such as ``home_score`` and ``away_score``, or ``winner_model_a`` and its like."""
    for word in _POINTS:
        for pair in stems:
            for form in ("{0}{1}", "{1}{0}"):
                first, second = (by_key.get(form.format(_key(stem), word)) for stem in pair)
                if first and second:
                    return first, second
    return None


def repeated_prompt(table: Any, left: str) -> list[str]:
    """Return the usual column of prompts, if contestants meet the same ones again and again."""
    for name in prompts_among(list(table))[:1]:
        cells = pd.DataFrame({"prompt": table[name], "contestant": table[left]})
        whole = cells["prompt"].notna().all() and cells["prompt"].nunique() > 2
        if whole and len(cells) >= 1.5 * len(cells.drop_duplicates()):
            return [name]
    return []


def prompts_among(names: Sequence[str]) -> list[str]:
    """Return the columns that usually say what the contestants were asked, IDs first."""
    return sorted((n for n in names if _PROMPT.fullmatch(_key(n))), key=lambda n: not _key(n).endswith("id"))


def read_winners(
    winners: pd.Series,
    sides: tuple[str, str],
    codes: np.ndarray,
    contestants: pd.Index,
    outcomes: Mapping[Any, str] | None,
) -> NDArray[np.float64]:
    """Return the first contestant's points in each vote; NaN where the winner or a contestant is missing.

    `codes` (2, votes) are the positions of each vote's two contestants in `contestants`.
    """
    which, values = encode(winners)
    named = np.append(lookup(contestants, values.to_series()), -1)[which]
    blank = np.array([*(_text(value) in _NO_ANSWER for value in values), True])
    present = (~blank[which] | (named >= 0)) & (codes >= 0).all(axis=0)
    by_name = np.select([~present, named == codes[0], named == codes[1]], [np.nan, FIRST, SECOND], np.nan)
    meanings = _given(outcomes, values, sides) if outcomes else _meanings(values, sides, winners.name)
    by_side = np.where(present, np.append(meanings, np.nan)[which], np.nan)
    # A word that is some contestant's name means a side only if no vote is left that needs a name.
    points = np.where(named >= 0, by_name, by_side)
    if outcomes:
        points = np.where(np.isnan(by_side), by_name, by_side)
    elif not np.isnan(by_side[present]).any():
        if np.isnan(points[present]).any():
            points = by_side
        elif (points != by_side)[present].any() and _ends_a_name(values, sides):
            raise MixedrecError(
                f"In {winners.name}, {list_names(values, 3)} could be the contestants or the columns. "
                f"Write the winner as {sides[0]!r} or {sides[1]!r}, or rename the contestants."
            )
    if (unread := present & np.isnan(points)).any():
        row = int(unread.argmax())
        value, label = values.tolist()[which[row]], winners.index[row : row + 1].tolist()[0]
        raise MixedrecError(
            f"Cannot tell who won row {label!r}, between {list_names(contestants[codes[:, row]].tolist())}: "
            f"{winners.name} is {value!r} ({unread.sum():,} such rows). A winner is one of the two, "
            f"{sides[0]!r}, {sides[1]!r} or 'tie'. Say what other values mean with outcomes={{{value!r}: "
            f"'first'}} ('second', 'tie'), or --outcome {value}=first on the command line."
        )
    return points


def _ends_a_name(values: pd.Index, sides: tuple[str, str]) -> bool:
    return any(_key(value) in _words(side) for value in values for side in sides)


def _words(name: object) -> set[str]:
    return set(re.findall(r"[^\W\d_]+|\d+", re.sub("(?<=[a-z])(?=[A-Z])", " ", str(name)).casefold()))


def _given(outcomes: Mapping[Any, str], values: pd.Index, sides: tuple[str, str]) -> NDArray[np.float64]:
    known = _SIDES | {sides[0]: FIRST, sides[1]: SECOND}
    if odd := [meaning for meaning in outcomes.values() if meaning not in known]:
        raise MixedrecError(f"An outcome is 'first', 'second' or 'tie', not {list_names(odd, 3)}.")
    given = {_text(value): known[meaning] for value, meaning in outcomes.items()}
    usual = _spellings(sides)
    return np.array([given.get(_text(value), _spelled(_text(value), usual)) for value in values])


def _text(value: object) -> str:
    """Reduce " Tie" to "tie", 1.0 to "1" and "0,5" to "0.5"."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", str(value).strip().casefold()).replace("0,5", "0.5")


def _spellings(sides: tuple[str, str]) -> dict[str, float]:
    """Return the words for each side. The columns' own take precedence: "A" is away where "H" is home."""
    first, second = _words(sides[0]) - _words(sides[1]), _words(sides[1]) - _words(sides[0])
    known = _SIDES | {"a": FIRST, "b": SECOND, "l": FIRST, "r": SECOND, "modela": FIRST, "modelb": SECOND}
    for own, others, points in ((first, second, FIRST), (second, first, SECOND)):
        if own & {"home", "away"} and others & {"home", "away", "visitor"}:
            known |= {word[0]: points for word in own & {"home", "away"}}
        known |= dict.fromkeys((word for word in own if not word.isdigit()), points)
    return known | {_key(sides[0]): FIRST, _key(sides[1]): SECOND}


def _spelled(text: str, known: dict[str, float]) -> float:
    if text in _CHESS:
        return _CHESS[text]
    side = _key(re.sub(r"[\W_]+(is[\W_]+)?(better|wins?|won)$", "", text))
    return known.get(side, TIE if _TIE.fullmatch(text) else np.nan)


def _meanings(values: pd.Index, sides: tuple[str, str], column: Hashable) -> NDArray[np.float64]:
    """Return what each value says of the sides. A bare 0 or 1 says nothing, since it is used both ways."""
    texts, known = [_text(value) for value in values], _spellings(sides)
    meanings = np.array([_spelled(text, known) for text in texts])
    rest = {text for text, meaning in zip(texts, meanings, strict=True) if np.isnan(meaning)}
    # A column such as home_win says whose points it holds.
    owners = [known[word] for word in _words(column) if word in known and known[word] != TIE]
    numbers: dict[str, float] = {}
    if len(owners) == 1 and rest <= {"0", "0.5", "1", "true", "false", "yes", "no"}:
        numbers = dict.fromkeys(("1", "true", "yes"), owners[0]) | {"0.5": TIE}
        numbers |= dict.fromkeys(("0", "false", "no"), 1 - owners[0])
    elif "0.5" in rest and rest <= {"0", "0.5", "1"}:
        numbers = {"1": FIRST, "0.5": TIE, "0": SECOND}
    elif rest == {"1", "2"}:
        numbers = {"1": FIRST, "2": SECOND}
    return np.array([numbers.get(text, meaning) for text, meaning in zip(texts, meanings, strict=True)])
