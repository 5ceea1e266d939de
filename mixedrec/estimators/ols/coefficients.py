"""Least squares' coefficients and their tests, with everything costly computed on first use."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse, stats
from statsmodels.regression import linear_model as upstream
from statsmodels.stats.contrast import ContrastResults

from mixedrec.errors import MixedrecError
from mixedrec.estimators.dummies.predictor import NOT_ESTIMABLE, combine
from mixedrec.estimators.ols.base import OLSBase
from mixedrec.estimators.ols.robust import Errors, Sandwich, checked_options
from mixedrec.estimators.ols.stock import StockMethods
from mixedrec.estimators.predictor import with_offset
from mixedrec.formula import linear_constraint
from mixedrec.solver import Array, LeastSquares
from mixedrec.text import list_names


class Coefficients(StockMethods, upstream.OLSResults, upstream.RegressionResultsWrapper):
    """The part of `OLSResults` that its summary shows."""

    # statsmodels' diagnostics insist on its wrapper class. Labels are put on here, so nothing is forwarded.
    __getattribute__, __dir__ = object.__getattribute__, object.__dir__

    method = "OLS"
    nobs = 0  # shadows statsmodels' lazy version, so that it can be set

    def __init__(
        self,
        model: OLSBase,
        solution: LeastSquares,
        use_t: bool,
        cov_type: str,
        cov_options: dict[str, Any],
    ) -> None:
        self.model, self.solution, self.numbering = model, solution, model.numbering
        self.design, self.spec = model.design, model.design.spec
        self._cache: dict[str, Any] = {}
        self.nobs, self.n_dropped, self.use_t = model.nobs, model.design.n_dropped, use_t
        self.rank, self.k_constant = solution.rank, int(solution.has_constant)
        self.df_model, self.df_resid = self.rank - self.k_constant, self.nobs - self.rank
        self.is_aliased = np.isin(self.numbering.named, solution.aliased)
        self.varcorr: dict[str, pd.DataFrame] = {}
        self.cov_type, self.cov_options = cov_type, cov_options
        self.errors: Errors = solution
        self.df_resid_inference = self.df_resid
        if cov_type.lower() != "nonrobust":
            stock = self.stock
            self.cov_type, self.cov_kwds, self.scale = stock.cov_type, stock.cov_kwds, stock.scale
            self.df_resid_inference = getattr(stock, "df_resid_inference", self.df_resid)
            matrix = np.asarray(stock.cov_params()) / (self.scale or 1.0)
            self.errors = Sandwich(matrix, self.numbering.named[~self.is_aliased])

    def get_robustcov_results(self, cov_type: str = "HC1", use_t: bool | None = None, **options: Any) -> Self:
        """Return the same fit with a robust covariance. `options` are the ``cov_kwds`` of ``fit``."""
        options = checked_options(cov_type, options, self.design)
        return type(self)(
            self.model, self.solution, self.use_t if use_t is None else use_t, cov_type, options
        )

    @cached_property
    def fvalue(self) -> float:
        return self.mse_model / self.mse_resid if self.errors is self.solution else self.stock.fvalue

    @cached_property
    def f_pvalue(self) -> float:
        return stats.f.sf(self.fvalue, self.df_model, self.df_resid_inference)

    def __repr__(self) -> str:
        return f"<OLS fit of {self.model.formula} on {self.nobs:,} rows>"

    @cached_property
    def _names(self) -> pd.Index:
        return pd.Index(self.model.exog_names)

    def _labelled(self, values: Array) -> pd.Series:
        return pd.Series(np.where(self.is_aliased, np.nan, values), self._names)

    @cached_property
    def params(self) -> pd.Series:
        return self._labelled(self.solution.beta[self.numbering.named])

    @cached_property
    def bse(self) -> pd.Series:
        return self._labelled(np.sqrt(self.scale * self.errors.variances(self.picker())))

    fe_params = property(lambda self: self.params)
    bse_fe = property(lambda self: self.bse)

    def picker(self, columns: Any = slice(None)) -> sparse.csr_array:
        """Return the contrasts that pick some of patsy's columns from the solver's."""
        return sparse.eye_array(self.solution.width, format="csr")[self.numbering.named[columns]]

    @cached_property
    def pvalues(self) -> pd.Series:
        return self._labelled(2 * self.distribution.sf(abs(self.tvalues)))

    @property
    def distribution(self) -> Any:
        """The distribution of `tvalues` under the null hypothesis."""
        return stats.t(self.df_resid_inference) if self.use_t else stats.norm()

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        margin = self.distribution.isf(alpha / 2) * self.bse
        return pd.DataFrame({0: self.params - margin, 1: self.params + margin})

    @cached_property
    def normalized_cov_params(self) -> pd.DataFrame:
        """(X'WX)^-1, with NaN for aliased coefficients."""
        return self._all_covariances(self.solution)

    def _all_covariances(self, errors: Errors) -> pd.DataFrame:
        inverse = errors.covariances(self.picker())[self.numbering.named]
        inverse[self.is_aliased] = inverse[:, self.is_aliased] = np.nan
        return pd.DataFrame(inverse, self._names, self._names, copy=False)

    def cov_params(
        self,
        r_matrix: Any = None,
        column: Any = None,
        scale: Any = None,
        cov_p: Any = None,
        other: Any = None,
    ) -> Any:
        """Return the covariance of `params`, of some columns of it, or of ``r_matrix @ params``."""
        scale = self.scale if scale is None else scale
        if r_matrix is None and column is None and other is None:
            if cov_p is not None:
                return cov_p
            robust = self.errors is not self.solution
            return scale * (self._all_covariances(self.errors) if robust else self.normalized_cov_params)
        if cov_p is not None or (r_matrix is None) == (column is None):
            full = np.asarray(self.cov_params(scale=scale, cov_p=cov_p))
            return super().cov_params(r_matrix, column, None, full, other)
        if column is not None:
            left = self.picker(np.atleast_1d(column))
            blank = np.where(self.is_aliased[np.atleast_1d(column)], np.nan, 1.0)
            covariance = scale * (left @ self.errors.covariances(left)) * np.outer(blank, blank)
            return covariance.reshape(np.shape(column) * 2)[()]
        other = r_matrix if other is None else other
        covariance = scale * (self._contrasts(r_matrix) @ self.errors.covariances(self._contrasts(other)))
        return covariance.reshape(np.shape(r_matrix)[:-1] + np.shape(other)[:-1])[()]

    def _contrasts(self, matrix: Any) -> sparse.csr_array:
        """Refuse a contrast that involves an aliased coefficient, unless it is estimable all the same."""
        matrix = np.atleast_2d(matrix)
        if matrix.shape[1] != len(self.is_aliased):
            raise MixedrecError(f"A contrast needs {len(self.is_aliased)} entries, one for each of params.")
        contrasts, solution = self.numbering.renumbered(matrix), self.solution
        if len(doubtful := np.flatnonzero(matrix[:, self.is_aliased].any(axis=1))):
            null = solution.null[self.numbering.positions[solution.aliased] >= 0].T
            excess = abs(contrasts[doubtful] @ null) - NOT_ESTIMABLE * abs(contrasts[doubtful]) @ abs(null)
            if excess.max() > 0:
                names = self._names[self.is_aliased & matrix[doubtful].any(axis=0)]
                raise MixedrecError(
                    f"The hypothesis cannot be tested: it involves the aliased {list_names(names, 5)}. "
                    "To test a whole term, fit the model without it and use compare_f_test."
                )
        return contrasts

    def _hypothesis(self, r_matrix: Any, cov_p: Any) -> tuple[Array, Array, Array]:
        matrix, values = linear_constraint(r_matrix, self.model.exog_names)
        estimates = self._contrasts(matrix) @ self.solution.beta
        cov_p = None if cov_p is None else np.nan_to_num(np.asarray(cov_p))
        return estimates, values, self.cov_params(matrix, cov_p=cov_p)

    def t_test(self, r_matrix: Any, cov_p: Any = None, use_t: bool | None = None) -> ContrastResults:
        """Test linear hypotheses one by one, given as text or as a matrix."""
        estimates, values, covariance = self._hypothesis(r_matrix, cov_p)
        sd = np.sqrt(covariance.diagonal())
        shared = {"effect": estimates, "sd": sd, "df_denom": self.df_resid_inference}
        if self.use_t if use_t is None else use_t:
            return ContrastResults(t=(estimates - values) / sd, **shared)
        return ContrastResults(statistic=(estimates - values) / sd, distribution="norm", **shared)

    def wald_test(
        self,
        r_matrix: Any,
        cov_p: Any = None,
        invcov: Any = None,
        use_f: bool | None = None,
        df_constraints: int | None = None,
        scalar: bool = True,
    ) -> ContrastResults:
        """Test linear hypotheses jointly."""
        estimates, values, covariance = self._hypothesis(r_matrix, cov_p)
        gaps, df = estimates - values, len(values)
        if invcov is None:
            # Standardised, so that the rank does not depend on the columns' units.
            sd = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1.0))
            gaps, correlation = gaps / sd, covariance / np.outer(sd, sd)
            invcov = np.linalg.pinv(correlation, rtol=1e-12, hermitian=True)
            df = int(np.linalg.matrix_rank(correlation, rtol=1e-12, hermitian=True))
        df = df if df_constraints is None else df_constraints
        chi2 = gaps @ invcov @ gaps * (1 if scalar else np.ones((1, 1)))
        if self.use_t if use_f is None else use_f:
            return ContrastResults(F=chi2 / df, df_denom=self.df_resid_inference, df_num=df)
        return ContrastResults(chi2=chi2, df_denom=df, statistic=chi2, distribution="chi2", distargs=(df,))

    @cached_property
    def fittedvalues(self) -> pd.Series:
        values = combine(self.numbering, self.design.rows, self.solution.beta)
        return pd.Series(with_offset(values, self.design.rows), self.design.index, copy=False)

    @cached_property
    def resid(self) -> pd.Series:
        return self.design.rows.y - self.fittedvalues

    @cached_property
    def wresid(self) -> pd.Series:
        return self.model.whiten(self.resid)

    @cached_property
    def scale(self) -> float:
        return float(self.ssr / self.df_resid) if self.df_resid else np.nan

    @cached_property
    def llf(self) -> float:
        if not self.df_resid or not self.ssr:
            return np.inf
        log_weights = 0.0 if self.design.rows.weights is None else np.log(self.model.weights).sum()
        return float(log_weights - self.nobs * (np.log(2 * np.pi * self.ssr / self.nobs) + 1)) / 2
