"""Least squares, from a formula."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.regression import linear_model as upstream

from mixedrec.errors import MixedrecError
from mixedrec.estimators.ols.numbering import Numbering
from mixedrec.estimators.ols.results import OLSResults
from mixedrec.estimators.ols.robust import checked_options
from mixedrec.estimators.ols.stock import from_stock
from mixedrec.formula import DummyDesign, build_dummy_design, caller_env
from mixedrec.memory import require_memory
from mixedrec.solver import Array, LeastSquares, blas_threads


def ols(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    subset: Any = None,
    missing: str = "drop",
    eval_env: Any = None,
) -> OLS:
    """Set up least squares, as R's ``lm`` does. Dummies stay sparse, so an ID column may be a factor.

    Parameters
    ----------
    formula : str
        patsy's syntax, such as ``"rating ~ C(user) + C(item)"``.
    data : DataFrame, dict or record array
    weights : str or array, optional
        Precisions. Rows of weight zero are absent.
    subset, missing, eval_env
        As for `mixedrec.mixedlm`.

    Examples
    --------
    >>> import mixedrec as mr
    >>> fit = mr.ols("rating ~ C(user) + C(item)", mr.simulate()).fit()
    >>> list(fit.effects("item"))
    ['n', 'estimate', 'se']
    """
    options = {"weights": weights, "subset": subset, "missing": missing, "env": caller_env(eval_env)}
    return OLS(build_dummy_design(formula, data, **options))


class _Data:
    """What statsmodels' functions look for in ``model.data``."""

    def __init__(self, model: OLS) -> None:
        self._model, self._design = model, model.design
        self.row_labels, self.ynames, self.endog = model.design.index, model.endog_names, model.endog

    stock = property(lambda self: self._model.stock.data)
    exog, orig_endog, orig_exog = map(from_stock, ["exog", "orig_endog", "orig_exog"])
    const_idx, k_constant = map(from_stock, ["const_idx", "k_constant"])

    xnames = param_names = cov_names = property(lambda self: self._design.spec.fixed.names)
    model_spec = design_info = property(lambda self: self._design.spec.fixed.design_info)
    frame = property(lambda self: self._design.frame)


class OLS:
    """A model to be fitted by least squares. Build it with `ols`."""

    def __new__(cls, design: Any = None, *arrays: Any, **options: Any) -> Any:
        """statsmodels' diagnostics refit by calling a model's class with arrays, and get their own OLS."""
        return upstream.OLS(design, *arrays, **options) if arrays or options else super().__new__(cls)

    def __init__(self, design: DummyDesign) -> None:
        if not design.spec.fixed.width:
            raise MixedrecError("The formula has no terms. Write 'y ~ 1' for the mean alone.")
        self.design, self.numbering = design, Numbering(design.spec.fixed)
        self.formula, self.endog_names = design.spec.formula, design.spec.response
        self.endog, self.nobs = design.rows.y, len(design.rows)
        self.weights = np.broadcast_to(1.0, self.nobs) if design.rows.weights is None else design.rows.weights
        self.data = _Data(self)

    @property
    def exog_names(self) -> list[str]:
        return self.design.spec.fixed.names

    @cached_property
    def exog(self) -> Array:
        """The dense model matrix. The fit does not need it."""
        width = self.design.spec.fixed.width
        require_memory(
            32 * width * (self.nobs + width),
            f"The dense model matrix of {self.nobs:,} rows and {width:,} columns",
            "Use params, bse, t_test or compare_f_test, which keep the dummies sparse.",
        )
        return self.design.to_sparse().toarray()

    def stock_model(self, columns: Any = slice(None)) -> Any:
        """Return statsmodels' model of some columns of `exog`."""
        y = pd.Series(self.endog, self.design.index, name=self.endog_names)
        x = pd.DataFrame(self.exog[:, columns], self.design.index, pd.Index(self.exog_names)[columns])
        return upstream.OLS(y, x) if self.design.rows.weights is None else upstream.WLS(y, x, self.weights)

    stock = cached_property(stock_model)
    k_constant, df_model, df_resid = map(from_stock, ["k_constant", "df_model", "df_resid"])
    predict, loglike, _get_init_kwds = map(from_stock, ["predict", "loglike", "_get_init_kwds"])

    @property
    def wexog(self) -> Array:
        return self.whiten(self.exog)

    @property
    def wendog(self) -> Array:
        return self.whiten(self.endog)

    def whiten(self, values: Array | pd.Series) -> Any:
        """Multiply each row by the square root of its weight."""
        return values if self.design.rows.weights is None else (values.T * np.sqrt(self.weights)).T

    def fit(
        self,
        cov_type: str = "nonrobust",
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool | None = None,
        *,
        method: str = "pinv",
    ) -> OLSResults:
        """Fit the model.

        Parameters
        ----------
        cov_type, cov_kwds
            A robust covariance such as ``"HC3"`` or ``"cluster"``, and its options, as in statsmodels. It
            needs the dense model matrix, and changes standard errors, tests and intervals only.
        use_t : bool, optional
            Whether tests use t and F. By default they do unless the covariance is robust.
        method : {"pinv", "qr"}
            statsmodels' two routes to the same answer; one solver serves both here.
        """
        if method not in ("pinv", "qr"):
            raise MixedrecError(f'method must be "pinv" or "qr", not {method!r}.')
        options = checked_options(cov_type, cov_kwds or {}, self.design)
        numbering = self.numbering
        with blas_threads(False):
            solution = LeastSquares(numbering.merged(self.design.rows), numbering.sizes, numbering.order)
        if np.count_nonzero(numbering.positions[solution.aliased] < 0) < np.sum(numbering.positions < 0):
            raise MixedrecError(
                "A factor's reference level has no column here, and the other terms do not stand in for it. "
                "Keep the intercept and the lower-order terms, or give contrasts their full set of columns."
            )
        use_t = cov_type.lower() == "nonrobust" if use_t is None else use_t
        return OLSResults(self, solution, use_t, cov_type, options)
