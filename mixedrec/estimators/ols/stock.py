"""What needs the dense model matrix goes to a stock statsmodels fit, made on demand."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.regression import linear_model as upstream

from mixedrec.errors import MixedrecError
from mixedrec.solver.rows import Array


def _from_stock(name: str) -> Any:
    return property(lambda self: getattr(self.stock, name), doc=f"statsmodels' ``{name}``, on `stock`.")


class StockMethods:
    """Robust covariances, influence and other diagnostics."""

    model: Any
    is_aliased: np.ndarray
    use_t: bool

    def stock_model(self) -> Any:
        """Return statsmodels' model of the dense columns that are not aliased."""
        model, kept = self.model, ~self.is_aliased
        index = model.design.index
        y = pd.Series(model.endog, index, name=model.endog_names)
        x = pd.DataFrame(model.exog[:, kept], index, pd.Index(model.exog_names)[kept])
        return upstream.OLS(y, x) if model.weights is None else upstream.WLS(y, x, model.weights)

    @cached_property
    def stock(self) -> Any:
        """statsmodels' fit of `stock_model`."""
        return self.stock_model().fit(use_t=self.use_t)

    def compare_lm_test(self, restricted: Any, demean: bool = True, use_lr: bool = False) -> Any:
        return self.stock.compare_lm_test(getattr(restricted, "stock", restricted), demean, use_lr)

    cov_HC0, cov_HC1, cov_HC2, cov_HC3 = (_from_stock(f"cov_HC{kind}") for kind in range(4))
    HC0_se, HC1_se, HC2_se, HC3_se = (_from_stock(f"HC{kind}_se") for kind in range(4))
    eigenvals, condition_number = _from_stock("eigenvals"), _from_stock("condition_number")
    get_influence, outlier_test = _from_stock("get_influence"), _from_stock("outlier_test")
    el_test, conf_int_el = _from_stock("el_test"), _from_stock("conf_int_el")
    get_robustcov_results, summary2 = _from_stock("get_robustcov_results"), _from_stock("summary2")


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
