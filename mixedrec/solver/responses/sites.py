"""The rows of a generalized model as the Gaussian solver sees them.

Each row keeps a Gaussian *site* on its linear predictor: a precision and a working response, which stand in
for its likelihood. Given the sites, the model is a weighted Gaussian one with residual variance 1. A *rule*
renews the sites from that model's solution, piece by piece within each shard.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from mixedrec.solver.problem.coupling import SortedRows
from mixedrec.solver.problem.scaling import Scaling
from mixedrec.solver.responses.discrete import Discrete, Ordinal
from mixedrec.solver.rows import Array, FactorRows, entries, random_part

_ROWS_PER_PIECE = 2**15


class Totals(NamedTuple):
    """Sums over rows: their part of log L, the family's scores, and whatever the rule adds up."""

    value: float
    scores: Array
    own: list[Array]


@dataclass(frozen=True, kw_only=True)
class SiteRows(SortedRows):
    """``y`` and ``weights`` are the sites'. No piece splits an eliminated level. Each has a memory."""

    observed: np.ndarray
    power: Array | None
    pieces: tuple[slice, ...]
    memories: tuple[Any, ...]
    totals: Totals


class Piece(NamedTuple):
    """What a rule works on: Z in the solver's units, X in the user's, and the kernels' ``rows``."""

    z: Sequence[FactorRows]
    x: Array
    rows: tuple


class Rule(Protocol):
    def empty_totals(self) -> list[Array]: ...

    def renew(
        self, piece: Piece, memory: Any, family: Discrete, damping: float, totals: Totals
    ) -> tuple[float, Any]:
        """Fill in the piece's new sites and add to ``totals``. Return its part of log L, and a new memory."""


def first_sites(rows: SortedRows, family: Discrete, eliminated: int, overall: float) -> SiteRows:
    """Return the sites of each row's own likelihood near a guess. ``value`` is the family's constant."""
    from mixedrec.solver.responses.kernels import propagate

    power = (
        rows.weights if rows.trials is None else rows.trials * (1 if rows.weights is None else rows.weights)
    )
    codes = entries(rows.z[eliminated])[1]
    cuts = np.unique([0, *codes.searchsorted(codes[::_ROWS_PER_PIECE]), len(rows)])
    pieces = tuple(slice(a, b) for a, b in pairwise(cuts.tolist()))
    observed = np.empty(len(rows), np.uint8) if isinstance(family, Ordinal) else rows.y
    tau, working, constant = np.empty(len(rows)), np.empty(len(rows)), 0.0
    scores = np.zeros((len(family.table[1]), 5))
    for at in pieces:
        part = rows[at]
        y, own = _floats(family.coded(part.y), part.y), _floats(None if power is None else power[at], part.y)
        if observed is not rows.y:
            observed[at] = y
        nothing = np.zeros(len(y))
        arrays = y, own, family.first_guess(y, own, overall), nothing, nothing, tau[at], working[at]
        propagate(*family.table, arrays, nothing, 1.0, scores)
        constant += np.sum(family.log_constant(part.y, part.trials) * _floats(part.weights, part.y))
    inherited: dict[str, Any] = vars(rows) | {"y": working, "weights": tau}
    memories, totals = (None,) * len(pieces), Totals(constant, scores, [])
    return SiteRows(
        **inherited, observed=observed, power=power, pieces=pieces, memories=memories, totals=totals
    )


def renew_sites(
    rows: SiteRows,
    rule: Rule,
    family: Discrete,
    scaling: Scaling,
    beta: Array,
    effects: Sequence[Array],
    damping: float,
) -> SiteRows:
    """``beta`` is for all the user's columns, and the effects (levels, k) are in the solver's units."""
    assert rows.weights is not None
    tau, working = np.empty(len(rows)), np.empty(len(rows))
    totals = Totals(0.0, np.zeros_like(rows.totals.scores), rule.empty_totals())
    value, memories = 0.0, []
    for at, memory in zip(rows.pieces, rows.memories, strict=True):
        part = rows[at]
        z = [scaling.whiten(index, own) for index, own in enumerate(part.z)]
        linear = part.x[:, 0] * beta[0] if len(beta) == 1 else part.x @ beta
        if part.offset is not None:
            linear += part.offset
        for own, effect in zip(z, effects, strict=False):
            linear += random_part(own, effect, as_indexed=True)
        y, power = (
            _floats(rows.observed[at], linear),
            _floats(None if rows.power is None else rows.power[at], linear),
        )
        arrays = y, power, linear, _floats(part.weights, y), _floats(part.y, y), tau[at], working[at]
        found, memory = rule.renew(Piece(z, part.x, arrays), memory, family, damping, totals)
        value += found
        memories.append(memory)
    return replace(
        rows, y=working, weights=tau, memories=tuple(memories), totals=totals._replace(value=value)
    )


def totals_of(rows: SiteRows) -> Totals:
    return rows.totals


def _floats(values: Array | None, like: Array) -> Array:
    """Return ones for None. Numba compiles anew for every other type or layout, read-only arrays included."""
    return np.ones(len(like)) if values is None else np.require(values, float, ["C", "W"])
