"""A mixed model as a scikit-learn estimator. It needs ``pip install 'mixedrec[sklearn]'``."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import pandas as pd

from mixedrec import estimators
from mixedrec.errors import MixedrecError
from mixedrec.estimators.generalized.families import choose_family
from mixedrec.estimators.predictor import Bounds, read_bounds
from mixedrec.formula import parse, quote
from mixedrec.formula.table import as_table
from mixedrec.solver import Array

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils.validation import check_is_fitted
except ImportError as error:
    raise ImportError("mixedrec.sklearn needs scikit-learn: pip install 'mixedrec[sklearn]'") from error

_METHODS = ("reml", "ml", "moments", "latent")


class MixedRegressor(RegressorMixin, BaseEstimator):
    """Predict the expected response, random effects included. An unseen ID is an average one.

    Parameters
    ----------
    formula : str
        Over the columns of X, and ``np``. Those of an array are called ``x0``, ``x1`` and so on. The left
        side is a name for y or, where `fit` is given no y, is computed from X.
    method : {"reml", "ml", "moments", "latent"}
    family, link : optional
        As in `mixedrec.glmm`, which always fits by maximum likelihood.
    rank : int, optional
        As in `mixedrec.latent`.
    bounds : (low, high), optional
        Clip the predictions.
    random_state : int

    Attributes
    ----------
    results_ : results
        The fit, with its ``summary()``, ``effects()`` and ``save()``.

    Examples
    --------
    >>> import mixedrec as mr
    >>> data = mr.simulate()
    >>> model = MixedRegressor("rating ~ 1 + (1 | user) + (1 | item)")
    >>> model.fit(data[["user", "item"]], data["rating"]).predict(data.head(3)).shape
    (3,)
    """

    def __init__(
        self,
        formula: str,
        *,
        method: str = "reml",
        family: Any = None,
        link: Any = None,
        rank: int | None = None,
        bounds: Bounds = None,
        random_state: int = 0,
    ) -> None:
        self.formula, self.method, self.family, self.link = formula, method, family, link
        self.rank, self.bounds, self.random_state = rank, bounds, random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model. `y` and `sample_weight` are matched to the rows by position."""
        family = choose_family(self.family or "gaussian", self.link)
        gaussian = family.name == "gaussian"
        if self.method not in _METHODS[: None if gaussian else 2]:
            raise MixedrecError(
                'method must be "reml" or "ml", or without a family "moments" or "latent"; '
                f"not {self.method!r}."
            )
        if self.rank is not None and self.method != "latent":
            raise MixedrecError('rank is for method="latent".')
        read_bounds(self.bounds)
        columns = _frame(X)
        data = columns if y is None else _with_response(self.formula, columns, y)
        weights = None if sample_weight is None else np.asarray(sample_weight)
        options: dict[str, Any] = {"weights": weights, "eval_env": {"np": np}}
        seed = self.random_state or 0
        self.results_: Any
        if self.method == "latent":
            self.results_ = estimators.latent(self.formula, data, rank=self.rank, **options).fit(seed=seed)
        elif self.method == "moments":
            self.results_ = estimators.moments(self.formula, data, **options).fit()
        else:
            model = estimators.glmm(self.formula, data, family, **options)
            self.results_ = model.fit(reml=gaussian and self.method == "reml", seed=seed)
        self.n_features_in_, self.feature_names_in_ = columns.shape[1], columns.columns.to_numpy(object)
        return self

    def predict(self, X: Any) -> Array:
        check_is_fitted(self)
        names = self.feature_names_in_
        return np.asarray(self.results_.predict(_frame(X, names), random=True, bounds=self.bounds))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return R². Without `y`, the response is computed from X."""
        check_is_fitted(self)
        data = _frame(X, self.feature_names_in_)
        data = data if y is None else _with_response(self.formula, data, y)
        return super().score(X, self.results_.spec.encode(data, response=True).y, sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = True
        return tags


def _frame(given: Any, names: Any = None) -> pd.DataFrame:
    """Return a DataFrame. An array's columns get the `names` that were fitted, or else x0, x1 and so on."""
    if isinstance(given, np.ndarray | list) and np.ndim(given) == 2:
        frame = pd.DataFrame(given).infer_objects()
        if names is not None and len(names) != frame.shape[1]:
            raise MixedrecError(f"X has {frame.shape[1]} columns, but the model was fitted to {len(names)}.")
        return frame.add_prefix("x") if names is None else frame.set_axis(names, axis=1)
    if isinstance(given, pd.DataFrame):
        return given
    table = as_table(given)
    return table.select(table.source).to_frame()


def _with_response(formula: str, data: pd.DataFrame, y: Any) -> pd.DataFrame:
    parsed = parse(formula)
    if not parsed.variables or quote(name := parsed.variables[0]) != parsed.response:
        raise MixedrecError(
            f"With y, the formula's left side must be a plain name, since predictions of {parsed.response} "
            "would be scored against y itself. Transform y first, or use TransformedTargetRegressor."
        )
    values = y.array if isinstance(y, pd.Series) else np.asarray(y)
    if values.shape not in ((len(data),), (len(data), 1)):
        raise MixedrecError(
            f"y needs one value for each of X's {len(data):,} rows, not shape {values.shape}."
        )
    data = data.copy(deep=False)
    data[name] = values if values.ndim == 1 else values[:, 0]
    return data
