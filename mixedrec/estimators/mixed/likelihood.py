"""The log-likelihood and its derivatives in statsmodels' parameters, with the scale profiled out."""

from __future__ import annotations

import numpy as np
from statsmodels.regression.mixed_linear_model import MixedLMParams

from mixedrec.errors import MixedrecError
from mixedrec.estimators.mixed.base import MixedLMBase
from mixedrec.solver import (
    Array,
    Criterion,
    Estimates,
    Point,
    choose_solver,
    estimates_at,
    expected_information,
    inner,
)


class Likelihood:
    """The exact likelihood at ``params``, whose fixed effects are replaced by the best if ``profile_fe``."""

    def __init__(self, model: MixedLMBase, params: MixedLMParams, reml: bool, profile_fe: bool) -> None:
        self.model, self.problem = model, model.problem
        problem = model.problem
        choose_solver(problem, "exact")
        self.ratios = model.packing.unpack(params)
        beta = None if profile_fe else problem.scaling.beta_to_solver(np.asarray(params.fe_params))
        # Scripts differentiate loglike numerically, so its last digits count.
        self.point: Point = Criterion(problem, reml)(problem.to_relative(self.ratios), beta, from_rows=True)
        # The derivatives of the solver's beta and theta in the user's.
        triangle = problem.scaling.triangle
        self._beta_map = triangle[:-1, :-1] / triangle[-1, -1]
        self._theta_map = np.linalg.inv(problem.theta_to_user)[:, model.packing.order]

    @property
    def estimates(self) -> Estimates:
        assert self.point.deviance is not None
        return estimates_at(self.point, self.point.deviance, 0.0, "exact", False, 0)

    def _pull(self) -> Array:
        """X'V^-1 (y - X beta)."""
        return self.point.solution.gram[:-1] @ np.append(-self.point.solution.beta, 1)

    def score(self) -> tuple[Array, Array]:
        """Return the gradient in the fixed effects, and in the variance parameters."""
        return self._pull() @ self._beta_map / self.point.scale, self.point.gradient @ self._theta_map / -2

    def hessian(self) -> Array:
        point, parameters = self.point, self.problem.parameters
        directions = parameters.directions(point.solution.residual_scores)
        crossed = np.concatenate(
            [inner(d, s[:, :, :-1]) for d, s in zip(directions, point.solution.scores, strict=True)]
        )
        # Half the second derivative, and half the first, of the penalised sum of squares.
        second = np.block(
            [
                [point.solution.gram[:-1, :-1], crossed.T],
                [crossed, point.solution.system.gram(directions, 0.0)],
            ]
        )
        first = np.concatenate([self._pull(), parameters.contract(point.solution.squares) / 2])
        hessian = (2 * np.outer(first, first) / point.solution.penalised_rss - second) / point.scale
        p = self.problem.n_fixed
        hessian[p:, p:] += expected_information(point) / 2
        to_solver = np.zeros_like(hessian)
        to_solver[:p, :p], to_solver[p:, p:] = self._beta_map, self._theta_map
        return to_solver.T @ hessian @ to_solver

    def group_scores(self) -> Array:
        """Return each independent group's share of `score`, (groups, parameters)."""
        model, estimates = self.model, self.estimates
        grouped, rows = model.grouped, model.design.rows
        if len(grouped.labels) == 1:
            raise MixedrecError(
                "Scores by group need independent groups, and a crossed model has none. "
                "Use bse, or bootstrap() for standard errors by simulation."
            )
        weights = np.ones(len(rows)) if rows.weights is None else rows.weights
        marginal = rows.y_less_offset - model.exog @ estimates.beta
        pulled = weights * (marginal - grouped.z @ np.concatenate([b.ravel() for b in estimates.effects]))
        scores, fixed = grouped.z.T @ pulled, grouped.z.T @ (weights[:, None] * model.exog)
        parameters, scale = self.problem.parameters, estimates.scale
        units = np.eye(parameters.size)[model.packing.order]
        bases = [grouped.repeat_by_level(parameters.split(parameters.matrix(unit))) for unit in units]
        shares, scale_shares, squares = [], [], np.zeros(len(units))
        blocks = grouped.dense_blocks(self.ratios)
        for members, own, (a, g) in zip(grouped.members, grouped.columns, blocks, strict=True):
            damp = np.linalg.inv(np.eye(len(g)) + a @ g)
            traces, x, df = damp @ a, model.exog[members], float(len(members))
            if estimates.reml:
                spread, cov = damp @ fixed[own], estimates.cov_beta / scale
                traces -= spread @ cov @ spread.T
                df -= np.vdot(cov, x.T @ (weights[members, None] * x) - fixed[own].T @ g @ spread)
            own_bases = np.array([basis[own][:, own].toarray() for basis in bases])
            h = own_bases @ scores[own] @ scores[own] / scale
            squares += h
            shares.append([*(pulled[members] @ x / scale), *(h - np.tensordot(own_bases, traces)) / 2])
            scale_shares.append((pulled[members] @ marginal[members] / scale - df) / 2)
        # The scale is profiled out, so take out what its own score explains.
        explained = np.concatenate([np.zeros(model.k_fe), squares / self.point.df])
        return np.array(shares) - np.outer(scale_shares, explained)
