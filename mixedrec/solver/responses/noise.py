"""Gaussian fits with unequal noise, by reweighting.

Fixed noise terms are extra parameters of the likelihood (`noise_criterion`). With a random term the fit
alternates: the residuals give the noise model (`noise_model`), and its expected precisions give new weights.
Either way it ends with a plain fit at the final weights, scaled so that the residual variance is the mean of
the rows' own.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from mixedrec.errors import ConvergenceError, MixedrecError
from mixedrec.solver.inverse.choice import choose_solver
from mixedrec.solver.likelihood import accuracy
from mixedrec.solver.likelihood.accuracy import Accuracy, Stage
from mixedrec.solver.likelihood.criterion import Criterion, Point
from mixedrec.solver.likelihood.driver import optimise
from mixedrec.solver.likelihood.estimates import Estimates
from mixedrec.solver.likelihood.fit import fit_gaussian
from mixedrec.solver.likelihood.posterior import Posterior
from mixedrec.solver.likelihood.starts import moment_start
from mixedrec.solver.linalg.qr import ALIASED_SIZE, ALIASED_SPREAD, are_independent, triangle_of
from mixedrec.solver.parallel.threads import blas_threads
from mixedrec.solver.problem.identifiability import agreeing_factor, check_identified
from mixedrec.solver.problem.problem import Problem
from mixedrec.solver.responses.noise_criterion import WIDEST_RANGE, NoiseCriterion, NoisePoint, SortedPieces
from mixedrec.solver.responses.noise_model import MOST_SHAPE, LevelLikelihood, Noise
from mixedrec.solver.rows import Array, Codes, Membership

_MANY_ROWS = 20_000
_MOST_ROUNDS = 300
# The rounds end when the levels' precisions move by this many posterior SDs, in root mean square, and the
# variances' Newton decrement is below the second number. The last fit then takes the variances the whole way.
_SETTLED, _SETTLED_IF_LARGE = (2e-4, 1e-4), (0.05, 20.0)
_LEFT_TO_GO = 0.2
# Below this mean leverage the residuals hardly depend on the variances, so rounds need not refine those.
_SLIGHT_LEVERAGE = 0.05


@dataclass(frozen=True, eq=False)
class NoiseEstimates:
    """A fit with unequal noise. ``problem`` has the final weights, and ``estimates`` are its optimum.

    Attributes
    ----------
    covariance
        That of theta, the slopes of the log variance on whitened columns, and log s.
    derivatives
        For each slope, M such that R M R' is the derivative of R R' = Cov(beta).
    inflation
        Cov(beta) is R inflation R' once the levels' precisions are allowed to be uncertain.
    """

    problem: Problem
    estimates: Estimates
    noise: Noise
    covariance: Array
    derivatives: Array
    inflation: Array


def fit_noise(
    problem: Problem,
    x: Array,
    factor: int | None,
    *,
    reml: bool = True,
    solver: str = "auto",
    start: Array | None = None,
    seed: int = 0,
) -> NoiseEstimates:
    """Fit with the log SD linear in ``x`` (n, k), whose first column is 1, and random over a ``factor``."""
    with blas_threads(False):
        solver = choose_solver(problem, solver)
        check_identified(problem)
        if agreeing_factor(problem) is not None:
            raise MixedrecError("All rows of each level agree, so there is no noise. Leave out noise=.")
        fitter = _Fitter(problem, x, reml, solver, seed, factor is not None)
        if start is None and fitter.large:
            start = moment_start(problem)
        elif start is None:
            start = fit_gaussian(problem, reml=reml, solver=solver, seed=seed).relative
        try:
            return fitter.fit_fixed(start) if factor is None else fitter.fit_random(start, factor)
        except np.linalg.LinAlgError as error:
            raise _no_maximum() from error


def distinct_columns(x: Array) -> np.ndarray:
    """Mark the noise columns that earlier ones do not determine."""
    if x.shape[1] == 1:
        return np.ones(1, bool)
    floors = ALIASED_SPREAD * np.sqrt(len(x)) * x.std(axis=0) + ALIASED_SIZE * np.linalg.norm(x, axis=0)
    return are_independent(triangle_of(np.array(x, order="F")), floors)


def _no_maximum() -> ConvergenceError:
    return ConvergenceError(
        "The model of the noise has no best fit, as when the rows of one of its groups are too few or are "
        "all fitted exactly. Merge such groups, or shrink them by a random term such as noise='~ (1 | g)'."
    )


def _is_near(levels: LevelLikelihood, before: Array, vector: Array, leverage: float) -> bool:
    """Whether the noise's parameters have under `_LEFT_TO_GO` standard errors to move in all later rounds.

    Each round leaves a share of the distance, which is seldom above twice the mean leverage.
    """
    moved = np.sqrt(abs(levels(np.append(vector[0], before[1:]))[0] - levels(vector)[0]))
    share = min(2 * leverage, 0.8)
    return bool(moved * share / (1 - share) < _LEFT_TO_GO)


class _Fitter:
    def __init__(self, problem: Problem, x: Array, reml: bool, solver: str, seed: int, random: bool) -> None:
        self.problem, self.reml, self.solver, self.seed = problem, reml, solver, seed
        self.iterative = solver == "iterative" and problem.coupling is not None
        self.large = problem.n_rows >= _MANY_ROWS
        by_messages = self.large and (self.iterative or random) and accuracy.by_messages(problem, seed, False)
        self.rows = SortedPieces(problem, bool(by_messages))
        self.centre = x[:, 1:].mean(axis=0)
        self.columns, self.whitening = np.empty((len(x), 0)), np.empty((0, 0))
        if x.shape[1] > 1:
            columns = x[self.rows.source, 1:] - self.centre
            self.whitening = np.linalg.inv(np.linalg.qr(columns, "r")) * np.sqrt(len(x))
            self.columns = columns @ self.whitening

    def fit_fixed(self, start: Array) -> NoiseEstimates:
        problem, size = self.problem, self.problem.parameters.size
        schedule = Accuracy(Stage(None, accuracy.ONE_COSTLY_STEP if self.large else 1e-7))
        if self.iterative:
            schedule = accuracy.iterative_schedule(problem, self.seed)
        criterion = NoiseCriterion(self.rows, self.columns, self.rows.weights, self.reml)
        vector = np.pad(problem.parameters.pack(start), (0, self.columns.shape[1]))
        found = optimise(criterion, vector, schedule)
        if not found.converged:
            raise _no_maximum()
        slopes = found.point.vector[size:]
        variances = np.exp(self.columns @ slopes)
        point, estimates, centre = self._finish(found.point.weights, found.point.held.relative, variances)
        covariance, level = point.covariance(), np.log(estimates.scale / variances.mean())
        # The log variance of the average row is log s.
        order = np.r_[len(covariance) - 1, size : len(covariance) - 1]
        noise = self._noise(np.append(level, slopes), covariance[np.ix_(order, order)], centre)
        derivatives = self._through_rows(point, point.columns.T)
        inflation = np.eye(problem.n_fixed)
        return NoiseEstimates(point.held.problem, estimates, noise, covariance, derivatives, inflation)

    def fit_random(self, start: Array, factor: int) -> NoiseEstimates:
        problem, k = self.problem, self.columns.shape[1]
        sides = [piece.z[factor] for _, piece in self.rows.pieces]
        codes = np.concatenate([z.codes for z in sides if isinstance(z, Membership)]).astype(np.intp)
        levels, vector, weights, relative, unit, converged = self._alternate(start, factor, codes)
        shape, squares = np.exp(vector[-1]), levels.sums(vector)[0]
        shapes = shape + levels.df / 2
        errors = levels.covariance(vector)
        noise = replace(
            self._noise(vector[:-1], errors[:-1, :-1], np.zeros(k)),
            shape=MOST_SHAPE if vector[-1] >= np.log(MOST_SHAPE) else float(shape),
            log_shape_se=float(np.sqrt(errors[-1, -1])),
            df=levels.df,
            squares=squares,
            level_x=self._level_means(codes, len(squares)),
        )
        variances = replace(noise, coefficients=np.zeros(1)).variance(np.ones(1), codes)
        if k:
            variances *= np.exp(self.columns @ vector[1:-1])
        point, estimates, _ = self._finish(weights, relative, variances, unit)
        noise.coefficients[0] += (np.log(estimates.scale / variances.mean()) - vector[0]) / 2
        llf = estimates.llf - levels.integration_cost(vector) / 2
        estimates = replace(estimates, llf=llf, converged=estimates.converged and converged)
        # A t distribution has less information about its mean than a normal one of its expected precision.
        *derivatives, lost = self._through_rows(point, [*point.columns.T, (1 / (shapes + 1))[codes]])
        size, p = problem.parameters.size, problem.n_fixed
        covariance = block_diag(np.zeros((size, size)), errors[1:-1, 1:-1], 0.0)
        stack, inflation = np.reshape(derivatives, (k, p, p)), np.linalg.inv(np.eye(p) - lost)
        return NoiseEstimates(point.held.problem, estimates, noise, covariance, stack, inflation)

    def _alternate(
        self, start: Array, factor: int, codes: Codes
    ) -> tuple[LevelLikelihood, Array, Array, Array, float, bool]:
        """Return the noise model, its vector, the weights, G, the weights' unit and whether they settled."""
        problem, rows, parameters = self.problem, self.rows, self.problem.parameters
        n_levels, k = problem.factors[factor].n_levels, self.columns.shape[1]
        probing = accuracy.probing_for(problem, 1, self.seed, 1e-3) if self.iterative else None
        # On many rows the likelihood is nearly quadratic, so one unchecked step a round is enough.
        schedule = Accuracy(Stage(probing, problem.n_rows / 1000 if self.large else 1e-2), lands=False)
        theta, weights = parameters.pack(start), np.broadcast_to(rows.weights, problem.n_rows)
        vector, earlier, current = np.append(np.zeros(k + 1), 2.0), np.zeros(n_levels), problem
        (reach, near), decrement = _SETTLED_IF_LARGE if self.large else _SETTLED, np.inf
        leverage = 1.0
        for done in range(_MOST_ROUNDS):
            criterion = Criterion(current, self.reml, probing)
            if self.large and decrement < near and leverage < _SLIGHT_LEVERAGE:
                point = criterion.at(theta)
            else:
                descent = optimise(criterion, theta, schedule).descent
                point, theta, decrement = descent.point, descent.step.at(1), descent.step.decrement
                del descent
            if done == 1:  # messages that were sent at equal weights would take two rounds to fade
                rows.forget_messages()
            squares, df = rows.residuals(point, weights, 2 if done == 1 else 1)
            squares *= squares
            squares *= rows.weights / point.scale
            levels = LevelLikelihood(self.columns, codes, n_levels, squares, df)
            leverage = 1 - levels.df.sum() / problem.n_rows
            before, vector = vector, levels.minimum(vector)
            shapes = np.exp(vector[-1]) + levels.df / 2
            logs = np.log(shapes / (np.exp(vector[-1]) + levels.sums(vector)[0] / 2)) - vector[0]
            if np.ptp(logs) > WIDEST_RANGE:
                raise _no_maximum()
            # Without slopes the squares are summed already, and their memory is quicker than new.
            weights = np.exp(logs).take(codes, out=None if k else squares, mode="clip")
            weights *= rows.weights
            if k:
                weights *= np.exp(-self.columns @ vector[1:-1])
            moved = np.var(logs - earlier) * (1 + levels.df.mean() / 2)
            earlier = logs
            if settled := bool(
                moved < reach**2 and decrement < near and _is_near(levels, before, vector, leverage)
            ):
                break
            del criterion, point, squares, df
            current = rows.reweighted(weights)
        return levels, vector, weights, parameters.matrix(theta), float(np.exp(-vector[0])), settled

    def _finish(
        self, weights: Array, relative: Array, variances: Array, unit: float = 1.0
    ) -> tuple[NoisePoint, Estimates, Array]:
        """Fit at these weights. ``variances`` are the rows' expected ones, times ``unit`` over s.

        Also return the columns' mean by those variances: about it, the slopes leave their mean as it is.
        """
        mean = variances.mean() / unit
        weights, centre = weights * mean, variances @ self.columns / variances.sum()
        problem = self.rows.reweighted(weights)
        estimates = fit_gaussian(
            problem, reml=self.reml, solver=self.solver, start=relative / mean, seed=self.seed, search=False
        )
        held: Point = Posterior(problem, estimates).point
        return NoisePoint(self.rows, self.columns - centre, weights, held, held.vector), estimates, centre

    def _noise(self, vector: Array, covariance: Array, centre: Array) -> Noise:
        """Return the user's coefficients, from those of the log variance on the whitened columns.

        The first entry of ``covariance`` is for the log variance where those columns are ``centre``.
        """
        to_user = block_diag(1.0, self.whitening) / 2
        to_user[0, 1:] = -self.centre @ self.whitening / 2
        from_errors = to_user.copy()
        from_errors[0, 1:] -= centre / 2
        average = np.append(1, self.centre + np.linalg.solve(self.whitening.T, centre))
        return Noise(to_user @ vector, from_errors @ covariance @ from_errors.T, average)

    def _level_means(self, codes: Codes, n_levels: int) -> Array:
        means = np.zeros((n_levels, len(self.centre)))
        for mean, column in zip(means.T, self.columns.T, strict=True):
            mean[:] = np.bincount(codes, column, n_levels) / np.bincount(codes, minlength=n_levels).clip(1)
        return np.column_stack([np.ones(n_levels), self.centre + means @ np.linalg.inv(self.whitening)])

    def _through_rows(self, point: NoisePoint, changes: list[Array] | Array) -> Array:
        """Return M for each change in the rows' log variances."""
        total = np.zeros((len(changes), self.problem.n_fixed, self.problem.n_fixed))
        for span, _, _, fixed in self.rows.left_over(point.held):
            for own, change in zip(total, changes, strict=True):
                own += (fixed.T * (change[span] * point.weights[span])) @ fixed
        return total
