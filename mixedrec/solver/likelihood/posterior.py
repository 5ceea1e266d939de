"""The uncertainty of the effects at the fitted variances, in the user's units.

Given beta and the other effects br, an eliminated level has covariance K and its mean moves by -K N br, so
its covariance given beta alone is K + K (N Sigma N') K. An error d in beta moves all effects by -M d, with
M = G Z'V^-1 X.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import sparse

from mixedrec.errors import MixedrecError
from mixedrec.solver.inverse.probes import batch_size, batches
from mixedrec.solver.inverse.system import Entries
from mixedrec.solver.likelihood.criterion import Criterion, Point
from mixedrec.solver.likelihood.estimates import Estimates
from mixedrec.solver.linalg.blocks import square_root, times
from mixedrec.solver.parallel.shards import pieces
from mixedrec.solver.parallel.threads import blas_threads
from mixedrec.solver.problem.problem import Problem
from mixedrec.solver.rows import Array, Codes, FactorRows, Membership, Rows, random_part


class Posterior:
    """Everything is computed on first use."""

    def __init__(self, problem: Problem, estimates: Estimates) -> None:
        self.problem, self.estimates = problem, estimates
        self._sd = float(np.sqrt(estimates.scale / problem.scaling.mean_weight))

    def __reduce__(self) -> tuple:
        return Posterior, (self.problem, self.estimates)

    @cached_property
    def point(self) -> Point:
        """The criterion at the optimum."""
        found = self.estimates
        with blas_threads(False):
            return found.point or Criterion(self.problem, found.reml, found.probing, found.held_scale)(
                found.relative
            )

    @cached_property
    def _sigma(self) -> Entries | None:
        system, probing = self.point.solution.system, self.estimates.probing
        if system.inverse is None:
            return None
        with blas_threads(False):
            return system.inverse.entries(system, probing.seed if probing else 0)

    @cached_property
    def _level_covariances(self) -> list[Array]:
        system, sigma = self.point.solution.system, self._sigma
        shrink = system.first.shrink
        if sigma is None:
            return [shrink]
        return system.in_order(shrink + times(times(shrink, sigma.spill), shrink), sigma.level_covariances())

    def level_covariances(self, factor: int) -> Array:
        """Return each level's covariance given the data and beta (lme4's ``condVar``), (levels, k, k)."""
        whitening = self._sd * self.problem.scaling.whitening[factor]
        return times(times(whitening, self._level_covariances[factor]), whitening.T)

    @cached_property
    def _fixed_shifts(self) -> list[Array]:
        """M R per factor, where R R' is the covariance of beta."""
        return [
            times(g, u)
            for g, u in zip(
                self.point.solution.system.covariances, self.point.solution.fixed_scores, strict=False
            )
        ]

    def draw(self, count: int, rng: np.random.Generator, factors: Sequence[int]) -> tuple[Array, list[Array]]:
        """Return joint draws of the errors in beta (p, count) and in the ``factors`` (levels, k, count)."""
        problem, point, system = self.problem, self.point, self.point.solution.system
        noise = rng.standard_normal((problem.n_fixed, count))
        errors: dict[int, Array] = {}
        shrink = system.first.shrink
        first = problem.eliminated in factors
        if first:
            errors[problem.eliminated] = times(
                square_root(shrink), rng.standard_normal((*shrink.shape[:2], count))
            )
        if system.inverse is not None:
            coupling = system.coupling
            rest = rng.standard_normal((coupling.size, count))
            for batch in batches(0, count, batch_size(max(coupling.size, shrink.size))):
                own = slice(batch.start, batch.stop)
                rest[:, own] = drawn = system.inverse.draw(rest[:, own].copy())
                if first:
                    errors[problem.eliminated][:, :, own] -= times(shrink, coupling.forward(drawn))
            errors.update(zip(coupling.rest, coupling.split(rest), strict=True))
        scaling = problem.scaling
        beta = self._sd * scaling.mixing[scaling.kept, :-1] @ point.solution.fixed_root @ noise
        return beta, [
            times(self._sd * scaling.whitening[f], errors[f] - np.tensordot(self._fixed_shifts[f], noise, 1))
            for f in factors
        ]

    def prediction_variance(self, rows: Rows) -> Array:
        """Return the variance of x'beta + z'b about its prediction; an unseen level adds its whole variance.

        ``rows.x`` has all the columns that the problem's rows had.
        """
        if not self.problem.rows.local:
            raise MixedrecError("get_prediction needs the rows in one process, and cannot run on Dask.")
        with blas_threads(False):
            return np.concatenate([np.empty(0), *map(self._prediction_variance, pieces(rows))]) * self._sd**2

    def _prediction_variance(self, rows: Rows) -> Array:
        scaling, system = self.problem.scaling, self.point.solution.system
        fixed = rows.x @ scaling.mixing[:-1, :-1] @ self.point.solution.fixed_root
        variance = np.zeros(len(rows))
        slots = []
        for index, z in enumerate(rows.z):
            z = scaling.whiten(index, z)
            fixed -= random_part(z, self._fixed_shifts[index])
            for codes, values in _slots(z):
                own = np.where(
                    codes[:, None, None] < 0, system.covariances[index], self._level_covariances[index][codes]
                )
                variance += np.einsum("na,nab,nb->n", values, own, values)
                slots.append((index, np.maximum(codes, 0), values * (codes >= 0)[:, None]))
        slots.sort(key=lambda slot: slot[0] != self.problem.eliminated)
        for left, right in combinations(slots, 2):
            variance += 2 * self._cross_covariance(*left, *right)
        return variance + np.square(fixed).sum(axis=1)

    def _cross_covariance(
        self,
        left: int,
        left_codes: Codes,
        left_values: Array,
        right: int,
        right_codes: Codes,
        right_values: Array,
    ) -> Array:
        system, sigma = self.point.solution.system, self._sigma
        assert sigma is not None
        starts = {f: span.start for f, span in zip(system.coupling.rest, system.coupling.spans, strict=True)}
        entries = sigma.between
        if left == self.problem.eliminated:
            entries = sigma.coupled
            left_values = -times(system.first.shrink[left_codes], left_values[:, :, None])[:, :, 0]
        total = np.zeros(len(left_codes))
        for a, first in enumerate(left_values.T):
            rows = starts.get(left, 0) + left_codes * left_values.shape[1] + a
            for b, second in enumerate(right_values.T):
                total += (
                    first * second * entries(rows, starts[right] + right_codes * right_values.shape[1] + b)
                )
        return total


def _slots(z: FactorRows) -> list[tuple[Codes, Array]]:
    """Split Z into parts with at most one level per row: codes (n,) and values (n, k)."""
    if isinstance(z, Membership):
        return [(z.codes, np.ones((len(z.codes), 1)) if z.values is None else z.values)]
    z = sparse.csr_array(z)
    lengths = np.diff(z.indptr)
    places = [np.minimum(z.indptr[:-1] + slot, z.nnz - 1) for slot in range(lengths.max(initial=0))]
    return [(z.indices[at], (z.data[at] * (slot < lengths))[:, None]) for slot, at in enumerate(places)]
