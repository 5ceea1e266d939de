"""A table of IDs and their titles, kept apart from the ratings."""

from __future__ import annotations

import pandas as pd

from mixedrec.data.roles import role_of
from mixedrec.errors import MixedrecError


def titles_in(frame: pd.DataFrame) -> pd.Series:
    """Return the titles, indexed by the IDs: a named index, a column named as IDs are, or else the first."""
    indexed = frame.index.name is not None and frame.index.name not in frame
    frame = frame.reset_index(drop=not indexed)
    names = list(frame)
    if len(names) < 2:
        raise MixedrecError("a table of titles needs a column of IDs and one of titles.")
    key = names[0] if indexed else _key(frame)
    names.remove(key)
    usual = (name for word in ("title", "name", "label") for name in names if word in str(name).casefold())
    title = next(usual, names[0])
    frame = frame[[key, title]].dropna().drop_duplicates()
    if (twice := frame[key].duplicated()).any():
        raise MixedrecError(f"{key} {frame[key][twice].iloc[0]} has more than one title.")
    # Its own name may be that of a column of the ratings.
    titles = frame[title].astype("str").str.strip().rename("title")
    return titles.set_axis(pd.Index(frame[key].to_numpy(), name=key))


def _key(frame: pd.DataFrame) -> object:
    def rank(name: object) -> tuple[bool, bool, bool]:
        role, as_ids = role_of(name), isinstance(frame[name].dtype, pd.CategoricalDtype)
        if str(name).casefold() in ("title", "name", "label"):
            return False, False, False
        return role in ("item", "user"), role == "item", as_ids

    return max(frame, key=rank)
