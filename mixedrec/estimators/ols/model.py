"""Least squares, from a formula."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from statsmodels.regression import linear_model as upstream

from mixedrec.errors import MixedrecError
from mixedrec.estimators.ols.base import OLSBase
from mixedrec.estimators.ols.results import OLSResults
from mixedrec.estimators.ols.robust import checked_options
from mixedrec.formula import build_dummy_design, caller_env
from mixedrec.solver import LeastSquares, blas_threads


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
    design = build_dummy_design(formula, data, **options)
    return OLS(design) if design.rows.weights is None else WLS(design)


class OLS(OLSBase):
    """A model to be fitted by least squares. Build it with `ols`."""

    def __new__(cls, design: Any = None, *arrays: Any, **options: Any) -> Any:
        """statsmodels' diagnostics refit by calling a model's class with arrays, and get their own OLS."""
        return upstream.OLS(design, *arrays, **options) if arrays or options else super().__new__(cls)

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


class WLS(OLS):
    """A model with weights, which statsmodels' diagnostics would drop when they refit it."""

    def __new__(cls, design: Any = None, *arrays: Any, **options: Any) -> Any:
        if arrays or options:
            raise MixedrecError(
                "statsmodels' linear_reset, like its other tests that refit a model, would drop the weights. "
                "Add the terms to the formula yourself, and use compare_f_test."
            )
        return super().__new__(cls)
