"""statsmodels' ``model.data``, filled from a design without scanning or copying the rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd
from statsmodels.base.data import PandasData

if TYPE_CHECKING:
    from mixedrec.estimators.mixed.model import MixedLM


class Labels(PandasData):
    """Names for the results wrapper. As in statsmodels, plain arrays in give plain arrays out."""

    def __init__(self, model: MixedLM, labelled: bool) -> None:
        spec, packing = model.spec, model.packing
        self._model, self.labelled = model, labelled
        self._cache: dict[str, Any] = {}
        self.formula = spec.formula
        self.ynames = spec.response
        self.xnames = [spec.fixed.names[column] for column in model.problem.scaling.kept]
        self.param_names = self.xnames + packing.names
        self.variance_names = packing.names
        self.exog_re_names = packing.main.names if packing.main else []
        self.exog_re_names_full = packing.names[: packing.k_re2]
        self.vcomp_names = [name.removesuffix(" Var") for name in packing.names[packing.k_re2 :]]
        constants = [index for index, name in enumerate(self.xnames) if name in ("Intercept", "const")]
        self.k_constant, self.const_idx = min(len(constants), 1), next(iter(constants), None)

    def wrap_output(self, obj: Any, how: str = "columns", names: str | None = None) -> Any:
        return super().wrap_output(obj, how, names) if self.labelled else obj

    @property
    def row_labels(self) -> pd.Index:
        return self._model.design.index

    @property
    def frame(self) -> pd.DataFrame:
        return self._model.design.frame

    @property
    def model_spec(self) -> Any:
        return None if self.formula is None else self._model.spec.fixed.design_info

    design_info = model_spec

    @property
    def endog(self) -> Any:
        return self._model.endog

    @property
    def exog(self) -> Any:
        return self._model.exog

    @property
    def orig_endog(self) -> Any:
        return pd.Series(self.endog, self.row_labels, name=self.ynames) if self.labelled else self.endog

    @property
    def orig_exog(self) -> Any:
        return pd.DataFrame(self.exog, self.row_labels, self.xnames) if self.labelled else self.exog
