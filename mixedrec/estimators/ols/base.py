"""A least-squares model's data as statsmodels lays them out. The dense matrix is made on demand."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.regression import linear_model as upstream

from mixedrec.errors import MixedrecError
from mixedrec.estimators.dummies.numbering import Numbering
from mixedrec.formula import DummyDesign
from mixedrec.memory import require_memory
from mixedrec.solver import Array


def from_stock(name: str) -> Any:
    return property(lambda self: getattr(self.stock, name), doc=f"statsmodels' ``{name}``, on `stock`.")


class _Data:
    """What statsmodels' functions look for in ``model.data``."""

    def __init__(self, model: OLSBase) -> None:
        self._model, self._design = model, model.design
        self.row_labels, self.ynames, self.endog = model.design.index, model.endog_names, model.endog

    stock = property(lambda self: self._model.stock.data)
    exog, orig_endog, orig_exog = map(from_stock, ["exog", "orig_endog", "orig_exog"])
    const_idx, k_constant = map(from_stock, ["const_idx", "k_constant"])

    xnames = param_names = cov_names = property(lambda self: self._design.spec.fixed.names)
    model_spec = design_info = property(lambda self: self._design.spec.fixed.design_info)
    frame = property(lambda self: self._design.frame)


class OLSBase:
    """All of `OLS` that its results need."""

    def __init__(self, design: DummyDesign) -> None:
        if not design.spec.fixed.width:
            raise MixedrecError("The formula has no terms. Write 'y ~ 1' for the mean alone.")
        self.design, self.numbering = design, Numbering(design.spec.fixed)
        self.formula, self.endog_names = design.spec.formula, design.spec.response
        # statsmodels' least squares knows no offset, so it sees the response without it.
        self.endog, self.nobs = design.rows.y_less_offset, len(design.rows)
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
