"""Sheets with a column per rater or per item, turned into one row per rating."""

import numpy as np
import pandas as pd

from mixedrec.data.files.columns import TOTAL
from mixedrec.data.files.wanted import Wanted
from mixedrec.data.ids import as_categorical
from mixedrec.errors import MixedrecError


def to_long(frame: pd.DataFrame, wanted: Wanted) -> pd.DataFrame:
    """Return user, item and rating for each filled cell. Further columns of IDs or text are repeated."""
    across, down = ("user", "item") if wanted.wide == "users" else ("item", "user")
    scores = [name for name in frame if frame[name].dtype.kind in "iuf"]
    labelled = any(frame[name].is_unique for name in frame if name not in scores)
    may_be_ids = len(scores) > 1 and scores[0] == frame.columns[0] and scores[0] not in wanted.numbers
    if may_be_ids and not labelled and _numbers_the_rows(frame[scores]):
        scores.pop(0)
    if frame[scores].notna().any().sum() < 2 and len(words := _shared_words(frame)) > 1:
        scores = words
    others = [name for name in frame if name not in scores and frame[name].notna().any()]
    if len(scores) < 2:
        raise MixedrecError(
            f"wide= needs a column of ratings for each {across}, and there are {len(scores)}."
        )
    if totals := [name for name in scores if TOTAL.fullmatch(name)]:
        raise MixedrecError(
            f"column {totals[0]!r} is no {across}. Remove it, or choose others with columns=."
        )
    label = next((name for name in others if frame[name].is_unique), others[0] if others else None)
    carried = [name for name in others if name != label]
    if taken := [name for name in carried if name in ("user", "item", "rating")]:
        raise MixedrecError(f"wide= makes a column {taken[0]!r}, and the sheet has one besides. Rename it.")
    ids = pd.Series(np.arange(1, len(frame) + 1)) if label is None else frame[label]
    heads = pd.Series(scores)
    values = frame[scores].to_numpy(float if frame[scores[0]].dtype.kind in "iuf" else object)
    rows, columns = np.nonzero(pd.notna(values))
    long = {
        down: ids.take(rows),
        across: (heads.astype(int) if heads.str.fullmatch("0|[1-9][0-9]{0,17}").all() else heads).take(
            columns
        ),
    }
    result = pd.DataFrame({role: as_categorical(long[role]) for role in ("user", "item")})
    return result.assign(
        rating=pd.Series(values[rows, columns]).infer_objects(),
        **{name: frame[name].array.take(rows) for name in carried},
    )


def _shared_words(frame: pd.DataFrame) -> list[str]:
    """Return the columns of answers in words: the most that their words link, unlike IDs or topics."""
    groups: list[tuple[set[str], set[object]]] = []
    for name in frame:
        if frame[name].dtype.kind in "bO" and not isinstance(frame[name].dtype, pd.CategoricalDtype):
            names, words = {name}, set(frame[name].dropna().unique())
            for linked in [group for group in groups if group[1] & words]:
                groups.remove(linked)
                names, words = names | linked[0], words | linked[1]
            groups.append((names, words))
    most = max((names for names, _ in groups), key=len, default=set())
    return [name for name in frame if name in most]


def _numbers_the_rows(frame: pd.DataFrame) -> bool:
    """Tell whether a first column of numbers holds IDs, and not one more set of scores."""
    first, rest = frame.iloc[:, 0], frame.iloc[:, 1:]
    if frame.columns[0] == "column_1":  # Its header cell is empty.
        return True
    if first.dtype.kind == "f" or not first.is_unique or len(first) < 2:
        return False
    on_scale = first.between(rest.min(axis=None), rest.max(axis=None))
    consecutive = first.max() - first.min() == len(first) - 1
    if on_scale.mean() < 0.5 or (consecutive and len(first) > 10):
        return True
    if len({name.rstrip("0123456789") for name in frame}) == 1 and not frame.columns[0].isdecimal():
        return False  # rater1, rater2, rater3
    if first.is_monotonic_increasing and len(first) > 2:
        if consecutive and first.iloc[0] <= 1:
            return True
        raise MixedrecError(
            f"the first column could hold IDs or ratings. Pass ids={first.name!r} or numeric={first.name!r}."
        )
    return False
