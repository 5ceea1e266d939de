"""The kinds of fit, for functions that take one.

- `Fit` is any of them, least squares included.
- `Fitted` has random effects and a `Record`: moments, loaded and folded-in models, and all `Tested` fits.
  Its ``design`` raises, and its ``local_rows`` are None, where it holds no rows.
- `Tested` was fitted by likelihood, and so has tests and a `MixedFit`.
"""

from __future__ import annotations

from collections.abc import Mapping
from os import PathLike
from typing import Any, Protocol

import pandas as pd

from mixedrec.errors import MixedrecError
from mixedrec.estimators.fitted import Fitted
from mixedrec.estimators.loaded import LoadedOLS
from mixedrec.estimators.tested import Tested
from mixedrec.formula import Spec
from mixedrec.solver import Family


class Fit(Protocol):
    """What every fit has, with or without its rows. See `Fitted` for the meanings."""

    method: str
    nobs: int

    @property
    def spec(self) -> Spec: ...

    @property
    def family(self) -> Family: ...

    @property
    def scale(self) -> float: ...

    @property
    def fe_params(self) -> pd.Series: ...

    @property
    def varcorr(self) -> dict[str, pd.DataFrame]: ...

    @property
    def n_dropped(self) -> int: ...

    @property
    def observed_range(self) -> tuple[float, float] | None: ...

    @property
    def facts(self) -> Mapping[str, Any]: ...

    @property
    def notes(self) -> list[str]: ...

    def linear(self, new: Any) -> pd.Series:
        """Return the linear predictor of new rows. An unseen level is an average one."""

    def effects(self, group: str | None = None, term: str | None = None) -> pd.DataFrame: ...

    def summary(self) -> object: ...

    def save(self, path: str | PathLike[str], /) -> None: ...


def unwrapped(given: object) -> object:
    """Return the results behind statsmodels' labelling wrapper, which is no instance of their class."""
    return inner if isinstance(inner := getattr(given, "_results", None), Tested) else given


def as_fit(given: object, what: str) -> Fit:
    if isinstance(fit := unwrapped(given), Fitted | LoadedOLS):
        return fit
    from mixedrec.estimators.ols import OLSResults  # loads statsmodels

    if isinstance(fit, OLSResults):
        return fit
    raise MixedrecError(f"{what} needs a fitted or loaded model, such as mr.mixedlm(...).fit().")


def as_fitted(given: object, what: str) -> Fitted:
    if isinstance(fit := unwrapped(given), Fitted) and fit.spec.random:
        return fit
    raise MixedrecError(f"{what} needs a fit with random effects, such as mr.mixedlm(...).fit().")


def as_tested(given: object, what: str) -> Tested:
    if isinstance(fit := unwrapped(given), Tested):
        return fit
    raise MixedrecError(f"{what} needs a mixed model fitted to data, such as mr.mixedlm(...).fit().")
