"""Inference for a fit with unequal noise.

The solver's curvature at the final weights takes them as known, and gives the covariance C of the other
variance parameters given the noise's slopes g. With K the joint covariance by the average information, the
error in g adds K[:, g] K[g, g]^-1 K[g, :] to it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mixedrec.errors import MixedrecError
from mixedrec.formula import Design, NoiseSpec
from mixedrec.inference.contrasts import Tester, tester_for
from mixedrec.inference.fit import MixedFit
from mixedrec.inference.refits import NoisySimulator, Simulator
from mixedrec.solver import Array, NoiseEstimates, Problem, fit_noise, variance_covariance


@dataclass(frozen=True, eq=False)
class NoisyFit(MixedFit):
    """``problem`` has the fitted weights, while the design keeps the user's own, and sets the units."""

    found: NoiseEstimates

    @classmethod
    def of(cls, design: Design, found: NoiseEstimates) -> NoisyFit:
        return cls(design, found.problem, found.estimates, found)

    @property
    def _spec(self) -> NoiseSpec:
        assert self.design.spec.noise is not None
        return self.design.spec.noise

    @property
    def _origin(self) -> Problem:
        return self.problem.origin or self.problem

    def _with_slopes(self, given: Array) -> Array:
        """Return the covariance of (theta, g, s), from that of (theta, s) given g."""
        joint, size = self.found.covariance, self.problem.parameters.size
        units = np.append(np.ones(len(joint) - 1), self.posterior.point.scale)
        through = joint[:, size:-1] * units[:, None]
        covariance = through @ np.linalg.pinv(joint[size:-1, size:-1], hermitian=True) @ through.T
        covariance[self._others] += given
        return covariance

    @property
    def _others(self) -> tuple:
        at = np.r_[: self.problem.parameters.size, -1]
        return np.ix_(at, at)

    @cached_property
    def _joint_covariance(self) -> Array:
        return self._with_slopes(variance_covariance(self.posterior.point, self.expected_information))

    @cached_property
    def variance_covariance(self) -> Array:
        return self._joint_covariance[self._others]

    def tester(self, method: str) -> Tester:
        """Return tests that allow for the noise being estimated. The slopes come before s."""
        if method == "kenward-roger":
            raise MixedrecError('Kenward-Roger does not apply to a fit with noise=. Use ddf="satterthwaite".')
        plain = tester_for(self, method)
        plain = replace(plain, root=plain.root @ np.linalg.cholesky(self.found.inflation))
        if plain.derivatives is None:
            return plain
        stack = np.concatenate([plain.derivatives[:-1], self.found.derivatives, plain.derivatives[-1:]])
        return replace(plain, derivatives=stack, covariance=self._joint_covariance)

    @cached_property
    def by_ml(self) -> MixedFit:
        old = self.estimates
        if not old.reml:
            return self
        x, seed = self._spec.columns.matrix(self.design.table), old.probing.seed if old.probing else 0
        found = fit_noise(self._origin, x, self._spec.factor, reml=False, solver=old.solver, seed=seed)
        return NoisyFit.of(self.design, found)

    def fitted_to(self, design: Design, problem: Problem, nearby: bool = False) -> MixedFit:
        old, x = self.estimates, self._spec.columns.matrix(design.table)
        start = old.relative if nearby and not any(old.singular) else None
        found = fit_noise(problem, x, self._spec.factor, reml=old.reml, solver=old.solver, start=start)
        return NoisyFit.of(design, found)

    def simulator(self, entropy: int) -> Simulator:
        plain, spec = vars(replace(super().simulator(entropy), problem=self._origin)), self._spec
        x, codes = spec.columns.matrix(self.design.table), spec.codes(self.design.rows)
        names = tuple(f"noise {name}" for name in spec.parameter_names(self.design.spec.random))
        noise = self.found.noise
        if codes is not None:  # Every level is new, and a planned study may have more than were fitted.
            noise = replace(noise, df=np.zeros(codes.max() + 1))
        return NoisySimulator(**plain, noise=noise, x=x, factor=spec.factor, codes=codes, names=names)
