"""Dividing a design into training and test rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mixedrec.data import encode
from mixedrec.errors import MixedrecError
from mixedrec.formula import Design, Spec, parse
from mixedrec.formula.table import Table, as_table, is_sequence
from mixedrec.ratings.factors import codes_of, require_count, user_and_item
from mixedrec.solver import Array, Codes, Factor, Membership, Problem, Rows

TIME_NAMES = ("timestamp", "time", "date", "datetime")
LEFT_OUT = -2


@dataclass(frozen=True, eq=False)
class Split:
    """Each row's fold as a position in `labels`; -1 is never tested, and `LEFT_OUT` never used.

    A splitter's folds may overlap, so its training and test rows are listed in `given`.
    """

    folds: Codes
    labels: pd.Index
    by: str
    given: tuple[tuple[np.ndarray, np.ndarray], ...] = ()

    def fold_of_tested(self) -> Codes:
        """Return the fold of each test row, fold after fold."""
        return np.arange(len(self.labels)).repeat([len(self.rows(i)[1]) for i in range(len(self.labels))])

    def rows(self, fold: int) -> tuple[np.ndarray, np.ndarray]:
        if self.given:
            return self.given[fold]
        train = self.folds < fold if self.by == "time" else self.folds != fold
        return (train & (self.folds != LEFT_OUT)).nonzero()[0], (self.folds == fold).nonzero()[0]


def make_split(
    design: Design, data: Any, folds: Any, by: str, time: Any, holdout: float | None, seed: int
) -> Split:
    """The arguments are those of `cross_validate`."""
    if time is not None and by != "time":
        raise MixedrecError('time= is for by="time". Pass both, or leave it out.')
    if holdout is not None and (folds is not None or not 0 < holdout < 1):
        raise MixedrecError("holdout is a share between 0 and 1, such as 0.1, and takes the place of folds.")
    if hasattr(folds, "get_n_splits"):
        return _by_splitter(design, len(as_table(data)), folds, by)
    if is_sequence(folds) or isinstance(folds, str):
        if by != "random":
            raise MixedrecError(f"Fold labels already say how to split, so leave out by={by!r}.")
        codes, labels = encode(_column(design, data, folds, "folds"))
        if len(labels) < 2:
            raise MixedrecError("folds needs at least two different labels.")
        return Split(codes, labels, "labels")
    count = 1 if holdout is not None else require_count(5 if folds is None else folds, "folds", 2)
    if by == "time":
        return Split(_by_time(_times(design, data, time), count, holdout), pd.RangeIndex(count), by)
    group = _factor(design.spec, by)
    units = len(design.rows) if group is None else len(design.spec.random[group].levels)
    rng = np.random.default_rng(seed)
    if units < max(count, 2):
        raise MixedrecError(
            f"Cannot split {units} {'rows' if group is None else 'levels'} into {count} folds."
        )
    if holdout is None:
        chosen = np.arange(units, dtype=np.int32) % count
        rng.shuffle(chosen)
    else:
        chosen = np.full(units, -1, dtype=np.int8)
        chosen[rng.choice(units, np.clip(round(holdout * units), 1, units - 1), replace=False)] = 0
    if group is not None:
        chosen = chosen[codes_of(design.rows, group)]
    return Split(chosen, pd.RangeIndex(count), by)


def _factor(spec: Spec, by: str) -> int | None:
    """Return the position of the factor whose levels are tested whole, or None for single rows."""
    if by == "random":
        return None
    names = [factor.name for factor in spec.random]
    group = by if by in names else dict(zip(("user", "item"), user_and_item(spec), strict=True)).get(by)
    if group is None or not spec.random[names.index(group)].has_ids:
        raise MixedrecError(f'by must be "random", "time" or a factor of the model {names}, not {by!r}.')
    return names.index(group)


def _by_splitter(design: Design, n_rows: int, splitter: Any, by: str) -> Split:
    """Let a scikit-learn splitter divide all the data's rows, and keep those that the model uses."""
    if by == "time":
        raise MixedrecError('A splitter takes the rows in their order. Sort them, and leave out by="time".')
    position = np.full(n_rows, -1)
    position[slice(None) if design.kept is None else design.kept] = np.arange(len(design.rows))
    group = _factor(design.spec, by)
    groups = None if group is None else codes_of(design.rows, group)[position]
    classes = np.unique(design.rows.y, return_inverse=True)[1][position]
    try:
        pairs = [(position[a], position[b]) for a, b in splitter.split(position[:, None], classes, groups)]
    except (ValueError, IndexError) as error:
        advice = ' Name the groups with by=, such as by="user".' * ("groups" in str(error) and group is None)
        raise MixedrecError(f"{type(splitter).__name__} cannot split these rows: {error}{advice}") from None
    given = tuple((a[a >= 0], b[b >= 0]) for a, b in pairs if (b >= 0).any())
    if not given or not all(len(train) for train, _ in given):
        raise MixedrecError(f"{type(splitter).__name__} leaves no complete rows to train on, or to test.")
    return Split(np.empty(0, np.int32), pd.RangeIndex(len(given)), "splitter", given)


def with_test_rows(formula: str, data: Any, test: Any) -> tuple[pd.DataFrame, int]:
    """Return the rows of `data` and then those of `test`, and the number of the former."""
    tables = as_table(data), as_table(test)
    for name in parse(formula).variables:
        if name in tables[0] and name not in tables[1]:
            raise MixedrecError(f"test has no column {name!r}. It needs the response and all the model uses.")
    shared = [name for name in tables[0].source if name in tables[1]]
    return pd.concat([table.select(shared).to_frame() for table in tables]), len(tables[0])


def fixed_split(design: Design, n_train: int) -> Split:
    """Test the rows that come after the first `n_train` of the data."""
    tested = (np.arange(len(design.rows)) if design.kept is None else design.kept) >= n_train
    if tested.all() or not tested.any():
        raise MixedrecError(f"{'data' if tested.any() else 'test'} has no row without a missing value.")
    return Split(tested.astype(np.int8) - 1, pd.RangeIndex(1), "test")


def _column(design: Design, data: Any, given: Any, what: str) -> pd.Series:
    table = as_table(data)
    column = table.as_column(given, what) if is_sequence(given) else table[given]
    column = column if design.kept is None else column.take(design.kept)
    if column.hasnans:
        row = design.table.label(int(column.isna().argmax()))
        raise MixedrecError(f"{what} is missing in {row}. Fill it in, or remove such rows.")
    return column


def _times(design: Design, data: Any, time: Any) -> pd.Series:
    if time is None:
        named = [name for name in as_table(data).source if str(name).casefold() in TIME_NAMES]
        if len(named) != 1:
            raise MixedrecError('by="time" needs time=, the column that says when each rating was given.')
        time = named[0]
    column = _column(design, data, time, "time")
    if column.dtype.kind in "iufmM" or getattr(column.dtype, "ordered", False):
        return column
    text = column.astype(object)
    try:
        if (numbers := pd.to_numeric(text, errors="coerce")).notna().all():
            return numbers
        return pd.to_datetime(text, format="ISO8601", utc=True)
    except (ValueError, TypeError):
        raise MixedrecError(
            "time must hold numbers, dates, or text such as 2024-01-31. Convert it with pd.to_datetime."
        ) from None


def _by_time(times: pd.Series, count: int, holdout: float | None) -> Codes:
    """Cut into blocks of similar size, of which the first only trains. Rows of one time stay together."""
    codes, distinct = encode(times)
    if len(distinct) <= count:
        raise MixedrecError(f"time has {len(distinct)} different values, too few for {count} later folds.")
    shares = np.arange(1, count + 1) / (count + 1) if holdout is None else np.array([1 - holdout])
    ends = np.bincount(codes).cumsum().searchsorted(np.round(shares * len(codes)))
    steps = np.arange(count)
    ends = np.minimum(np.maximum.accumulate(ends - steps), len(distinct) - 1 - count) + steps
    return (ends.searchsorted(np.arange(len(distinct))) - 1).astype(np.int32)[codes]


class Fold:
    """Training and test rows. Transforms such as ``center`` learn from the training rows alone."""

    def __init__(self, design: Design, rows: tuple[np.ndarray, np.ndarray], categories: Array | None) -> None:
        self.design, (self.train_at, self.test_at), self.categories = design, rows, categories
        self.train, self.test = design.rows[self.train_at], design.rows[self.test_at]
        if design.spec.stateful:
            spec = design.spec.unlearned()
            self.train = replace(spec.encode(self.train_table, response=True), weights=self.train.weights)
            self.test = replace(self._encode_test(spec), weights=self.test.weights)
        self._drop_untrained_levels(design.spec.factors)
        self.known = np.ones(len(self.test), dtype=bool)
        for z in self.test.z:
            if isinstance(z, Membership):
                self.known &= z.codes >= 0
        self._average_untrained_categories()

    @cached_property
    def problem(self) -> Problem:
        return Problem(self.train, self.factors, self.design.spec.response)

    @cached_property
    def train_table(self) -> Table:
        return self.design.table.select(list(self.design.table.columns), self.train_at)

    @cached_property
    def test_table(self) -> Table:
        return self.design.table.select(list(self.design.table.columns), self.test_at)

    def _encode_test(self, spec: Spec) -> Rows:
        # A spline has no value beyond its training range, so such rows take the nearest end.
        for expression in spec.expressions:
            try:
                if expression.stateful:
                    expression.evaluate(self.test_table)
            except MixedrecError:
                for name in expression.columns:
                    seen = self.train_table[name]
                    self.test_table.columns[name] = self.test_table[name].clip(seen.min(), seen.max())
        return spec.encode(self.test_table, response=True)

    def _drop_untrained_levels(self, factors: tuple[Factor, ...]) -> None:
        """Renumber the levels that have training rows, and count those rows for each test row."""
        kept, train, test = list(factors), list(self.train.z), list(self.test.z)
        self.counts: dict[str, Codes] = {}
        for index, (factor, old, new) in enumerate(zip(factors, self.train.z, self.test.z, strict=True)):
            if isinstance(old, Membership) and isinstance(new, Membership):
                counts = np.bincount(old.codes, minlength=factor.n_levels + 1).astype(np.int32)
                self.counts[factor.name] = counts[new.codes]
                if not counts[:-1].all():
                    renumber = np.where(counts > 0, np.cumsum(counts > 0) - 1, -1).astype(np.int32)
                    kept[index] = replace(factor, n_levels=int(np.count_nonzero(counts)))
                    train[index], test[index] = (Membership(renumber[z.codes], z.values) for z in (old, new))
        self.factors = tuple(kept)
        self.train, self.test = replace(self.train, z=tuple(train)), replace(self.test, z=tuple(test))

    def _average_untrained_categories(self) -> None:
        """Give a fixed factor's level that has no training rows the training average of its terms."""
        fixed = self.design.spec.fixed
        for name, variable in fixed.variables.items():
            if variable.levels is None:
                continue
            codes = variable.evaluate(self.design.table)
            unseen = (
                np.bincount(codes[self.train_at], minlength=len(variable.levels))[codes[self.test_at]] == 0
            )
            if unseen.any():
                self.known &= ~unseen
                for term in fixed.terms:
                    if name in term.variables:
                        self.test.x[unseen, term.columns] = self.train.x[:, term.columns].mean(axis=0)
