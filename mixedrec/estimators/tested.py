"""Tests and intervals for fits of any family. Each method delegates to the inference package."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mixedrec.errors import MixedrecError
from mixedrec.estimators import error_sources, hypotheses, simulation
from mixedrec.estimators.fitted import Fitted
from mixedrec.estimators.summary import renamed, tested_summary
from mixedrec.estimators.uncertainty import EffectErrors, VarianceErrors
from mixedrec.formula import Design
from mixedrec.inference import variances
from mixedrec.inference.bootstrap import Bootstrap, bootstrap
from mixedrec.inference.contrasts import METHODS, FTest, Tester, normal_tester
from mixedrec.inference.effect_sizes import effect_sizes, total_spread
from mixedrec.inference.estimable import FixedColumns
from mixedrec.inference.estimated import MarginalMeans
from mixedrec.inference.fit import MixedFit
from mixedrec.inference.influence import influence
from mixedrec.inference.logged import original_means
from mixedrec.inference.means import marginal_means
from mixedrec.inference.trends import marginal_trends
from mixedrec.inference.type2 import type2_hypotheses
from mixedrec.inference.type3 import type3_hypotheses
from mixedrec.solver import Array, Problem
from mixedrec.text import list_names

if TYPE_CHECKING:
    from mixedrec.estimators.printed import Summary


class Tested(Fitted):
    """A fit by likelihood, of any family: tests, marginal means, the bootstrap and the summary.

    A subclass sets the attributes below, and supplies `mixed_fit`, `param_names` and ``cov_params()``. Its
    tests are normal unless it also supplies `_new_tester`.

    Everywhere, ``ddf`` is "satterthwaite", "kenward-roger" or "normal". The default is "satterthwaite" for a
    Gaussian fit, except after ``fit(use_t=False)`` and for a constrained one.

    Attributes
    ----------
    params : ndarray
        The ``k_fe`` fixed effects, and then all other parameters.
    use_t, small_sample_ddf
        Whether tests allow for small samples by default, and the method by which they do.
    """

    params: Array
    k_fe: int
    llf: float
    llf_se: float
    solver: str
    converged: bool
    is_singular: bool
    use_t = False
    small_sample_ddf = "normal"
    _title = "Mixed Linear Model Regression Results"

    @property
    def mixed_fit(self) -> MixedFit:
        """The estimates together with the rows."""
        raise NotImplementedError

    @property
    def param_names(self) -> list[str]:
        raise NotImplementedError

    def results_of(self, fit: MixedFit) -> Any:
        """Return results like these, for a refit of the model."""
        raise NotImplementedError

    if TYPE_CHECKING:  # For a Gaussian fit, statsmodels' class supplies it.

        def cov_params(self) -> Any: ...

    @property
    def design(self) -> Design:
        return self.mixed_fit.design

    @property
    def problem(self) -> Problem:
        return self.mixed_fit.problem

    # What the tests need is kept without the rows, so that it outlives remove_data().

    @cached_property
    def _testers(self) -> dict[str, Tester]:
        return {}

    @cached_property
    def _level_covariances(self) -> dict[int, Array]:
        return {}

    def level_covariances(self, factor: int) -> Array:
        if factor not in self._level_covariances:
            self._level_covariances[factor] = self.mixed_fit.posterior.level_covariances(factor)
        return self._level_covariances[factor]

    @cached_property
    def effect_errors(self) -> EffectErrors:
        return error_sources.effect_errors(self.mixed_fit, self.local_rows)

    @cached_property
    def variance_errors(self) -> VarianceErrors | None:
        return error_sources.variance_errors(self.mixed_fit, self.tester()) if self.use_t else None

    @cached_property
    def fixed_columns(self) -> FixedColumns:
        return FixedColumns.of(self.mixed_fit)

    @cached_property
    def _shares(self) -> Array:
        return variances.term_shares(self.mixed_fit)

    @cached_property
    def _variance_se(self) -> Array:
        return variances.variance_se(self.mixed_fit)

    def free_fit(self, what: str) -> MixedFit:
        """Return `mixed_fit`, or refuse ``what`` if the fit is not a plain maximum of the likelihood."""
        return self.mixed_fit

    def ddf_method(self, ddf: str | None = None) -> str:
        """Return the method that ``ddf`` names, or this fit's default."""
        if ddf is None:
            return self.small_sample_ddf if self.use_t else "normal"
        if (method := str(ddf).lower().replace("_", "-")) not in METHODS:
            raise MixedrecError(f"ddf must be one of {list_names(METHODS)}, not {ddf!r}.")
        return method

    def tester(self, ddf: str | None = None) -> Tester:
        """Return the object through which every test of the fixed effects goes."""
        method = self.ddf_method(ddf)
        if method not in self._testers:
            self._testers[method] = self._new_tester(method)
        return self._testers[method]

    def _new_tester(self, method: str) -> Tester:
        if method != "normal":
            raise MixedrecError(f"ddf={method!r} is for Gaussian fits. Leave ddf out, for normal tests.")
        return normal_tester(self.record.beta, self.record.cov_beta)

    def parameter_tester(self) -> Tester:
        """Return normal tests of all of ``params``."""
        return normal_tester(self.params, self.cov_params())

    def coef_table(self, ddf: str | None = None, alpha: float = 0.05) -> pd.DataFrame:
        """Return each fixed effect's estimate, se, df, t, p, lower and upper."""
        record = self.record
        tests = self.tester(ddf).t_tests(np.eye(len(record.beta)), alpha=alpha)
        return pd.DataFrame(tests, record.fixed_names).iloc[record.shown]

    def _each_parameter(self, ddf: str | None = None, alpha: float = 0.05) -> dict[str, Array]:
        size = len(self.params)
        return hypotheses.parameter_tests(self, np.eye(size), np.zeros(size), ddf, alpha)

    @property
    def tvalues(self) -> Array:
        """``params / bse``."""
        return self._each_parameter()["t"]

    @property
    def pvalues(self) -> Array:
        """Two-sided p for ``params``. Those of variances are statsmodels' rough ones: prefer `anova`."""
        return self._each_parameter()["p"]

    def conf_int(self, alpha: float = 0.05, *, ddf: str | None = None) -> Array:
        """Return Wald intervals for ``params``. For variances, prefer `profile_ci`."""
        tests = self._each_parameter(ddf, alpha)
        return np.column_stack([tests["lower"], tests["upper"]])

    def t_test(self, r_matrix: Any, use_t: bool | None = None, *, ddf: str | None = None) -> Any:
        """Test each contrast: text such as ``"a = b"``, or rows on ``fe_params``, which zeros may pad."""
        method = hypotheses.choose_ddf(self, ddf, use_t, "use_t")
        rows, values = hypotheses.read_hypothesis(self, r_matrix, variances=False)
        tests = hypotheses.parameter_tests(self, rows, values, method)
        return hypotheses.contrast_results(tests, method)

    def f_test(self, r_matrix: Any, cov_p: Any = None, invcov: Any = None, *, ddf: str | None = None) -> Any:
        """Test several contrasts at once, written as for `t_test`."""
        return self.wald_test(r_matrix, cov_p, invcov, use_f=True, ddf=ddf)

    def wald_test(
        self,
        r_matrix: Any,
        cov_p: Any = None,
        invcov: Any = None,
        use_f: bool | None = None,
        df_constraints: int | None = None,
        scalar: bool = True,
        *,
        ddf: str | None = None,
    ) -> Any:
        """As `f_test`, but a normal test is reported as chi-squared. Other arguments are statsmodels'."""
        own = {"cov_p": cov_p, "invcov": invcov, "df_constraints": df_constraints}
        return hypotheses.wald_test(self, r_matrix, use_f, ddf, scalar, **own)

    def wald_test_terms(
        self,
        skip_single: bool = False,
        extra_constraints: Any = None,
        combine_terms: Sequence[str] | None = None,
        scalar: bool = True,
        *,
        ddf: str | None = None,
    ) -> Any:
        """Test that each term's coefficients are zero. Unlike `anova`, this depends on the coding."""
        return hypotheses.wald_test_terms(self, skip_single, extra_constraints, combine_terms, scalar, ddf)

    def t_test_pairwise(
        self,
        term_name: str,
        method: str | list[str] = "hs",
        alpha: float = 0.05,
        factor_labels: Sequence[str] | None = None,
        *,
        ddf: str | None = None,
    ) -> Any:
        """Compare a factor's coefficients in pairs. With interactions, prefer `marginal_means`."""
        return hypotheses.t_test_pairwise(self, term_name, method, alpha, factor_labels, ddf)

    def anova(self, ddf: str | None = None, *, type: int | str = 3) -> pd.DataFrame:
        """Return tests by term: F, df_num, df_den and p. The contrast coding does not matter.

        ``type=3`` tests each term after all others, and ``type=2`` after all that do not contain it.
        """
        if str(type) not in ("2", "II", "3", "III"):
            raise MixedrecError(f"type must be 2 or 3, not {type!r}. For a sequence of models, use mr.anova.")
        fit, tester = self.mixed_fit, self.tester(ddf)
        terms = type2_hypotheses(fit, tester) if str(type) in ("2", "II") else type3_hypotheses(fit)
        tests = [tester.f_test(rows) for rows in terms.values()]
        return pd.DataFrame(tests, pd.Index(list(terms), name="term"), list(FTest._fields))

    def effect_sizes(
        self, ddf: str | None = None, alpha: float = 0.05, *, type: int | str = 3
    ) -> pd.DataFrame:
        """Return effect sizes by ``measure`` and ``term``: estimate, se, df, lower and upper.

        "standardized" is a coefficient times the SDs of its covariates, over the SD of the response.
        "partial_eta_squared" is F df_num / (F df_num + df_den) from ``anova(ddf, type=type)``; normal tests
        have none. ``attrs["definitions"]`` says more. For Cohen's d, use ``marginal_means().effect_sizes()``.
        """
        return effect_sizes(self.mixed_fit, self.tester(ddf), self.anova(ddf, type=type), alpha)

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
        """Estimate the mean at each level of a fixed factor, averaging over the other factors.

        Parameters
        ----------
        specs, by : str or list of str
            Columns of the fixed part. ``.pairs()`` compares levels of ``specs`` within those of ``by``.
        at : dict, optional
            A value, or several, for a column. Covariates are otherwise held at their means.
        scale : {"link", "response"}
            For a response such as ``log(y)``, "response" gives geometric means of y, and ratios of them.
        """
        if scale not in ("link", "response"):
            raise MixedrecError(f'scale must be "link" or "response", not {scale!r}.')
        design, tester = self.mixed_fit.design, self.tester(ddf)
        spread = total_spread(self.mixed_fit, tester)
        means = marginal_means(design, tester, self.fixed_columns, specs, by, at, alpha, spread)
        return original_means(means, design.spec) if scale == "response" else means

    def marginal_trends(
        self,
        covariate: Any,
        by: Any = None,
        at: Mapping[Any, Any] | None = None,
        ddf: str | None = None,
        alpha: float = 0.05,
        *,
        within: Any = None,
    ) -> MarginalMeans:
        """Estimate the slope in a covariate at each level of ``by``, on the scale of the coefficients.

        Parameters
        ----------
        covariate : str
            A numeric column. A curve's slope is taken at the column's mean, or at its values in ``at``.
        by, within : str or list of str, optional
            ``.pairs()`` and ``.contrast()`` compare the slopes of ``by`` within the levels of ``within``.
        at : dict, optional
            As in `marginal_means`.
        """
        design, tester = self.mixed_fit.design, self.tester(ddf)
        return marginal_trends(design, tester, self.fixed_columns, covariate, by, within, at, alpha)

    def variance_table(self) -> pd.DataFrame:
        """Return every variance, by group and term, with its se, sd, share and correlations.

        The share of a term with correlated effects is on its first row. ``corr NAME`` is the correlation
        with the effect NAME of the same term.
        """
        record = self.record
        return variances.variance_table(
            record.spec, record.covariances, record.scale, self._variance_se, self._shares
        )

    def icc(self) -> pd.Series:
        """Return each factor's share of the variance that the fixed effects leave, averaged over rows."""
        return variances.icc(self.record.spec, self._shares)

    def r2(self) -> pd.Series:
        """Return the share of variance in the fixed effects (marginal), and in all effects (conditional)."""
        return variances.r_squared(self.mixed_fit)

    def bootstrap(
        self,
        n: int | None = None,
        seed: Any = None,
        n_jobs: int | None = None,
        *,
        statistic: Callable[[Any], Any] | None = None,
        nrep: int | None = None,
        rng: Any = None,
    ) -> Bootstrap:
        """Refit the model to responses simulated from it, with new random effects each time.

        Parameters
        ----------
        n, nrep : int
            The number of draws; 1,000 by default.
        seed, rng : int or Generator
            0 by default. The draws do not depend on ``n_jobs``.
        n_jobs : int, optional
            Processes to use, or -1 for all cores. By default all are used if the work repays starting them.
        statistic : callable, optional
            Takes a fit, and returns the numbers to keep of it: one, or an array, dict, Series or DataFrame.
            It runs in this process unless ``n_jobs`` is given.
        """
        if (n is not None and nrep is not None) or (seed is not None and rng is not None):
            raise MixedrecError("nrep is another name for n, and rng for seed. Give one of each pair.")
        count = next(value for value in (n, nrep, 1000) if value is not None)
        seed = next(value for value in (seed, rng, 0) if value is not None)
        fit = self.free_fit("bootstrap")
        if statistic is None:
            return bootstrap(fit, count, seed, n_jobs)
        if not callable(statistic):
            raise MixedrecError("statistic must be a function of a fit, such as lambda fit: fit.icc().")
        return simulation.bootstrap_statistic(fit, self.results_of, statistic, count, seed, n_jobs)

    def simulate(self, n: int = 1, seed: Any = 0) -> pd.DataFrame:
        """Return ``n`` new responses for the fitted rows, a column each, with new random effects each time.

        They are as the formula's left side has them: labels for categories, and successes for ``cbind``.
        With the same seed, they are the responses that `bootstrap` refits.
        """
        return simulation.simulate(self.mixed_fit, n, seed)

    def influence(
        self, by: Hashable | None = None, *, refit: int | str = "auto", n_jobs: int | None = None
    ) -> pd.DataFrame:
        """Return how far the coefficients move when each level of ``by``, or else each row, is left out.

        Parameters
        ----------
        by : str, optional
            A random factor, or another column of the model.
        refit : {"auto", "all"} or int
            How many of the most influential to delete and fit again. The rest come from a formula that
            holds the variances. "auto" is all on small data, and otherwise 10.
        n_jobs : int, optional
            As for `bootstrap`.

        Returns
        -------
        DataFrame
            A level's ``n`` rows; Cook's distance ``cooks_d``; ``dfbeta_NAME``, each coefficient less its
            estimate without those rows; and whether the model was ``refitted``.
        """
        record = self.record
        covariance = pd.DataFrame(record.cov_beta, record.fixed_names).iloc[record.shown, record.shown]
        return influence(self.free_fit("influence"), covariance, by, refit, n_jobs)

    def summary(
        self,
        yname: str | None = None,
        xname_fe: Sequence[str] | None = None,
        xname_re: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
        *,
        ddf: str | None = None,
    ) -> Summary:
        """Return printable tables of the fit. The names replace those of the response and of ``params``."""
        tests = self._shown_coefficients(self.coef_table(ddf, alpha), xname_re)
        names = renamed(xname_fe, self.record.fixed_names[self.record.shown], "xname_fe")
        tests.index = [*names, *tests.index[self.k_fe :]]
        title, tables = self._title if title is None else title, (tests, self.variance_table())
        return tested_summary(self.record, self.notes, title, yname, *tables, self.ddf_method(ddf), alpha)

    def _shown_coefficients(self, fixed: pd.DataFrame, names: Sequence[str] | None) -> pd.DataFrame:
        """Return the summary's first table, to which a subclass may add rows, under `names` if given."""
        return fixed
