"""The results that a report is written from, each computed once, and what to call things."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, TypeVar

import pandas as pd

from mixedrec import estimators, ratings
from mixedrec.data import find_roles, role_of
from mixedrec.data.roles import raters_among, studied_among
from mixedrec.errors import MixedrecError
from mixedrec.estimators.generalized.families import FamilyChoice
from mixedrec.estimators.kinds import unwrapped
from mixedrec.estimators.summary import APPROXIMATIONS
from mixedrec.estimators.tested import Tested
from mixedrec.formula import ratings_formula
from mixedrec.formula.table import as_table, refuse_partitioned
from mixedrec.inference.terms import term_tests
from mixedrec.inference.variances import ON_BOUNDARY
from mixedrec.ratings import experiment, spread
from mixedrec.ratings.checks import Check, check_table
from mixedrec.ratings.comparison import comparison_of, usual_split
from mixedrec.ratings.evaluation import evaluate, usual_methods
from mixedrec.ratings.factors import is_intercept, require_count
from mixedrec.ratings.family_checks import family_checks
from mixedrec.ratings.popularity import Popularity, fit_for_ranking
from mixedrec.ratings.scales import ScaleComparison
from mixedrec.ratings.targets import target_and_rater
from mixedrec.ratings.taste_trial import TasteTrial
from mixedrec.text import list_names

T = TypeVar("T")
_RANK_DRAWS = 400
_PLAIN_NOUNS = r"(patient|pupil|animal|rat|school|clinic|hospital|site|block)_?(id)?"
# Screening makes many passes over the rows, which beyond this would be most of a report's time.
_MOST_SCREENED = 2_000_000
# Beyond this many rows, flagged raters need this share of the ratings to be worth a fit without them.
_MOST_ALWAYS_REFITTED, _WORTH_A_REFIT = 500_000, 0.005


def reportable(given: object, **settled: Any) -> Tested:
    """Return a fit that can be written up. `settled` are the arguments that it leaves no room for."""
    if not isinstance(fit := unwrapped(given), Tested) or fit.spec.formula is None:
        raise MixedrecError(
            "mr.report takes a formula (or None) and then the data, or a fit of a formula by mr.mixedlm, "
            f"mr.glmm or mr.pairwise that still has its rows. It was given a {type(given).__name__}."
        )
    if names := [name for name, value in settled.items() if value is not None]:
        raise MixedrecError(f"The fit already settles {names[0]}=. Leave it out, or pass a formula and data.")
    fit.free_fit("mr.report")
    return fit


def choose_formula(formula: str | None, data: Any, **columns: str | None) -> str:
    if formula is None:
        roles = find_roles(as_table(data).source, **columns)
        return ratings_formula(roles.rating, roles.user, roles.item)
    if columns["rating"] is not None:
        raise MixedrecError("Give a formula, or rating=, but not both.")
    return formula


class Study:
    """A comparison of estimators on one data set, and all that follows from its REML fit.

    Attributes
    ----------
    generalized : bool
        Whether the family is not Gaussian. There is then one fit, by ML, and no ``comparison``.
    experiment : bool
        Whether the fixed effects are the point: there are some, and nothing says that these are ratings.
    intercepts : bool
        Whether every random term is an intercept.
    nested : bool
        Whether each level of one main factor lies in a single level of the other.
    additive : bool
        Whether this is a model of ratings: a mean, and intercepts on one factor or on crossed ones.
    target, rater : str or None
        What is rated and by whom. Both are None where neither the caller nor the names settle that.
    refused : dict
        Why each result that could not be computed is missing.
    """

    def __init__(
        self,
        formula: str,
        data: Any,
        family: FamilyChoice,
        settings: dict[str, Any],
        labels: Any,
        top: int,
        env: Mapping[str, Any],
        roles: dict[str, str | None],
        given: Tested | None = None,
        quick: bool = False,
    ) -> None:
        self.formula, self.data, self.settings = formula, data, settings
        self.top, self.seed = require_count(top, "top"), require_count(settings["seed"], "seed", 0)
        self.given_labels, self.labels = labels, _label_column(labels, data)
        self.family, self.generalized = family, family.name != "gaussian"
        self.fit: Tested
        self.given, self.quick = given, quick
        if given is not None and self.generalized:
            self.fit, self._split = given, usual_split(given.design, data, settings["folds"], None, self.seed)
        elif given is not None:
            self.comparison = comparison_of(
                given.design, data, settings["folds"], settings["solver"], self.seed, env
            )
            self.fit = given if given.spec.noise else self.comparison.reml
        elif self.generalized:
            refuse_partitioned(data)
            model = estimators.glmm(formula, data, family, weights=settings["weights"], eval_env=env)
            self._split = usual_split(model.design, data, settings["folds"], None, self.seed)
            self.fit = model.fit(solver=settings["solver"], seed=self.seed)
        else:
            self.comparison = ratings.compare(formula, data, eval_env=env, **settings)
            self.fit = self.comparison.reml
        self.spec = self.fit.spec
        self.refused: dict[str, str] = {}
        self.given_roles = roles
        for name in filter(None, roles.values()):
            if name not in self.spec.columns:
                self.fit.record.factor_index(name)  # Refuses a name that the model does not have.
        self.target: str | None
        self.rater: str | None
        named = (self.fit.design, self.fit.record, roles["item"], roles["user"])
        self.target, self.rater = self.attempt("reliability", lambda: target_and_rater(*named)) or (
            None,
            None,
        )
        random = any(factor.name == self.rater for factor in self.spec.random)
        self.description = found = ratings.describe(self.fit, self.rater if random else None, self.target)
        self.user, self.item = found.user, found.item
        self.main = [name for name in (self.user, self.item) if name is not None]
        self.intercepts = all(map(is_intercept, self.spec.random))
        self.nested = len(self.main) == 2 and found.n_pairs == int(found.counts["levels"][self.main].max())
        self.additive = self.intercepts and not self.nested and len(self.fit.record.beta) > 0
        self.experiment = any(term.variables for term in self.spec.fixed.terms) and not self._is_of_ratings()
        self.additive &= not self.experiment
        self.crossed = len(self.main) == 2 and not self.nested
        self.weighted = settings["weights"] is not None
        self.row = (
            "rating" if role_of(self.spec.response) == "rating" and not self.experiment else "observation"
        )

    def _is_of_ratings(self) -> bool:
        names = [factor.name for factor in self.spec.random]
        if not self.additive:
            return False
        if any(self.given_roles.values()) or raters_among(list(map(str, self.spec.columns))):
            return True
        rated = role_of(self.spec.response) == "rating" and "item" in map(role_of, names)
        return rated and not studied_among(names)

    def is_ranked(self, factor: str) -> bool:
        """Patients and other subjects are ranked only where the caller or a rater's name says so."""
        return not studied_among([factor]) or self._is_of_ratings()

    @cached_property
    def effects(self) -> experiment.Effects:
        return experiment.main_effects(self.fit, self.term_tests)

    @cached_property
    def unequal_spread(self) -> experiment.UnequalSpread | None:
        if self.generalized or self.spec.noise:
            return None
        return self.attempt("spread", lambda: experiment.unequal_spread(self.fit))

    def noun(self, factor: Any) -> str:
        """Say what one level is: "movie" for ``movieId``, and "batch level" for an unusual name."""
        if (role := role_of(factor)) not in ("user", "item"):
            known = re.fullmatch(_PLAIN_NOUNS, str(factor).lower())
            return known[1] if known else f"{factor} level"
        word = re.sub(r"[\W_]*(ids?|s)$", "", factor.lower())
        plain = word.isalpha() and len(word) > 3 and role_of(word + "id") == role and word[-1] != "s"
        noun = word if plain else str(role)
        shared = sum(role_of(other.name) == role for other in self.spec.random) > 1
        return f"{factor} level" if shared and noun != factor.lower() else noun

    @property
    def model_name(self) -> str:
        return self.family.name.replace("_", " ").replace("poisson", "Poisson") + " model"

    @property
    def approximation(self) -> str:
        return APPROXIMATIONS[self.fit.facts["approximation"]]

    @property
    def event(self) -> str:
        """What a binomial model gives the probability of."""
        coding = self.spec.response_coding
        return f"{self.spec.response} being {coding.event!r}" if coding.labels else "a success"

    @property
    def expected(self) -> str:
        """What a prediction is."""
        if self.family.response == "binomial":
            return f"probability of {self.event}"
        return "expected count" if self.family.response == "count" else f"expected {self.row}"

    @property
    def baseline(self) -> str:
        """What the method "mean" knows of a discrete response."""
        if self.family.response == "count":
            return f"the overall {'rate' if self.spec.offsets.width else 'mean'} and spread of the counts"
        return "how common each category is" if self.family.name == "ordinal" else "the overall share"

    def has_no_variance(self, factor: str) -> bool:
        first = self.variances.loc[factor].iloc[0]
        return bool(pd.isna(first["se"]) and first["share"] < ON_BOUNDARY)

    def attempt(self, name: str, compute: Callable[[], T]) -> T | None:
        """Data too thin for one analysis still deserve the others. The report gives the reason."""
        try:
            return compute()
        except MixedrecError as error:
            self.refused[name] = str(error)
            return None

    @cached_property
    def variances(self) -> pd.DataFrame:
        return self.fit.variance_table()

    @cached_property
    def limits(self) -> pd.DataFrame:
        return spread.variance_limits(self.fit)

    @cached_property
    def validation(self) -> ratings.CrossValidation | None:
        if not self.generalized:
            return self.attempt("validation", lambda: self.comparison.cross_validation)
        options = {"family": self.family, "solver": self.settings["solver"], "seed": self.seed}
        methods = usual_methods(self.family)
        return self.attempt(
            "validation", lambda: evaluate(self.fit.design, self._split, methods, {}, **options)
        )

    @cached_property
    def taste(self) -> TasteTrial | None:
        plain = self.additive and self.crossed and self.rater and not (self.generalized or self.spec.noise)
        if self.quick or not plain:
            return None
        return self.attempt("taste", lambda: TasteTrial.of(self.fit.design, self.seed))

    @cached_property
    def scales(self) -> ScaleComparison | None:
        if self.quick:
            return None
        return ScaleComparison.of(self.fit.design, self.family, self.seed)

    @cached_property
    def scale_validation(self) -> ratings.CrossValidation | None:
        """The Gaussian and the ordinal model on the same held-out rows, if both could be fitted."""
        if self.scales is None:
            return None
        found = self.validation if self.generalized else self.attempt("scales", self.scales.cross_validate)
        if found is not None and not found.skipped:
            return found
        reasons = [self.refused.get("validation", "")] if found is None else found.skipped.values()
        self.refused.setdefault("scales", " ".join(reasons))
        return None

    @cached_property
    def scale_ranks(self) -> pd.DataFrame | None:
        if (scales := self.scales) is None or not self.additive or not self.main:
            return None
        factor = self.fit.record.factor_index(self.main[-1])
        if self.has_no_variance(self.main[-1]):
            return None
        return self.attempt("scale ranks", lambda: scales.ranks(factor))

    @cached_property
    def diagnostics(self) -> ratings.Diagnostics:
        return ratings.diagnose(self.fit, seed=self.seed)

    @cached_property
    def reliability(self) -> ratings.Reliability | None:
        if self.target is None:
            return None
        return self.attempt("reliability", lambda: ratings.reliability(self.fit, self.target, self.rater))

    @cached_property
    def term_tests(self) -> pd.DataFrame | None:
        fit = self.fit
        return self.attempt(
            "anova", lambda: term_tests(fit.design, fit.tester(), fit.fixed_columns, fit.anova())
        )

    @cached_property
    def screening(self) -> pd.DataFrame | None:
        """None where the raters are not known by name, as well as where screening is refused."""
        if self.rater is None or not self.is_rater(self.rater) or self.nested:
            return None
        if self.fit.nobs > _MOST_SCREENED:
            self.refused["screening"] = "For this many ratings, use mr.screen_raters or mixedrec raters."
            return None
        return self.attempt("screening", lambda: ratings.screen_raters(self.fit, self.target, self.rater))

    @property
    def flagged(self) -> pd.Index:
        return pd.Index([]) if self.screening is None else self.screening.index[self.screening["flagged"]]

    @property
    def flags_are_negligible(self) -> bool:
        if (table := self.screening) is None or self.fit.nobs <= _MOST_ALWAYS_REFITTED:
            return False
        return bool(table["n"][table["flagged"]].sum() < _WORTH_A_REFIT * table["n"].sum())

    @cached_property
    def reliability_of_unflagged(self) -> ratings.Reliability | None:
        if self.flags_are_negligible:
            return None
        roles = self.target, self.rater
        return self.attempt("unflagged", lambda: ratings.reliability(self.fit, *roles, without=self.flagged))

    def is_rater(self, factor: str) -> bool:
        """Tell whether a factor is known to give the ratings, and is not just crossed with the target."""
        return factor == self.rater and (factor == self.given_roles["user"] or bool(raters_among([factor])))

    @cached_property
    def checks(self) -> pd.DataFrame:
        if not self.generalized:
            return self.comparison.checks
        found: list[Check] = []
        self.attempt("checks", lambda: found.extend(family_checks(self.fit, self.seed)))
        return check_table(found)

    @property
    def failed_checks(self) -> list[str]:
        return list(self.checks.index[~self.checks["passed"]])

    @property
    def skipped_checks(self) -> list[str]:
        """The reasons why checks could not be run."""
        self.checks  # noqa: B018  They are known once the checks have been tried.
        if self.generalized:
            return [f"On the core: {self.refused['checks']}"] if "checks" in self.refused else []
        return [reason for name, reason in self.comparison.skipped.items() if name != "moments"]

    @cached_property
    def ranking(self) -> Popularity:
        """The fit behind the rankings. A model of ratings without covariates may gain the items' counts."""
        rated = self.target in self.spec.columns and (
            self.rater is not None or role_of(self.target) == "item"
        )
        if not (rated and self.spec.fixed.is_intercept):
            return Popularity(self.fit, None)
        options = {name: self.settings[name] for name in ("weights", "solver", "seed")}
        return fit_for_ranking(
            self.formula, self.data, self.target, plain=self.fit, family=self.family, **options
        )

    def board(self, factor: str, top: int, worst: bool, k: int) -> pd.DataFrame:
        labels = self.labels if factor == self.main[-1] else None
        options = {"labels": labels, "data": self.data, "draws": _RANK_DRAWS, "seed": self.seed}
        options["without"] = self.flagged if factor == self.rater else ()
        return ratings.leaderboard(self.ranking.fit, factor, top, worst=worst, k=k, **options)


def _label_column(labels: Any, data: Any) -> Any:
    columns = list(as_table(data).source)
    if labels is None:
        return next((name for name in columns if str(name).casefold() == "title"), None)
    if isinstance(labels, pd.DataFrame):
        return labels
    if not isinstance(labels, Mapping | pd.Series) and not (isinstance(labels, str) and labels in columns):
        raise MixedrecError(
            f"labels must be a column or a mapping from IDs to names, not {labels!r:.60}. "
            f"The columns are {list_names(columns)}."
        )
    return labels
