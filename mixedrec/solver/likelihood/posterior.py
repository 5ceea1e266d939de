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

from mixedrec.errors import MixedrecError
from mixedrec.solver.inverse.iterative import IterativeInverse
from mixedrec.solver.inverse.probes import batch_size, batches
from mixedrec.solver.inverse.sampled import SampledInverse
from mixedrec.solver.inverse.system import Entries, System
from mixedrec.solver.likelihood.criterion import Criterion, Point
from mixedrec.solver.likelihood.estimates import Estimates
from mixedrec.solver.linalg.blocks import square_root, times
from mixedrec.solver.parallel.shards import pieces
from mixedrec.solver.parallel.threads import blas_threads
from mixedrec.solver.problem.problem import Problem
from mixedrec.solver.rows import Array, Codes, FactorRows, Rows, memberships, random_part


class EffectCovariance:
    """The effects' covariance given beta, in the solver's units. ``levels`` has its diagonal blocks."""

    def __init__(self, system: System, seed: int, beside_noise: bool = False) -> None:
        self._system, shrink = system, system.first.shrink
        self.levels = [shrink]
        if system.inverse is not None:
            rough = beside_noise and isinstance(system.inverse, IterativeInverse)
            sigma: Entries = (
                SampledInverse(system, seed, True) if rough else system.inverse.entries(system, seed)
            )
            self._sigma = sigma
            self.levels = system.in_order(
                shrink + times(times(shrink, sigma.spill), shrink), sigma.level_covariances()
            )

    def of_rows(self, z: Sequence[FactorRows], all_fitted: bool = False) -> Array:
        """Return the variance of Z b. Unless ``all_fitted``, an unseen level adds its whole variance."""
        system, sides, variance = self._system, [], np.zeros(1)
        for index, own in enumerate(z[: len(system.problem.factors)]):
            for side in memberships(own):
                codes = side.codes
                values = np.ones((len(codes), 1)) if side.values is None else side.values
                covariances = self.levels[index][codes]
                if not all_fitted:
                    covariances[codes < 0] = system.covariances[index]
                variance = variance + np.vecdot(values, times(covariances, values[:, :, None])[:, :, 0])
                if not all_fitted:
                    codes, values = np.maximum(codes, 0), values * (codes >= 0)[:, None]
                sides.append((index, codes, values))
        sides.sort(key=lambda side: side[0] != system.problem.eliminated)
        return variance + 2 * sum(self._between(*left, *right) for left, right in combinations(sides, 2))

    def _between(
        self,
        left: int,
        left_codes: Codes,
        left_values: Array,
        right: int,
        right_codes: Codes,
        right_values: Array,
    ) -> Array:
        system = self._system
        starts = {f: span.start for f, span in zip(system.coupling.rest, system.coupling.spans, strict=True)}
        entries = self._sigma.between
        if left == system.problem.eliminated:
            entries = self._sigma.coupled
            left_values = -times(system.first.shrink[left_codes], left_values[:, :, None])[:, :, 0]
        total = np.zeros(len(left_codes))
        for a, first in enumerate(left_values.T):
            rows = starts.get(left, 0) + left_codes.astype(np.intp) * left_values.shape[1] + a
            for b, second in enumerate(right_values.T):
                total += (
                    first * second * entries(rows, starts[right] + right_codes * right_values.shape[1] + b)
                )
        return total


class Posterior:
    """Everything is computed on first use.

    ``beside_noise`` says that the variances will only be added to the residual's, so may be sampled roughly.
    """

    def __init__(self, problem: Problem, estimates: Estimates, beside_noise: bool = False) -> None:
        self.problem, self.estimates, self._beside_noise = problem, estimates, beside_noise
        self._sd = float(np.sqrt(estimates.scale / problem.scaling.mean_weight))

    def __reduce__(self) -> tuple:
        return Posterior, (self.problem, self.estimates, self._beside_noise)

    @cached_property
    def point(self) -> Point:
        """The criterion at the optimum."""
        found = self.estimates
        with blas_threads(False):
            return found.point or Criterion(
                self.problem, found.reml, found.probing, found.held_scale, found.shift
            )(found.relative)

    @cached_property
    def _covariance(self) -> EffectCovariance:
        probing = self.estimates.probing
        with blas_threads(False):
            return EffectCovariance(
                self.point.solution.system, probing.seed if probing else 0, self._beside_noise
            )

    def level_covariances(self, factor: int) -> Array:
        """Return each level's covariance given the data and beta (lme4's ``condVar``), (levels, k, k)."""
        whitening = self._sd * self.problem.scaling.whitening[factor]
        return times(times(whitening, self._covariance.levels[factor]), whitening.T)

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
        scaling = self.problem.scaling
        z = [scaling.whiten(index, own) for index, own in enumerate(rows.z)]
        fixed = rows.x @ scaling.mixing[:-1, :-1] @ self.point.solution.fixed_root
        for own, shifts in zip(z, self._fixed_shifts, strict=True):
            fixed -= random_part(own, shifts)
        return self._covariance.of_rows(z) + np.square(fixed).sum(axis=1)
