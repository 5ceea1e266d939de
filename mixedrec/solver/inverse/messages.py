"""The effects' variances by message passing (Gaussian belief propagation), with no solve and no probes.

A row of precision w sends each of its levels the precision that is left once its other levels' uncertainty
is added to its noise: w / (1 + w s), where s sums those levels' variances without this row's own message. A
level's information is the sum of what it receives. That is exact where no chain of rows leads back to its
start, and close where such chains are long or weak, as they are in ratings. Rows with the same levels would
make the shortest of them, so a run of such rows counts as one. So would a factor and one nested in it:
rows then write to the inner level alone, about the sum of both effects, and it writes to the outer one.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mixedrec.solver.inverse.system import Levels
from mixedrec.solver.problem.identifiability import enclosing_levels
from mixedrec.solver.problem.problem import Problem
from mixedrec.solver.problem.sums import add_by_level
from mixedrec.solver.rows import Array, Codes, FactorRows, Membership, memberships

# A factor, and one of the memberships that it gives each run.
Side = tuple[int, Membership]


@dataclass(frozen=True)
class Runs:
    """The first row of each run of sorted rows with the same Z; None where all rows differ."""

    starts: Codes | None

    def sides(self, z: Sequence[FactorRows]) -> list[Side]:
        picked = z if self.starts is None else [own[self.starts] for own in z]
        return [(index, side) for index, own in enumerate(picked) for side in memberships(own)]

    def total(self, weights: Array) -> Array:
        return weights if self.starts is None else np.add.reduceat(weights, self.starts)

    def by_row(self, cavity: Array, weights: Array) -> Array:
        """Turn each run's variance without any of its rows into each row's without itself."""
        if self.starts is None:
            return cavity
        lengths = np.diff(self.starts, append=len(weights))
        cavity = cavity.repeat(lengths)
        return cavity / (1 + cavity * (self.total(weights).repeat(lengths) - weights))


def find_runs(z: Sequence[FactorRows]) -> Runs:
    changes = []
    for side in (side for own in z for side in memberships(own)):
        changes.append(side.codes[1:] != side.codes[:-1])
        if side.values is not None:
            changes.append((side.values[1:] != side.values[:-1]).any(axis=1))
    differs = np.logical_or.reduce(changes)
    return Runs(None if differs.all() else np.flatnonzero(np.concatenate([[True], differs])))


class Nest(NamedTuple):
    """Two factors with one effect each, and the outer level of each inner one."""

    inner: int
    outer: int
    codes: Codes


def find_nests(problem: Problem) -> list[Nest]:
    """Return chains of nested factors, from the inside out. Runs already serve a model of two factors."""
    sizes = {i: problem.factors[i].n_levels for i in problem.grouped if problem.factors[i].width == 1}
    order = sorted(sizes, key=lambda i: -sizes[i]) if len(problem.factors) > 2 else []
    nests: dict[int, Nest] = {}
    for place, outer in enumerate(order):
        for inner in reversed(order[:place]):
            if inner not in nests and (codes := enclosing_levels(problem, inner, outer)) is not None:
                nests[inner] = Nest(inner, outer, codes)
                break
    return list(nests.values())


class Messages:
    """One round, given G and what each level received in the last, (levels, k, k), factor by factor."""

    def __init__(
        self, received: Sequence[Array], covariances: Sequence[Array], nests: Sequence[Nest] = ()
    ) -> None:
        levels = [Levels.of(own, g) for own, g in zip(received, covariances, strict=True)]
        for inner, outer, codes in nests:
            passed = np.bincount(codes, levels[inner].information.ravel(), len(received[outer]))
            levels[outer] = Levels.of(passed.astype(float)[:, None, None], covariances[outer])
        self._covariances = [own.shrink for own in levels]
        self.traces = [own.information.sum(axis=0) for own in levels]
        for inner, outer, codes in reversed(nests):
            around = self._covariances[outer][codes]
            self._covariances[inner] = levels[inner].shrink + levels[inner].damp ** 2 * around
            self.traces[inner] -= (levels[inner].information ** 2 * around).sum(axis=0)
        self._outer = {nest.outer for nest in nests}

    def addressed(self, sides: Sequence[Side]) -> list[Side]:
        """Return the sides to which rows write."""
        return [side for side in sides if side[0] not in self._outer]

    def empty_sums(self) -> list[Array]:
        """Return room for what the levels receive, with the levels last."""
        return [np.zeros((*own.shape[1:], len(own))) for own in self._covariances]

    def cavities(self, sides: Sequence[Side], sent: Array) -> tuple[Array, list[Array]]:
        """Return each run's variance without its own messages, and that less each side's part.

        ``sent`` is (sides, runs), or in the first round the runs' weights.
        """
        parts = []
        for index, (factor, side) in enumerate(sides):
            if side.values is None:
                own = self._covariances[factor][:, 0, 0].take(side.codes)
            else:
                own = np.einsum(
                    "na,nab,nb->n", side.values, self._covariances[factor][side.codes], side.values
                )
            own /= np.maximum(1 - (sent if sent.ndim == 1 else sent[index]) * own, 1e-13)
            parts.append(own)
        total = sum(parts[1:], parts[0])
        return total, parts[::-1] if len(parts) == 2 else [total - own for own in parts]

    def send(
        self, sides: Sequence[Side], weights: Array, others: Sequence[Array], sums: list[Array]
    ) -> Array:
        """Add the new messages to ``sums``, and return them."""
        sent = np.empty((len(sides), len(weights)), np.float32)
        for own, other, (factor, side) in zip(sent, others, sides, strict=True):
            own[:] = weights / (1 + weights * other)
            # What is added must be what is taken out again, to the last digit.
            message = own.astype(float)
            columns = [message] if side.values is None else list(side.values.T * message)
            add_by_level(sums[factor], side.codes.astype(np.intp), side.values, columns)
        return sent
