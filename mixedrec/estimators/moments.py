"""The method of moments, from a formula."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mixedrec.errors import MixedrecError, refuse_keywords
from mixedrec.estimators.fitted import WithResiduals
from mixedrec.estimators.inputs import prepare
from mixedrec.estimators.moment_errors import MomentErrors
from mixedrec.estimators.record import Record, response_range
from mixedrec.estimators.uncertainty import EffectErrors, VarianceErrors
from mixedrec.formula import Design, caller_env
from mixedrec.solver import Array, Gaussian, MomentEstimates, Problem, Rows, fit_moments


def moments(
    formula: str,
    data: Any,
    *,
    vc_formula: Mapping[str, str] | None = None,
    weights: Any = None,
    noise: None = None,
    subset: Any = None,
    missing: str = "drop",
    eval_env: Any = None,
    **unknown: object,
) -> Moments:
    """Set up the method of moments for a model with random intercepts.

    The arguments are those of `mixedrec.mixedlm`, but for ``noise``. Covariates are regressed out first.

    Examples
    --------
    >>> import mixedrec as mr
    >>> fit = mr.moments("rating ~ 1 + (1 | user) + (1 | item)", mr.simulate()).fit()
    >>> list(fit.varcorr)
    ['user', 'item']
    """
    refuse_keywords("mr.moments", unknown)
    if noise is not None:
        raise MixedrecError("Moments have one residual variance, so noise= does not apply. Use mr.mixedlm.")
    options = {"vc_formula": vc_formula, "weights": weights, "subset": subset, "missing": missing}
    return Moments(*prepare(formula, data, env=caller_env(eval_env), **options))


class Moments:
    """A model to be fitted by moments. Build it with `moments`."""

    def __init__(self, design: Design, problem: Problem) -> None:
        for spec in design.spec.random:
            if spec.names != ("Intercept",) or spec.is_sparse:
                raise MixedrecError(
                    f"Moments can only fit random intercepts such as (1 | {spec.name}), because they rest on "
                    f"each level's mean, and {spec.name} has a random slope. Use mr.mixedlm."
                )
        self.design, self.problem = design, problem

    def fit(self) -> MomentsResults:
        """Estimate the mean, the effects and the variances, in time linear in the rows."""
        return MomentsResults(self, fit_moments(self.problem))


class MomentsResults(WithResiduals):
    """A fit by moments. An effect is its level's mean residual, with no shrinkage.

    Attributes
    ----------
    fe_params, bse_fe : Series
        Least-squares coefficients, and standard errors that allow for the random effects.
    scale : float
        The residual variance.
    raw_variances : Series
        The solutions of the moment equations, before negative ones are set to zero.
    """

    def __init__(self, model: Moments, estimates: MomentEstimates) -> None:
        self.model, self._estimates = model, estimates
        design, problem = model.design, model.problem
        *variances, scale = np.maximum(estimates.raw_variances, 0).tolist()
        record = Record(
            method="moments",
            spec=design.spec,
            kept=problem.scaling.kept,
            beta=estimates.beta,
            cov_beta=estimates.cov_beta,
            family=Gaussian(scale),
            covariances=tuple(np.array([[variance]]) for variance in variances),
            effects=tuple(effects[:, None] for effects in estimates.effects),
            counts=problem.sums.counts,
            nobs=problem.n_rows,
            n_dropped=design.n_dropped,
            observed_range=response_range(problem),
            facts={"raw_variances": estimates.raw_variances.tolist()},
        )
        super().__init__(record)
        names = [*(spec.name for spec in design.spec.random), "Residual"]
        self.raw_variances = pd.Series(estimates.raw_variances, names)

    @property
    def design(self) -> Design:
        return self.model.design

    @property
    def problem(self) -> Problem:
        return self.model.problem

    def level_covariances(self, factor: int) -> Array:
        return self._estimates.effect_variances[factor][:, None, None]

    @cached_property
    def _errors(self) -> MomentErrors | None:
        if (rows := self.local_rows) is None:
            return None
        basis = self.model.problem.scaling.mixing[:-1, :-1]
        return MomentErrors(self.record, rows, basis, self._estimates.effect_variances)

    @property
    def effect_errors(self) -> EffectErrors | None:
        return None if self._errors is None else self._errors.of_effects

    @property
    def variance_errors(self) -> VarianceErrors | None:
        return None if self._errors is None else self._errors.of_variances

    def prediction_variance(self, rows: Rows) -> Array:
        assert self._errors is not None
        return super().prediction_variance(rows) + 2 * self._errors.pair_covariance(rows)

    @property
    def notes(self) -> list[str]:
        negative = self.raw_variances[self.raw_variances < 0]
        return super().notes + [
            f"The variance of {name} came out negative ({value:.4g}) and was set to zero."
            for name, value in negative.items()
        ]
