"""The functions that every formula can call, and transforms that learn from the fitted rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins

from mixedrec.data import encode, lookup


class Center:
    """patsy's ``center``, in double precision."""

    def memorize_chunk(self, x: Any) -> None:
        self.mean = np.asarray(x, dtype=float).mean(axis=0)

    def memorize_finish(self) -> None:
        pass

    def transform(self, x: Any) -> Any:
        return x - self.mean


class Standardize:
    """patsy's ``standardize``, without its loop over rows."""

    def memorize_chunk(self, x: Any, center: bool = True, rescale: bool = True, ddof: int = 0) -> None:
        x = np.asarray(x, dtype=float)
        self.mean = x.mean(axis=0) if center else 0.0
        self.sd = x.std(axis=0, ddof=ddof) if rescale else 1.0

    def memorize_finish(self) -> None:
        pass

    def transform(self, x: Any, center: bool = True, rescale: bool = True, ddof: int = 0) -> Any:
        return (x - self.mean) / self.sd


class Count:
    """``count(g)``: the number of fitted rows at each row's level of g, and 1 for an unseen ID."""

    def memorize_chunk(self, ids: pd.Series) -> None:
        codes, self.levels = encode(ids)
        self.counts = np.bincount(codes)

    def memorize_finish(self) -> None:
        pass

    def transform(self, ids: pd.Series) -> pd.Series:
        return pd.Series(np.append(self.counts, 1.0)[lookup(self.levels, ids)], ids.index, copy=False)


def _patsy_class(name: str) -> type:
    return getattr(patsy.builtins, name).__patsy_stateful_transform__


STATEFUL: dict[str, type] = {"center": Center, "standardize": Standardize, "count": Count}
STATEFUL |= {name: _patsy_class(name) for name in ("bs", "cr", "cc", "te")}
_FASTER = {_patsy_class("center"): Center, _patsy_class("standardize"): Standardize}

BUILTINS: dict[str, Any] = {name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__}
BUILTINS |= {"np": np, "pd": pd, "log": np.log, "exp": np.exp, "sqrt": np.sqrt}


@dataclass
class Transform:
    """One call of a stateful transform. It learns when first called, and only applies from then on.

    patsy's transform objects refuse to be pickled, so this holds their class and attributes.
    """

    kind: type
    state: dict[str, Any] | None = None

    @classmethod
    def of(cls, function: Any) -> Transform | None:
        """Return a fresh transform if `function` is stateful."""
        kind = getattr(function, "__patsy_stateful_transform__", None)
        return None if kind is None else cls(_FASTER.get(kind, kind))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        worker = self.kind()
        if self.state is None:
            worker.memorize_chunk(*args, **kwargs)
            worker.memorize_finish()
            self.state = vars(worker)
        else:
            vars(worker).update(self.state)
        return worker.transform(*args, **kwargs)
