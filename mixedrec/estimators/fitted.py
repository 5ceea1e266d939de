"""What mixed, moments and loaded results have in common."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from mixedrec.data.roles import list_names, name_meant
from mixedrec.errors import MixedrecError
from mixedrec.estimators.intervals import Prediction, get_prediction
from mixedrec.estimators.predictor import Bounds, Predictor, clip, linear_predictor
from mixedrec.formula import Design, Spec
from mixedrec.solver.problem import Problem
from mixedrec.solver.rows import Array, Codes, Rows


@dataclass(frozen=True, eq=False)
class Record:
    """The estimates of a fit, without its rows. Tuples have one entry per factor of ``spec``.

    Attributes
    ----------
    method : {"REML", "ML", "moments"}
    kept
        The fixed columns that are not aliased; ``beta`` and ``cov_beta`` are for those.
    covariances, effects, counts
        (k, k), (levels, k), and the rows of each level.
    random_by_default
        Whether ``predict`` includes the random effects unless told otherwise.
    observed_range
        The lowest and highest response that was fitted; None for a model saved in format 1.
    facts
        Plain values that only some methods have, such as ``llf``.
    """

    method: str
    spec: Spec
    kept: Codes
    beta: Array
    cov_beta: Array
    scale: float
    covariances: tuple[Array, ...]
    effects: tuple[Array, ...]
    counts: tuple[Codes, ...]
    nobs: int
    n_dropped: int
    random_by_default: bool = True
    observed_range: tuple[float, float] | None = None
    facts: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def fixed_names(self) -> list[str]:
        return [self.spec.fixed.names[column] for column in self.kept]

    @cached_property
    def predictor(self) -> Predictor:
        beta = np.zeros(self.spec.fixed.width)
        beta[self.kept] = self.beta
        return Predictor(self.spec, beta, self.effects)

    def factor_index(self, group: str | None) -> int:
        """Return the position of the factor with this name or role; None will do where there is only one."""
        names = [factor.name for factor in self.spec.random]
        group = name_meant(group, names)
        for index, name in enumerate(names):
            if name == group or sorted(name.split(":")) == sorted(str(group).split(":")):
                return index
        problem = "Name a factor" if group is None else f"There is no random factor {group!r}"
        raise MixedrecError(f"{problem}. The model has {list_names(names)}.")

    def term_index(self, factor: int, term: str | None) -> int:
        """Return the position of an effect within its factor; None is the first."""
        spec = self.spec.random[factor]
        if term is not None and term not in spec.names:
            raise MixedrecError(f"{spec.name} has no random term {term!r}. It has {list_names(spec.names)}.")
        return 0 if term is None else spec.names.index(term)


def response_range(problem: Problem) -> tuple[float, float]:
    """Return the lowest and highest response, wherever the rows are held."""
    lows, highs = zip(*problem.rows.map(_shard_range), strict=True)
    return min(lows), max(highs)


def _shard_range(rows: Rows) -> tuple[float, float]:
    return float(rows.y.min(initial=np.inf)), float(rows.y.max(initial=-np.inf))


def dropped_notes(n_dropped: int) -> list[str]:
    rows = "1 row was" if n_dropped == 1 else f"{n_dropped:,} rows were"
    return [f"{rows} dropped for missing values."] if n_dropped else []


class Fitted:
    """A fit's estimates, effects and predictions. Subclasses supply ``record`` and the methods that raise."""

    record: Record

    def __repr__(self) -> str:
        model = self.spec.formula or self.spec.response
        return f"<{self.record.method} fit of {model} on {self.record.nobs:,} rows>"

    @property
    def design(self) -> Design:
        """The rows that were fitted."""
        raise MixedrecError(
            "This model holds no training rows, which this needs. Fit it again from the data."
        )

    def level_covariances(self, factor: int) -> Array:
        """Return the covariance of each level's effects about their estimates, (levels, k, k)."""
        raise NotImplementedError

    @property
    def spec(self) -> Spec:
        """What encodes new rows."""
        return self.record.spec

    @property
    def n_dropped(self) -> int:
        """The number of rows left out for a missing value."""
        return self.record.n_dropped

    @property
    def observed_range(self) -> tuple[float, float] | None:
        """The lowest and highest response that was fitted; None for a model saved in format 1."""
        return self.record.observed_range

    @property
    def aliased(self) -> list[str]:
        """The fixed columns that were dropped because earlier ones determine them."""
        kept = set(self.record.kept.tolist())
        return [name for column, name in enumerate(self.record.spec.fixed.names) if column not in kept]

    @property
    def varcorr(self) -> dict[str, pd.DataFrame]:
        """Each factor's covariance matrix, in the response's units."""
        tables = {}
        for spec, covariance in zip(self.record.spec.random, self.record.covariances, strict=True):
            names = pd.Index(spec.names, dtype="str")
            tables[spec.name] = pd.DataFrame(covariance, names, names.copy())
        return tables

    def effects(self, group: str | None = None, term: str | None = None) -> pd.DataFrame:
        """Return the estimated effect of each level of a factor.

        Parameters
        ----------
        group : str
            A key of `varcorr`, or "user" or "item" for one with a usual name such as ``movieId``. It may be
            left out where there is only one.
        term : str, optional
            A random slope. The default is the factor's first effect, usually its intercept.

        Returns
        -------
        DataFrame
            Indexed by ID, with the number of rows ``n``, the ``estimate`` and its ``se``.
        """
        record = self.record
        factor = record.factor_index(group)
        column = record.term_index(factor, term)
        variance = np.maximum(self.level_covariances(factor)[:, column, column], 0)
        columns = {
            "n": record.counts[factor],
            "estimate": record.effects[factor][:, column],
            "se": variance**0.5,
        }
        return pd.DataFrame(columns, index=record.spec.random[factor].levels)

    def predict(self, exog: Any = None, *, random: bool | None = None, bounds: Bounds = None) -> Any:
        """Predict the response.

        Parameters
        ----------
        exog : DataFrame, optional
            New rows; by default the fitted ones.
        random : bool, optional
            Whether to add the random effects, which are zero for an unseen ID. The default is True, except
            for a model built with ``groups=`` or from arrays, which keeps statsmodels' meaning.
        bounds : (low, high), optional
            Clip predictions to the rating scale.

        Returns
        -------
        Series
            With the index of the rows; NaN where a covariate is missing.
        """
        predictor = self.record.predictor
        random = self.record.random_by_default if random is None else random
        if exog is not None:
            return predictor.predict(exog, random, bounds)
        values = linear_predictor(self.design.rows, predictor.beta, predictor.effects if random else ())
        return pd.Series(clip(values, bounds), index=self.design.index, copy=False)

    def get_prediction(
        self, exog: Any = None, *, weights: Any = None, bounds: Bounds = None, random: bool | None = None
    ) -> Prediction:
        """Predict with confidence and prediction intervals; call ``summary_frame()`` on the result.

        Parameters
        ----------
        exog, bounds, random
            As in `predict`. With ``random=False`` a new observation is one on new levels.
        weights : float, str or array, optional
            The new rows' precisions. The default is the model's weights column if they have it, else 1.
        """
        return get_prediction(self, exog, weights, bounds, random)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the estimates and effects, without the rows, to one file that `mixedrec.load` reads."""
        from mixedrec.estimators.saving import save

        save(self, path)

    @property
    def notes(self) -> list[str]:
        """Plain sentences on what was left out of the fit, or is unusual about it."""
        notes = dropped_notes(self.n_dropped)
        if aliased := self.aliased:
            notes.append(f"Dropped as aliased (a combination of earlier columns): {list_names(aliased)}.")
        return notes
