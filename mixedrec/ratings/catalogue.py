"""A model's linear predictor for any pair of a user and an item, with the other columns filled in."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mixedrec.data import encode, lookup, role_of
from mixedrec.errors import MixedrecError, MixedrecWarning
from mixedrec.estimators.fitted import Fitted
from mixedrec.estimators.kinds import Fit, as_fit
from mixedrec.estimators.traits import value_per_level
from mixedrec.formula import Spec
from mixedrec.formula.columns.matrix import used_columns
from mixedrec.formula.table import Table, find_gaps
from mixedrec.ratings.factors import pick_roles
from mixedrec.solver import Array, Codes
from mixedrec.text import list_names

_PAIRS_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class Side:
    """The users or the items: their `ids`, each data row's position among them, and their own columns."""

    name: Hashable
    ids: pd.Index
    codes: Codes
    columns: dict[Hashable, pd.Series]

    def claim(self, name: Hashable, column: pd.Series, fallback: Any) -> bool:
        """Adopt a column if it never varies within an ID. IDs without a value get `fallback`."""
        values, distinct = encode(column)
        codes = self.codes
        if min(values.min(initial=0), codes.min(initial=0)) < 0:
            present = (values >= 0) & (codes >= 0)
            codes, values = codes[present], values[present]
        own = value_per_level(codes, len(self.ids), values + 1)
        if own is None or len(distinct) < 2:
            return False
        self.columns[name] = pd.Series(distinct.insert(0, fallback).take(own))
        return True

    def classes(self, names: set[Hashable]) -> tuple[Codes, Codes]:
        """Group the IDs that agree on these columns. Return each ID's class, and one member of each."""
        keys = [encode(column)[0] for name, column in self.columns.items() if name in names]
        stacked = np.column_stack([np.zeros(len(self.ids), dtype=np.int32), *keys])
        _, members, classes = np.unique(stacked, axis=0, return_index=True, return_inverse=True)
        return classes, members


def join_ids(known: pd.Index, others: pd.Index) -> pd.Index:
    """Return `known`, then those of `others` that it lacks, in one dtype."""
    fresh = others[lookup(known, others.to_series()) < 0]
    if not len(fresh):
        return known
    codes, levels = encode(pd.Series(known.append(fresh)))
    return levels.take(pd.unique(codes)).rename(known.name)


class Catalogue:
    """The arguments are those of `recommend`."""

    def __init__(self, fit: Fit, table: Table, users: Any, at: Mapping, user: Any, item: Any) -> None:
        self.fit, self.table = as_fit(fit, "recommend"), table
        self.spec = spec = self.fit.spec
        self._record = self.fit.record if isinstance(self.fit, Fitted) else None
        self.taste = self._record.taste if self._record else None
        used = used_columns(spec.expressions[1:])
        known = _known_ids(spec)
        user, item = roles_of(spec, table, user, item)
        if unknown := [name for name in at if name not in used or name in (user, item)]:
            raise MixedrecError(f"at= names {list_names(unknown)}, which is not a covariate of the model.")
        self.users, self.items = _side(user, table, None), _side(item, table, known.get(item))
        self.wanted = np.arange(len(self.users.ids))
        if users is not None:
            codes, asked = encode(pd.Series(users if pd.api.types.is_list_like(users) else [users]))
            if codes.min(initial=0) < 0:
                raise MixedrecError("users holds a missing ID. Remove it.")
            ids = join_ids(self.users.ids, asked)
            self.users = Side(user, ids, self.users.codes, {user: pd.Series(ids)})
            self.wanted = lookup(ids, asked.to_series())[pd.unique(codes)]
        self.context = dict(at)
        for name in [name for name in used if name not in (user, item, *at)]:
            if name not in table or table[name].isna().all():
                raise MixedrecError(
                    f"The model needs {name!r}. Add it to the data, or pass at={{{name!r}: ...}}."
                )
            column = table[name]
            averaged = column.dtype.kind in "iuf" and name not in _label_columns(spec)
            typical = column.mean() if averaged else column.value_counts().idxmax()
            if not (self.items.claim(name, column, typical) or self.users.claim(name, column, typical)):
                self.context[name] = typical
        if len(self.items.columns) > 1:
            self._drop_undescribed_items()

    def _drop_undescribed_items(self) -> None:
        """Leave out the model's items that the data lack, since their covariates are unknown."""
        name, ids, codes, columns = self.items.name, self.items.ids, self.items.codes, self.items.columns
        present = np.zeros(len(ids) + 1, dtype=bool)
        present[codes] = True
        if len(kept := present[:-1].nonzero()[0]) < len(ids):
            warnings.warn(
                f"{len(ids) - len(kept):,} of the model's items are left out: the data has no row that gives "
                f"their {list_names(list(columns)[1:])}. Add rows for them, with the rating left empty.",
                MixedrecWarning,
                stacklevel=4,
            )
            codes = np.append(present[:-1].cumsum() - 1, -1)[codes]
            self.items = Side(name, ids[kept], codes, {key: own.take(kept) for key, own in columns.items()})

    @cached_property
    def _rated_rows(self) -> np.ndarray | None:
        """The rows with a user, an item and a rating; None for all."""
        counted = (self.users.codes >= 0) & (self.items.codes >= 0)
        for gaps in find_gaps(self.table, [c for c in self.spec.outcome.columns if c in self.table]).values():
            counted &= ~gaps
        return None if counted.all() else counted.nonzero()[0]

    @cached_property
    def rated(self) -> tuple[Codes, Codes]:
        """The user and the item of each rating."""
        rows = slice(None) if self._rated_rows is None else self._rated_rows
        return self.users.codes[rows], self.items.codes[rows]

    @cached_property
    def picked(self) -> sparse.csr_array:
        """Users x items: 1 for a rating, or a half if it is below the mean and so says less about taste."""
        values = np.ones(len(self.rated[0]), np.float32)
        names = response_columns(self.spec)
        if len(values) and all(name in self.table for name in names):
            # The model may not know every category of these ratings, which must not stop a list.
            with suppress(MixedrecError):
                y, _ = self.spec.response_coding.encode(
                    self.spec.outcome, self.table.select(names, self._rated_rows)
                )
                values[y < np.nanmean(y)] = 0.5
        picked = sparse.csr_array((values, self.rated), (len(self.users.ids), len(self.items.ids)))
        np.minimum(picked.data, 1, out=picked.data)
        return picked

    @cached_property
    def counts(self) -> Codes:
        """Each item's number of ratings: in the data or, where the model was fitted to more, in the model."""
        counts = np.bincount(self.rated[1], minlength=len(self.items.ids))
        if self._record and (found := self._levels(self.items)):
            counts = np.maximum(counts, np.append(self._record.counts[found[0]], 0)[found[1]])
        return counts

    @cached_property
    def factors(self) -> tuple[Array, Array]:
        """The users' and the items' taste. It has no columns unless a latent fit's factors are these two."""
        if self.taste and (users := self._levels(self.users)) and (items := self._levels(self.items)):
            return self.taste.means[users[0]][users[1]], self.taste.means[items[0]][items[1]]
        return np.empty((len(self.users.ids), 0)), np.empty((len(self.items.ids), 0))

    def _levels(self, side: Side) -> tuple[int, Codes] | None:
        """Return the model's factor for a side, if it has one, and each ID's level in it."""
        for index, factor in enumerate(self.spec.random):
            if factor.has_ids and [(key.code, key.columns[0]) for key in factor.keys] == [(None, side.name)]:
                return index, lookup(factor.levels, side.ids.to_series())
        return None

    def scores(self, users: Codes, items: Codes) -> Array:
        """Return the linear predictor for each pair of positions."""
        scores = np.empty(len(users))
        for start in range(0, len(users), _PAIRS_AT_ONCE):
            columns, at = dict(self.context), slice(start, start + _PAIRS_AT_ONCE)
            for side, rows in ((self.users, users[at]), (self.items, items[at])):
                columns |= {name: column.array.take(rows) for name, column in side.columns.items()}
            scores[at] = self.fit.linear(pd.DataFrame(columns, copy=False))
        return scores

    def grid(self, users: Codes, items: Codes) -> Array:
        """Return the linear predictors (users, items), less the products of their `factors`."""
        scores, (p, q) = self.scores(users.repeat(len(items)), np.tile(items, len(users))), self.factors
        return scores.reshape(len(users), -1) - p[users] @ q[items].T

    def interacting(self) -> set[Hashable]:
        """Return the columns of the terms that involve both users and items."""
        fixed = self.spec.fixed
        terms = [[fixed.variables[name].expression for name in term.variables] for term in fixed.terms]
        terms += [[offset] for offset in self.spec.offsets.expressions]
        terms += [factor.expressions for factor in self.spec.random]
        if self.taste and not self.factors[0].shape[1]:
            terms.append([key for factor in self.spec.random for key in factor.keys])
        columns = (set(used_columns(term)) for term in terms)
        sides = self.users.columns.keys(), self.items.columns.keys()
        return set().union(*(own for own in columns if own & sides[0] and own & sides[1]))


def response_columns(spec: Spec) -> list[Hashable]:
    return [*spec.outcome.columns, *filter(None, [spec.response_coding.trials])]


def _known_ids(spec: Spec) -> dict[Hashable, pd.Index]:
    """Return the levels of the plain columns that group the rows, or for least squares that have dummies."""
    known = {}
    for factor in sorted(spec.random, key=lambda factor: len(factor.keys)):
        for position, key in enumerate(factor.keys):
            if key.code is None:
                known[key.columns[0]] = factor.levels.unique(position)
    for variable in () if spec.random else spec.fixed.variables.values():
        if variable.levels is not None and variable.expression.code is None:
            known[variable.expression.columns[0]] = variable.levels
    return known


def _label_columns(spec: Spec) -> list[Hashable]:
    parts = [spec.fixed, *(part for factor in spec.random for part in factor.parts)]
    coded = [v.expression for part in parts for v in part.variables.values() if v.levels is not None]
    return used_columns([*coded, *(key for factor in spec.random for key in factor.keys)])


def roles_of(spec: Spec, table: Table, user: Any, item: Any) -> tuple[Any, Any]:
    """Return the columns of the users and of the items."""
    grouping = list(_known_ids(spec))
    named = [name for name in table.source if role_of(name) in ("user", "item") and name not in grouping]
    user, item = pick_roles(grouping + named if len(grouping) < 2 else grouping, user, item)
    if user is None or item is None or user == item:
        raise MixedrecError("Cannot tell which columns hold the users and the items. Pass user= and item=.")
    return user, item


def _side(name: Hashable, table: Table, known: pd.Index | None) -> Side:
    codes, ids = encode(table[name])
    if known is not None and not known.equals(ids):
        ids = join_ids(known, ids)
        codes = lookup(ids, table[name])
    return Side(name, ids, codes, {name: pd.Series(ids)})
