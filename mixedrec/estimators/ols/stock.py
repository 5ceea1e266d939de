"""What needs the dense model matrix goes to a stock statsmodels fit, made on demand."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from traceback import walk_stack
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.regression import linear_model as upstream

from mixedrec.errors import MixedrecError
from mixedrec.estimators.ols.base import OLSBase, from_stock
from mixedrec.estimators.ols.markup import escaped_summary2
from mixedrec.solver import Array


class StockMethods:
    """Robust covariances, influence and other diagnostics."""

    model: OLSBase
    is_aliased: np.ndarray
    use_t: bool
    cov_type: str
    cov_options: dict[str, Any]

    @cached_property
    def stock(self) -> Any:
        """statsmodels' fit of the dense columns that are not aliased."""
        model = self.model.stock_model(~self.is_aliased)
        return model.fit(cov_type=self.cov_type, cov_kwds=dict(self.cov_options), use_t=self.use_t)

    @property
    def _results(self) -> Any:
        """statsmodels' functions look here for a fit whose attributes are plain arrays."""
        # OLSInfluence mixes this fit with the unweighted, full ``model.exog``. It asks for nothing that the
        # sound functions do not, so only the call stack can tell it from them.
        callers = (frame.f_code.co_qualname for frame, _ in walk_stack(None))
        suitable = self.model.design.rows.weights is None and not self.is_aliased.any()
        if not suitable and "OLSInfluence.__init__" in callers:
            raise MixedrecError(
                "statsmodels' OLSInfluence is wrong for a fit with weights or aliased columns. "
                "Use fit.get_influence(), which allows for both."
            )
        return self.stock._results

    @cached_property
    def _whitened(self) -> Any:
        """An unweighted fit with the same estimates. statsmodels' influence measures take no weights."""
        if self.model.design.rows.weights is None:
            return self.stock
        data = self.stock.model.data
        return upstream.OLS(self.model.whiten(data.orig_endog), self.model.whiten(data.orig_exog)).fit()

    def get_influence(self) -> Any:
        """Return leverages, Cook's distances and the like, which allow for weights as R's do."""
        return self._whitened.get_influence()

    def outlier_test(self, *args: Any, **options: Any) -> Any:
        """Test each studentized residual, as statsmodels' method does."""
        return self._whitened.outlier_test(*args, **options)

    def summary2(self, *args: Any, **options: Any) -> Any:
        """Return statsmodels' second style of summary, of `stock`."""
        return escaped_summary2(self.stock.summary2(*args, **options))

    def compare_lm_test(self, restricted: Any, demean: bool = True, use_lr: bool = False) -> Any:
        return self._results.compare_lm_test(getattr(restricted, "_results", restricted), demean, use_lr)

    cov_HC0, cov_HC1, cov_HC2, cov_HC3 = (from_stock(f"cov_HC{kind}") for kind in range(4))
    HC0_se, HC1_se, HC2_se, HC3_se = (from_stock(f"HC{kind}_se") for kind in range(4))
    eigenvals, condition_number = from_stock("eigenvals"), from_stock("condition_number")
    el_test, conf_int_el = from_stock("el_test"), from_stock("conf_int_el")


@dataclass(frozen=True)
class Effects:
    """The ``effects`` method. statsmodels' ``anova_lm`` takes that name for Q'y and squares it."""

    table: Callable[..., pd.DataFrame]
    results: StockMethods

    def __call__(self, group: str | None = None, term: str | None = None, *, se: bool = True) -> pd.DataFrame:
        return self.table(group, term, se=se)

    def __pow__(self, power: int) -> Array:
        if self.results.is_aliased.any():
            raise MixedrecError(
                "anova_lm would count aliased columns as degrees of freedom. Give it nested fits, "
                "as in anova_lm(small, large)."
            )
        model = self.results.model
        return (np.linalg.qr(model.wexog)[0].T @ model.wendog) ** power
