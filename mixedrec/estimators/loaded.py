"""Models read from a file, or folded in: estimates and predictions, without the training rows."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from mixedrec.errors import MixedrecError
from mixedrec.estimators.dummies.numbering import Numbering
from mixedrec.estimators.dummies.predictor import DummyPredictor
from mixedrec.estimators.fitted import Fitted
from mixedrec.estimators.generalized.predictions import DiscreteFitted
from mixedrec.estimators.predictor import Bounds
from mixedrec.estimators.saving import format2
from mixedrec.estimators.saving.reading import read_tree
from mixedrec.estimators.traits import LevelTraits
from mixedrec.estimators.uncertainty import EffectErrors, VarianceErrors
from mixedrec.formula import Spec
from mixedrec.solver import Array, Discrete

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError, AttributeError)


class NeedsRows(MixedrecError, AttributeError):
    """Also an AttributeError, so that ``hasattr`` answers no."""


def _missing(name: str) -> NeedsRows:
    return NeedsRows(
        f"A saved or folded-in model has no {name!r}. For what needs the training rows, such as residuals "
        "and tests, fit it again."
    )


class LoadedModel(Fitted):
    """A saved mixed or moments fit. The facts of its record, such as ``llf``, are attributes."""

    def __init__(self, contents: format2.Contents) -> None:
        super().__init__(contents.record)
        self._contents = contents

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "record" or name not in self.record.facts:
            raise _missing(name)
        if name == "raw_variances":
            return pd.Series(self.record.facts[name], [*self.varcorr, "Residual"])
        return self.record.facts[name]

    def level_covariances(self, factor: int) -> Array:
        return self._contents.level_covariances[factor]

    def level_traits(self, factor: int) -> LevelTraits | None:
        return self._contents.level_traits[factor]

    @property
    def effect_errors(self) -> EffectErrors | None:
        return self._contents.effect_errors

    @property
    def variance_errors(self) -> VarianceErrors | None:
        return self._contents.variance_errors

    @property
    def notes(self) -> list[str]:
        return list(self._contents.notes)


class LoadedGLMM(DiscreteFitted, LoadedModel):
    """A saved model of an ordinal, binomial or count response."""


def model_of(contents: format2.Contents) -> LoadedModel:
    """Return the model that predicts as its family requires."""
    return (LoadedGLMM if isinstance(contents.record.family, Discrete) else LoadedModel)(contents)


class LoadedOLS:
    """A saved least-squares fit. Its statistics, such as ``rsquared``, are attributes."""

    method = "OLS"

    def __init__(self, spec: Spec, tree: format2.Tree) -> None:
        self.spec, self._tree, self.notes = spec, tree, list(tree["notes"])
        self.nobs, self.n_dropped = tree["rows"]["used"], tree["rows"]["dropped"]
        self.family, self.observed_range = format2.read_family(tree), format2.read_range(tree)
        self.scale = tree["parameters"]["residual_variance"]
        self.facts: Mapping[str, Any] = tree["statistics"]
        self.numbering = Numbering(spec.fixed)
        beta, shares, null = (tree["solution"][name] for name in ("values", "shares", "null_vectors"))
        for array in (beta, shares, *null):
            format2.checked(array, self.numbering.positions.shape)
        self.predictor = DummyPredictor(spec, self.numbering, beta, shares, null)
        tables = {own["block"]: pd.DataFrame(own["columns"], own["levels"]) for own in tree["factors"]}
        self._tables = {block: tables[block] for block in self.numbering.effect_names}
        self.params = self.fe_params = pd.Series(tree["fixed"]["estimates"], spec.fixed.names)
        self.bse = self.bse_fe = pd.Series(tree["fixed"]["se"], spec.fixed.names)
        self.aliased = self.params.index[self.params.isna()].tolist()
        self.varcorr: dict[str, pd.DataFrame] = {}

    def __repr__(self) -> str:
        return f"<OLS fit of {self.spec.formula} on {self.nobs:,} rows>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "facts" or name not in self.facts:
            raise _missing(name)
        return self.facts[name]

    def effects(self, group: str | None = None, term: str | None = None, *, se: bool = True) -> pd.DataFrame:
        """Return a factor's centred effects, as they were saved."""
        table = self._tables[self.numbering.find(group, term)]
        return table.copy() if se else table.assign(se=np.nan)

    def predict(self, exog: Any = None, *, bounds: Bounds = None, unseen: str = "error") -> pd.Series:
        """Predict new rows, as `OLSResults.predict` does."""
        if exog is None:
            raise _missing("fittedvalues")
        return self.predictor.predict(exog, bounds, unseen)

    def linear(self, new: Any) -> pd.Series:
        return self.predictor.predict(new, unseen="mean")

    def summary(self) -> pd.DataFrame:
        """Return the coefficients and their standard errors."""
        return pd.DataFrame({"coef": self.params, "std err": self.bse})

    def save(self, path: str | PathLike[str]) -> None:
        format2.write(path, self.spec, self._tree)


def load(path: str | PathLike[str]) -> LoadedModel | LoadedOLS:
    """Read a model written by ``fit.save(path)``. Nothing in the file can run as code.

    Returns
    -------
    LoadedModel or LoadedOLS
        The estimates, ``effects`` and predictions. What needs the training rows raises a `MixedrecError`.
    """
    try:
        spec, tree = read_tree(path)
        return LoadedOLS(spec, tree) if tree["method"] == "OLS" else model_of(format2.to_contents(spec, tree))
    except MixedrecError as error:
        problem = str(error)
    except OSError as error:
        problem = f"{error.strerror or error}."
    except (*_DAMAGE, RuntimeError) as error:
        problem = f"it is not a model saved by mixedrec, or is damaged or cut short ({error}). Save it again."
    raise MixedrecError(f"Cannot load {path}: {problem}")
