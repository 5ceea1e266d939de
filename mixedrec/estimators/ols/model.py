"""Least squares, from a formula."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mixedrec.errors import MixedrecError
from mixedrec.estimators.ols.numbering import Numbering
from mixedrec.estimators.ols.results import OLSResults
from mixedrec.formula import DummyDesign, build_dummy_design, caller_env
from mixedrec.solver.least_squares import LeastSquares
from mixedrec.solver.limits import require_memory
from mixedrec.solver.rows import Array
from mixedrec.solver.threads import blas_threads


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

    def __init__(self, design: DummyDesign) -> None:
        self._design, self.row_labels, self.ynames = design, design.index, design.spec.response

    xnames = param_names = cov_names = property(lambda self: self._design.spec.fixed.names)
    model_spec = design_info = property(lambda self: self._design.spec.fixed.design_info)
    frame = property(lambda self: self._design.frame)


class OLS:
    """A model to be fitted by least squares. Build it with `ols`."""

    def __init__(self, design: DummyDesign) -> None:
        if not design.spec.fixed.width:
            raise MixedrecError("The formula has no terms. Write 'y ~ 1' for the mean alone.")
        self.design, self.data, self.numbering = design, _Data(design), Numbering(design.spec.fixed)
        self.formula, self.endog_names = design.spec.formula, design.spec.response
        self.endog, self.weights, self.nobs = design.rows.y, design.rows.weights, len(design.rows)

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

    @property
    def wexog(self) -> Array:
        return self.whiten(self.exog)

    @property
    def wendog(self) -> Array:
        return self.whiten(self.endog)

    def whiten(self, values: Array | pd.Series) -> Any:
        """Multiply each row by the square root of its weight."""
        return values if self.weights is None else (values.T * np.sqrt(self.weights)).T

    def fit(self, cov_type: str = "nonrobust", cov_kwds: Any = None, use_t: bool | None = None) -> Any:
        """Fit the model.

        A robust ``cov_type`` such as ``"HC3"`` or ``"cluster"`` returns statsmodels' own results, from the
        dense matrix without its aliased columns.
        """
        numbering = self.numbering
        with blas_threads(False):
            solution = LeastSquares(numbering.merged(self.design.rows), numbering.sizes, numbering.order)
        if np.count_nonzero(numbering.positions[solution.aliased] < 0) < np.sum(numbering.positions < 0):
            raise MixedrecError(
                "A factor's reference level has no column here, and the other terms do not stand in for it. "
                "Keep the intercept and the lower-order terms, or give contrasts their full set of columns."
            )
        results = OLSResults(self, solution, use_t is None or use_t)
        if cov_type == "nonrobust":
            return results
        return results.stock_model().fit(cov_type=cov_type, cov_kwds=cov_kwds, use_t=use_t)
