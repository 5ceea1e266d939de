"""Least squares, from a formula."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from statsmodels.regression import linear_model as upstream

from mixedrec.errors import MixedrecError, refuse_keywords
from mixedrec.estimators.dummies.solution import solve_dummies
from mixedrec.estimators.ols.base import OLSBase
from mixedrec.estimators.ols.results import OLSResults
from mixedrec.estimators.ols.robust import checked_options
from mixedrec.formula import build_dummy_design, caller_env


def ols(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    subset: Any = None,
    missing: str = "drop",
    eval_env: Any = None,
    **unknown: object,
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
    refuse_keywords("mr.ols", unknown)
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
        solution = solve_dummies(self.numbering, self.design.rows)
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
