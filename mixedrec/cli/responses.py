"""Responses that are labels, and the options that say how to model them."""

from typing import TYPE_CHECKING

from mixedrec.cli.output import note
from mixedrec.errors import MixedrecError
from mixedrec.text import list_names

if TYPE_CHECKING:
    import pandas as pd

_FOR_LABELS = (
    "For yes-or-no answers, add --family binomial. For ordered ones, add --family ordinal and list them from "
    "lowest to highest, as in --order poor,fair,good."
)


def checked_response(column: "pd.Series", family: str | None, order: list[str] | None) -> "pd.Series":
    """Return the response with its categories in `order`. Refuse text that the family cannot take."""
    if order is not None:
        return _ordered(column, order)
    if column.dtype.kind == "b" and family is None:
        note(f"{column.name} is fitted as the numbers 1 and 0. For probabilities, add --family binomial.")
    ordered = family == "ordinal" and getattr(column.dtype, "ordered", False)
    if family != "binomial" and not ordered and any(isinstance(v, str) for v in column.dropna().iloc[:1]):
        labels = list_names(column.dropna().unique().tolist(), 6)
        raise MixedrecError(f"The response {column.name} holds text ({labels}). {_FOR_LABELS}")
    return column


def _ordered(column: "pd.Series", order: list[str]) -> "pd.Series":
    if len(set(order)) < len(order):
        raise MixedrecError("--order lists a category twice. Give each once, from lowest to highest.")
    labels = column.astype("category").cat.rename_categories(str)
    if unknown := [label for label in labels.dropna().unique() if label not in order]:
        raise MixedrecError(
            f"--order lacks {list_names(unknown, 6)}, which {column.name} holds. Add each in its place, or "
            "to --na-values if it means no answer."
        )
    return labels.cat.set_categories(order, ordered=True)
