"""What mixed, moments and loaded results have in common."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mixedrec.errors import MixedrecError
from mixedrec.estimators import noise
from mixedrec.estimators.blocks import BlockPredictor
from mixedrec.estimators.inputs import problem_of
from mixedrec.estimators.intervals import Prediction, get_prediction
from mixedrec.estimators.members import member_traits
from mixedrec.estimators.predictor import Bounds, labelled
from mixedrec.estimators.record import Record
from mixedrec.estimators.saving import format2
from mixedrec.estimators.summary import plain_summary
from mixedrec.estimators.traits import LevelTraits, level_traits
from mixedrec.estimators.uncertainty import EffectErrors, VarianceErrors
from mixedrec.formula import Design, Spec
from mixedrec.solver import Array, Codes, Family, Problem, Rows
from mixedrec.text import list_names

if TYPE_CHECKING:
    from mixedrec.estimators.printed import Summary


def dropped_notes(n_dropped: int) -> list[str]:
    rows = "1 row was" if n_dropped == 1 else f"{n_dropped:,} rows were"
    return [f"{rows} dropped for missing values."] if n_dropped else []


class Fitted:
    """A fit's estimates, effects and predictions. Subclasses supply the methods that raise."""

    def __init__(self, record: Record) -> None:
        self.record, self.method, self.nobs, self.scale = record, record.method, record.nobs, record.scale
        self.fe_params = pd.Series(record.beta, record.fixed_names).iloc[record.shown]
        self.bse_fe = pd.Series(np.sqrt(record.cov_beta.diagonal()), record.fixed_names).iloc[record.shown]

    def __repr__(self) -> str:
        model = self.spec.formula or self.spec.response
        return f"<{self.record.method} fit of {model} on {self.record.nobs:,} rows>"

    @property
    def design(self) -> Design:
        """The rows that were fitted."""
        raise MixedrecError(
            "This model holds no training rows, which this needs. Fit it again from the data."
        )

    @property
    def problem(self) -> Problem:
        """The solver's view of those rows."""
        return problem_of(self.design)

    def level_covariances(self, factor: int) -> Array:
        """Return the covariance of each level's effects about their estimates, (levels, k, k)."""
        raise NotImplementedError

    @property
    def effect_errors(self) -> EffectErrors | None:
        """The joint errors of all estimated effects; None where only `level_covariances` are known."""
        raise NotImplementedError

    @property
    def variance_errors(self) -> VarianceErrors | None:
        """The errors of the estimated variances; None where intervals take the variances as known."""
        raise NotImplementedError

    @property
    def local_rows(self) -> Rows | None:
        """The rows that were fitted, if this process holds them."""
        try:
            return self.design.rows
        except MixedrecError:
            return None

    @cached_property
    def _traits(self) -> dict[int, LevelTraits]:
        return {}

    def level_traits(self, factor: int) -> LevelTraits | None:
        """Return what the fitted rows say of each level of a factor; None if that is not known."""
        own = self.spec.random[factor]
        ranked = own.has_ids or own.sharing
        if ranked and factor not in self._traits and (rows := self.local_rows) is not None:
            self._traits[factor] = (member_traits if own.sharing else level_traits)(self.spec, factor, rows)
        return self._traits.get(factor)

    def prediction_variance(self, rows: Rows) -> Array:
        """Return the error variance of x'beta + z'b at the fitted variances."""
        assert self.effect_errors is not None
        if self.record.method == "moments" and len(rows.z) > 2:
            raise MixedrecError("Moments give intervals for one or two factors. Fit with mr.mixedlm.")
        variance, taste = self.effect_errors.variance(self.record, rows), self.record.taste
        return variance + taste.error_variance(rows) if taste else variance

    @property
    def spec(self) -> Spec:
        """What encodes new rows."""
        return self.record.spec

    @property
    def family(self) -> Family:
        """The distribution of the response, which predicts, simulates and scores."""
        return self.record.family

    @property
    def facts(self) -> Mapping[str, Any]:
        """Plain values that only some methods have, such as ``llf`` and ``converged``."""
        return self.record.facts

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

    def factors(self, group: str | None = None) -> pd.DataFrame:
        """Return a latent fit's taste factors for each level of ``group``, strongest first.

        The product of a user's row and an item's row is what taste adds to that pair's prediction.
        """
        factor, taste = self.record.factor_index(group), self.record.taste
        if taste is None:
            raise MixedrecError("Only a fit by mr.latent has taste factors. Use effects(), or fit that.")
        names = [f"factor_{number + 1}" for number in range(taste.rank)]
        return pd.DataFrame(taste.means[factor][:-1], self.spec.random[factor].levels, names, copy=True)

    def predict_block(self, levels: Codes, group: str | None = "user") -> tuple[Array, Array]:
        """Return a latent fit's means and error variances for some users and all fitted items.

        `levels` are positions in ``effects(group)``, with -1 for an unseen ID, and both results are
        (levels, all levels of the other factor). The means hold the intercept, both effects and taste, but
        no covariates or offsets. The variances leave out the noise (``scale``) and the fixed part's error.
        """
        return self._blocks.predict(self.record.factor_index(group), levels)

    @cached_property
    def _blocks(self) -> BlockPredictor:
        return BlockPredictor(self.record, [self.level_covariances(f) for f in range(len(self.spec.random))])

    @property
    def noise_params(self) -> pd.Series:
        """The coefficients of the log residual SD, and then the SD of the levels' own log SDs."""
        return pd.Series(noise.noise_parts(self.record)[1].parameters, noise.noise_names(self.record))

    def noise_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return `noise_params` as ``estimate``, with Wald's se, p, lower and upper."""
        return noise.noise_table(self.record, alpha)

    def noise_effects(self, group: str | None = None, alpha: float = 0.05) -> pd.DataFrame:
        """Return each level's residual ``sd`` at weight 1, with its ``n`` rows, ``lower`` and ``upper``.

        Parameters
        ----------
        group : str, optional
            The factor of the random term of ``noise=``, or a column of its fixed terms.
        """
        if (column := noise.fixed_group(self.record, group)) is not None:
            return noise.group_noise(self.record, self.design, column, alpha)
        return noise.level_noise(self.record, group, alpha)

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
        return pd.Series(predictor.mean(self.design.rows, random, bounds), self.design.index, copy=False)

    def linear(self, new: Any) -> pd.Series:
        """Return the linear predictor of new rows, with their random effects."""
        return labelled(self.record.predictor.linear(self.spec.encode(new)), new)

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

    def summary(self) -> Summary:
        """Return the fixed effects and the variances as printable tables."""
        return plain_summary(self.record, self.notes)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the estimates and effects, without the rows, to one file that `mixedrec.load` reads."""
        factors = range(len(self.spec.random))
        contents = format2.Contents(
            self.record,
            [self.level_covariances(factor) for factor in factors],
            [self.level_traits(factor) for factor in factors],
            self.effect_errors,
            self.variance_errors,
            self.notes,
        )
        format2.write(path, self.spec, format2.from_contents(contents))

    @property
    def notes(self) -> list[str]:
        """Plain sentences on what was left out of the fit, or is unusual about it."""
        notes = dropped_notes(self.n_dropped)
        if aliased := self.aliased:
            notes.append(f"Dropped as aliased (a combination of earlier columns): {list_names(aliased)}.")
        return notes


class WithResiduals(Fitted):
    """A fit that holds its rows, and so has a prediction and a residual for each."""

    @cached_property
    def fittedvalues(self) -> pd.Series:
        """The expected response of each fitted row."""
        return self.predict()

    @cached_property
    def resid(self) -> pd.Series:
        """The response less `fittedvalues`. With trials, both are shares."""
        return self.design.rows.y - self.fittedvalues
