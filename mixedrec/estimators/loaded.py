"""Models read from a file, or folded in: estimates and predictions, without the training rows."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from mixedrec.errors import MixedrecError
from mixedrec.estimators.fitted import Fitted, Record
from mixedrec.estimators.ols import OLSResults
from mixedrec.estimators.ols.numbering import Numbering
from mixedrec.estimators.ols.predictor import DummyPredictor
from mixedrec.estimators.predictor import Bounds
from mixedrec.formula import Spec
from mixedrec.solver.rows import Array


class NeedsRows(MixedrecError, AttributeError):
    """Also an AttributeError, so that ``hasattr`` answers no."""


def _missing(name: str, original: type) -> AttributeError:
    if name.startswith("_") or not (hasattr(original, name) or name in ("model", "design")):
        return AttributeError(f"The model has no attribute {name!r}.")
    return NeedsRows(f"{name} needs the training rows, which a saved or folded-in model lacks. Fit it again.")


def _check(array: np.ndarray, shape: tuple[int, ...], kinds: str = "f") -> None:
    if array.shape != shape or array.dtype.kind not in kinds or not np.isfinite(array).all():
        raise ValueError("the estimates do not match the formula")


class LoadedModel(Fitted):
    """A saved mixed or moments fit. The facts of its record, such as ``llf``, are attributes."""

    def __init__(self, record: Record, level_covariances: Sequence[Array], notes: Sequence[str]) -> None:
        p, kept = len(record.kept), record.kept
        _check(kept, (p,), "iu")
        _check(record.beta, (p,))
        _check(record.cov_beta, (p, p))
        if not (record.scale >= 0 and record.nobs > 0 and (np.diff(kept, prepend=-1) > 0).all()):
            raise ValueError("impossible estimates")
        parts = (record.covariances, record.effects, record.counts, level_covariances)
        for spec, covariance, effects, counts, own in zip(record.spec.random, *parts, strict=True):
            levels, k = len(spec.levels), len(spec.names)
            _check(covariance, (k, k))
            _check(effects, (levels, k))
            _check(counts, (levels,), "iu")
            _check(own, (levels, k, k))
        self.record, self._level_covariances, self._notes = record, level_covariances, list(notes)
        self.method, self.scale, self.nobs = record.method, record.scale, record.nobs
        self.fe_params = pd.Series(record.beta, record.fixed_names)
        self.bse_fe = pd.Series(np.sqrt(record.cov_beta.diagonal()), record.fixed_names)

    def __getattr__(self, name: str) -> Any:
        from mixedrec.estimators.mixed.results import MixedLMResults

        if name.startswith("_") or name == "record" or name not in self.record.facts:
            raise _missing(name, MixedLMResults)
        if name == "raw_variances":
            return pd.Series(self.record.facts[name], [*self.varcorr, "Residual"])
        return self.record.facts[name]

    def level_covariances(self, factor: int) -> Array:
        return self._level_covariances[factor]

    @property
    def notes(self) -> list[str]:
        return list(self._notes)

    def summary(self) -> Any:
        """Return the fixed effects and the variances as printable tables."""
        from mixedrec.estimators.summary import plain_summary

        return plain_summary(self)


class LoadedOLS:
    """A saved least-squares fit."""

    method = "OLS"

    def __init__(
        self, spec: Spec, content: dict[str, Any], facts: dict[str, Any], tables: dict[int, pd.DataFrame]
    ) -> None:
        self.numbering = Numbering(spec.fixed)
        beta, weight, probes = content["predictor"]
        for array in (beta, weight, *probes):
            _check(array, self.numbering.positions.shape)
        self.spec, self.content, self.notes = spec, content, list(content["notes"])
        self.observed_range = content["observed_range"]
        self._tables = {block: tables[block] for block in self.numbering.effect_names}
        self.predictor = DummyPredictor(self.numbering, beta, weight, probes)
        self.params = self.fe_params = pd.Series(content["params"], spec.fixed.names)
        self.bse = self.bse_fe = pd.Series(content["bse"], spec.fixed.names)
        self.aliased = self.params.index[self.params.isna()].tolist()
        vars(self).update(facts, varcorr={})

    def __repr__(self) -> str:
        return f"<OLS fit of {self.spec.formula} on {self.nobs:,} rows>"

    def __getattr__(self, name: str) -> Any:
        raise _missing(name, OLSResults)

    def effects(self, group: str | None = None, term: str | None = None, *, se: bool = True) -> pd.DataFrame:
        """Return a factor's centred effects, as they were saved."""
        table = self._tables[self.numbering.find(group, term)]
        return table.copy() if se else table.assign(se=np.nan)

    def predict(self, exog: Any = None, *, bounds: Bounds = None, unseen: str = "error") -> pd.Series:
        """Predict new rows, as `OLSResults.predict` does."""
        if exog is None:
            raise _missing("fittedvalues", OLSResults)
        return self.predictor.predict(exog, bounds, unseen)

    def summary(self) -> pd.DataFrame:
        """Return the coefficients and their standard errors."""
        return pd.DataFrame({"coef": self.params, "std err": self.bse})

    def save(self, path: str | PathLike[str]) -> None:
        from mixedrec.estimators.saving import save

        save(self, path)
