"""Bradley and Terry's model of votes, as a generalized mixed model.

    eta = advantage + covariates + strength[first] - strength[second]
    P(first wins) = F(eta - w),    P(second wins) = F(-eta - w)

With ties, that is an ordinal model of three categories whose thresholds are -advantage -/+ w. Without them w
is zero, and it is a binomial one. Strengths are random effects, so all are finite.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mixedrec.data.votes import FIRST, SECOND, Winner
from mixedrec.errors import MixedrecError, MixedrecWarning, refuse_keywords
from mixedrec.estimators.fitted import dropped_notes
from mixedrec.estimators.generalized.model import GLMM
from mixedrec.estimators.generalized.results import GLMMResults
from mixedrec.estimators.intervals import Prediction
from mixedrec.estimators.members import apart_note, member_traits
from mixedrec.estimators.traits import LevelTraits
from mixedrec.estimators.uncertainty import t_quantile
from mixedrec.estimators.votes.recipe import Recipe
from mixedrec.estimators.votes.tally import Covariate, Tally, count_votes
from mixedrec.formula.table import as_table
from mixedrec.solver import Ordinal, UnboundedError
from mixedrec.text import list_names


class PairwiseResults(GLMMResults):
    """A fitted model of votes. `nobs` and the counts of `effects` are votes, not merged rows."""

    _title = "Pairwise Comparison Results"

    def __init__(self, fit: GLMMResults, model: Pairwise) -> None:
        super().__init__(fit.mixed_fit, model.merged)
        self.votes_model, rows = model, replace(self.design.rows, weights=model.rows.votes)
        self._tallies = [member_traits(self.spec, factor, rows) for factor in range(len(self.spec.random))]
        self.nobs = round(model.tally.votes.sum())
        self.n_parameters -= not model.has_advantage
        self.df_resid = self.nobs - self.n_parameters
        self.aic, self.bic = model.tally.criteria(self.n_parameters, self.llf)
        counts = tuple(np.rint(own.weights).astype(np.int64) for own in self._tallies)
        facts = {**self.facts, "aic": self.aic, "bic": self.bic}
        self.record = replace(self.record, nobs=self.nobs, counts=counts, facts=facts)

    def level_traits(self, factor: int) -> LevelTraits:
        return self._tallies[factor]

    def advantage(self, alpha: float = 0.05) -> pd.Series:
        """Return what the first position adds to a strength: ``estimate``, ``se``, ``lower``, ``upper``."""
        if not self.votes_model.has_advantage:
            return pd.Series(0.0, ["estimate", "se", "lower", "upper"], name="advantage")
        contrast = np.zeros(len(self.params))
        if isinstance(self.family, Ordinal):
            contrast[self.k_fe : self.k_fe + 2] = -0.5
        else:
            contrast[0] = 1
        estimate, se = contrast @ self.params, np.sqrt(contrast @ self.cov_params() @ contrast)
        half = se * t_quantile(np.inf, alpha)[0]
        values = [estimate, se, estimate - half, estimate + half]
        return pd.Series(values, ["estimate", "se", "lower", "upper"], name="advantage")

    def predict(self, exog: Any = None, **options: Any) -> Any:
        """Return the first contestant's expected points, where a tie is half; by default in each vote."""
        return super().predict(self.votes_model.data if exog is None else exog, **options)

    def predict_proba(self, exog: Any = None, *, random: bool | None = None) -> Any:
        """Return the chance of each outcome, in columns named after the two sides, and ``tie``."""
        return super().predict_proba(self.votes_model.data if exog is None else exog, random=random)

    def get_prediction(self, exog: Any = None, **options: Any) -> Prediction:
        """Return `predict` with intervals; call ``summary_frame()`` on the result."""
        return super().get_prediction(self.votes_model.data if exog is None else exog, **options)

    @cached_property
    def fittedvalues(self) -> pd.Series:
        """The first contestant's expected points in each merged row of ``design.table``."""
        return super().predict()

    @property
    def notes(self) -> list[str]:
        prior = "A weak gamma prior, which is not in the log-likelihood, keeps the strengths' SD above zero."
        return list(dict.fromkeys([*super().notes, *self.remarks, prior]))

    @property
    def remarks(self) -> list[str]:
        """Those of the `notes` that a reader of the leaderboard needs."""
        notes = ["The fit did not converge: these estimates are not an optimum."] * (not self.converged)
        notes += [*dropped_notes(self.n_dropped), *self.votes_model.notes]
        notes += [
            "One order of the contestants agrees with every vote, or nearly, so nothing limits the gaps. "
            "To keep the scores finite, about half a vote for each contestant, and at least 1% of the votes, "
            "was added the other way."
        ] * self.votes_model.softened
        notes += apart_note(self._tallies[0], self.spec.random[0].levels)
        if self.votes_model.has_advantage:
            value, _, lower, upper = self.advantage()
            notes.append(
                f"Being {self.spec.random[0].by[0]} adds {value:z.3f} to a contestant's strength "
                f"(95% interval {lower:z.3f} to {upper:z.3f})."
            )
        return notes


@dataclass(frozen=True, eq=False, repr=False)
class Pairwise:
    """A model of votes, made by `mixedrec.pairwise`. `softened` says that it has `Tally.with_upsets`."""

    recipe: Recipe
    tally: Tally
    data: Any
    has_advantage: bool
    softened: bool
    n_missing: int
    notes: Sequence[str]

    def __repr__(self) -> str:
        return f"<model of {self.tally.votes.sum():,.0f} votes; call fit() to estimate it>"

    @cached_property
    def rows(self) -> Tally:
        """The votes as they are fitted."""
        tally = self.tally.with_upsets() if self.softened else self.tally
        return tally if self.has_advantage else tally.mirrored(self.recipe.covariates)

    @cached_property
    def merged(self) -> GLMM:
        model = self.recipe.model(self.rows)
        return replace(model, design=replace(model.design, n_dropped=self.n_missing))

    def fit(self, **options: Any) -> PairwiseResults:
        """Estimate the model. The options, such as ``solver`` and ``seed``, are those of `GLMM.fit`."""
        try:
            results = PairwiseResults(self.merged.fit(**options), self)
        except UnboundedError:
            if self.softened:
                raise
            return replace(self, softened=True).fit(**options)
        for note in apart_note(results.level_traits(0), results.spec.random[0].levels):
            warnings.warn(note, MixedrecWarning, stacklevel=2)
        return results


def pairwise(
    votes: Any,
    left: str,
    right: str,
    winner: Winner,
    *,
    by: str | Sequence[str] | None = None,
    covariates: Covariate | list[Covariate] | None = None,
    advantage: bool = True,
    weights: str | None = None,
    outcomes: Mapping[Any, str] | None = None,
    link: str = "logit",
    **unknown: object,
) -> Pairwise:
    """Build a Bradley-Terry model of votes between two contestants.

    Parameters
    ----------
    votes : DataFrame
    left, right : str
        The columns of the first and the second contestant.
    winner : str, or a tuple of two
        A column that holds one of those two columns' names, one of the row's contestants, or a tie. Or two
        columns of points, such as goals, of which the higher wins.
    by : str or list of str, optional
        Columns, such as the prompt or the voter, for each level of which a contestant has its own effect.
    covariates : list, optional
        Columns whose value may favour the first contestant. A tuple of two, such as
        ``("length_a", "length_b")``, stands for their difference.
    advantage : bool
        Whether the first position may be an advantage. Where one side never wins, it is held at zero.
    weights : str, optional
        A column of how many votes each row stands for.
    outcomes : dict, optional
        What unusual winners mean, as in ``{1: "first", 0: "second", -1: "tie"}``.
    link : {"logit", "probit"}
        "probit" is Thurstone's model.

    Examples
    --------
    >>> import mixedrec as mr
    >>> votes = {"left": list("xyzxyz"), "right": list("yzxzxy"), "winner": list("xyxxxy"), "n": [5] * 6}
    >>> fit = mr.pairwise(votes, "left", "right", "winner", weights="n").fit()
    >>> fit.effects()["estimate"].idxmax()
    'x'
    """
    refuse_keywords("mr.pairwise", unknown)
    table, sides = as_table(votes), (left, right)
    groups = [by] if isinstance(by, str) else list(by or ())
    terms = [covariates] if isinstance(covariates, str | tuple) else list(covariates or ())
    terms = [own if isinstance(own, str) else _pair(own, "A covariate") for own in terms]
    winner = winner if isinstance(winner, str) else _pair(winner, "winner")
    recipe = Recipe(sides, winner, groups, terms, weights, outcomes, link)
    used = [*sides, *recipe.others, *([winner] if isinstance(winner, str) and winner not in sides else ())]
    if twice := {name for name in used if used.count(name) > 1}:
        raise MixedrecError(f"The column {list_names(twice)} is given twice. Each has one part in the model.")
    tally, n_missing, n_alone = count_votes(table, sides, winner, recipe.others, weights, outcomes)
    notes = [f"Left out as having one contestant on both sides: {n_alone:,} of the rows."] * bool(n_alone)
    if advantage and (
        never := [s for s, won in zip(sides, (FIRST, SECOND), strict=True) if won not in tally.points]
    ):
        advantage = False
        notes.append(
            f"No vote is for {never[0]}, so the sides are taken to say nothing, and have no advantage."
        )
    return Pairwise(recipe, tally, votes, advantage, tally.is_consistent, n_missing, notes)


def _pair(given: Any, what: str) -> tuple[str, str]:
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise MixedrecError(f"{what} is the name of a column, or a tuple of two, not {given!r:.60}.")
    return given[0], given[1]
