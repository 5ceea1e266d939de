"""Power by simulation: how often a planned study would find an effect, if the pilot's model were true."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from mixedrec.errors import MixedrecError, MixedrecWarning
from mixedrec.estimators.tested import Tested
from mixedrec.inference.contrasts import Tester, normal_tester, require_level, tester_for
from mixedrec.inference.draws import entropy_of, require_count, require_local, run_draws
from mixedrec.inference.fit import MixedFit
from mixedrec.inference.noise import NoisyFit
from mixedrec.inference.redesign import with_levels
from mixedrec.inference.refits import Simulator
from mixedrec.inference.type3 import type3_hypotheses
from mixedrec.memory import require_memory
from mixedrec.solver import Array, Probing, choose_solver
from mixedrec.text import list_names

_TESTS = {"satterthwaite": "Satterthwaite", "kenward-roger": "Kenward-Roger", "normal": "Wald"}
_MANY_FAILED = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class Power:
    """The power of one test at each planned size. ``mr.plots.power`` draws it.

    Attributes
    ----------
    table : DataFrame
        A row per size: ``rows`` of data; ``power`` = ``significant`` / ``runs``, with its 95% Monte Carlo
        interval ``lower`` and ``upper``; the ``failed`` refits, which are not among the runs; and the
        ``singular`` ones, which are.
    p_values : DataFrame
        A column per size and a row per simulation, NaN where the refit failed.
    coefficients : Series
        The fixed effects that were taken as true.
    term, alpha, ddf
        The test.
    notes : tuple of str
    """

    table: pd.DataFrame
    p_values: pd.DataFrame
    coefficients: pd.Series
    term: str
    alpha: float
    ddf: str
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        title = f"Power of the {_TESTS[self.ddf]} test of {self.term} at alpha = {self.alpha:g}"
        return "\n".join([title, self.table.to_string(float_format="{:.3f}".format), *self.notes])


def power(
    fit: Tested,
    term: str,
    levels: Mapping[str, Any] | None = None,
    effects: Mapping[str, float] | None = None,
    *,
    runs: int = 1000,
    alpha: float = 0.05,
    ddf: str | None = None,
    seed: Any = 0,
    n_jobs: int | None = None,
) -> Power:
    """Simulate planned studies from a pilot fit, refit each, and count how often a test is significant.

    Parameters
    ----------
    fit
        From `mixedlm` or `glmm`. Its variances are taken as true.
    term : str
        A fixed term, tested as by ``fit.anova()``, or one coefficient, tested as by ``fit.coef_table()``.
    levels : dict, optional
        The total number of levels, or several, for random factors: ``{"subject": [20, 40]}``. Every
        combination is simulated. Each level has the rows of one of the pilot's. By default, the pilot's size.
    effects : dict, optional
        True values for coefficients, on the link scale. The others keep the pilot's estimates.
    runs : int
        Simulations at each size.
    alpha, ddf
        The test's level, and its degrees of freedom; by default those of the fit.
    seed, n_jobs
        As for ``fit.bootstrap``.

    Examples
    --------
    >>> import mixedrec as mr
    >>> data = mr.simulate(users=20, items=10, ratings=120).assign(x=[0, 1] * 60)
    >>> pilot = mr.mixedlm("rating ~ x + (1 | user)", data).fit()
    >>> mr.power(pilot, "x", {"user": [10, 40]}, {"x": 0.3}, runs=20).table["runs"].tolist()
    [20, 20]
    """
    results = getattr(fit, "_results", fit)
    if not isinstance(results, Tested):
        raise MixedrecError(
            f"power needs a fit with its rows, from mr.mixedlm(...).fit() or mr.glmm(...).fit(), not "
            f"{type(results).__name__}."
        )
    pilot, method, record = results.free_fit("power"), results.ddf_method(ddf), results.record
    require_local(pilot.problem, "power")
    require_count(runs, "runs")
    require_level(alpha)
    results.tester(method)  # Refuse here a method that does not apply, or else every run would fail.
    names = record.fixed_names[record.shown]
    beta, given = _true_coefficients(pd.Series(record.beta, record.fixed_names), names, effects)
    terms = type3_hypotheses(pilot)
    term = _find(term, [*(name for name in terms if len(terms[name])), *names], "term or coefficient")
    sizes, entropy = _sizes(pilot, levels), entropy_of(seed)
    require_memory(64 * runs * len(sizes), f"Keeping {runs:,} runs", "Ask for fewer.")
    plans = [_planned(pilot, dict(zip(sizes.names, size, strict=True)), beta.to_numpy()) for size in sizes]
    found, own = [], np.eye(len(beta))[beta.index == term]
    for plan in plans:
        hypothesis = type3_hypotheses(plan)[term] if term in terms else own
        trials = _Trials(plan, plan.simulator(entropy), hypothesis, method)
        found.append(run_draws(trials, plan, runs, n_jobs, "Power"))
    index = sizes if sizes.nlevels > 1 else sizes.get_level_values(0)
    p, singular = (pd.DataFrame(part, columns=index) for part in np.transpose(found))
    table = _table(p, singular, alpha)
    table.insert(0, "rows", [len(plan.design.rows) for plan in plans])
    tested = beta[beta.index.isin(names) & (abs(terms.get(term, own)).sum(axis=0) > 0)]
    notes = _assumptions(tested, given, pilot)
    if (table["failed"] > _MANY_FAILED * runs).any():
        notes.append(
            f"Up to {table['failed'].max():,} of {runs:,} refits failed. The power is that of the studies "
            "that could be fitted, which may differ from the rest."
        )
        warnings.warn(notes[-1], MixedrecWarning, stacklevel=2)
    return Power(table, p, beta[names], term, alpha, method, tuple(notes))


@dataclass(frozen=True, eq=False)
class _Trials:
    """A draw is the p of one simulated study, and whether its fit is singular; NaN if it failed."""

    plan: MixedFit
    simulator: Simulator
    hypothesis: Array
    method: str

    def __call__(self, draws: range) -> Array:
        found = np.full((len(draws), 2), np.nan)
        for row, draw in zip(found, draws, strict=True):
            with suppress(MixedrecError, np.linalg.LinAlgError):
                problem = self.simulator.problem.with_response(self.simulator.response(draw))
                fit = self.plan.fitted_to(self.plan.design, problem, nearby=True)
                if fit.estimates.converged:
                    row[:] = self._tester(fit).f_test(self.hypothesis).p, any(fit.estimates.singular)
        return found

    def _tester(self, fit: MixedFit) -> Tester:
        if isinstance(fit, NoisyFit):
            return fit.tester(self.method)
        if self.method == "normal":
            return normal_tester(fit.estimates.beta, fit.estimates.cov_beta)
        return tester_for(fit, self.method)


def _find(name: Any, known: list[str], what: str) -> str:
    """Match a name regardless of spaces, and of the order within an interaction."""
    if name in known:
        return name

    def parts(text: Any) -> list[str]:
        return sorted(str(text).replace(" ", "").split(":"))

    for other in known:
        if parts(other) == parts(name):
            return other
    raise MixedrecError(f"The model has no {what} {name!r}. It has {list_names(dict.fromkeys(known))}.")


def _true_coefficients(beta: pd.Series, names: pd.Index, effects: Any) -> tuple[pd.Series, list[str]]:
    if not isinstance(effects := {} if effects is None else effects, Mapping | pd.Series):
        raise MixedrecError(f"effects must be a dict from coefficients to values, not {effects!r}.")
    beta, given = beta.copy(), []
    for name, value in effects.items():
        if not (isinstance(value, Real) and np.isfinite(float(value))):
            raise MixedrecError(f"The effect of {name} must be one finite number, not {value!r}.")
        given.append(_find(name, list(names), "coefficient"))
        beta[given[-1]] = float(value)
    return beta, given


def _sizes(pilot: MixedFit, levels: Any) -> pd.MultiIndex:
    factors = {factor.name: factor for factor in pilot.design.spec.random}
    if levels is not None and not isinstance(levels, Mapping):
        raise MixedrecError(f"levels must be a dict such as {{{next(iter(factors))!r}: [20, 40]}}.")
    if not levels:
        return pd.MultiIndex.from_tuples([[len(f.levels) for f in factors.values()]], names=list(factors))
    for factor in factors.values():
        if factor.is_sparse:
            raise MixedrecError(
                f"A row can belong to several levels of {factor.name}, so the design cannot be extended. "
                "Fit the model to data of the planned size, and leave out levels=."
            )
    counts = {_find(name, list(factors), "random factor"): np.ravel(n).tolist() for name, n in levels.items()}
    for name, own in counts.items():
        for count in own or [own]:
            require_count(count, f"The number of levels of {name}", least=2)
    return pd.MultiIndex.from_tuples(product(*map(dict.fromkeys, counts.values())), names=list(counts))


def _planned(pilot: MixedFit, counts: dict[str, int], beta: Array) -> MixedFit:
    """Return the planned design, with the true parameters in the place of estimates."""
    design, old = pilot.design, pilot.estimates
    sizes = [len(factor.levels) for factor in design.spec.random]
    wanted = [counts.get(f.name) for f in design.spec.random]
    label = " and ".join(f"{count:,} levels of {name}" for name, count in counts.items())
    # Outer factors go first, since their copies multiply the levels that nest in them.
    for index in np.argsort(sizes, kind="stable").tolist():
        count, now = wanted[index], len(design.spec.random[index].levels)
        if count is not None and count != now:
            cells = len(design.rows) * count * (design.rows.x.shape[1] + pilot.problem.parameters.width + 8)
            require_memory(48 * cells // now, f"A study with {label}", "Plan a smaller one.")
            design = with_levels(design, index, count)
    try:
        problem = pilot.problem_for(design)
        determined = np.array_equal(problem.scaling.kept, pilot.problem.scaling.kept)
    except MixedrecError as error:
        raise MixedrecError(f"A study with {label} cannot be fitted. {error}") from None
    if not determined:
        raise MixedrecError(f"A study with {label} cannot determine every coefficient. Plan a larger one.")
    solver = choose_solver(problem, "auto")
    relative = problem.to_relative([covariance / old.scale for covariance in old.covariances])
    probing = Probing(()) if solver == "iterative" else None
    truth = replace(old, beta=beta, relative=relative, solver=solver, probing=probing, point=None)
    return replace(pilot, design=design, problem=problem, estimates=truth)


def _table(p: pd.DataFrame, singular: pd.DataFrame, alpha: float) -> pd.DataFrame:
    """The interval is Clopper and Pearson's."""
    hits, runs = (p < alpha).sum(), p.count()
    lower = np.where(hits > 0, special.betaincinv(hits, runs - hits + 1, 0.025), 0)
    upper = np.where(hits < runs, special.betaincinv(hits + 1, runs - hits, 0.975), 1)
    table = pd.DataFrame({"power": hits / runs, "lower": lower, "upper": upper}).where(runs > 0, axis=0)
    counts = {"significant": hits, "runs": runs, "failed": len(p) - runs}
    return table.assign(**counts, singular=singular.where(p.notna()).sum().astype(int))


def _assumptions(tested: pd.Series, given: list[str], pilot: MixedFit) -> list[str]:
    values = [f"{name} = {value:.4g}" + "*" * (name not in given) for name, value in tested.items()]
    notes = [
        f"Taken as true: {', '.join(values)}, and the pilot's variances.",
        "lower and upper bound the error of simulation (95%), and not that of the pilot's estimates.",
    ]
    if not set(tested.index) <= set(given):
        notes.insert(1, "* The pilot's estimate. effects= sets another, such as the smallest of interest.")
    if any(pilot.estimates.singular):
        notes.append("The pilot's fit is singular. If a variance is larger in truth, the power may be lower.")
    return notes
