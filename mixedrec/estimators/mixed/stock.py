"""The same model for statsmodels' own code, which also does what our solver does not."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from statsmodels.regression.mixed_linear_model import MixedLM as StockMixedLM
from statsmodels.regression.mixed_linear_model import MixedLMResultsWrapper

from mixedrec.errors import MixedrecError
from mixedrec.estimators.grouped import WAY_OUT, component_spec, main_columns, require_room
from mixedrec.estimators.mixed.base import MixedLMBase
from mixedrec.solver import Criterion, Estimates, estimates_at, newton_step

# statsmodels' fit counts as converged if its Newton decrement is below this, which its stopping rule leaves.
_NEAR_OPTIMUM = 2e-3


def stock_model(model: MixedLMBase) -> StockMixedLM:
    grouped, packing = model.grouped, model.packing
    main = packing.main
    if packing.extra or (main and model.spec.factors[main.factor].n_levels != len(grouped.labels)):
        raise MixedrecError(
            "statsmodels can correlate random effects only on one factor, in which all others must nest, so "
            f"it cannot fit this model. {WAY_OUT}"
        )
    require_room(grouped)
    # Weights are the same as scaling the rows, apart from a constant in the likelihood.
    weights = model.design.rows.weights
    root = np.ones(model.nobs) if weights is None else np.sqrt(weights)
    exog_re = main_columns(grouped)
    return StockMixedLM(
        model.design.rows.y_less_offset * root,
        model.exog * root[:, None],
        grouped.groups.codes,
        None if exog_re is None else exog_re * root[:, None],
        component_spec(grouped, root),
        use_sqrt=model.use_sqrt,
    )


def weights_constant(model: MixedLMBase) -> float:
    """Return what weights add to the log-likelihood of the scaled rows."""
    weights = model.design.rows.weights
    return 0.0 if weights is None else float(np.log(weights).sum() / 2)


def adopt(model: MixedLMBase, results: MixedLMResultsWrapper, reml: bool, constrained: bool) -> Estimates:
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
