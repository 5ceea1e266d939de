"""The Gaussian deviance when the weights have parameters of their own.

A row's weight w is divided by exp(c'gamma). With e its residual, h = w Var(fitted value) its leverage (given
beta for ML), and s, r, a and P as in `likelihood.criterion`,

    slope in gamma = sum over rows of c (1 - h - w e^2 / s),

and the average information has the working vectors c e beside the Z E_i a of theta.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mixedrec.solver.inverse.messages import Messages, find_runs
from mixedrec.solver.inverse.system import Probing
from mixedrec.solver.likelihood.criterion import Criterion, Point
from mixedrec.solver.likelihood.curvature import covariance_root
from mixedrec.solver.likelihood.newton import Chart
from mixedrec.solver.likelihood.posterior import EffectCovariance
from mixedrec.solver.linalg.blocks import inner, times, times_shared
from mixedrec.solver.problem.coupling import SortedRows
from mixedrec.solver.problem.parameters import Parameters, parameters_for
from mixedrec.solver.problem.problem import Problem
from mixedrec.solver.problem.sums import add_by_level
from mixedrec.solver.rows import Array, Rows, entries, take_out_effects

# Beyond this range of log variances, the solver's sums have no digits left for the lightest rows.
WIDEST_RANGE = 26.0
_ROWS_PER_PIECE = 2**15


class SortedPieces:
    """A problem's rows in the solver's order and units, in pieces that stay in cache.

    All arrays by row in this module are in that order; ``source`` has each row's place in the model's.
    """

    def __init__(self, origin: Problem, by_messages: bool) -> None:
        self.origin, scaling = origin, origin.scaling
        shards: list[SortedRows] = origin.sorted_rows.map(lambda rows: rows)
        self.source = np.concatenate([rows.source for rows in shards])
        self._ends = np.cumsum([len(rows) for rows in shards])
        self.pieces: list[tuple[slice, Rows]] = []
        for rows, end in zip(shards, self._ends, strict=True):
            for start in range(0, len(rows), _ROWS_PER_PIECE):
                piece, first = rows[start : start + _ROWS_PER_PIECE], end - len(rows) + start
                z = tuple(scaling.whiten(index, own) for index, own in enumerate(piece.z))
                self.pieces.append((slice(first, first + len(piece)), replace(piece, z=z)))
        self.weights: Array | float = 1.0
        if shards[0].weights is not None:
            self.weights = np.concatenate([rows.weights for rows in shards]) / scaling.mean_weight
        self._runs = [find_runs(piece.z) for _, piece in self.pieces] if by_messages else None
        self.forget_messages()

    def forget_messages(self) -> None:
        self._sent: list[Array] = []
        self._received: list[Array] = []

    def reweighted(self, weights: Array) -> Problem:
        """Return the problem with these weights, which are in the solver's units."""
        parts = np.split(weights * self.origin.scaling.mean_weight, self._ends[:-1])
        shards = self.origin.sorted_rows.derive(_with_weights, each=[(part,) for part in parts])
        return self.origin.refilled(shards)

    def left_over(self, point: Point) -> Iterator[tuple[slice, Rows, Array, Array]]:
        """Yield each piece with its residuals, and what the effects leave of X R: (n,) and (n, p)."""
        solution, scaling = point.solution, self.origin.scaling
        mixing = np.zeros((len(solution.gram),) * 2)
        mixing[:-1, :-1], mixing[:, -1] = solution.fixed_root, np.append(-solution.beta, 1)
        pairs = zip(solution.system.covariances, solution.scores, strict=False)
        effects = [np.ascontiguousarray(times_shared(times(g, a), mixing)) for g, a in pairs]
        for span, piece in self.pieces:
            left = take_out_effects(scaling.columns(piece).T @ mixing, piece.z[: len(effects)], effects)
            yield span, piece, left[:, -1], left[:, :-1]

    def residuals(self, point: Point, weights: Array, rounds: int = 3) -> tuple[Array, Array]:
        """Return e and 1 - h. Messages are passed for ``rounds`` more, from where they last stood."""
        residuals, df = np.empty((2, len(weights)))
        if self._runs is None:
            probing = point.criterion.probing
            covariance = EffectCovariance(point.solution.system, probing.seed if probing else 0)
            for span, piece in self.pieces:
                df[span] = 1 - weights[span] * covariance.of_rows(piece.z, all_fitted=True)
        else:
            for left in reversed(range(rounds)):
                self._pass_messages(point, weights, None if left else df)
        for span, _, residual, fixed in self.left_over(point):
            residuals[span] = residual
            if point.criterion.reml:
                df[span] -= weights[span] * np.einsum("np,np->n", fixed, fixed)
        return residuals, np.maximum(df, 0, out=df)

    def _pass_messages(self, point: Point, weights: Array, df: Array | None) -> None:
        assert self._runs is not None
        messages = Messages(self._received or point.problem.sums.zz, point.solution.system.covariances)
        sums, sent = messages.empty_sums(), []
        for index, ((span, piece), runs) in enumerate(zip(self.pieces, self._runs, strict=True)):
            sides, own = runs.sides(piece.z), weights[span]
            total = runs.total(own)
            cavity, others = messages.cavities(sides, self._sent[index] if self._sent else total)
            sent.append(messages.send(sides, total, others, sums))
            if df is not None:
                df[span] = 1 / (1 + own * runs.by_row(cavity, own))
        self._sent, self._received = sent, [own.transpose(2, 0, 1) for own in sums]


def _with_weights(rows: SortedRows, weights: Array) -> SortedRows:
    return replace(rows, weights=weights)


@dataclass(frozen=True, eq=False)
class NoiseCriterion:
    """A `driver.Likelihood` whose extras are gamma. ``weights`` are those at gamma = 0."""

    rows: SortedPieces
    columns: Array
    weights: Array | float
    reml: bool
    probing: Probing | None = None

    @property
    def problem(self) -> Problem:
        return self.rows.origin

    @cached_property
    def parameters(self) -> Parameters:
        extras = tuple(f"noise {index}" for index in range(self.columns.shape[1]))
        return parameters_for(tuple(factor.terms for factor in self.problem.factors), extras)

    @property
    def level_weight(self) -> Array:
        return self.problem.level_weight

    def at(self, vector: Array) -> NoisePoint:
        log_variances = self.columns @ vector[self.parameters.size :]
        if np.ptp(log_variances) > WIDEST_RANGE:
            raise np.linalg.LinAlgError("some rows have next to no noise")
        weights = self.weights * np.exp(-log_variances)
        criterion = Criterion(self.rows.reweighted(weights), self.reml, self.probing)
        return NoisePoint(self.rows, self.columns, weights, criterion(self.parameters.matrix(vector)), vector)

    def with_probing(self, probing: Probing | None) -> NoiseCriterion:
        return replace(self, probing=probing)

    def again(self, point: NoisePoint) -> NoisePoint:
        return replace(point, held=point.held.criterion.with_probing(self.probing).again(point.held))


@dataclass(frozen=True, eq=False)
class NoisePoint:
    """The criterion at one theta and gamma. ``held`` is the same with the weights taken as known."""

    rows: SortedPieces
    columns: Array
    weights: Array
    held: Point
    vector: Array

    @property
    def deviance(self) -> float | None:
        return None if self.held.deviance is None else self.held.deviance - self.held.problem.log_weights

    @property
    def trace_samples(self) -> list[Array]:
        return self.held.trace_samples

    @cached_property
    def gradient(self) -> Array:
        residuals, df = self.rows.residuals(self.held, self.weights)
        slopes = df - self.weights * residuals**2 / self.held.scale
        return np.concatenate([self.held.gradient, slopes @ self.columns])

    @cached_property
    def whole_information(self) -> Array:
        """The average information in theta, gamma and log s."""
        solution, problem = self.held.solution, self.held.problem
        k = self.columns.shape[1]
        products, with_data = np.zeros((k, k)), np.zeros((k, problem.n_fixed + 1))
        tables = [np.zeros((f.width, k, f.n_levels)) for f in problem.all_factors]
        for span, piece, residuals, fixed in self.rows.left_over(self.held):
            working = self.columns[span].T * residuals
            weighted = working * self.weights[span]
            products += weighted @ working.T
            with_data += weighted @ np.column_stack([fixed, residuals])
            for z, table in zip(piece.z, tables, strict=True):
                at, codes, values = entries(z)
                add_by_level(table, codes.astype(np.intp), values, list(weighted[:, at]))
        sums = [table.transpose(2, 0, 1) for table in tables]
        gram, scores = solution.system.solve_columns(products, sums, min(100 * solution.tolerance, 1e-2))
        fixed, directions = with_data[:, :-1], problem.parameters.directions(solution.residual_scores)
        parts = zip(directions, scores, solution.fixed_scores, strict=False)
        crossed = np.concatenate([inner(d, own) - inner(d, u) @ fixed.T for d, own, u in parts])
        both = np.block([[solution.products, crossed], [crossed.T, gram - fixed @ fixed.T]])
        h = np.concatenate([problem.parameters.contract(solution.squares), with_data[:, -1]])
        return np.block([[both, h[:, None]], [h, solution.penalised_rss]]) / self.held.scale

    @cached_property
    def information(self) -> Array:
        whole = self.whole_information
        return whole[:-1, :-1] - np.outer(whole[-1, :-1], whole[-1, :-1]) / whole[-1, -1]

    def covariance(self) -> Array:
        """Return the covariance of theta, gamma and log s at an optimum. A variance at zero is known."""
        parameters = self.held.problem.parameters
        chart, theta = Chart.at(self.held, parameters), slice(parameters.size)
        jacobian = np.eye(len(self.whole_information))
        jacobian[theta, theta] = chart.jacobian
        hessian = jacobian.T @ self.whole_information @ jacobian
        hessian[theta, theta] += chart.bending
        root = jacobian @ covariance_root(hessian)
        return root @ root.T
