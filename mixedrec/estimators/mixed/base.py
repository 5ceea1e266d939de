"""A model's data as statsmodels lays them out, filled from a design without scanning or copying the rows."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from statsmodels.base.data import PandasData
from statsmodels.regression import mixed_linear_model as upstream
from statsmodels.regression.mixed_linear_model import VCSpec

from mixedrec.errors import MixedrecError
from mixedrec.estimators.grouped import Grouped, LazyComponents, main_columns
from mixedrec.estimators.packing import Packing
from mixedrec.formula import Design
from mixedrec.solver import Array, Problem


class MixedLMBase(upstream.MixedLM):
    """All of `MixedLM` that its results need."""

    def _adopt(self, design: Design, problem: Problem, use_sqrt: bool = True, labelled: bool = True) -> None:
        self._design: Design | None = design
        self._problem: Problem | None = problem
        self.spec, self.formula = design.spec, design.spec.formula
        self.nobs = self.n_totobs = problem.n_rows
        self.n_dropped = design.n_dropped
        self.packing = packing = Packing(design.spec, problem.parameters, problem.n_fixed)
        self.k_fe, self.k_re, self.k_re2, self.k_vc = packing.k_fe, packing.k_re, packing.k_re2, packing.k_vc
        self.k_params = self.k_fe + self.k_re2
        # With a second correlated term, vcomp holds covariances, which have no square root.
        self.use_sqrt = use_sqrt and not packing.extra
        self.reml = True
        self.data = Labels(self, labelled)
        self.k_constant = self.data.k_constant

    @property
    def design(self) -> Design:
        return self._kept(self._design)

    @property
    def problem(self) -> Problem:
        return self._kept(self._problem)

    @staticmethod
    def _kept(part: Any) -> Any:
        if part is None:
            raise MixedrecError("This needs the training rows, which remove_data() discarded.")
        return part

    def without_rows(self) -> Self:
        """Return a copy that keeps the names and sizes only."""
        model = type(self).__new__(type(self))
        model.__dict__ = {
            k: v
            for k, v in vars(self).items()
            if not isinstance(getattr(type(self), k, None), cached_property)
        }
        model.data = Labels(model, self.data.labelled)
        model._design = model._problem = None
        return model

    def on_rows(self, design: Design, problem: Problem) -> Self:
        """Return the same model of other rows."""
        model = self.without_rows()
        model._design, model._problem = design, problem
        return model

    # statsmodels' per-group view of the data, built on first use.

    @cached_property
    def grouped(self) -> Grouped:
        return Grouped(self.design, self.packing)

    @property
    def endog(self) -> Array | None:
        return None if self._design is None else self._design.rows.y

    @cached_property
    def exog(self) -> Any:
        if self._design is None:
            return None
        x = self._design.rows.x
        return x if x.shape[1] == self.k_fe else x[:, self.problem.scaling.kept]

    @property
    def groups(self) -> np.ndarray:
        return np.asarray(self.grouped.groups.levels)[self.grouped.groups.codes]

    @property
    def group_labels(self) -> list:
        return self.grouped.labels

    @property
    def n_groups(self) -> int:
        return len(self.grouped.labels)

    @cached_property
    def row_indices(self) -> dict:
        return dict(zip(self.grouped.labels, self.grouped.members, strict=True))

    @cached_property
    def exog_re(self) -> Array | None:
        return main_columns(self.grouped)

    @cached_property
    def exog_vc(self) -> VCSpec:
        return LazyComponents(self.grouped)

    @property
    def endog_li(self) -> list[Array]:
        return self.group_list(self.endog)

    @property
    def exog_li(self) -> list[Array]:
        return self.group_list(self.exog)

    @property
    def exog_re_li(self) -> list[Array] | None:
        return self.group_list(self.exog_re)

    def _get_init_kwds(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("groups", "exog_re", "exog_vc", "use_sqrt")}


class Labels(PandasData):
    """Names for the results wrapper. As in statsmodels, plain arrays in give plain arrays out."""

    def __init__(self, model: MixedLMBase, labelled: bool) -> None:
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
