"""Random factors: bar terms and ``re_formula``, and what every factor knows of its levels."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from mixedrec.errors import MixedrecError
from mixedrec.formula.columns.grouping import Groups, find
from mixedrec.formula.columns.matrix import Columns, Plan, used_columns
from mixedrec.formula.columns.members import encode_members, learn_members
from mixedrec.formula.columns.variables import level_suffixes
from mixedrec.formula.evaluation.expressions import Expression
from mixedrec.formula.table import Table, as_table
from mixedrec.solver import Array, Codes, Factor, FactorRows, Membership


@dataclass(frozen=True, eq=False)
class RandomSpec:
    """One random factor, without rows.

    Attributes
    ----------
    name : str
        lme4's key for bar terms, the group's name for ``re_formula``, the key of ``vc_formula``.
    kind : {"bar", "re", "vc"}
    levels : Index
        A MultiIndex where several variables combine.
    names : tuple of str
        The effects of each level.
    terms : tuple of int
        The sizes of the diagonal blocks of their covariance matrix.
    keys : tuple of Expression
        The grouping variables.
    parts : tuple of Columns
        What makes the effects' values, side by side. If `is_sparse`, they make Z itself: one Columns for
        all groups, or one for each.
    is_sparse : bool
        Whether a row may touch several levels, so that Z is a sparse matrix. In a variance component
        a level is then a column label, or a group and a column label; under `sharing` it is an ID.
    group_codes : ndarray or None
        For a variance component, the position of each level's group among statsmodels' groups.
    label_parts : tuple
        For a variance component, each variable of the column label, with its position in `keys`.
    """

    name: str
    kind: Literal["bar", "re", "vc"]
    levels: pd.Index
    names: tuple[str, ...]
    terms: tuple[int, ...]
    keys: tuple[Expression, ...]
    parts: tuple[Columns, ...]
    is_sparse: bool = False
    group_codes: Codes | None = None
    label_parts: tuple[tuple[str, int | None], ...] = ()

    @property
    def has_ids(self) -> bool:
        """Whether each row has one ID, by which it can be ranked, held out or looked up."""
        return not self.is_sparse

    @property
    def sharing(self) -> str | None:
        """The function, "vs" or "mm", that gives each row several IDs; otherwise None."""
        return next((key.sharing for key in self.keys if key.sharing), None)

    spread = property(lambda self: self.is_sparse)

    @property
    def by(self) -> tuple[Hashable, ...]:
        """The grouping columns."""
        return tuple(used_columns(self.keys))

    @property
    def factor(self) -> Factor:
        """The solver's description of this factor."""
        return Factor(self.name, len(self.levels), self.terms, self.names)

    @property
    def expressions(self) -> list[Expression]:
        """Every expression that the factor evaluates."""
        return [*self.keys, *(expression for part in self.parts for expression in part.expressions)]

    def column_labels(self) -> list[str]:
        """Return statsmodels' label for each level of a variance component, such as ``C(item)[7]``."""
        if self.is_sparse:
            return self.levels.get_level_values(-1).tolist()
        pieces = [
            [name] * len(self.levels)
            if key is None
            else [name + suffix for suffix in level_suffixes(self.levels.get_level_values(key))]
            for name, key in self.label_parts or (("Intercept", None),)
        ]
        return list(map(":".join, zip(*pieces, strict=True)))

    def encode(self, frame: Any) -> FactorRows:
        """Return Z for new rows. An unseen or missing ID has code -1; a missing covariate gives NaN."""
        table = as_table(frame)
        for column in self.by:
            if column not in table:
                advice = f" The random effects of {self.name} need it; random=False leaves them out."
                raise table.no_column(column, advice)
        if self.sharing:
            return encode_members(self.keys, self.levels, table)[0]
        if self.is_sparse:
            return self._encode_sparse(table)
        codes = find(self.keys, self.levels, table)
        return Membership(codes, _side_by_side(self.parts, [part.matrix(table) for part in self.parts]))

    def unseen_squares(self, frame: Any) -> Array:
        """Return each new row's sum of squared entries for the members that `encode` left out as unseen.

        Times the factor's variance, it is what they add to the error of a prediction. Zero without `sharing`.
        """
        table = as_table(frame)
        return encode_members(self.keys, self.levels, table)[1] if self.sharing else np.zeros(len(table))

    def _encode_sparse(self, table: Table) -> sparse.csr_array:
        if not self.parts:
            raise MixedrecError(
                f"The component {self.name} was given as matrices, so it is unknown for new rows. "
                "Use random=False, or build the model from a formula."
            )
        assert self.group_codes is not None
        groups = find(self.keys, self.levels.levels[0] if self.keys else self.levels, table)
        starts = np.searchsorted(self.group_codes, np.arange(self.group_codes[-1] + 1))
        if len(self.parts) == 1:
            return shift_by_group(_new_rows(self.parts[0], table), groups, starts, len(self.levels))
        used = used_columns(self.parts[0].expressions)
        members = members_of(groups, len(self.parts))
        pieces = [_new_rows(p, table.select(used, rows)) for p, rows in zip(self.parts, members, strict=True)]
        return join_groups(pieces, members, len(table))


def _new_rows(columns: Columns, table: Table) -> sparse.csr_array:
    values, incomplete = columns.evaluate_new(table, allow_unseen=True)
    matrix = columns.fill_sparse(values, len(table))
    if incomplete is None:
        return matrix
    rows = incomplete.nonzero()[0]
    return matrix + sparse.csr_array((np.full(len(rows), np.nan), (rows, np.zeros_like(rows))), matrix.shape)


def members_of(codes: Codes, n_groups: int) -> list[Any]:
    """Return the positions of each group's rows. Rows with code -1 are in none."""
    ends = np.cumsum(np.bincount(codes + 1, minlength=n_groups + 1))
    return np.split(np.argsort(codes, kind="stable"), ends[:-1])[1:]


def shift_by_group(matrix: sparse.csr_array, groups: Codes, starts: Any, width: int) -> sparse.csr_array:
    """Move each row's entries to the columns of its group, and drop those of rows in no group."""
    entries = matrix.tocoo()
    own = groups[entries.row]
    known = own >= 0
    places = entries.row[known], entries.col[known] + starts[own[known]]
    return sparse.csr_array((entries.data[known], places), shape=(len(groups), width))


def join_groups(pieces: Sequence[Any], members: Sequence[Any], n: int) -> sparse.csr_array:
    """Give each group's matrix its own columns, and put its rows back in their places."""
    joined = sparse.block_diag([sparse.coo_array(piece) for piece in pieces], format="coo", dtype=float)
    places = np.concatenate(members)[joined.row], joined.col
    return sparse.csr_array((joined.data, places), shape=(n, joined.shape[1]))


def _side_by_side(parts: Sequence[Columns], matrices: Sequence[Array]) -> Array | None:
    if len(parts) > 1:
        return np.hstack(matrices)
    return matrices[0] if parts and not parts[0].is_intercept else None


def learn_shared_factor(
    name: str, keys: Sequence[Expression], plans: Sequence[tuple[Plan, bool]], table: Table
) -> tuple[RandomSpec, sparse.csr_array]:
    """Build the factor of a grouping with ``vs`` or ``mm``."""
    if [plan.shape for plan, _ in plans] != [((),)]:
        raise MixedrecError(f"{name} takes one random intercept and no slopes. Write (1 | {name}).")
    if sum(bool(key.sharing) for key in keys) > 1:
        raise MixedrecError(f"{name} may hold only one vs() or mm(). Give each a term of its own.")
    levels, z = learn_members(keys, table)
    keys = tuple(key.without_coding() for key in keys)
    return RandomSpec(
        name, "bar", levels, ("Intercept",), (1,), keys, (plans[0][0].learn(table)[0],), True
    ), z


def learn_factor(
    name: str,
    kind: Literal["bar", "re"],
    keys: Sequence[Expression],
    groups: Groups,
    plans: Sequence[tuple[Plan, bool]],
    table: Table,
) -> tuple[RandomSpec, Membership]:
    """Build the factor of all terms on one grouping. Each plan says whether its effects are correlated."""
    learned = [plan.learn(table) for plan, _ in plans]
    parts = tuple(columns for columns, _ in learned)
    terms: list[int] = []
    for columns, (_, correlated) in zip(parts, plans, strict=True):
        if not columns.width:
            raise MixedrecError(f"A random term of {name} has no effects. Give it an intercept or a slope.")
        terms += [columns.width] if correlated else [1] * columns.width
    # The values, a k x k block for each level, and the information matrix of the covariance parameters.
    k, n_parameters = sum(terms), sum(size * (size + 1) // 2 for size in terms)
    max(parts, key=lambda columns: columns.width).require_room(
        8 * (len(table) * k * (k > 1) + len(groups.levels) * k**2 + n_parameters**2),
        f"The random slopes of {name}",
        "An ID column belongs after the bar, as in (1 | user) or (1 | user:item).",
    )
    values = _side_by_side(parts, [columns.fill(own, len(table)) for columns, own in learned])
    names = tuple(column for columns in parts for column in columns.names)
    keys = tuple(key.without_coding() for key in keys)
    return RandomSpec(name, kind, groups.levels, names, tuple(terms), keys, parts), Membership(
        groups.codes, values
    )
