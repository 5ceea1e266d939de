"""The same model for statsmodels' own code, which also does what our solver does not."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from statsmodels.regression.mixed_linear_model import MixedLM as StockMixedLM
from statsmodels.regression.mixed_linear_model import VCSpec

from mixedrec.errors import MixedrecError
from mixedrec.estimators.mixed.grouped import Grouped
from mixedrec.memory import require_memory
from mixedrec.solver import Array, Criterion, Estimates, entries, estimates_at, newton_step

if TYPE_CHECKING:
    from mixedrec.estimators.mixed.model import MixedLM

_WAY_OUT = 'Use the default solver, without solver="statsmodels", free=, penalties or profile_re.'
# statsmodels' own stopping rule leaves about this Newton decrement.
_NEAR_OPTIMUM = 2e-3


def main_columns(grouped: Grouped) -> Array | None:
    """Return statsmodels' ``exog_re``."""
    main = grouped.packing.main
    if main is None:
        return None
    values = entries(grouped.design.rows.z[main.factor])[2]
    return np.ones((len(grouped.design.rows), 1)) if values is None else values[:, main.columns]


def components(grouped: Grouped, row_scale: Array | None = None) -> VCSpec:
    """Return statsmodels' ``exog_vc``, with a dense matrix for each component and group."""
    pieces = grouped.packing.components
    z = grouped.z if row_scale is None else (grouped.z * row_scale[:, None]).tocsr()
    rows = [z[own] for own in grouped.members] if pieces else []
    columns = [grouped.columns_of(piece) for piece in pieces]
    labels = [[[name.partition("[")[2][:-1] for name in grouped.names[c]] for c in own] for own in columns]
    matrices = [[part[:, c].toarray() for part, c in zip(rows, own, strict=True)] for own in columns]
    return VCSpec([piece.names[0] for piece in pieces], labels, matrices)


class LazyComponents(VCSpec):
    """A ``VCSpec`` whose dense matrices are built only if they are asked for."""

    def __init__(self, grouped: Grouped) -> None:
        self._grouped = grouped
        self.names = [piece.names[0] for piece in grouped.packing.components]

    @cached_property
    def _built(self) -> VCSpec:
        require_room(self._grouped)
        return components(self._grouped)

    @property
    def colnames(self) -> list:
        return self._built.colnames

    @property
    def mats(self) -> list:
        return self._built.mats


def require_room(grouped: Grouped) -> None:
    rows = np.bincount(grouped.groups.codes).astype(float)
    own = zip(grouped.level_groups, grouped.design.spec.factors, strict=True)
    columns = sum(np.bincount(groups, minlength=len(rows)) * float(f.width) for groups, f in own)
    cells = (rows + columns) * columns
    require_memory(
        8 * (2 * cells.sum() + 4 * cells.max()), "statsmodels' dense design for this model", _WAY_OUT
    )


def stock_model(model: MixedLM) -> StockMixedLM:
    grouped, packing = model.grouped, model.packing
    main = packing.main
    if packing.extra or (main and model.spec.factors[main.factor].n_levels != len(grouped.labels)):
        raise MixedrecError(
            "statsmodels can correlate random effects only on one factor, in which all others must nest, so "
            f"it cannot fit this model. {_WAY_OUT}"
        )
    require_room(grouped)
    # Weights are the same as scaling the rows, apart from a constant in the likelihood.
    weights = model.design.rows.weights
    root = np.ones(model.nobs) if weights is None else np.sqrt(weights)
    exog_re = main_columns(grouped)
    return StockMixedLM(
        model.design.rows.y * root,
        model.exog * root[:, None],
        grouped.groups.codes,
        None if exog_re is None else exog_re * root[:, None],
        components(grouped, root),
        use_sqrt=model.use_sqrt,
    )


def weights_constant(model: MixedLM) -> float:
    """Return what weights add to the log-likelihood of the scaled rows."""
    weights = model.design.rows.weights
    return 0.0 if weights is None else float(np.log(weights).sum() / 2)


def adopt(model: MixedLM, results: Any, reml: bool, constrained: bool) -> Estimates:
    """Return stock results' own numbers, with the effects that follow from them."""
    problem = model.problem
    params = model.packing.as_params(results.params, use_sqrt=False)
    beta = np.asarray(results.fe_params)
    relative = problem.to_relative(model.packing.unpack(params))
    point = Criterion(problem, reml)(relative, problem.scaling.beta_to_solver(beta))
    converged = bool(results.converged)
    if not constrained:
        converged &= newton_step(point, problem.parameters, problem.level_weight).decrement < _NEAR_OPTIMUM
    ours = estimates_at(point, 0.0, 0.0, "statsmodels", converged, 0)
    llf = results.model.loglike(params, profile_fe=False) + weights_constant(model)
    return replace(ours, beta=beta, llf=float(llf))
