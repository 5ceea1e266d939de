"""What the caller and the usual names say about each column of a file."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mixedrec.data.roles import candidates, list_names, role_of
from mixedrec.errors import MixedrecError

_ID_SUFFIX = re.compile(r"(?i:(^|[\W_])id)$|[a-z](Id|ID)$")

Selection = Sequence[str] | Callable[[list[str]], Sequence[str]] | None


@dataclass(frozen=True)
class Wanted:
    """The columns that a caller named."""

    ids: list[str]
    numeric: list[str]
    columns: Selection

    def is_known(self, name: str) -> bool:
        """Tell whether a cell looks like the name of a column."""
        listed = () if self.columns is None or callable(self.columns) else self.columns
        return name in self.ids or name in self.numeric or name in listed or role_of(name) is not None

    def kinds(self, names: list[str]) -> dict[str, str]:
        """Map each column to be read to "id", "number", "rating" (probably one) or "unknown"."""
        named = [*self.ids, *self.numeric]
        chosen = self.columns(names) if callable(self.columns) else self.columns
        kept = names if chosen is None else [*chosen, *named]
        if absent := [name for name in dict.fromkeys([*named, *kept]) if name not in names]:
            raise MixedrecError(
                f"there is no column {list_names(absent)}. The columns are {list_names(names)}."
            )
        if twice := [name for name, count in Counter(names).items() if count > 1 and name in kept]:
            raise MixedrecError(f"more than one column is called {list_names(twice)}. Rename or remove one.")
        if both := [name for name in self.ids if name in self.numeric]:
            raise MixedrecError(f"column {list_names(both)} cannot hold both IDs and numbers to be modelled.")
        ratings = [] if self.numeric else candidates(names, "rating")
        return {name: self._kind(name, ratings) for name in names if name in kept}

    def _kind(self, name: str, ratings: list[str]) -> str:
        if name in self.numeric:
            return "number"
        if name in self.ids or role_of(name) in ("user", "item") or _ID_SUFFIX.search(name):
            return "id"
        if name in ratings:
            # A "grade" or a "vote" may well be a label; the only "rating" may not.
            return "number" if ratings == [name] and "rating" in name.casefold() else "rating"
        return "unknown"
