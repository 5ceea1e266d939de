"""Moments, least squares and likelihood on one data set, side by side."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from mixedrec.errors import MixedrecError, refuse_keywords
from mixedrec.estimators.fitted import Fitted
from mixedrec.estimators.generalized.families import choose_family
from mixedrec.estimators.inputs import prepare
from mixedrec.estimators.mixed.model import MixedLM
from mixedrec.estimators.mixed.results import MixedLMResults, MixedLMResultsWrapper
from mixedrec.estimators.moments import Moments, MomentsResults
from mixedrec.estimators.predictor import Bounds, read_bounds
from mixedrec.estimators.record import Record
from mixedrec.formula import Design, build_design, caller_env
from mixedrec.formula.table import refuse_partitioned
from mixedrec.ratings import checks
from mixedrec.ratings.checks import Check, DummyChecks
from mixedrec.ratings.evaluation import METHODS, evaluate
from mixedrec.ratings.factors import main_factors, user_and_item
from mixedrec.ratings.scores import CrossValidation
from mixedrec.ratings.splits import Split, make_split

METHOD_NAMES = {"mean": "Mean only", "moments": "Moments", "ols": "Least squares", "ml": "ML", "reml": "REML"}
METHOD_NAMES |= {"glmm": "GLMM", "latent": "Latent factors"}
_MOST_ROWS_FOR_FOLDS, _MOST_CELLS_FOR_FOLDS = 500_000, 10_000_000


def compare(
    formula: str,
    data: Any,
    *,
    vc_formula: Mapping[str, str] | None = None,
    weights: Any = None,
    folds: Any = None,
    holdout: float | None = None,
    bounds: Bounds = None,
    solver: str = "auto",
    seed: int = 0,
    eval_env: Any = None,
    family: Any = None,
    **unknown: object,
) -> Comparison:
    """Fit a model by moments, ML and REML, and check the results against each other and statsmodels.

    Parameters
    ----------
    formula, data, vc_formula, weights, solver, eval_env
        As in `mixedrec.mixedlm`.
    folds, holdout, bounds, seed
        As in `mixedrec.cross_validate`. The default is five folds. It is a 10% holdout above 500,000
        rows, or where the rows times the fixed columns exceed ten million.
    family
        Any but "gaussian" is refused, since moments and REML have no generalized form.

    Examples
    --------
    >>> import mixedrec as mr
    >>> bool(mr.compare("rating ~ 1 + (1 | user) + (1 | item)", mr.simulate()).checks.passed.all())
    True
    """
    refuse_keywords("mr.compare", unknown)
    read_bounds(bounds)
    if family is not None and (name := choose_family(family).name) != "gaussian":
        raise MixedrecError(
            f"mr.compare sets moments beside ML and REML, which fit only Gaussian models, not the {name} "
            "family. Use mr.cross_validate or mr.report with family=."
        )
    env = caller_env(eval_env)
    refuse_partitioned(data)
    model = MixedLM.from_design(*prepare(formula, data, weights=weights, vc_formula=vc_formula, env=env))
    options = {"vc_formula": vc_formula, "env": _used(env, model, formula, *(vc_formula or {}).values())}
    return Comparison(
        model, options, usual_split(model.design, data, folds, holdout, seed), bounds, solver, seed
    )


def comparison_of(
    design: Design, data: Any, folds: Any, solver: str, seed: int, env: Mapping[str, Any]
) -> Comparison:
    """Return what `compare` would for a design that is already built, with equal noise in every row."""
    model = MixedLM.from_design(replace(design, spec=replace(design.spec, noise=None)))
    options = {"env": _used(env, model, design.spec.formula or "")}
    return Comparison(model, options, usual_split(design, data, folds, None, seed), None, solver, seed)


def _used(env: Mapping[str, Any], model: MixedLM, *formulas: str) -> _Variables:
    named = set(re.findall(r"\w+", " ".join(formulas)))
    return _Variables({name: env[name] for name in named - set(model.spec.columns) if name in env})


def usual_split(design: Design, data: Any, folds: Any, holdout: float | None, seed: int) -> Split:
    """Split at random: unless told otherwise into five folds, or on large data once."""
    if folds is None and holdout is None:
        holdout, folds = (0.1, None) if _is_large(design) else (None, min(5, len(design.rows)))
    return make_split(design, data, folds, "random", None, holdout, seed)


def _is_large(design: Design) -> bool:
    return len(design.rows) > _MOST_ROWS_FOR_FOLDS or design.rows.x.size > _MOST_CELLS_FOR_FOLDS


class _Variables(dict[str, Any]):
    """The caller's variables that a formula names, kept for refits. Modules are pickled by name."""

    def __reduce__(self) -> tuple:
        modules = {name: value.__name__ for name, value in self.items() if isinstance(value, ModuleType)}
        return _restore_variables, ({name: self[name] for name in self.keys() - modules}, modules)


def _restore_variables(values: dict[str, Any], modules: dict[str, str]) -> _Variables:
    return _Variables(values | {name: import_module(module) for name, module in modules.items()})


class Comparison:
    """What `compare` returns. Everything but the REML fit is computed on first use.

    Attributes
    ----------
    reml, ml, moments : results
        ``moments`` is None where it cannot fit the formula.
    user, item : str or None
        The names of those factors.
    skipped : dict
        Why an estimator or a check is missing, among those computed so far.
    """

    def __init__(
        self, model: MixedLM, options: dict[str, Any], split: Split, bounds: Bounds, solver: str, seed: int
    ) -> None:
        self._options, self._split, self._bounds, self._solver = options, split, bounds, solver
        self.model, self.design, self.formula, self.seed = model, model.design, model.formula, seed
        self.user, self.item = user_and_item(model.spec)
        self.skipped: dict[str, str] = {}
        self.reml = model.fit(solver=solver, seed=seed)

    @cached_property
    def ml(self) -> MixedLMResultsWrapper:
        model = MixedLM.from_design(self.design, self.model.problem)
        if self._solver == "statsmodels":
            return model.fit(reml=False, solver=self._solver)
        model.reml = False
        return MixedLMResultsWrapper(MixedLMResults(model, self.reml.mixed_fit.by_ml.estimates, use_t=True))

    @cached_property
    def moments(self) -> MomentsResults | None:
        try:
            return Moments(self.design, self.model.problem).fit()
        except MixedrecError as error:
            self.skipped["moments"] = str(error)
            return None

    @property
    def fits(self) -> dict[str, Fitted]:
        """The fits by method."""
        fits: dict[str, Fitted | None] = {"moments": self.moments, "ml": self.ml, "reml": self.reml}
        return {name: fit for name, fit in fits.items() if fit is not None}

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """A column per method: the fixed effects, then variances such as ``var(user)``, and covariances."""
        return pd.DataFrame({name: _parameters(fit.record) for name, fit in self.fits.items()})

    @cached_property
    def dummies(self) -> checks.DummyChecks | None:
        """The users' dummy matrix, on the levels ``sampled``; None without a grouping factor."""
        for factor in main_factors(self.design.spec)[:1]:
            return checks.DummyChecks(self.design, factor, self.reml.record.counts[factor], self.seed)
        return None

    @property
    def corner(self) -> pd.DataFrame | None:
        """A corner of (A'A)^-1 for the users' dummies, with columns ``n`` and ``1/n`` beside it."""
        return None if self.dummies is None else self.dummies.corner

    @cached_property
    def core(self) -> checks.Core | None:
        """The rows on which statsmodels is run. ``str(core)`` describes them."""
        try:
            rebuild = partial(build_design, str(self.formula), **self._options)
            return checks.find_core(self.design, rebuild, self.seed)
        except MixedrecError as error:
            self.skipped["statsmodels"] = str(error)
            return None

    @cached_property
    def checks(self) -> pd.DataFrame:
        """What must hold on any data: ``difference``, ``tolerance``, ``passed`` and ``kind``."""
        found: list[Check] = []
        if self.dummies is not None:
            try:
                found += self.dummies.run(self._moment_means(self.dummies))
            except MixedrecError as error:
                self.skipped["least squares"] = str(error)
        for reml in (True, False) if self.core is not None else ():
            try:
                found += checks.likelihood_checks(self.core.model, reml)  # type: ignore[union-attr]
            except MixedrecError as error:
                self.skipped["statsmodels"] = str(error)
            except np.linalg.LinAlgError as error:
                self.skipped["statsmodels"] = f"statsmodels could not fit the core: {error}."
        return checks.check_table(found)

    def _moment_means(self, dummies: DummyChecks) -> np.ndarray:
        if self.moments is None or not self.design.spec.fixed.is_intercept:
            return dummies.moment_means()
        return self.moments.record.beta[0] + self.moments.effects(dummies.spec.name).estimate.to_numpy()

    @cached_property
    def cross_validation(self) -> CrossValidation:
        """Held-out errors. ML is left out on large data, where it would only repeat REML."""
        large = _is_large(self.design)
        solver = "auto" if self._solver == "statsmodels" else self._solver
        settings: dict[str, Any] = {"bounds": self._bounds, "solver": solver, "seed": self.seed}
        return evaluate(self.design, self._split, METHODS[: 5 - large], self._options["env"], **settings)

    @property
    def holdout(self) -> pd.DataFrame:
        """The summary of `cross_validation`."""
        return self.cross_validation.summary

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """How far moments lie from ML and REML. These may differ on good data, so none passes or fails."""
        columns: dict[str, dict[str, float]] = {}
        for name in ("ml", "reml") if self.moments is not None else ():
            gaps = self.estimates["moments"] - self.estimates[name]
            column = columns[name] = {f"{row}: moments minus this": gap for row, gap in gaps.items()}
            records = self.fits["moments"].record, self.fits[name].record
            for factor, *pair in zip(self.design.spec.random, *(r.effects for r in records), strict=True):
                raw, shrunk = (effects[:, 0] for effects in pair)
                column[f"{factor.name} effects: RMS difference"] = np.sqrt(np.mean((raw - shrunk) ** 2))
                varied = np.ptp(raw) > 0 and np.ptp(shrunk) > 0
                column[f"{factor.name} effects: correlation"] = (
                    np.corrcoef(raw, shrunk)[0, 1] if varied else np.nan
                )
            with suppress(KeyError):
                column["held-out RMSE: moments minus this"] = (
                    self.holdout.rmse["moments"] - self.holdout.rmse[name]
                )
        return pd.DataFrame(columns)

    def __repr__(self) -> str:
        return f"{self.formula}\n\n{self.estimates}"


def _parameters(record: Record) -> pd.Series:
    names, values = list(record.fixed_names), list(record.beta)
    for factor, covariance in zip(record.spec.random, record.covariances, strict=True):
        term = np.repeat(np.arange(len(factor.terms)), factor.terms)
        for a, b in zip(*np.nonzero(np.triu(term[:, None] == term)), strict=True):
            effects = factor.names[a] if a == b else f"{factor.names[a]}, {factor.names[b]}"
            label = factor.name if len(term) == 1 else f"{factor.name}: {effects}"
            names.append(f"{'var' if a == b else 'cov'}({label})")
            values.append(covariance[a, b])
    return pd.Series([*values, record.scale], [*names, "var(Residual)"])
