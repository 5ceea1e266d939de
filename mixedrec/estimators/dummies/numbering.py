"""The solver's numbering of the columns, in which reference levels have a column too."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from mixedrec.data.roles import name_meant
from mixedrec.errors import MixedrecError
from mixedrec.formula import Columns, DummyLayout
from mixedrec.solver import Array, Codes, Membership, Rows, as_matrix
from mixedrec.text import list_names


class Numbering:
    """Dense columns come first. Blocks on the same cells then form one factor, numbered cell by cell.

    Attributes
    ----------
    places : list of ndarray
        For each block of `layout`, the solver's column for each of its (cells, m) numbers.
    plain : list of bool
        Whether a block is dummies alone, with no covariate.
    positions : ndarray
        patsy's column for each of the solver's; -1 for a reference level.
    named : ndarray
        The solver's column for each of patsy's.
    """

    def __init__(self, fixed: Columns) -> None:
        self.fixed, self.layout = fixed, DummyLayout(fixed)
        self.blocks = self.layout.blocks
        self._coded = [block for block in fixed.blocks if block.dummies and block.width]
        self.plain = [len(block.parts) == len(block.dummies) for block in self._coded]
        factors: dict[tuple[str, ...], list[int]] = {}
        for index, block in enumerate(self.blocks):
            factors.setdefault(block.variables, []).append(index)
        self._factors = list(factors.values())
        self.sizes = [len(self.blocks[members[0]].columns) for members in self._factors]
        positions = [self.layout.dense_columns]
        places: dict[int, Codes] = {}
        for members in self._factors:
            columns = np.hstack([self.blocks[index].columns for index in members])
            own = sum(map(len, positions)) + np.arange(columns.size).reshape(columns.shape)
            cuts = np.cumsum([self.blocks[index].columns.shape[1] for index in members])
            places.update(zip(members, np.split(own, cuts[:-1], axis=1), strict=True))
            positions.append(columns.ravel())
        self.places = [places[index] for index in range(len(self.blocks))]
        self.positions = np.concatenate(positions)
        self.named = np.empty(fixed.width, dtype=np.intp)
        self.named[self.positions[self.positions >= 0]] = np.flatnonzero(self.positions >= 0)

    @property
    def order(self) -> Codes:
        """The columns in patsy's order, then the reference levels."""
        return np.concatenate([self.named, np.flatnonzero(self.positions < 0)])

    def merged(self, rows: Rows) -> Rows:
        """Turn rows with one Membership per block into rows with one per factor."""
        factors = []
        for members in self._factors:
            first, *others = blocks = [rows.z[index] for index in members]
            if others:
                values = [np.ones((len(rows), 1)) if z.values is None else z.values for z in blocks]
                first = Membership(first.codes, np.hstack(values))
            factors.append(first)
        return replace(rows, z=tuple(factors))

    def matrix(self, rows: Rows) -> sparse.csr_array:
        """Return the model matrix. An unseen level has no entry."""
        parts = [as_matrix(z, size) for z, size in zip(self.merged(rows).z, self.sizes, strict=True)]
        return sparse.hstack([sparse.csr_array(rows.x), *parts], format="csr")

    def encode(self, new: Any, allow_unseen: bool) -> Rows:
        """Return new rows. A factor with its own contrasts has no column for an unseen level."""
        if allow_unseen and self._contrasted.variables:
            self._contrasted.matrix(new)
        return self.layout.encode(new, allow_unseen=allow_unseen)

    @cached_property
    def _contrasted(self) -> Columns:
        parts = (part for block in self.fixed.blocks for part in block.parts)
        return Columns((), {v.name: v for v, coding in parts if coding and coding.matrix is not None}, ())

    def renumbered(self, contrasts: Array) -> sparse.csr_array:
        """Renumber contrasts on patsy's columns."""
        given = sparse.csr_array(contrasts)
        shape = (given.shape[0], len(self.positions))
        return sparse.csr_array((given.data, self.named[given.indices], given.indptr), shape)

    @cached_property
    def effect_names(self) -> dict[int, tuple[str, str]]:
        """The group and the term of each block that has one number per level."""
        names = {}
        for index, block in enumerate(self._coded):
            if self.places[index].shape[1] == 1:
                group = ":".join(variable.expression.label for variable in block.dummies)
                slopes = [variable.name for variable, _ in block.parts if variable not in block.dummies]
                names[index] = (group, ":".join(slopes) or "Intercept")
        return names

    def find(self, group: str | None, term: str | None) -> int:
        """Return the block of a factor, named as a column or as in the formula."""
        groups = list(dict.fromkeys(name for name, _ in self.effect_names.values()))
        group = name_meant(group, groups)
        for index, (name, slope) in self.effect_names.items():
            if group in (name, ":".join(self.blocks[index].variables)) and term in (None, slope):
                return index
        wanted = repr(group) if term is None else f"{group!r} with the term {term!r}"
        problem = "Name a factor" if group is None else f"There are no dummies for {wanted}"
        raise MixedrecError(f"{problem}. The model has {list_names(groups) or 'none'}.")
