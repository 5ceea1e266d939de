"""From a problem with a discrete response to its estimates, by maximum likelihood.

The standard errors need the Hessian with the sites following. Differences of the gradient give it for G and
the family's parameters, and with it how beta moves, so that Cov(beta) = Cov(beta | rest) + B Cov(rest) B'.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import special
from scipy.linalg import block_diag

from mixedrec.errors import ConvergenceError, MixedrecError
from mixedrec.solver.inverse.choice import choose_solver
from mixedrec.solver.inverse.system import Probing
from mixedrec.solver.likelihood import accuracy
from mixedrec.solver.likelihood.accuracy import Accuracy, Stage
from mixedrec.solver.likelihood.criterion import Criterion, Point
from mixedrec.solver.likelihood.curvature import covariance_root
from mixedrec.solver.likelihood.difference import deviance_difference, sampled_deviance
from mixedrec.solver.likelihood.driver import Optimum, Progress, optimise, shown_progress
from mixedrec.solver.likelihood.estimates import Estimates, estimates_at, log_likelihood
from mixedrec.solver.likelihood.fit import require_converged
from mixedrec.solver.likelihood.newton import Chart
from mixedrec.solver.likelihood.solution import Solution
from mixedrec.solver.likelihood.starts import other_starts
from mixedrec.solver.parallel.threads import blas_threads
from mixedrec.solver.problem.identifiability import check_identified
from mixedrec.solver.problem.problem import Problem
from mixedrec.solver.responses.discrete import Categorical, Discrete, Ordinal
from mixedrec.solver.responses.prior import penalty
from mixedrec.solver.responses.quadrature import suits_quadrature
from mixedrec.solver.responses.sweeps import Settled, SiteLikelihood, Sweeper
from mixedrec.solver.rows import Array, Codes, Rows

# A fit takes tens of solves, so the exact solver must be this many times as quick as for a Gaussian one.
_SOLVES_PER_FIT = 100
# One exact solve at the optimum spares sampling the log-likelihood and the effects' errors, which costs more.
# It must be this many times as quick, so that it adds little to the fit.
_LAST_SOLVE = 2.0
# A difference spans this many standard errors, or on large data this share of the parameter.
_LEAST_DIFFERENCE, _DIFFERENCE_SHARE = 0.02, 0.008
_DIFFERENCE_ERROR = 0.01
_MOST_ERROR = 0.015
_CHECKING_PROBES = 8


@dataclass(frozen=True, kw_only=True)
class GeneralizedEstimates(Estimates):
    """`Estimates` of the working Gaussian model, with the likelihood and the errors of the true one.

    Attributes
    ----------
    family
        With its fitted parameters. An ordinal's thresholds take in the intercept, which is zero in ``beta``;
        its row of ``cov_beta`` still describes the error that all thresholds share.
    approximation : {"quadrature", "ep"}
    covariance
        Of beta, the covariances' entries in theta's order and the user's units, and ``family.values``.
    working
        The problem with the final sites, on which `Posterior` works.
    """

    family: Discrete
    approximation: str
    covariance: Array
    working: Problem = field(repr=False)


def ordinal_family(problem: Problem, link: str) -> Ordinal:
    """Return the family for the responses that occur."""
    values, counts = map(np.concatenate, zip(*problem.rows.map(_distinct), strict=True))
    categories, which = np.unique(values, return_inverse=True)
    return Ordinal.matching(categories, np.bincount(which, counts) * 1.0, link)


def fit_generalized(
    problem: Problem,
    family: Discrete,
    *,
    solver: str = "auto",
    approximation: str = "auto",
    start: Estimates | None = None,
    seed: int = 0,
    quick: bool = False,
) -> GeneralizedEstimates:
    """Maximise the likelihood of a problem that was built with ``linked=True``.

    The priors of any factors with an ``sd_rate`` move the estimates, and are no part of ``llf``.

    Parameters
    ----------
    family
        Its own parameters are where the search starts. An ordinal needs an intercept as X's first column.
    approximation : {"auto", "quadrature", "ep"}
    start
        An earlier fit of the same model, whose G is a start.
    quick
        Stop once close enough for a bootstrap or for predictions. There is then no log-likelihood, and the
        covariance takes all parameters but beta as known.
    """
    by_quadrature = _uses_quadrature(problem, approximation)
    with blas_threads(False), shown_progress(problem) as progress:
        ends_exactly = (
            solver == "auto" and not quick and choose_solver(problem, solver, _LAST_SOLVE) == "exact"
        )
        solver = choose_solver(problem, solver, _SOLVES_PER_FIT)
        check_identified(problem, isinstance(family, Categorical) and not problem.rows.sum(_has_trials))
        run = _Run(Sweeper(problem, family, by_quadrature), solver, seed, quick, ends_exactly, progress)
        pack = run.sweeper.parameters.pack
        best = run.from_start(
            _rough_start(run.sweeper) if start is None else np.append(pack(start.relative), family.extras)
        )
        for other in () if quick or start else other_starts(_point_of(best), False, False):
            with suppress(MixedrecError):
                rival = run.from_start(np.append(pack(other), best.family.extras))
                gain, error = 2 * (rival.llf - best.llf), 1e-4
                if best.llf_se:
                    gain, error = deviance_difference(_point_of(best), _point_of(rival))
                before, after = (penalty(problem, pack(own.relative)).deviance for own in (best, rival))
                gain += before - after
                best = rival if rival.converged and gain > error else best
        return best if best.probing else replace(best, point=None)


def _uses_quadrature(problem: Problem, approximation: str) -> bool:
    if approximation not in ("auto", "quadrature", "ep"):
        raise MixedrecError(f'approximation must be "auto", "quadrature" or "ep", not {approximation!r}.')
    if approximation == "quadrature" and not suits_quadrature(problem):
        raise MixedrecError('Quadrature needs one factor with up to three effects. Use approximation="ep".')
    return approximation != "ep" and suits_quadrature(problem)


def _point_of(estimates: Estimates) -> Point:
    assert estimates.point is not None
    return estimates.point


def _rough_start(sweeper: Sweeper) -> Array:
    """Return a start with a diagonal G, from how much more the levels' scores spread than sites expect."""
    sums, variances = sweeper.problem.sums, []
    combination = np.append(-np.linalg.lstsq(sums.tt[:-1, :-1], sums.tt[:-1, -1])[0], 1)
    for zz, zt in zip(sums.zz, sums.zt, strict=True):
        weight = zz.diagonal(axis1=1, axis2=2)
        excess = (zt @ combination) ** 2 / np.maximum(weight, 1e-300) - (weight > 0)
        variances.append(excess.sum(axis=0) / np.maximum(weight.sum(axis=0), 1e-300))
    found = np.concatenate(variances)[: sweeper.parameters.width]
    found, family = np.clip(found, np.minimum(0.1 / sweeper.level_weight, 0.5), 4), sweeper.family
    extras = family.extras
    if isinstance(family, Categorical):
        # The first sites took the effects for part of the noise, which shrinks the whole latent scale.
        growth = 1 / max(1 - found.sum() / float(family.noise_variance(0.0, None)), 0.3)
        found, extras = np.minimum(found * growth, 4), extras + np.log(growth) / 2
    return np.append(sweeper.parameters.pack(np.diag(found)), extras)


@dataclass
class _Run:
    sweeper: Sweeper
    solver: str
    seed: int
    quick: bool
    ends_exactly: bool
    progress: Progress

    def from_start(self, start: Array) -> GeneralizedEstimates:
        sweeper = self.sweeper
        try:
            optimum, likelihood = self._optimise(start)
            if not optimum.converged:
                sweeper.explain_failure()
            sweeper.check_bounded()
            if likelihood.probing is not None:
                require_converged(optimum)
            root: Array = np.zeros((sweeper.origin.n_fixed + len(start), 0))
            if not self.quick:
                root = _covariance_root(likelihood, optimum.point)
            vector = optimum.descent.step.landing() if optimum.converged else optimum.point.vector
            sweeper.settle(vector, likelihood.probing, likelihood.wanted, near=optimum.point)
            return self._estimates(vector, likelihood.probing, root, optimum.converged)
        except (ConvergenceError, np.linalg.LinAlgError) as error:
            sweeper.explain_failure()
            raise ConvergenceError(
                f"The fit of {sweeper.origin.response} did not converge: the data may not determine every "
                "variance. Try a simpler model."
            ) from error

    def _optimise(self, start: Array) -> tuple[Optimum[Settled], SiteLikelihood]:
        """Return the optimum before its last step, and the likelihood without probes."""
        problem = self.sweeper.problem
        if self.solver == "exact" or len(problem.all_factors) == 1:
            schedule = Accuracy(Stage(None, accuracy.CLOSE_FOR_A_REFIT))
            return self._descend(start, schedule)
        probed = accuracy.iterative_schedule(problem, self.seed)
        passing = accuracy.by_messages(problem, self.seed, self.quick)
        del problem
        if passing is None:
            return self._descend(start, probed)
        optimum, likelihood = self._descend(start, passing)
        if self.quick or (optimum.converged and self._probes_agree(optimum, likelihood)):
            return optimum, likelihood
        return self._descend(optimum.point, accuracy.from_nearby(probed))

    def _descend(self, start: Array | Settled, schedule: Accuracy) -> tuple[Optimum[Settled], SiteLikelihood]:
        probing = schedule.final.probing and replace(schedule.final.probing, counts=())
        likelihood = SiteLikelihood(
            self.sweeper, min(0.2 * np.sqrt(schedule.final.decrement / 2), _MOST_ERROR), probing
        )
        schedule = replace(schedule, lands=False, learns_early=True)
        return optimise(likelihood, start, schedule, self.progress), likelihood

    def _probes_agree(self, optimum: Optimum[Settled], likelihood: SiteLikelihood) -> bool:
        """Whether a few probes find the messages' traces right, within their noise or what is promised."""
        parameters, step = self.sweeper.parameters, optimum.descent.step
        probing = accuracy.probing_for(likelihood.problem, _CHECKING_PROBES, self.seed, 1e-5)
        probed = likelihood.with_probing(probing).again(optimum.point)
        noise = 0.0
        for index, samples in enumerate(probed.trace_samples):
            gradients = np.einsum("sab,iab->si", samples, parameters.bases[index])
            noise += (gradients @ step.response[:, parameters.of_factor[index]].T).var(axis=0, ddof=1).sum()
        allowed = special.stdtrit(_CHECKING_PROBES - 1, 0.995) * np.sqrt(noise / _CHECKING_PROBES)
        moved = np.linalg.norm(step.response @ (probed.gradient - optimum.point.gradient))
        return bool(moved < max(allowed, accuracy.PROBE_ERROR))

    def _estimates(
        self, vector: Array, probing: Probing | None, root: Array, converged: bool
    ) -> GeneralizedEstimates:
        sweeper = self.sweeper
        sweep = sweeper.sweep(vector, probing, True) if sweeper.by_quadrature else sweeper.last
        assert sweep is not None
        solution, working, p = sweep.solution, sweep.solution.problem, sweeper.origin.n_fixed
        if probing and self.ends_exactly:
            solution, probing = Solution(working, sweeper.parameters.matrix(vector), None), None
        probing = probing and accuracy.probing_for(working, _CHECKING_PROBES, self.seed, probing.tolerance)
        criterion = Criterion(working, False, probing, held_scale=1.0)
        plain = Point(criterion, solution)
        shift = sweep.rest + 2 * log_likelihood(plain, plain.deviance_given(0.0))
        point = Point(replace(criterion, shift=shift), solution)
        deviance, error = point.deviance, 0.0
        if self.quick:
            deviance = error = np.nan
        elif deviance is None:
            deviance, error = sampled_deviance(point, self.seed)
        found = estimates_at(point, deviance, error / 2, self.solver, converged, sweeper.n_sweeps)
        family = sweeper.family.at(vector[sweeper.parameters.size :])
        given = (
            np.linalg.inv(sweep.totals.own[1])
            if sweeper.by_quadrature
            else solution.fixed_root @ solution.fixed_root.T
        )
        covariance = root @ root.T
        covariance[:p, :p] += given
        scaling = working.scaling
        to_user = block_diag(scaling.mixing[scaling.kept, :-1], working.theta_to_user, family.jacobian())
        if isinstance(family, Ordinal):
            to_user[-len(family.thresholds) :] -= to_user[0]
            family = replace(family, thresholds=family.thresholds - found.beta[0])
            found.beta[0] = 0
        covariance = to_user @ covariance @ to_user.T
        own: dict[str, Any] = vars(found) | {"cov_beta": covariance[:p, :p], "point": point}
        approximation = "quadrature" if sweeper.by_quadrature else "ep"
        return GeneralizedEstimates(
            **own, family=family, approximation=approximation, covariance=covariance, working=working
        )


def _covariance_root(likelihood: SiteLikelihood, point: Settled) -> Array:
    """Return R, for beta and then the parameters, with R R' the covariance that the parameters' errors cause.

    As for Gaussian fits, the Hessian is taken in Cholesky factors, so a variance at zero counts as known.
    """
    sweeper, parameters = likelihood.sweeper, likelihood.parameters
    chart = Chart.at(point, parameters)
    curvature = abs(np.vecdot(chart.jacobian.T @ point.information, chart.jacobian.T)) / 2
    precision = np.sqrt(curvature + abs(chart.bending.diagonal()) / 2 + 1e-300)
    sizes = np.append(np.sqrt(chart.values[parameters.columns]), np.ones(len(parameters.extras)))
    spans = np.maximum(_DIFFERENCE_SHARE * sizes * precision, _LEAST_DIFFERENCE)
    free = np.flatnonzero(curvature > 1e-4 * precision**2)
    base, wanted = point, _DIFFERENCE_ERROR * spans[free].min(initial=np.inf)
    if point.error > wanted or point.trace_samples:
        base = sweeper.settle(point.vector, likelihood.probing, wanted, near=point)
    follows, hessian = np.zeros((len(point.beta), parameters.length)), np.diag(chart.bending.diagonal())
    for j in free:
        step = min(spans[j] / precision[j], 0.2 * sizes[j] + _LEAST_DIFFERENCE)
        move = step * (np.arange(parameters.length) == j)
        moved = sweeper.settle(
            chart.moved(point, move), likelihood.probing, _DIFFERENCE_ERROR * spans[j], near=point
        )
        follows[:, j] = (moved.beta - base.beta) / step
        hessian[free, j] = (chart.gradient(moved, move) - chart.gradient(base, 0 * move))[free] / step
    return np.concatenate([follows, chart.jacobian]) @ covariance_root((hessian + hessian.T) / 2)


def _distinct(rows: Rows) -> tuple[Array, Codes]:
    return np.unique(rows.y, return_counts=True)


def _has_trials(rows: Rows) -> bool:
    return rows.trials is not None and bool((rows.trials > 1).any())
