"""The likelihood of a generalized model, for the driver.

One *sweep* solves the working Gaussian model and renews the sites from its solution. An evaluation sweeps
until the gradient and beta have settled as far as the next Newton step needs, and each starts from the sites
that the last one left.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from mixedrec.errors import ConvergenceError
from mixedrec.solver.inverse.messages import Messages, Nest, find_nests
from mixedrec.solver.inverse.system import Probing
from mixedrec.solver.likelihood.newton import newton_step
from mixedrec.solver.likelihood.posterior import EffectCovariance
from mixedrec.solver.likelihood.solution import Solution
from mixedrec.solver.problem.parameters import Parameters, parameters_for
from mixedrec.solver.problem.problem import Problem
from mixedrec.solver.responses.discrete import Discrete, Ordinal
from mixedrec.solver.responses.prior import penalty
from mixedrec.solver.responses.propagation import ExactCavities, PassedCavities
from mixedrec.solver.responses.quadrature import Quadrature
from mixedrec.solver.responses.separation import latent_signal, refuse_separation, refuse_unbounded
from mixedrec.solver.responses.sites import Rule, Totals, first_sites, renew_sites, totals_of
from mixedrec.solver.rows import Array, Rows

_MOST_SWEEPS = 400
# Far from the optimum, an evaluation may be off by this share of the distance left.
_SHARE_OF_DISTANCE = 0.05
_FAR_FROM_OPTIMUM = 0.5
_LEAST_DAMPING = 0.1
_FAR_TOO_LARGE = 4.0
# After this many sweeps, rounding may be all that still moves, and an error this small will do.
_PATIENCE, _STALLED_ERROR = 30, 0.02
# Information below this, about a combination of the orthonormal fixed columns, may be on its way to zero.
_SUSPECT_INFORMATION = 1e-3
# A gap between thresholds of this many SDs of the noise may be on its way to infinity, with a coefficient.
_SUSPECT_GAP = 4.0


@dataclass(frozen=True)
class Settled:
    """An evaluation. It holds no rows, so that only one set of sites is ever kept.

    ``error`` is its estimated distance from the fixed point, in standard errors.
    """

    vector: Array
    gradient: Array
    information: Array
    beta: Array
    trace_samples: list[Array]
    error: float = np.inf
    deviance: float | None = None


class Sweep(NamedTuple):
    """A solution of the working model, and what renewing the sites found.

    ``rest`` is the deviance less log|V|, and ``traces`` are those of the messages, if they ran.
    """

    solution: Solution
    gradient: Array
    extra_information: Array
    rest: float
    traces: list[Array] | None
    totals: Totals


class Sweeper:
    """The sites of one fit as they stand. ``family`` has the starting values of its own parameters."""

    def __init__(self, origin: Problem, family: Discrete, by_quadrature: bool) -> None:
        self.origin, self.family, self.by_quadrature = origin, family, by_quadrature
        names = tuple(family.values)[: len(family.extras)]
        self.parameters = parameters_for(tuple(factor.terms for factor in origin.factors), names)
        overall = origin.rows.sum(_total_response) / origin.n_rows
        shards = origin.sorted_rows.derive(first_sites, family, origin.eliminated, overall)
        self._constant = shards.sum(totals_of)[0]
        self.problem = origin.refilled(shards)
        self._received = list(self.problem.sums.zz)
        weights = [zz.diagonal(axis1=1, axis2=2).mean(axis=0) for zz in self._received]
        self.level_weight = np.concatenate(weights)[: self.parameters.width]
        self.vector: Array = np.zeros(self.parameters.length)
        self.last: Sweep | None = None
        self.n_sweeps, self._damping, self._rate, self._may_be_separated = 0, 1.0, 0.5, True

    @cached_property
    def _nests(self) -> list[Nest]:
        return find_nests(self.origin)

    def settle(
        self,
        vector: Array,
        probing: Probing | None,
        wanted: float,
        share: float = 0.0,
        near: Settled | None = None,
    ) -> Settled:
        """Sweep until within ``wanted`` standard errors of the fixed point, or ``share`` of a Newton step.

        The information is that of a point ``near`` this one, if one is given.
        """
        self.vector = vector
        if latent_signal(self.origin, self.family, self.parameters.matrix(vector)).max() > _FAR_TOO_LARGE:
            raise np.linalg.LinAlgError("a variance is too large to integrate over")
        point = self._evaluate(vector, probing, near)
        moves: list[Array] = []
        for _ in range(_MOST_SWEEPS):
            earlier, point = point, self._evaluate(vector, probing, point)
            assert self.last is not None
            step = newton_step(point, self.parameters, self.level_weight)
            in_beta = np.linalg.solve(self.last.solution.fixed_root, point.beta - earlier.beta)
            moves.append(np.concatenate([in_beta, step.response @ (point.gradient - earlier.gradient)]))
            self._follow(moves)
            error, distance = (
                np.linalg.norm(moves[-1]) * self._rate / (1 - self._rate),
                np.sqrt(step.decrement / 2),
            )
            if error <= max(wanted, share * distance, _STALLED_ERROR * (len(moves) > _PATIENCE)):
                # Close to the optimum, the deviance's own error would exceed its fall.
                known = self.last.solution.system.log_determinant if distance > _FAR_FROM_OPTIMUM else None
                rest = self.last.rest + penalty(self.origin, vector).deviance
                deviance = None if known is None else known + rest
                return self.with_probes(replace(point, error=float(error), deviance=deviance), probing)
        raise ConvergenceError("The approximation of the likelihood did not settle. Try a simpler model.")

    def _evaluate(self, vector: Array, probing: Probing | None, near: Settled | None) -> Settled:
        sweep = self.sweep(vector, probing)
        if near is None:
            information = block_diag(sweep.solution.products, sweep.extra_information)
            information += np.diag(penalty(self.origin, vector).information)
        return Settled(
            vector, sweep.gradient, near.information if near else information, sweep.solution.beta, []
        )

    def _follow(self, moves: list[Array]) -> None:
        """Learn the share of an error that a sweep leaves, and damp the sites for as long as they swing."""
        if len(moves) > 1:
            rate = np.linalg.norm(moves[-1]) / (np.linalg.norm(moves[-2]) + 1e-300)
            self._rate = float(np.clip(rate, 0.05, 0.9))
            if len(moves) > 2 and rate > 0.6:
                change = 0.7 if moves[-1] @ moves[-2] < 0 else 1.2
                self._damping = float(np.clip(change * self._damping, _LEAST_DAMPING, 1))

    def with_probes(self, point: Settled, probing: Probing | None) -> Settled:
        """Replace the messages' traces in the last sweep's gradient by probes, if ``probing`` has any."""
        assert self.last is not None
        if self.last.traces is None or probing is None or not probing.counts:
            return point
        samples, gradient = self.last.solution.trace_samples(probing), self.last.gradient.copy()
        errors = [own.mean(axis=0) - passed for own, passed in zip(samples, self.last.traces, strict=False)]
        gradient[: self.parameters.size] += self.parameters.contract(self.parameters.join(errors))
        return replace(point, gradient=gradient, trace_samples=samples)

    def sweep(self, vector: Array, probing: Probing | None, with_information: bool = False) -> Sweep:
        parameters, problem, scaling = self.parameters, self.problem, self.origin.scaling
        prior = penalty(self.origin, vector)
        self.last, self.n_sweeps = None, self.n_sweeps + 1
        family = self.family.at(vector[parameters.size :])
        self._watch_for_separation(family)
        solution = Solution(problem, parameters.matrix(vector), probing)
        system, traces = solution.system, None
        rule: Rule
        if self.by_quadrature:
            rule = quadrature = Quadrature(solution, self.level_weight, with_information)
        elif probing is None:
            rule = ExactCavities(EffectCovariance(system, 0))
        else:
            rule = PassedCavities(messages := Messages(self._received, system.covariances, self._nests))
            traces = messages.traces
        scores = [a[:, :, 0] for a in solution.residual_scores]
        effects = [a @ g for a, g in zip(scores, system.covariances, strict=False)]
        beta = scaling.mixing[:-1, :-1] @ solution.beta
        shards = problem.rows.derive(renew_sites, rule, family, scaling, beta, effects, self._damping)
        totals = Totals(*shards.sum(totals_of))
        rest = -2 * (totals.value + self._constant)
        if not np.isfinite(rest):
            raise np.linalg.LinAlgError("a row's likelihood has vanished")
        if self.by_quadrature:
            slope, rest = (
                quadrature.slope(totals),
                rest + quadrature.log_determinant - system.first.log_determinant,
            )
        else:
            own = traces or [samples[0] for samples in solution.trace_samples(None)]
            slope = parameters.join(own) - solution.squares
            rest += sum(np.vdot(a, b) for a, b in zip(scores, effects, strict=True))
        if traces is not None:
            self._received = [sums.transpose(2, 0, 1) for sums in totals.own]
        extra_slope, extra_information = family.derivatives(totals.scores)
        gradient = np.concatenate([parameters.contract(slope), -2 * extra_slope]) + prior.gradient
        self.problem = self.origin.refilled(shards)
        self.last = Sweep(solution, gradient, 2 * extra_information, rest, traces, totals)
        return self.last

    def _watch_for_separation(self, family: Discrete) -> None:
        if self._may_be_separated and self.origin.n_fixed:
            information = np.linalg.eigvalsh(self.problem.sums.tt[:-1, :-1])
            gaps = np.diff(family.thresholds) if isinstance(family, Ordinal) else np.empty(0)
            is_wide = (gaps > _SUSPECT_GAP * np.sqrt(family.noise_variance(0.0, None))).any()
            if is_wide or information[0] < _SUSPECT_INFORMATION * max(information[-1], 1):
                self._check_separation()

    def explain_failure(self) -> None:
        """Raise the error for a coefficient or a variance without a finite estimate, if there is one."""
        self._check_separation()
        self.check_bounded()

    def check_bounded(self) -> None:
        refuse_unbounded(self.origin, self.family, self.parameters.matrix(self.vector))

    def _check_separation(self) -> None:
        if self._may_be_separated:
            refuse_separation(self.problem, self.family)
            self._may_be_separated = False


@dataclass(frozen=True)
class SiteLikelihood:
    """Evaluations are within ``wanted`` standard errors. A ``probing`` without counts trusts the messages."""

    sweeper: Sweeper
    wanted: float
    probing: Probing | None = None

    @property
    def problem(self) -> Problem:
        return self.sweeper.origin

    @property
    def parameters(self) -> Parameters:
        return self.sweeper.parameters

    @property
    def level_weight(self) -> Array:
        return self.sweeper.level_weight

    def at(self, vector: Array) -> Settled:
        return self.sweeper.settle(vector, self.probing, self.wanted, _SHARE_OF_DISTANCE)

    def with_probing(self, probing: Probing | None) -> SiteLikelihood:
        return replace(self, probing=probing)

    def again(self, point: Settled) -> Settled:
        last = self.sweeper.last
        if last is None or last.solution.beta is not point.beta:
            return self.at(point.vector)
        return self.sweeper.with_probes(point, self.probing)


def _total_response(rows: Rows) -> float:
    return float(rows.y.sum())
