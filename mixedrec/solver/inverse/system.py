"""Products with the inverse of V = 1/W + Z G Z', with the largest factor eliminated.

For a level with own cross-product A, let J = (I + A G)^-1 and K = G J. Absorbing the factor Z1 leaves

    H = Zr'W Zr - N'KN    and    Sigma = (H + Gr^-1)^-1,

the covariance of the other effects given the data. H's per-level diagonal blocks play the part of A for
those factors, and H_off is the remainder. No formula inverts G, so a singular G needs no special care,
and none subtracts quantities that grow with G where a product with J will do.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Protocol

import numpy as np

from mixedrec.solver.linalg.blocks import by_level, flat, identity, inner, invert, times, times_shared
from mixedrec.solver.problem.coupling import Coupling
from mixedrec.solver.problem.problem import Problem
from mixedrec.solver.problem.sums import residual_products
from mixedrec.solver.rows import Array, Codes

# Below this share of T'WT, a difference of cross-products has lost too many digits.
_CANCELLED = 1e-5


@dataclass(frozen=True)
class Levels:
    """One factor's levels taken alone: G, the stacks J, K and JA, and the sum of log|I + A G|."""

    covariance: Array
    damp: Array
    shrink: Array
    information: Array
    log_determinant: float

    @classmethod
    def of(cls, own: Array, covariance: Array) -> Levels:
        damp, log_determinant = invert(times_shared(own, covariance) + identity(len(covariance)))
        return cls(covariance, damp, times_shared(damp.mT, covariance), times(damp, own), log_determinant)


@dataclass(frozen=True)
class Probing:
    """How the iterative solver evaluates: probes per factor, their seed, and the accuracy of its solves."""

    counts: tuple[int, ...]
    seed: int = 0
    tolerance: float = 1e-5


class Entries(Protocol):
    """The entries of Sigma from which the effects' uncertainty follows."""

    @property
    def spill(self) -> Array:
        """The diagonal blocks of N Sigma N'."""

    def level_covariances(self) -> list[Array]:
        """Return the diagonal blocks of Sigma, factor by factor."""

    def between(self, rows: Codes, columns: Codes) -> Array:
        """Return Sigma[rows, columns] for entries on different levels."""

    def coupled(self, rows: Codes, columns: Codes) -> Array:
        """Return (N Sigma)[rows, columns], entry by entry."""


class Inverse(Protocol):
    """All that is asked of Sigma. ``log_determinant`` is log|I + Gr H|, or None if it must be sampled."""

    log_determinant: float | None

    def solve(self, c: Array, ceiling: Array, tolerance: float) -> tuple[Array, Array]:
        """Return Sigma c and c'Sigma c.

        The error in ``ceiling - diag(c'Sigma c)`` may be ``tolerance ** 2`` of its size.
        """

    def draw(self, noise: Array) -> Array:
        """Turn white noise (q, c) into noise with covariance Sigma."""

    def trace_samples(self, system: System, probing: Probing | None, earlier: Sequence[Array]) -> list[Array]:
        """Return, per factor, (samples, k, k) estimates of the summed diagonal blocks of Z'V^-1 Z."""

    def log_determinant_samples(self, system: System, probes: range, seed: int) -> Array:
        """Return an unbiased estimate of log|I + Gr H| for each of the numbered probes."""

    def entries(self, system: System, seed: int) -> Entries: ...


def _off_diagonal(coupling: Coupling, shrink: Array, absorbed: Sequence[Array], v: Array) -> Array:
    """Return H_off v."""
    product = coupling.through(shrink, v)
    product += coupling.times(absorbed, v)
    return product


class System:
    """V at one relative covariance G. Arguments and results hold one (levels, k, c) stack per factor."""

    def __init__(self, problem: Problem, relative: Array, make_inverse: Callable[[System], Inverse]) -> None:
        self.problem, self.relative = problem, relative
        self.covariances = problem.parameters.split(relative)
        if len(problem.all_factors) > len(problem.factors):
            self.covariances.append(np.zeros((1, 1)))
        own = problem.sums.zz
        self.first = Levels.of(own[problem.eliminated], self.covariances[problem.eliminated])
        self.rest: list[Levels] = []
        self.inverse: Inverse | None = None
        if (coupling := problem.coupling) is not None:
            self.coupling = coupling
            self._absorbed = coupling.diagonal(self.first.shrink)
            self.own = [own[i] - absorbed for i, absorbed in zip(coupling.rest, self._absorbed, strict=True)]
            self.rest = [
                Levels.of(a, self.covariances[i]) for i, a in zip(coupling.rest, self.own, strict=True)
            ]
            # Not a method, through which the inverse would hold this system and delay freeing its rows.
            self.off_diagonal = partial(_off_diagonal, coupling, self.first.shrink, self._absorbed)
            self.inverse = make_inverse(self)

    def in_order(self, first: Array, rest: Sequence[Array]) -> list[Array]:
        """Merge results for the eliminated factor and the others into the order of the factors."""
        at = self.problem.eliminated
        return [*rest[:at], first, *rest[at:]]

    def levels(self, factor: int) -> Levels:
        at = self.problem.eliminated
        return self.first if factor == at else self.rest[factor - (factor > at)]

    @property
    def log_determinant(self) -> float | None:
        """log|V|, or None where it must be sampled."""
        rest = 0.0 if self.inverse is None else self.inverse.log_determinant
        return None if rest is None else self.first.log_determinant + rest

    def trace_samples(self, probing: Probing | None, earlier: Sequence[Array] = ()) -> list[Array]:
        """Return, per factor, (samples, k, k) estimates of the summed blocks of Z'V^-1 Z; one if exact."""
        if self.inverse is None:
            return [self.first.information.sum(axis=0, keepdims=True)]
        return self.inverse.trace_samples(self, probing, earlier)[: len(self.problem.factors)]

    def solve_data(self, tolerance: float, from_rows: bool = False) -> tuple[Array, list[Array]]:
        """Return T'V^-1 T and the scores Z'V^-1 T. G times a score is the predicted effect."""
        sums = self.problem.sums
        gram, scores = self.solve_columns(sums.tt, sums.zt, tolerance)
        if from_rows or (gram.diagonal() < _CANCELLED * sums.tt.diagonal()).any():
            gram = self._gram_from_rows(scores)
        return gram, scores

    def solve_columns(self, tt: Array, sums: Sequence[Array], tolerance: float) -> tuple[Array, list[Array]]:
        """Return the same for any columns T, given T'WT and each factor's Z'WT."""
        first, zt = self.first, sums[self.problem.eliminated]
        shrunk = times(first.shrink, zt)
        gram: Array = tt - inner(zt, shrunk)
        rest: list[Array] = []
        if self.inverse is not None:
            coupling = self.coupling
            c = coupling.join([sums[index] for index in coupling.rest]) - coupling.backward(shrunk)
            effects, explained = self.inverse.solve(c, gram.diagonal(), tolerance)
            gram -= explained
            spilled = by_level(coupling.forward(effects))
            zt = zt - spilled
            c -= coupling.backward(-times(first.shrink, spilled), effects)
            c -= coupling.times(self._absorbed, effects)
            rest = [
                times(levels.damp, by_level(part))
                for levels, part in zip(self.rest, coupling.split(c), strict=True)
            ]
        return gram, self.in_order(times(first.damp, zt), rest)

    def _gram_from_rows(self, scores: list[Array]) -> Array:
        effects = [g @ a for g, a in zip(self.covariances, scores, strict=True)]
        penalty = sum(inner(a, b) for a, b in zip(scores, effects, strict=True))
        return self.problem.rows.sum(residual_products, self.problem.scaling, effects) + penalty

    def gram(self, directions: Sequence[Array], tolerance: float) -> Array:
        """Return D'Z'V^-1 Z D, where each column of D lies on one factor; columns go factor by factor."""
        gram, start = np.zeros((sum(d.shape[2] for d in directions),) * 2), 0
        for index, d in enumerate(directions):
            span = slice(start, start := start + d.shape[2])
            gram[span, span] = inner(d, times(self.levels(index).information, d))
        if self.inverse is None:
            return gram
        c, left, others = self.reach(directions)
        crossed = left.T @ c
        gram[others] += crossed
        crossed[:, others] = 0
        gram[:, others] += crossed.T
        return gram - self.inverse.solve(c, gram.diagonal(), tolerance)[1]

    def reach(self, directions: Sequence[Array]) -> tuple[Array, Array, Codes]:
        """Return what each direction d passes on to Zr: N'J'd on Z1, and H_off J'd on another factor.

        Also return J'd for the columns on those other factors, and their numbers.
        """
        coupling, at = self.coupling, self.problem.eliminated
        edges = list(accumulate((d.shape[2] for d in directions), initial=0))
        own = slice(edges[at], edges[min(at + 1, len(directions))])
        others = np.r_[0 : own.start, own.stop : edges[-1]]
        c, left, column = np.empty((coupling.size, edges[-1])), np.zeros((coupling.size, len(others))), 0
        if own.stop > own.start:
            c[:, own] = coupling.backward(times(self.first.damp.mT, directions[at]))
        if len(others):
            for index, levels, span in zip(coupling.rest, self.rest, coupling.spans, strict=True):
                width = directions[index].shape[2]
                left[span, column : column + width] = flat(times(levels.damp.mT, directions[index]))
                column += width
            c[:, others] = self.off_diagonal(left)
        return c, left, others
