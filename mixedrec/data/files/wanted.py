"""What the caller and the usual names say about a file and its columns."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from mixedrec.data.roles import candidates, role_of
from mixedrec.data.votes import find_votes
from mixedrec.errors import MixedrecError
from mixedrec.text import list_names

_ID_SUFFIX = re.compile(r"(?i:(^|[\W_])id)$|[a-z](Id|ID)$")

Selection = Sequence[str] | Callable[[list[str]], Sequence[str]] | None
NaValues = float | str | Sequence[float | str] | Mapping[str, Any] | None
# A "rating" probably holds numbers, and a "number" must. A "verbatim" column is not interpreted.
# A "winner" holds a side, an ID or a share of the win.
Kind = Literal["id", "number", "rating", "winner", "unknown", "verbatim"]


def listed(values: Any) -> list[Any]:
    return [] if values is None else list(values) if pd.api.types.is_list_like(values) else [values]


@dataclass(frozen=True)
class Wanted:
    """The arguments of `read_ratings`, and two for the package's own use."""

    ids: str | Sequence[str] | None = None
    rating: str | None = None
    numeric: str | Sequence[str] | None = None
    columns: Selection = None
    names: Sequence[str] | None = None
    na_values: NaValues = None
    wide: str | None = None
    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    row_groups: range | None = None
    interpreted: Sequence[str] | None = None  # If given, all other columns are verbatim.
    titles: bool = False  # The file lists IDs and their titles.

    def __post_init__(self) -> None:
        sep, names = self.sep, self.names
        if self.decimal not in (None, ".", ","):
            raise MixedrecError(f'decimal must be "." or ",", not {self.decimal!r}.')
        if sep is not None and (not sep.isascii() or not sep or set(sep) & set('"\r\n')):
            raise MixedrecError(
                f"sep must be ASCII text without quotation marks or line breaks, not {sep!r}."
            )
        if self.wide not in (None, "users", "items"):
            raise MixedrecError(f'wide says what the columns are, "users" or "items", not {self.wide!r}.')
        if names is not None and (isinstance(names, str) or not all(isinstance(n, str) for n in names)):
            raise MixedrecError(f'names must be a list such as ["item", "user", "rating"], not {names!r}.')
        try:
            "".encode(self.encoding or "utf_8")
        except LookupError:
            raise MixedrecError(
                f"There is no encoding {self.encoding!r}. Usual ones are 'utf-8' and 'cp1252'."
            ) from None

    @property
    def numbers(self) -> list[str]:
        return listed(self.rating) + listed(self.numeric)

    def is_known(self, name: str) -> bool:
        """Tell whether a cell looks like the name of a column."""
        given = (self.ids, self.numbers, self.names, None if callable(self.columns) else self.columns)
        return any(name in listed(names) for names in given) or role_of(name) is not None

    def kinds(self, names: list[str]) -> dict[str, Kind]:
        """Choose the columns to read from a file's names, and say what each should hold."""
        names = [name for name in names if name]
        named = listed(self.ids) + self.numbers
        chosen = self.columns(names) if callable(self.columns) else self.columns
        kept = dict.fromkeys(names if chosen is None else listed(chosen) + named)
        coded = self.na_values if isinstance(self.na_values, Mapping) and chosen is None else ()
        counts = Counter(names)
        if absent := [name for name in dict.fromkeys([*named, *kept, *coded]) if name not in counts]:
            raise MixedrecError(
                f"there is no column {list_names(absent)}. The columns are {list_names(names)}."
            )
        if twice := [name for name in kept if counts[name] > 1]:
            raise MixedrecError(f"more than one column is called {list_names(twice)}. Rename or remove one.")
        if both := [name for name in listed(self.ids) if name in self.numbers]:
            raise MixedrecError(f"column {list_names(both)} cannot hold both IDs and numbers to be modelled.")
        ratings = names[1:] if self.wide else [] if self.rating else candidates(names, "rating")
        votes = find_votes(names) if "winner" in map(str.casefold, names) else None
        sides = votes[:2] if votes else ()
        return {name: self._kind(name, ratings, sides) for name in names if name in kept}

    def _kind(self, name: str, ratings: list[str], sides: Sequence[str]) -> Kind:
        if name in self.numbers:
            return "number"
        if name in listed(self.ids):
            return "id"
        if self.interpreted is not None and name not in self.interpreted:
            return "verbatim"
        if name in sides:
            return "id"
        if sides and name.casefold() == "winner":
            return "winner"
        # In a wide sheet, a column called "wine" or "judge" may be one of the items or users.
        is_score = name in ratings and self.wide == f"{role_of(name)}s"
        if (role_of(name) in ("user", "item") and not is_score) or _ID_SUFFIX.search(name):
            return "id"
        if self.titles:
            return "verbatim"
        if name in ratings:
            # A "grade" or a "vote" may well be a label; the only "rating" may not.
            return "number" if ratings == [name] and "rating" in name.casefold() else "rating"
        return "unknown"
