"""Predictions of a discrete response, for fitted and loaded models alike.

Given the data and the fitted parameters, a row's eta is about normal. Its variance is what is unknown of the
row's effects: all of their variance for an unseen level. Predictions average the response over that normal.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from mixedrec.data.distributed import is_partitioned
from mixedrec.errors import MixedrecError
from mixedrec.estimators.fitted import Fitted
from mixedrec.estimators.generalized.intervals import DiscretePrediction
from mixedrec.estimators.intervals import Prediction, read_weights
from mixedrec.estimators.predictor import Bounds, clip
from mixedrec.estimators.record import Record
from mixedrec.estimators.uncertainty import EffectErrors, absent_variance
from mixedrec.formula.table import as_table, refuse_partitioned
from mixedrec.solver import Array, Binomial, Categorical, Gaussian, NegativeBinomial, Ordinal, Rows


class DiscreteFitted(Fitted):
    """What a model of an ordinal, binomial or count response does without its rows."""

    @property
    def approximation(self) -> str:
        """How the effects were integrated out: "quadrature" or "ep"."""
        return self.facts["approximation"]

    @property
    def thresholds(self) -> pd.Series | None:
        """An ordinal model's P(y <= k) is F(threshold k - eta). None for other families."""
        return self.record.family_params.rename("threshold") if isinstance(self.family, Ordinal) else None

    @property
    def dispersion(self) -> float | None:
        """A negative binomial's variance is mean + mean^2 / dispersion. None for other families."""
        return self.family.dispersion if isinstance(self.family, NegativeBinomial) else None

    @cached_property
    def errors_given_parameters(self) -> EffectErrors:
        """The effects' errors, with the fixed effects taken as known."""
        errors, factors = self.effect_errors, range(len(self.spec.random))
        errors = errors or EffectErrors.independent(self.record, [self.level_covariances(f) for f in factors])
        return errors.given_fixed()

    def predict(
        self, exog: Any = None, *, which: str = "mean", random: bool | None = None, bounds: Bounds = None
    ) -> Any:
        """Predict the response, averaged over what is unknown about the effects.

        Parameters
        ----------
        exog : DataFrame, optional
            New rows; by default the fitted ones. An unseen ID gets the mean over the population of levels.
        which : {"mean", "linear"}
            The expected response (a probability, a count or a mean category), or the link scale.
        random : bool, optional
            False sets all random effects to zero, as lme4's ``re.form=NA``: the median level, not the mean.
        bounds : (low, high), optional
            Clip the predictions.

        Returns
        -------
        Series
            With the index of the rows; NaN where a covariate is missing.
        """
        if which not in ("mean", "linear"):
            raise MixedrecError(f'which must be "mean" or "linear", not {which!r}. See also predict_proba.')
        return self._predict(exog, which, random is None or random, bounds)

    def predict_proba(self, exog: Any = None, *, random: bool | None = None) -> Any:
        """Return a DataFrame with the probability of each category, averaged as in `predict`."""
        if not isinstance(self.family, Categorical):
            raise MixedrecError("predict_proba is for ordinal and binomial models. For counts, use predict.")
        return self._predict(exog, "categories", random is None or random, None)

    def get_prediction(
        self,
        exog: Any = None,
        *,
        which: str = "mean",
        weights: Any = None,
        bounds: Bounds = None,
        random: bool | None = None,
    ) -> Prediction:
        """Predict with confidence and prediction intervals; call ``summary_frame()`` on the result.

        Parameters
        ----------
        exog, which, bounds, random
            As in `predict`. With ``random=False`` a new observation is one on new levels.
        weights : int, str or array, optional
            The trials of a binomial's new observations. By default they are the rows' own if given, else 1.
        """
        refuse_partitioned(exog)
        expected = self.predict(exog, which=which, random=random).to_numpy()
        found = super().get_prediction(exog, bounds=bounds, random=random)
        if which == "linear":
            return replace(found, family=Gaussian(self.scale))
        trials = np.broadcast_to(self._trials(exog, weights, len(expected)), expected.shape)
        return DiscretePrediction(**vars(found), expected=expected, trials=trials)

    def _trials(self, new: Any, given: Any, n: int) -> Array | float:
        if given is not None:
            trials = read_weights(self, new, given, n)
            if not isinstance(self.family, Binomial) or np.any(trials % 1):
                raise MixedrecError("weights= gives the trials of a binomial model, as whole numbers.")
            return trials
        coding, trials = self.spec.response_coding, None
        if new is None:
            trials = self.design.rows.trials
        elif coding.trials is not None:
            trials = read_weights(self, new, None, n)
        elif coding.kind == "binomial" and not coding.labels:
            known = all(column in as_table(new) for column in self.spec.outcome.columns)
            trials = self.spec.encode(new, random=False, response=True).trials if known else None
        return 1.0 if trials is None else np.fmax(trials, 1)

    def _predict(self, new: Any, which: str, random: bool, bounds: Bounds) -> Any:
        errors = self.errors_given_parameters if random and which != "linear" else None
        each = partial(_predictions, self.record, errors, which, random, bounds)
        if new is None:
            return each(None, self.design.rows).set_axis(self.design.index)
        if is_partitioned(new):
            from mixedrec.formula.designs.partitioned import predict_partitioned

            return predict_partitioned(each, self.spec, random, new)
        return each(new)


def category_labels(record: Record) -> pd.Index:
    return pd.Index(record.spec.response_coding.labels or ("failure", "success"), tupleize_cols=False)


def _unknown_variance(record: Record, errors: EffectErrors, rows: Rows, new: Any) -> Array:
    return np.maximum(errors.variance(record, rows), 0) + absent_variance(record, new)


def _predictions(
    record: Record,
    errors: EffectErrors | None,
    which: str,
    random: bool,
    bounds: Bounds,
    new: Any,
    rows: Rows | None = None,
) -> Any:
    rows = record.spec.encode(new, random=random) if rows is None else rows
    linear, family = record.predictor.linear(rows, random), record.family
    variance = 0.0 if errors is None else _unknown_variance(record, errors, rows, new)
    index = new.index if isinstance(new, pd.DataFrame) else None
    if which == "categories":
        assert isinstance(family, Categorical)
        return pd.DataFrame(family.probabilities(linear, variance), index, category_labels(record))
    return pd.Series(clip(linear if which == "linear" else family.mean(linear, variance), bounds), index)
