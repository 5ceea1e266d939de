"""The model as statsmodels sees it: independent groups of rows, each with its own random effects.

The groups are the user's ``groups``, or else the levels of the factor in which all others nest. A crossed
model is one group.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse
from statsmodels.regression.mixed_linear_model import VCSpec

from mixedrec.estimators.packing import Packing, Piece
from mixedrec.formula import Design, Groups
from mixedrec.formula.columns.random import members_of
from mixedrec.memory import require_memory
from mixedrec.solver import Array, Codes, Membership, as_matrix, entries

WAY_OUT = 'Use the default solver, without solver="statsmodels", free=, penalties or profile_re.'


class Grouped:
    """``level_groups`` gives, per factor, the group of each level."""

    def __init__(self, design: Design, packing: Packing) -> None:
        self.design, self.packing = design, packing
        candidates = [] if design.groups is None else [design.groups]
        own = zip(design.spec.random, design.rows.z, strict=True)
        bars = [
            Groups(z.codes, spec.levels)
            for spec, z in own
            if spec.kind == "bar" and isinstance(z, Membership)
        ]
        for groups in [
            *candidates,
            *sorted(bars, key=lambda g: len(g.levels)),
            Groups.single(len(design.rows)),
        ]:
            if (level_groups := self._nest_in(groups)) is not None:
                self.groups, self.level_groups = groups, level_groups
                break
        self.labels = self.groups.levels.tolist()

    def _nest_in(self, groups: Groups) -> list[Codes] | None:
        found: list[Codes] = []
        for spec, z in zip(self.design.spec.random, self.design.rows.z, strict=True):
            at, codes, _ = entries(z)
            owner = np.zeros(len(spec.levels), dtype=np.intp)
            if spec.group_codes is not None and groups is self.design.groups:
                owner[:] = spec.group_codes  # a column of zeros still belongs to its group
            owner[codes] = groups.codes[at]
            if not np.array_equal(owner[codes], groups.codes[at]):
                return None
            found.append(owner)
        return found

    @cached_property
    def members(self) -> list[Codes]:
        """The rows of each group."""
        return members_of(self.groups.codes, len(self.labels))

    def columns_of(self, piece: Piece) -> list[Codes]:
        """Return, for each group, a term's columns of `z`."""
        factors = self.design.spec.factors
        start = sum(f.n_levels * f.width for f in factors[: piece.factor])
        within = start + np.array(piece.columns)
        levels = members_of(self.level_groups[piece.factor], len(self.labels))
        return [(own[:, None] * factors[piece.factor].width + within).ravel() for own in levels]

    @cached_property
    def columns(self) -> list[Codes]:
        """Each group's columns of `z`, in statsmodels' order."""
        return [np.concatenate(own) for own in zip(*map(self.columns_of, self.packing.pieces), strict=True)]

    @cached_property
    def z(self) -> sparse.csr_array:
        """All factors' Z side by side."""
        own = zip(self.design.rows.z, self.design.spec.factors, strict=True)
        return sparse.hstack([as_matrix(z, factor.n_levels) for z, factor in own], format="csr")

    def level_labels(self, factor: int) -> list[str]:
        spec = self.design.spec.random[factor]
        return spec.column_labels() if spec.kind == "vc" else [str(level) for level in spec.levels.tolist()]

    @cached_property
    def names(self) -> np.ndarray:
        """statsmodels' label for each column of `z`."""
        names = [np.empty((f.n_levels, f.width), dtype=object) for f in self.design.spec.factors]
        for piece in self.packing.pieces:
            labels = self.level_labels(piece.factor)
            bare = piece is self.packing.main and len(labels) == len(self.labels)
            for column, name in zip(piece.columns, piece.names, strict=True):
                names[piece.factor][:, column] = name if bare else [f"{name}[{label}]" for label in labels]
        return np.concatenate([own.ravel() for own in names])

    def effects(self, effects: Sequence[Array]) -> dict[object, pd.Series]:
        values = np.concatenate([own.ravel() for own in effects])
        return {
            label: pd.Series(values[own], self.names[own])
            for label, own in zip(self.labels, self.columns, strict=True)
        }

    def dense_blocks(self, ratios: Sequence[Array]) -> Iterator[tuple[Array, Array]]:
        """Yield each group's Z'WZ and G, given each factor's covariance over the residual variance."""
        sizes = np.array([len(own) for own in self.columns], dtype=float)
        require_memory(
            8 * (sizes @ sizes + 4 * sizes.max() ** 2),
            f"The joint covariance of {sizes.max():,.0f} random effects",
            "Use effects() for the standard error of each, or get_prediction() for their sums.",
        )
        weights = self.design.rows.weights
        crossed = (self.z.T @ (self.z if weights is None else self.z * weights[:, None])).tocsr()
        prior = self.repeat_by_level(ratios)
        for own in self.columns:
            yield crossed[own][:, own].toarray(), prior[own][:, own].toarray()

    def repeat_by_level(self, blocks: Sequence[Array]) -> sparse.csr_array:
        """Return the block-diagonal matrix on the columns of `z` with one factor's block for each level."""
        own = zip(self.design.spec.factors, blocks, strict=True)
        return sparse.block_diag([sparse.kron(sparse.eye_array(f.n_levels), g) for f, g in own], format="csr")

    def effect_covariances(self, ratios: Sequence[Array], scale: float) -> dict[object, pd.DataFrame]:
        found = {}
        for label, own, (a, g) in zip(self.labels, self.columns, self.dense_blocks(ratios), strict=True):
            covariance = scale * np.linalg.solve(np.eye(len(g)) + g @ a, g)
            found[label] = pd.DataFrame(covariance, self.names[own], self.names[own])
        return found


def main_columns(grouped: Grouped) -> Array | None:
    """Return statsmodels' ``exog_re``."""
    main = grouped.packing.main
    if main is None:
        return None
    values = entries(grouped.design.rows.z[main.factor])[2]
    return np.ones((len(grouped.design.rows), 1)) if values is None else values[:, main.columns]


def component_spec(grouped: Grouped, row_scale: Array | None = None) -> VCSpec:
    """Return statsmodels' ``exog_vc``, with a dense matrix for each component and group."""
    pieces = grouped.packing.components
    z = grouped.z if row_scale is None else (grouped.z * row_scale[:, None]).tocsr()
    rows = [z[own] for own in grouped.members] if pieces else []
    columns = [grouped.columns_of(piece) for piece in pieces]
    labels = [[[name.partition("[")[2][:-1] for name in grouped.names[c]] for c in own] for own in columns]
    matrices = [[part[:, c].toarray() for part, c in zip(rows, own, strict=True)] for own in columns]
    return VCSpec([piece.names[0] for piece in pieces], labels, matrices)


class LazyComponents(VCSpec):
    """A ``VCSpec`` whose dense matrices are built only if they are asked for."""

    def __init__(self, grouped: Grouped) -> None:
        self._grouped = grouped
        self.names = [piece.names[0] for piece in grouped.packing.components]

    @cached_property
    def _built(self) -> VCSpec:
        require_room(self._grouped)
        return component_spec(self._grouped)

    @property
    def colnames(self) -> list:
        return self._built.colnames

    @property
    def mats(self) -> list:
        return self._built.mats


def require_room(grouped: Grouped) -> None:
    rows = np.bincount(grouped.groups.codes).astype(float)
    own = zip(grouped.level_groups, grouped.design.spec.factors, strict=True)
    columns = sum(np.bincount(groups, minlength=len(rows)) * float(f.width) for groups, f in own)
    cells = (rows + columns) * columns
    require_memory(
        8 * (2 * cells.sum() + 4 * cells.max()), "statsmodels' dense design for this model", WAY_OUT
    )
