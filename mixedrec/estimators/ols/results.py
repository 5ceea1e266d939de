"""The results of least squares: statsmodels' interface, with everything costly computed on first use."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.regression import linear_model as upstream

from mixedrec.errors import MixedrecError
from mixedrec.estimators.dummies.predictor import DummyPredictor
from mixedrec.estimators.fitted import dropped_notes
from mixedrec.estimators.loaded import load
from mixedrec.estimators.ols.coefficients import Coefficients
from mixedrec.estimators.ols.effects import effects_table
from mixedrec.estimators.ols.stock import Effects
from mixedrec.estimators.ols.summary import summarise
from mixedrec.estimators.predictor import Bounds, clip, labelled, refuse_bare_matrix, with_offset
from mixedrec.estimators.saving import format2
from mixedrec.solver import Family, Gaussian, components
from mixedrec.text import list_names

_FACTS = ("llf", "aic", "bic", "rsquared", "rank", "df_resid", "n_components", "cov_type")
# Standard errors need the dense inverse for the dummies outside the largest factor: 200 MB at this size.
_MOST_DUMMIES_FOR_SE = 5000


class OLSResults(Coefficients):
    """A least-squares fit. Coefficients that earlier columns determine are NaN, as in R's ``lm``.

    Attributes
    ----------
    params, bse, tvalues, pvalues : Series
    rank, df_resid, nobs, n_dropped : int
    aliased : list of str
        The coefficients that are NaN.
    n_components : int
        The number of connected parts in the graph of the two largest factors.
    """

    @property
    def family(self) -> Family:
        return Gaussian(self.scale)

    @property
    def facts(self) -> Mapping[str, Any]:
        return {name: getattr(self, name) for name in _FACTS}

    @cached_property
    def observed_range(self) -> tuple[float, float]:
        """The lowest and highest response that was fitted."""
        return float(self.design.rows.y.min()), float(self.design.rows.y.max())

    def linear(self, new: Any) -> pd.Series:
        return self.predictor.predict(new, unseen="mean")

    @cached_property
    def predictor(self) -> DummyPredictor:
        return DummyPredictor.of(self.spec, self.numbering, self.solution, self.design.rows)

    def predict(
        self, exog: Any = None, transform: bool = True, *, bounds: Bounds = None, unseen: str = "error"
    ) -> Any:
        """Predict the response.

        Parameters
        ----------
        exog : DataFrame, optional
            New rows; by default the fitted ones. With ``transform=False``, rows of the model matrix.
        bounds : (low, high), optional
            Clip predictions to the rating scale.
        unseen : {"error", "mean"}
            What to do with a level that was not fitted, or with levels that no chain of rows connects.
            ``"mean"`` uses the average effect over the fitted rows.
        """
        if exog is None:
            return pd.Series(clip(self.fittedvalues.to_numpy(), bounds), self.design.index)
        if not transform:
            refuse_bare_matrix(self.spec)
            return clip(self._contrasts(exog) @ self.solution.beta, bounds)
        return self.predictor.predict(exog, bounds, unseen)

    def get_prediction(
        self, exog: Any = None, transform: bool = True, weights: Any = None, row_labels: Any = None
    ) -> upstream.PredictionResults:
        """Return predictions with their standard errors; ``summary_frame()`` has the intervals.

        ``weights`` are the precisions of the new rows: by default their weights column, or else 1.
        """
        rows = self.design.rows
        if exog is None:
            matrix, index = self.numbering.matrix(rows), self.design.index
            weights = rows.weights if weights is None else weights
        else:
            if transform:
                matrix = self.numbering.matrix(rows := self.predictor.encode(exog, "error"))
            else:
                refuse_bare_matrix(self.spec)
                matrix = self._contrasts(exog)
            index = labelled(np.empty(matrix.shape[0]), exog).index
            if weights is None and isinstance(exog, pd.DataFrame) and self.spec.weights in exog:
                weights = exog[self.spec.weights]
        return upstream.PredictionResults(
            with_offset(matrix @ self.solution.beta, rows),
            self.scale * self.errors.variances(matrix),
            self.scale if weights is None else self.scale / np.asarray(weights, dtype=float),
            df=self.df_resid_inference,
            dist="t" if self.use_t else "norm",
            row_labels=index if row_labels is None else row_labels,
        )

    @property
    def effects(self) -> Effects:
        """``effects(group, term=None, se=True)``: a factor's effects, centred on their mean over the rows.

        The table is indexed by ID, with ``n``, ``estimate`` and ``se``. Where not all levels can be compared,
        a ``component`` column numbers the sets that can, largest first, and each set is centred alone.
        """
        return Effects(self._effects, self)

    def _effects(self, group: str | None = None, term: str | None = None, *, se: bool = True) -> pd.DataFrame:
        block = self.numbering.find(group, term)
        return effects_table(
            self.numbering, self.solution, self.errors, self.design.rows, block, self.scale if se else None
        )

    @cached_property
    def aliased(self) -> list[str]:
        return self._names[self.is_aliased].tolist() if self.is_aliased.any() else []

    @cached_property
    def _graph(self) -> tuple[int, list[str]]:
        blocks, rows = self.numbering.blocks, self.design.rows
        main = [i for i, plain in enumerate(self.numbering.plain) if plain and len(blocks[i].variables) == 1]
        pair = sorted(sorted(main, key=lambda index: -len(blocks[index].levels))[:2])
        if len(pair) < 2 or not self.is_aliased.any():
            return 1, []
        first, second = (rows.z[index].codes for index in pair)
        labels = components(first, second, [len(blocks[index].levels) for index in pair])
        return int(np.sum(np.bincount(labels) > 1)), [blocks[index].name for index in pair]

    @property
    def n_components(self) -> int:
        return self._graph[0]

    @property
    def notes(self) -> list[str]:
        """Plain sentences on what was left out of the fit, cannot be estimated, or is robust."""
        notes = dropped_notes(self.n_dropped)
        if self.n_components > 1:
            notes.append(
                f"The levels of {' and '.join(self._graph[1])} fall into {self.n_components:,} disconnected "
                "components, which no row links. Differences between components are not estimable: compare "
                "coefficients, and predict, only within one."
            )
        if self.aliased:
            notes.append(
                f"Not estimable, so NaN (aliased with earlier columns): {list_names(self.aliased, 8)}."
            )
        if self.errors is not self.solution:
            notes.append(f"{self.cov_kwds['description'].rstrip('.')}.")
        if not self.df_resid:
            notes.append("There are as many coefficients as rows, so there are no standard errors.")
        return notes

    def summary(
        self, yname: Any = None, xname: Any = None, title: Any = None, alpha: float = 0.05, slim: bool = False
    ) -> Any:
        """Return printable tables. Of a term with many coefficients, only the first few are shown."""
        return summarise(self, self.notes, yname, xname, title, alpha, slim)

    def save(self, fname: str | PathLike[str], remove_data: bool = False) -> None:
        """Write the estimates, never the rows, to one file that `mixedrec.load` reads."""
        numbering, predictor, notes = self.numbering, self.predictor, self.notes
        with_se = sum(sorted(place.size for place in numbering.places)[:-1]) <= _MOST_DUMMIES_FOR_SE
        if not with_se:
            size = f"over {_MOST_DUMMIES_FOR_SE:,} dummies outside the largest factor"
            notes = [*notes, f"Standard errors are not saved with {size}."]
        sizes = self.nobs, self.n_dropped, self.family, self.observed_range
        tree = format2.common_parts("OLS", *sizes, self.facts, notes)
        se = self.bse.to_numpy() if with_se else np.full(len(self.params), np.nan)
        tree["fixed"] = {"estimates": self.params.to_numpy(), "se": se}
        tree["solution"] = {
            "values": predictor.beta,
            "shares": predictor.weight,
            "null_vectors": predictor.probes,
        }
        tables = {block: self.effects(*name, se=with_se) for block, name in numbering.effect_names.items()}
        tree["factors"] = [
            {
                "block": block,
                "levels": table.index,
                "columns": {name: table[name].to_numpy() for name in table},
            }
            for block, table in tables.items()
        ]
        format2.write(fname, self.spec, tree)

    @classmethod
    def load(cls, fname: str | PathLike[str]) -> Any:
        """Read a file written by `save`."""
        return load(fname)

    def remove_data(self) -> None:
        raise MixedrecError(
            "A least-squares fit needs its rows. Use save and mr.load for a model without them."
        )
