"""The left side of a formula as the solver's y: a number, a binomial share, a category or a count."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixedrec.data import encode, lookup
from mixedrec.errors import MixedrecError
from mixedrec.formula.columns.matrix import required_columns
from mixedrec.formula.columns.variables import ids_of, learn_levels
from mixedrec.formula.evaluation.expressions import Expression
from mixedrec.formula.table import Mask, Table, as_numbers, choose_rows, holds_decimals, require_finite
from mixedrec.solver import Array
from mixedrec.text import list_names

KINDS = ("number", "binomial", "ordinal", "count")
MOST_CATEGORIES = 100

# Sorting would make "wrong" the event of correct/wrong, so the usual pairs are known by name.
_EVENT = re.compile(
    r"y|yes|t|true|correct|right|success(ful)?|liked?|hit|pass(ed)?|win|won|present|pos(itive)?|good"
    r"|accept(ed)?|agreed?|approved?|(thumbs.)?up"
)
_NO_EVENT = re.compile(
    r"n|no|f|false|wrong|error|fail(ed|ure)?|disliked?|miss(ed)?|loss|los[et]|absent|neg(ative)?|bad"
    r"|reject(ed)?|denied|(thumbs.)?down"
)
_NEGATION = r"(no[nt]?|un|in|dis)[-_ ]?"
# How far a share times its trials may be from a whole number, so that 0.333 of 3 passes.
_ROUNDING = 2e-3


@dataclass(frozen=True)
class ResponseCoding:
    """How the response becomes ``Rows.y``.

    Attributes
    ----------
    kind : {"number", "binomial", "ordinal", "count"}
    labels, values : tuple
        The categories in order, as the data has them, and the y of each. Both are empty for numbers,
        counts, ``cbind`` and shares.
    unused : tuple
        The categories of a Categorical that no fitted row has.
    trials : str or None
        The weights column, if the response is a share of that many trials.
    """

    kind: str = "number"
    labels: tuple[Any, ...] = ()
    values: tuple[float, ...] = ()
    unused: tuple[Any, ...] = ()
    trials: Hashable | None = None

    @property
    def event(self) -> Any:
        """The label whose probability a binomial model describes, or None."""
        return self.labels[1] if self.kind == "binomial" and self.labels else None

    def encode(self, outcome: Expression, table: Table) -> tuple[Array, Array | None]:
        """Return y and any trials, for complete rows. A row of no trials has y NaN."""
        if not len(table):
            return np.empty(0), np.empty(0) if is_cbind(outcome) or self.trials is not None else None
        if self.labels:
            return self._from_labels(outcome, table), None
        if self.kind == "binomial":
            successes, trials = self._counts(outcome, table)
            return np.divide(successes, trials, out=np.full(len(table), np.nan), where=trials > 0), trials
        y = response_values(outcome, table)
        return _whole(y, f"The response {outcome.label}", table) if self.kind == "count" else y, None

    def _from_labels(self, outcome: Expression, table: Table) -> Array:
        ids, labels = ids_of(outcome, table), pd.Index(self.labels, tupleize_cols=False)
        if {labels.dtype.kind, ids.dtype.kind} in ({"b", "i"}, {"b", "f"}, {"b", "u"}):
            ids, labels = ids.astype(float), labels.astype(float)
        codes = lookup(labels, ids)
        if codes.min() < 0:
            row = int(codes.argmin())
            raise MixedrecError(
                f"The response {outcome.label} is {ids.iloc[[row]].tolist()[0]!r} in {table.label(row)}, but "
                f"the model knows only {list_names(self.labels, 12)}. Correct or remove such rows."
            )
        return np.array(self.values)[codes]

    def _counts(self, outcome: Expression, table: Table) -> tuple[Array, Array]:
        if self.trials is None:
            pairs = require_finite(outcome.evaluate(table), outcome.label, table)
            successes = _whole(pairs[:, 0], f"The successes in {outcome.label}", table)
            return successes, successes + _whole(pairs[:, 1], f"The failures in {outcome.label}", table)
        what = f"The trials in {self.trials}"
        trials = _whole(as_numbers(table[self.trials], what, table), what, table)
        shares = response_values(outcome, table)
        _refuse((shares < 0) | (shares > 1), shares, f"The share {outcome.label} must be from 0 to 1", table)
        successes = shares * trials
        _refuse(
            abs(successes - successes.round()) > _ROUNDING + 1e-7 * successes,
            successes,
            f"{outcome.label} times {self.trials} must be a whole number of successes",
            table,
            "Give the counts themselves, as in cbind(successes, failures) ~ ...",
        )
        return successes.round(), trials


def _refuse(
    wrong: Mask, values: Array, rule: str, table: Table, remedy: str = "Correct or remove such rows."
) -> None:
    if wrong.any():
        row = int(wrong.argmax())
        raise MixedrecError(f"{rule}, but {table.label(row)} has {values[row]:.12g}. {remedy}")


def _whole(counts: Array, what: str, table: Table) -> Array:
    whole = counts.round()
    wrong = (whole < 0) | (abs(counts - whole) > 1e-9 + 1e-14 * abs(whole))
    _refuse(wrong, counts, f"{what} must be whole numbers from 0", table)
    return whole


def is_cbind(outcome: Expression) -> bool:
    """Return whether the response is ``cbind(successes, failures)``."""
    return (outcome.code or "").startswith("cbind(")


def response_values(outcome: Expression, table: Table) -> Array:
    """Evaluate a numeric response on complete rows."""
    if is_cbind(outcome):
        raise MixedrecError(
            f'{outcome.label} counts successes and failures. Fit it with mr.glmm(..., family="binomial").'
        )
    y = as_numbers(outcome.evaluate(table), f"The response {outcome.label}", table)
    if y.shape not in ((len(table),), (len(table), 1)):
        raise MixedrecError(f"The response {outcome.label} must be one numeric column.")
    return require_finite(y.reshape(-1), outcome.label, table)


def rows_to_fit(
    table: Table, expressions: Sequence[Expression], weights: Hashable | None, missing: str
) -> tuple[NDArray[np.intp] | None, int]:
    """Return `choose_rows` for a model's expressions, the response first, without rows of no trials."""
    # A row lacks an mm() only if it lacks every member, so a column stands in for them all.
    shared = {key.name: _any_member(key, table) for key in expressions if key.sharing == "mm"}
    required = [*required_columns(expressions, weights), *shared]
    rows, n_dropped = choose_rows(
        Table(table.index, table.columns | shared, table.source), required, weights, missing
    )
    outcome = expressions[0]
    if is_cbind(outcome) and len(complete := table.select(outcome.columns, rows)):
        tried = outcome.evaluate(complete).any(axis=1)
        if not tried.all():
            rows = tried.nonzero()[0] if rows is None else rows[tried]
    return rows, n_dropped


def _any_member(key: Expression, table: Table) -> pd.Series:
    present = np.any([table[column].notna() for column in key.columns], axis=0)
    return pd.Series(np.where(present, 1.0, np.nan), table.index)


def learn_response(kind: str, outcome: Expression, table: Table, weights: Hashable | None) -> ResponseCoding:
    """Describe the response of the rows to fit. `weights` is their column in `table`."""
    if kind not in KINDS:
        raise MixedrecError(f"response must be one of {list_names(KINDS)}, not {kind!r}.")
    if kind in ("number", "count") or is_cbind(outcome):
        return ResponseCoding(kind)
    ids = ids_of(outcome, table)
    if (listed := getattr(outcome.evaluate(table), "levels", None)) is not None:  # C(y, levels=...)
        ids = pd.Series(
            pd.Categorical.from_codes(*learn_levels(outcome.label, ids, table, listed), ordered=True)
        )
    codes, labels = learn_levels(outcome.label, ids.astype(float) if holds_decimals(ids) else ids, table)
    declared = ids.cat.categories if isinstance(ids.dtype, pd.CategoricalDtype) else labels[:0]
    unused = tuple(declared[lookup(labels, pd.Series(declared)) < 0].tolist())
    ordered = getattr(ids.dtype, "ordered", False)
    if labels.dtype.kind == "f":
        require_finite(labels.to_numpy()[codes], outcome.label, table)
    if labels.dtype.kind in "iufb" and not ordered:
        labels = labels.sort_values()
    if kind == "ordinal":
        values = _ordinal_values(outcome.label, labels, ordered)
        return ResponseCoding(kind, tuple(labels.tolist()), values, unused)
    if labels.dtype.kind == "f" and (labels % 1 != 0).any():
        if weights is not None:
            return ResponseCoding(kind, trials=weights)
        shares = response_values(outcome, table)
        remedy = "For a share, give the trials as weights=, or write cbind(successes, failures) ~ ..."
        _refuse(shares % 1 != 0, shares, f"The response {outcome.label} must be binary", table, remedy)
    return ResponseCoding(kind, _binary_labels(outcome, labels, ids), (0.0, 1.0), unused)


def _ordinal_values(name: str, labels: pd.Index, ordered: bool) -> tuple[float, ...]:
    if not ordered and labels.dtype.kind not in "iufb":
        raise MixedrecError(
            f"The response {name} holds text with no order ({list_names(labels.tolist(), 12)}). List it from "
            f"lowest to highest: data[{name!r}] = pd.Categorical(data[{name!r}], [...], ordered=True)."
        )
    if len(labels) > MOST_CATEGORIES:
        raise MixedrecError(
            f"The response {name} has over {MOST_CATEGORIES} different values, the limit for ordered "
            "categories. Round it, or fit it as a number with mr.mixedlm."
        )
    _require_two(name, labels)
    return tuple(map(float, range(1, len(labels) + 1) if ordered else labels))


def _require_two(name: str, labels: pd.Index) -> None:
    if len(labels) < 2:
        raise MixedrecError(
            f"The response {name} is {labels.tolist()[0]!r} in every row. A model needs rows with another."
        )


def _binary_labels(outcome: Expression, labels: pd.Index, ids: pd.Series) -> tuple[Any, Any]:
    """Return the label of no event, then that of the event."""
    if labels.dtype == bool:
        return False, True
    numeric = labels.dtype.kind in "iuf"
    if numeric and set(labels[:3]) <= {0, 1}:
        return 0, 1
    if len(labels) > 2:
        codes, found = encode(ids)
        rarest = found.tolist()[np.bincount(codes).argmin()]
        event = f">= {labels.tolist()[-1]!r}" if numeric else f"== {labels.tolist()[-1]!r}"
        raise MixedrecError(
            f"The response {outcome.label} must have two values, but has {list_names(labels.tolist(), 8)}; "
            f"the rarest is {rarest!r}. Correct it, name the event as in {outcome.name} {event} ~ ..., write "
            'cbind(successes, failures) for counts, or use family="ordinal".'
        )
    _require_two(outcome.label, labels)
    first, second = labels.tolist()
    a, b = (str(label).strip().casefold() for label in (first, second))
    swapped = (_EVENT.fullmatch(a) and _NO_EVENT.fullmatch(b)) or re.fullmatch(_NEGATION + re.escape(a), b)
    return (second, first) if swapped else (first, second)
