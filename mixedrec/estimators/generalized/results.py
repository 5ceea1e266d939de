"""The results of a generalized mixed model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd

from mixedrec.errors import ConvergenceError, MixedrecError
from mixedrec.estimators.fitted import WithResiduals
from mixedrec.estimators.generalized import means
from mixedrec.estimators.generalized.families import FamilyChoice
from mixedrec.estimators.generalized.fit import GeneralizedFit
from mixedrec.estimators.generalized.predictions import DiscreteFitted
from mixedrec.estimators.generalized.residuals import pearson_residuals
from mixedrec.estimators.record import Record, response_range
from mixedrec.estimators.tested import Tested
from mixedrec.formula import Design
from mixedrec.inference.contrasts import Tester, normal_tester
from mixedrec.inference.estimated import MarginalMeans
from mixedrec.inference.fit import MixedFit
from mixedrec.inference.likelihood_ratio import likelihood_ratio
from mixedrec.inference.variances import effect_labels, on_boundary
from mixedrec.solver import Array, Categorical, NegativeBinomial, Ordinal, Problem, undetermined_factors
from mixedrec.text import list_names

if TYPE_CHECKING:
    from mixedrec.estimators.printed import Summary

_OVERDISPERSION_LEVEL = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class GeneralizedModel:
    """What a fit keeps of its model. `GLMM` adds ``fit``."""

    design: Design
    problem: Problem
    family: FamilyChoice


class GLMMResults(DiscreteFitted, Tested, WithResiduals):
    """A fitted model of an ordinal, binomial or count response. All tests are normal (Wald) tests.

    Attributes
    ----------
    params, bse : Series
        The fixed effects, any thresholds or dispersion, and the variances and covariances.
    llf, llf_se : float
        The log-likelihood with all its constants, and its Monte Carlo error if the iterative solver ran.
    aic, bic : float
    scale : float
        The variance of the noise on the latent scale, which `icc` and `r2` count as the residual.
    solver : {"exact", "iterative"}
    converged, is_singular : bool
    model : GLMM
    """

    _title = "Generalized Linear Mixed Model Results"

    def __init__(self, fit: GeneralizedFit, model: GeneralizedModel) -> None:
        self._fit: GeneralizedFit | None = fit
        self.model: GeneralizedModel | None = model
        self._parameters = fit.problem.parameters
        design, problem, found = fit.design, fit.problem, fit.estimates
        p, m = problem.n_fixed, problem.parameters.size
        self.llf, self.llf_se, self.n_parameters = found.llf, found.llf_se, fit.n_parameters
        self.aic = 2 * (self.n_parameters - self.llf)
        self.bic = float(np.log(problem.n_rows) * self.n_parameters - 2 * self.llf)
        self.solver, self.converged, self.is_singular = found.solver, found.converged, any(found.singular)
        facts = {
            name: getattr(self, name)
            for name in ("llf", "llf_se", "aic", "bic", "converged", "is_singular", "solver")
        }
        facts |= {"approximation": found.approximation, "latent_variance": fit.relative_noise}
        facts["family_se"] = np.sqrt(found.covariance.diagonal()[p + m :]).tolist()
        if fit.is_poisson_in_effect:
            facts["family_se"] = [np.nan]
        record = Record(
            method="ML",
            spec=design.spec,
            kept=problem.scaling.kept,
            beta=found.beta,
            cov_beta=found.cov_beta,
            family=found.family,
            covariances=found.covariances,
            effects=found.effects,
            counts=problem.sums.counts[: len(found.effects)],
            nobs=problem.n_rows,
            n_dropped=design.n_dropped,
            observed_range=response_range(problem),
            facts=facts,
        )
        super().__init__(record)
        self.k_fe = len(self.fe_params)
        self.df_resid = self.nobs - self.n_parameters
        order = np.r_[np.arange(p)[record.shown], p + m : len(found.covariance), p : p + m]
        self._covariance = found.covariance[np.ix_(order, order)]
        theta = problem.parameters.pack(problem.parameters.join(found.covariances))
        self.params = pd.Series(np.r_[self.fe_params, record.family_params, theta], self.param_names)

    @property
    def mixed_fit(self) -> GeneralizedFit:
        if self._fit is None:
            raise MixedrecError("This needs the training rows, which remove_data() discarded.")
        return self._fit

    def results_of(self, fit: MixedFit) -> GLMMResults:
        assert isinstance(fit, GeneralizedFit)
        assert self.model is not None
        return GLMMResults(fit, replace(self.model, design=fit.design, problem=fit.problem))

    @property
    def param_names(self) -> list[str]:
        labels, parameters = effect_labels(self.spec), self._parameters
        variances = []
        for i, j in zip(parameters.rows, parameters.columns, strict=True):
            group, name = labels[i]
            own = f"{group} Var" if name == "Intercept" else f"{group} {name} Var"
            variances.append(own if i == j else f"{group} {labels[j][1]} x {name} Cov")
        return [*self.fe_params.index, *self.record.family_params.index, *variances]

    @cached_property
    def _variance_se(self) -> Array:
        errors = np.sqrt(self._covariance.diagonal()[-self._parameters.size :])
        return np.append(np.where(on_boundary(self.mixed_fit), np.nan, errors), np.nan)

    @cached_property
    def bse(self) -> pd.Series:
        """Standard errors of ``params``; NaN for a variance at zero, where none applies."""
        errors = np.r_[self.bse_fe, self.facts["family_se"], self._variance_se[:-1]]
        return pd.Series(errors, self.param_names)

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance of ``params``, from the observed information."""
        return pd.DataFrame(self._covariance, self.param_names, self.param_names)

    def parameter_tester(self) -> Tester:
        known = self.bse.notna().to_numpy()
        return normal_tester(np.asarray(self.params), self._covariance * np.outer(known, known))

    def _new_tester(self, method: str) -> Tester:
        """An ordinal's latent scale has its zero at the mean of the thresholds, as in emmeans."""
        if method != "normal" or not isinstance(family := self.family, Ordinal):
            return super()._new_tester(method)
        k, count = self.k_fe, len(family.thresholds)
        rows = np.eye(k + 1, len(self.params), -1)
        rows[0, k : k + count] = -1 / count
        return normal_tester(rows @ np.asarray(self.params), rows @ self._covariance @ rows.T)

    @property
    def tvalues(self) -> pd.Series:
        """``params / bse``."""
        return pd.Series(super().tvalues, self.param_names)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p of the fixed effects and thresholds. For the others, use `mixedrec.anova`."""
        p = pd.Series(super().pvalues, self.param_names)
        p.iloc[self.k_fe + (0 if self.thresholds is None else len(self.thresholds)) :] = np.nan
        return p

    def conf_int(self, alpha: float = 0.05, *, ddf: str | None = None) -> pd.DataFrame:
        """Return Wald intervals for ``params``; for variances and the dispersion, on the log scale."""
        limits, parameters = super().conf_int(alpha, ddf=ddf), self._parameters
        positive = [*(len(limits) - parameters.size + np.asarray(parameters.on_diagonal))]
        positive += [self.k_fe] * (self.dispersion is not None)
        values = np.asarray(self.params)[positive, None]
        with np.errstate(all="ignore"):
            limits[positive] = values * np.exp(limits[positive] / values - 1)
        return pd.DataFrame(limits, self.param_names)

    def coef_table(self, ddf: str | None = None, alpha: float = 0.05) -> pd.DataFrame:
        """Return each fixed effect's estimate, se, df, t, p, lower and upper, on the link scale.

        Except for the probit link, their exponentials follow: ``odds_ratio``, ``rate_ratio`` or
        ``hazard_ratio``, with ``ratio_lower`` and ``ratio_upper``.
        """
        table = super().coef_table(ddf, alpha)
        if ratio := means.RATIOS.get(self.family.link):
            with np.errstate(over="ignore"):
                table[[ratio, "ratio_lower", "ratio_upper"]] = np.exp(table[["estimate", "lower", "upper"]])
        return table

    def marginal_means(
        self,
        specs: Any,
        by: Any = None,
        at: Mapping[Any, Any] | None = None,
        ddf: str | None = None,
        alpha: float = 0.05,
        *,
        scale: str = "link",
    ) -> MarginalMeans:
        """Estimate the mean at each level of a fixed factor, with the random effects at zero.

        Parameters
        ----------
        specs, by, at
            As for a Gaussian fit.
        scale : {"link", "response", "probability"}
            "response" gives probabilities, counts or an ordinal's mean category, and "probability" the
            chance of each ordinal category. ``.pairs()`` has odds or rate ratios where the link gives them.
        """
        scales = ["link", "response"] + ["probability"] * isinstance(self.family, Categorical)
        if scale not in scales:
            raise MixedrecError(f"scale must be one of {list_names(scales)}, not {scale!r}.")
        found = super().marginal_means(specs, by, at, ddf, alpha)
        if scale == "link":
            return means.link_means(found, self.family)
        if not isinstance(self.family, Ordinal):
            return means.response_means(found, self.family)
        tester, each = self.parameter_tester(), scale == "probability"
        return means.category_means(found, self.design, at, self.record, tester, each, alpha)

    def overdispersion(self) -> pd.Series:
        """Test a Poisson fit against the negative binomial: ``chisq``, ``p`` and that fit's ``dispersion``.

        This is the likelihood-ratio test of `mixedrec.anova`. It costs one more fit, the first time.
        """
        if self.family.name != "poisson":
            raise MixedrecError(f"overdispersion() tests a Poisson fit, and this one is {self.family.name}.")
        if name := self._factor_of_rows():
            raise MixedrecError(f"{name} has a level for each row, so it already models overdispersion.")
        return self._overdispersion.copy()

    def _factor_of_rows(self) -> str | None:
        return next((f.name for f in self.spec.random if f.has_ids and len(f.levels) == self.nobs), None)

    @cached_property
    def _overdispersion(self) -> pd.Series:
        wider = self.mixed_fit.refitted(NegativeBinomial(), self.approximation)
        if not (self.converged and wider.estimates.converged):
            raise ConvergenceError("The Poisson or the negative binomial fit did not converge.")
        test = likelihood_ratio(self.mixed_fit, wider, boundary=True)
        return pd.Series(
            {"chisq": test["chisq"], "p": test["p"]} | wider.family.values, name="overdispersion"
        )

    def summary(self, *args: Any, **kwargs: Any) -> Summary:
        """Return printable tables of the fit, as for a Gaussian one. A Poisson's tests overdispersion."""
        summary = super().summary(*args, **kwargs)
        if self.family.name == "poisson":
            summary.add_text(self.overdispersion_note)
        return summary

    @cached_property
    def overdispersion_note(self) -> str:
        """The result of `overdispersion` in words."""
        try:
            chisq, p, _ = self.overdispersion()
        except MixedrecError as error:
            return f"Overdispersion was not tested. {error}"
        shown = "p < 0.0001" if p < 1e-4 else f"p = {p:.2g}"
        test = f"against the negative binomial, chi-squared = {chisq:.2f}, {shown}"
        if p >= _OVERDISPERSION_LEVEL:
            return f"No evidence of overdispersion ({test})."
        return (
            f"The counts are overdispersed ({test}), so these standard errors may be too small. "
            'Use family="negative_binomial".'
        )

    @property
    def resid_pearson(self) -> pd.Series:
        """`resid` over the SD that the family gives each row, allowing for its trials."""
        return pearson_residuals(self, self.fittedvalues)

    @cached_property
    def random_effects(self) -> dict[Any, pd.Series]:
        """Each independent group's effects, as in statsmodels. `effects` is handier for crossed factors."""
        # These load statsmodels, which nothing else here needs.
        from mixedrec.estimators.grouped import Grouped
        from mixedrec.estimators.packing import Packing

        packing = Packing(self.spec, self._parameters, self.k_fe)
        return Grouped(self.design, packing).effects(self.record.effects)

    def wald_test(
        self, r_matrix: Any, cov_p: Any = None, invcov: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        """Test several contrasts at once, written as for `t_test`, by chi-squared."""
        if cov_p is not None or invcov is not None or kwargs.get("df_constraints") is not None:
            raise MixedrecError("cov_p=, invcov= and df_constraints= are for Gaussian fits. Leave them out.")
        return super().wald_test(r_matrix, None, None, *args, **kwargs)

    def profile_ci(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Refuse: only Gaussian fits have profile intervals."""
        raise MixedrecError("profile_ci is for Gaussian fits. Use conf_int(), or bootstrap().conf_int().")

    def remove_data(self) -> None:
        """Let go of the rows. The summary, tests of coefficients, and all that a saved model does, remain."""
        if self._fit is None:
            return
        # Whatever is computed now is cached, and so outlives the rows.
        _ = self.summary(), self.fixed_columns, self.bse, self.effect_errors
        for factor in range(len(self.spec.random)):
            _ = self.level_covariances(factor), self.level_traits(factor)
        for name in ("fittedvalues", "resid"):
            self.__dict__.pop(name, None)
        self.model = self._fit = None

    @property
    def notes(self) -> list[str]:
        return super().notes + self._own_notes

    @cached_property
    def _own_notes(self) -> list[str]:
        coding, response, found = self.spec.response_coding, self.spec.response, self.mixed_fit.estimates
        notes = []
        if coding.kind == "binomial" and coding.labels:
            notes.append(f"The model is for the chance that {response} is {coding.event!r}.")
        if coding.kind == "ordinal":
            order = " < ".join(f"{own:.15g}" if isinstance(own, float) else str(own) for own in coding.labels)
            notes.append(f"The categories are {order}. A positive coefficient favours higher ones.")
        if coding.unused:
            notes.append(
                f"Left out as categories of {response} that no row has: {list_names(coding.unused)}."
            )
        notes += [
            f"The data cannot determine all variances and covariances of {name}: other values fit as well."
            for name in undetermined_factors(self.problem)
        ]
        if self.mixed_fit.is_poisson_in_effect:
            notes.append(
                "The counts vary no more than a Poisson's, so the dispersion is in effect infinite. "
                'family="poisson" fits as well.'
            )
        if self.is_singular:
            names = [f.name for f, zero in zip(self.spec.random, found.singular, strict=True) if zero]
            notes.append(
                f"The fit is singular, which is a valid result: the random effects of {' and '.join(names)} "
                "are estimated to have a variance of zero or a perfect correlation."
            )
        return notes + ["The fit did not converge: these estimates are not an optimum."] * (
            not self.converged
        )
