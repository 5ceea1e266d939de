"""The results of a mixed model: statsmodels' interface over frozen estimates."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.base.wrapper import populate_wrapper
from statsmodels.regression import mixed_linear_model as upstream

from mixedrec.data.distributed import is_partitioned
from mixedrec.errors import MixedrecError
from mixedrec.estimators.fitted import Fitted
from mixedrec.estimators.loaded import load
from mixedrec.estimators.mixed import stock
from mixedrec.estimators.mixed.base import MixedLMBase
from mixedrec.estimators.mixed.likelihood import Likelihood
from mixedrec.estimators.predictor import Bounds, clip, refuse_bare_matrix
from mixedrec.estimators.record import Record, response_range
from mixedrec.estimators.summary import renamed
from mixedrec.estimators.tested import Tested
from mixedrec.formula.table import refuse_partitioned
from mixedrec.inference.contrasts import Tester, tester_for
from mixedrec.inference.fit import MixedFit
from mixedrec.inference.profile import profile_intervals
from mixedrec.solver import Array, Estimates, Gaussian, Rows, undetermined_factors


class MixedLMResults(Tested, upstream.MixedLMResults):
    """A fitted mixed model. Refitting its model never changes it.

    Attributes
    ----------
    llf, llf_se : float
        The log-likelihood, and its Monte Carlo error: zero unless the iterative solver ran.
    aic, bic : float
        As in lme4, also under REML.
    solver : {"exact", "iterative", "statsmodels"}
    converged, is_singular : bool
    constrained : bool
        Whether ``free=`` or a penalty shaped the fit. Tests are then normal, on statsmodels' covariance.
    """

    # These shadow statsmodels' lazy versions, so that they can be set.
    llf = aic = bic = np.nan

    def __init__(
        self,
        model: MixedLMBase,
        estimates: Estimates,
        use_t: bool,
        constrained: upstream.MixedLMResults | None = None,
    ) -> None:
        """``constrained`` is statsmodels' results, where ``free=`` or a penalty was given."""
        design, problem, packing = model.design, model.problem, model.packing
        self.model = model
        self._cache: dict[str, Any] = {}
        self._fit: MixedFit | None = MixedFit(design, problem, estimates)
        self.constrained = constrained is not None
        self.use_t = use_t and not self.constrained
        self.small_sample_ddf = "normal" if self.constrained else "satterthwaite"
        # statsmodels' fit_regularized sets neither.
        settings = {} if constrained is None else vars(constrained._results)
        self.freepat, self.cov_pen = settings.get("freepat"), settings.get("cov_pen")
        self.hist: list | None = None
        self.k_fe, self.k_re, self.k_re2, self.k_vc = model.k_fe, model.k_re, model.k_re2, model.k_vc
        self.k_constant, self.use_sqrt = model.k_constant, model.use_sqrt
        self.nobs, self.df_resid = model.nobs, model.nobs - model.k_fe
        self.reml, self.method = estimates.reml, "REML" if estimates.reml else "ML"
        self.solver, self.converged = estimates.solver, estimates.converged
        self._singular, self.is_singular = estimates.singular, any(estimates.singular)
        self.scale, self.fe_params = estimates.scale, estimates.beta.copy()
        self.params = np.concatenate([estimates.beta, packing.pack(estimates.covariances) / self.scale])
        self.params_object = packing.as_params(self.params.copy(), use_sqrt=False)
        self.cov_re_unscaled = self.params_object.cov_re
        self.cov_re, self.vcomp = self.scale * self.cov_re_unscaled, self.scale * self.params_object.vcomp
        self.llf, self.llf_se = estimates.llf, estimates.llf_se
        free = self.params if self.freepat is None else self.freepat.get_packed(False, True).nonzero()[0]
        self.n_parameters = len(free) + 1
        self.aic = 2 * (self.n_parameters - self.llf)
        self.bic = float(np.log(self.nobs) * self.n_parameters - 2 * self.llf)
        cov_beta = estimates.cov_beta
        if constrained is not None:
            self.normalized_cov_params = np.asarray(constrained.cov_params()) / self.scale
            cov_beta = self.normalized_cov_params[: self.k_fe, : self.k_fe] * self.scale
        facts = ("llf", "llf_se", "aic", "bic", "converged", "is_singular", "solver")
        self.record = Record(
            method=self.method,
            spec=design.spec,
            kept=problem.scaling.kept,
            beta=estimates.beta,
            cov_beta=cov_beta,
            family=Gaussian(self.scale),
            covariances=estimates.covariances,
            effects=estimates.effects,
            counts=problem.sums.counts[: len(estimates.effects)],
            nobs=self.nobs,
            n_dropped=design.n_dropped,
            random_by_default=design.spec.group_name is None,
            observed_range=response_range(problem),
            facts={name: getattr(self, name) for name in facts},
        )
        self.undetermined_notes = [
            f"The data cannot determine all variances and covariances of {name}, as when a slope is constant "
            "within levels: the fit and the fixed effects are valid, but other values would fit equally well."
            for name in undetermined_factors(problem)
        ]
        self._agreement_notes = [
            "The effects reproduce every row exactly, so the residual variance is zero and the likelihood "
            "has no maximum. The other estimates are for a negligible residual variance, the one shown."
        ] * (estimates.held_scale is not None)

    @property
    def mixed_fit(self) -> MixedFit:
        if self._fit is None:
            raise MixedrecError("This needs the training rows, which remove_data() discarded.")
        return self._fit

    def results_of(self, fit: MixedFit) -> Any:
        model = self.model.on_rows(fit.design, fit.problem)
        return MixedLMResultsWrapper(MixedLMResults(model, fit.estimates, self.use_t))

    @property
    def param_names(self) -> list[str]:
        return self.model.data.param_names

    def free_fit(self, what: str) -> MixedFit:
        if self.constrained:
            raise MixedrecError(f"{what} does not apply to a fit with free= or a penalty. Fit without them.")
        return self.mixed_fit

    def _new_tester(self, method: str) -> Tester:
        if self.constrained and method == "normal":
            return super()._new_tester(method)
        return tester_for(self.free_fit(f"ddf={method!r}"), method)

    @cached_property
    def _variance_se(self) -> Array:
        if not self.constrained:
            return super()._variance_se
        errors = np.full(len(self.params) - self.k_fe + 1, np.nan)
        errors[self.model.packing.order] = self.scale * self.bse[self.k_fe :]
        return errors

    @property
    def bse_re(self) -> Array:
        """Standard errors of ``cov_re``'s lower triangle and ``vcomp``, in their units; NaN on a boundary."""
        return self._variance_se[self.model.packing.order]

    def conf_int(self, alpha: float = 0.05, *, ddf: str | None = None) -> Array:
        """Return Wald intervals for ``params``. Those of variances stop at zero; prefer `profile_ci`."""
        limits, packing = super().conf_int(alpha, ddf=ddf), self.model.packing
        variances = self.k_fe + np.flatnonzero(np.isin(packing.order, packing.parameters.on_diagonal))
        limits[variances] = np.maximum(limits[variances], 0)
        return limits

    def profile_ci(self, alpha: float = 0.05, which: str | Sequence[str] | None = None) -> pd.DataFrame:
        """Return ``lower`` and ``upper`` limits from the profile of the ML likelihood, as lme4 does.

        Parameters
        ----------
        which : str or list of str, optional
            Coefficients, ``"sd_Intercept|g"``, ``"cor_x.Intercept|g"`` or ``"sigma"``; or all that are
            ``"fixed"`` or ``"random"``. The default is everything.
        """
        return profile_intervals(self.free_fit("profile_ci"), alpha, which)

    def _shown_coefficients(self, fixed: pd.DataFrame, names: Sequence[str] | None) -> pd.DataFrame:
        """Scripts written for statsmodels look for the variances in this table."""
        if self.spec.group_name is None and names is None:
            return fixed
        variances = {"estimate": self.scale * self.params[self.k_fe :], "se": self.bse_re}
        index = renamed(names, self.model.packing.names, "xname_re")
        return pd.concat([fixed, pd.DataFrame(variances, index)])

    def prediction_variance(self, rows: Rows) -> Array:
        if self._fit is None:
            return super().prediction_variance(rows)
        return self._fit.posterior.prediction_variance(rows)

    @property
    def singular_note(self) -> str:
        names = [
            spec.name for spec, zero in zip(self.record.spec.random, self._singular, strict=True) if zero
        ]
        return (
            f"The fit is singular, which is a valid result: the random effects of {' and '.join(names)} are "
            "estimated to have a variance of zero or a perfect correlation. Whether a term can be dropped "
            "was not tested; mr.anova on the two fits tests that."
        )

    @property
    def notes(self) -> list[str]:
        notes = (
            super().notes
            + self.undetermined_notes
            + self._agreement_notes
            + [self.singular_note] * self.is_singular
        )
        return notes + ["The fit did not converge: these estimates are not an optimum."] * (
            not self.converged
        )

    @cached_property
    def normalized_cov_params(self) -> Array:
        """``cov_params() / scale``. It is block diagonal, with (X'V^-1 X)^-1 for the fixed effects."""
        fit, k = self.mixed_fit, self.k_fe
        to_params = fit.problem.theta_to_user[self.model.packing.order]
        covariance = np.zeros((len(self.params),) * 2)
        covariance[:k, :k] = self.record.cov_beta
        covariance[k:, k:] = to_params @ fit.variance_covariance[:-1, :-1] @ to_params.T
        return covariance / self.scale

    @cached_property
    def bse(self) -> Array:
        """Standard errors of ``params``; NaN for a variance at zero, where none applies."""
        variances = self.normalized_cov_params.diagonal() * self.scale
        return np.sqrt(np.where(variances > 0, variances, np.nan))

    @property
    def bse_fe(self) -> Array:
        return np.sqrt(self.record.cov_beta.diagonal())

    @cached_property
    def fittedvalues(self) -> Array:
        return Fitted.predict(self, random=True).to_numpy()

    @cached_property
    def resid(self) -> Array:
        return self.design.rows.y - self.fittedvalues

    @cached_property
    def random_effects(self) -> dict[Any, pd.Series]:
        """Each independent group's effects, as in statsmodels. `effects` is handier for crossed factors."""
        return self.model.grouped.effects(self.record.effects)

    @cached_property
    def random_effects_cov(self) -> dict[Any, pd.DataFrame]:
        """The joint covariance of each independent group's effects, given the data."""
        ratios = [covariance / self.scale for covariance in self.record.covariances]
        return self.model.grouped.effect_covariances(ratios, self.scale)

    def predict(
        self, exog: Any = None, transform: bool = True, *, random: bool | None = None, bounds: Bounds = None
    ) -> Any:
        if not transform and exog is not None:
            refuse_partitioned(exog)
            refuse_bare_matrix(self.spec)
            if random:
                raise MixedrecError("transform=False takes the fixed matrix alone, so random must be False.")
            return clip(np.asarray(exog, dtype=float) @ self.fe_params, bounds)
        values = Fitted.predict(self, exog, random=random, bounds=bounds)
        plain = self.model.formula is None and not (isinstance(exog, pd.DataFrame) or is_partitioned(exog))
        return values.to_numpy() if plain else values

    predict.__doc__ = Fitted.predict.__doc__

    @cached_property
    def _likelihood(self) -> Likelihood:
        return Likelihood(self.model, self.params_object, self.reml, profile_fe=False)

    @cached_property
    def hessv(self) -> Array:
        """The Hessian of the log-likelihood in ``params``."""
        return self._likelihood.hessian()

    @cached_property
    def score_obsv(self) -> Array:
        """The score of each independent group, on which ``bsejac`` and ``bsejhj`` rest."""
        return self._likelihood.group_scores()

    def profile_re(self, re_ix: Any, vtype: str, *args: Any, **kwargs: Any) -> Array:
        """Profile one variance by statsmodels' code, with its arguments. `profile_ci` is much faster."""
        names = ("params_object", "scale", "vcomp", "freepat", "reml", "cov_pen")
        view = SimpleNamespace(model=stock.stock_model(self.model), **{n: getattr(self, n) for n in names})
        profile = upstream.MixedLMResults.profile_re(view, re_ix, vtype, *args, **kwargs)
        profile[:, 1] += stock.weights_constant(self.model)
        return profile

    def remove_data(self) -> None:
        """Let go of the rows. The summary, tests of coefficients, and all that a saved model does, remain."""
        if self._fit is None:
            return
        # Whatever is computed now is cached, and so outlives the rows.
        _ = self.tester("normal"), self.tester(self.small_sample_ddf), self.fixed_columns, self.bse
        _ = self._shares, self._variance_se, self.effect_errors, self.variance_errors
        for factor in range(len(self.record.effects)):
            _ = self.level_covariances(factor), self.level_traits(factor)
        for name in ("fittedvalues", "resid", "_likelihood"):
            self.__dict__.pop(name, None)
        self.model, self._fit = self.model.without_rows(), None

    def save(self, fname: str | PathLike[str], remove_data: bool = False) -> None:
        """Write the estimates and effects, never the rows, to one file that `mixedrec.load` reads."""
        Fitted.save(self, fname)
        if remove_data:
            self.remove_data()

    @classmethod
    def load(cls, fname: str | PathLike[str]) -> Any:
        """Read a file written by `save`."""
        return load(fname)


class MixedLMResultsWrapper(upstream.MixedLMResultsWrapper):
    """`MixedLMResults` with pandas labels."""

    _wrap_attrs = upstream.MixedLMResultsWrapper._wrap_attrs | {
        "bse_re": ("generic_columns", "variance_names")
    }
    load = MixedLMResults.load

    def save(self, fname: str | PathLike[str], remove_data: bool = False) -> None:
        self._results.save(fname, remove_data)

    def __repr__(self) -> str:
        return repr(self._results)


populate_wrapper(MixedLMResultsWrapper, MixedLMResults)
