"""Robust covariances: checking their options, and standing in for the solver's (X'WX)^-1."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mixedrec.data import encode
from mixedrec.errors import MixedrecError
from mixedrec.formula import DummyDesign
from mixedrec.solver import Array, Codes, LeastSquares
from mixedrec.text import list_names

_CLUSTER = ("groups", "use_correction", "df_correction")
_HAC = ("maxlags", "kernel", "weights_func", "use_correction")
# statsmodels ignores any other option.
_OPTIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(["nonrobust", "hc0", "hc1", "hc2", "hc3"], ()),
    **dict.fromkeys(["cluster", "cluster-crv3", "cluster-jk"], _CLUSTER),
    **dict.fromkeys(["fixed scale", "fixed_scale"], ("scale",)),
    **dict.fromkeys(["hac-panel", "nw-panel"], (*_HAC, "groups", "time", "df_correction")),
    **dict.fromkeys(["hac-groupsum", "nw-groupsum"], (*_HAC, "time", "df_correction")),
    "hac": _HAC,
}


def checked_options(cov_type: str, options: Mapping[str, Any], design: DummyDesign) -> dict[str, Any]:
    """Return ``cov_kwds`` for statsmodels, with ``groups`` and ``time`` on the fitted rows."""
    known = _OPTIONS.get(str(cov_type).lower())
    if known is None:
        raise MixedrecError(f"cov_type must be one of {', '.join(_OPTIONS)}, not {cov_type!r}.")
    if unknown := [name for name in options if name not in known]:
        takes = f"only {list_names(known)}" if known else "no cov_kwds"
        raise MixedrecError(f"cov_type={cov_type!r} has no use for {unknown[0]!r}. It takes {takes}.")
    checked = dict(options)
    for name in ("maxlags", "groups", "time"):
        if options.get(name) is None:
            either = "groups" in known and "time" in known and name != "maxlags"
            if name in known and not (either and {"groups", "time"} & set(options)):
                raise MixedrecError(f"cov_type={cov_type!r} needs cov_kwds={{{name!r}: ...}}.")
        elif name != "maxlags":
            checked[name] = _codes(options[name], name, design)
    return checked


def _codes(given: Any, name: str, design: DummyDesign) -> Array:
    """Number the labels of the fitted rows, with a column for each way of clustering."""
    if isinstance(given, list | tuple) and len(given) and np.ndim(given[0]):
        return np.column_stack([_codes(own, name, design) for own in given])
    if isinstance(given, str):
        raise MixedrecError(f"{name} must hold a label for each row, as in data[{given!r}].")
    if isinstance(given, pd.Series | pd.DataFrame) and not given.index.equals(design.index):
        if given.index.is_unique and design.index.is_unique and design.index.isin(given.index).all():
            given = given.loc[design.index]
        elif design.kept is not None and len(given) > design.kept.max():
            kept = given.take(design.kept)
            given = kept if kept.index.equals(design.index) else given
    labels = pd.DataFrame(design.table.as_column(given, name))
    if labels.isna().any(axis=None):
        raise MixedrecError(f"{name} has missing values. Fill them in, or leave those rows out of the fit.")
    return np.column_stack([encode(column)[0] for _, column in labels.items()]).squeeze().astype(int)


@dataclass(frozen=True, eq=False)
class Sandwich:
    """A robust covariance `matrix` of the solver's `columns`, in units of the residual variance.

    Its methods are those of `LeastSquares`, and take one contrast in each row.
    """

    matrix: Array
    columns: Codes

    def covariances(self, contrasts: sparse.csr_array) -> Array:
        result = np.zeros(contrasts.shape[::-1])
        result[self.columns] = (contrasts[:, self.columns] @ self.matrix).T
        return result

    def variances(self, contrasts: sparse.csr_array) -> Array:
        own = contrasts[:, self.columns]
        return np.maximum(own.multiply(own @ self.matrix).sum(axis=1), 0)


# What gives the covariances of contrasts, in units of the residual variance.
Errors = LeastSquares | Sandwich
