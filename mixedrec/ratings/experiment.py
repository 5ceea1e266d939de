"""What a write-up of an experiment shows unasked: which means, slopes and figures, and unequal spread."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from mixedrec.errors import MixedrecError
from mixedrec.estimators.tested import Tested
from mixedrec.formula import reference_grid
from mixedrec.inference.estimated import MarginalMeans
from mixedrec.inference.logged import Logarithm
from mixedrec.inference.nesting import term_columns
from mixedrec.inference.trends import covariates

_MOST_LEVELS, _MOST_SERIES = 12, 7
_MOST_TABLES, _MOST_FIGURES = 6, 4
# Spread counts as unequal where the SDs differ by this factor, at this p after Bonferroni's correction.
_SD_RATIO, _SPREAD_LEVEL = 1.3, 0.05
_FEWEST_ROWS = 5


class Estimated(NamedTuple):
    """Means by `columns`, or slopes in `covariate`. `p` is the term's, and `partners` interact with it."""

    columns: list[Hashable]
    table: pd.DataFrame
    pairs: pd.DataFrame | None
    p: float
    partners: list[str]
    covariate: Hashable | None = None
    curved: bool = False


@dataclass(frozen=True)
class Effects:
    """`figures` holds an x and a ``by`` for each. `logged` is the column whose log is the response."""

    tables: list[Estimated]
    figures: list[tuple[Hashable, Hashable | None]]
    logged: str | None


def main_effects(fit: Tested, tests: pd.DataFrame | None) -> Effects:
    """Return the means of each factor, and the means or slopes of each interaction of two columns."""
    design, log = fit.design, Logarithm.of(fit.spec)
    try:
        factors, numeric = _columns(fit)
    except MixedrecError:  # The reference grid is too large.
        return Effects([], [], None)
    terms = {term.name: term_columns(design, term.variables) for term in fit.spec.fixed.terms}
    used = {name for own in terms.values() for name in own}
    twos = list({frozenset(two): two for own in terms.values() for two in combinations(own, 2)}.values())
    scale = "response" if log or fit.family.name != "gaussian" else "link"

    def p_of(*columns: Hashable) -> float:
        rows = {} if tests is None else tests["p"].dropna()
        own = (p for name, p in rows.items() if set(terms.get(name.split(" + ")[0], ())) == set(columns))
        return min(own, default=1.0)

    def estimated(means: MarginalMeans, p: float, *slope: Any) -> Estimated:
        columns, own = list(means.table.index.names), {*means.table.index.names, *slope[:1]}
        partners = {str(name) for term in terms.values() if own < set(term) for name in set(term) - own}
        return Estimated(columns, means.table, means.pairs(), p, sorted(partners), *slope)

    tables, figures = [], []
    for name in sorted((name for name in factors if name in used), key=p_of)[:_MOST_TABLES]:
        with suppress(MixedrecError):
            tables.append(estimated(fit.marginal_means(name, scale=scale), p_of(name)))
    sizes = factors | dict.fromkeys(numeric, np.inf)
    for two in sorted((two for two in twos if set(two) <= set(sizes)), key=lambda two: p_of(*two))[
        :_MOST_TABLES
    ]:
        by, x = sorted(two, key=lambda name: sizes[name])
        with suppress(MixedrecError):
            if x in factors:
                tables.append(estimated(fit.marginal_means(by, x, scale=scale), p_of(*two)))
            elif by in factors:
                curved = any(
                    v.expression.code and x in v.expression.columns for v in fit.spec.fixed.variables.values()
                )
                tables.append(estimated(fit.marginal_trends(x, by), p_of(*two), x, curved))
            if factors.get(by, 3) <= _MOST_SERIES and (x not in factors or tables[-1].columns == [by, x]):
                figures.append((x, by))
    drawn = {name for figure in figures for name in figure}
    alone = [each.columns[0] for each in tables if len(each.columns) == 1 and each.covariate is None]
    rest = sorted((name for name in alone + numeric if name not in drawn), key=p_of)
    shown = [*figures, *((name, None) for name in rest)]
    return Effects(tables, shown[:_MOST_FIGURES], log.column if log else None)


def _columns(fit: Tested) -> tuple[dict[Hashable, float], list[Hashable]]:
    """Return the number of levels of each small factor, and the covariates with more than two values."""
    values = reference_grid(fit.design).values
    factors: dict[Hashable, float] = {
        n: len(own) for n, own in values.items() if 1 < len(own) <= _MOST_LEVELS
    }
    return factors, [name for name in covariates(fit.design) if name not in factors]


class UnequalSpread(NamedTuple):
    """The residuals' SD for some groups of a column, which ``noise=`` would take as `term`."""

    term: str
    sds: pd.Series
    p: float


def unequal_spread(fit: Tested) -> UnequalSpread | None:
    """Return the fixed column along which the residuals' spread differs most clearly, if it does.

    Covariates are cut into thirds. The test is Brown and Forsythe's, which heavy tails do not mislead.
    """
    design, (factors, numeric) = fit.design, _columns(fit)
    residuals = pd.Series(design.rows.y - np.asarray(fit.predict(random=True)))
    if design.rows.weights is not None:
        residuals *= np.sqrt(design.rows.weights)
    found = []
    for name in [*factors, *numeric]:
        groups = pd.Series(design.table[name].to_numpy())
        term = str(name) if str(name).isidentifier() else f"`{name}`"
        label = "the {0} third of {1}" if name in numeric else "{1} {0}"
        if name in numeric:
            thirds = (3 * groups.rank() // (len(groups) + 1)).astype(int)
            groups = thirds.map({0: "lowest", 1: "middle", 2: "highest"})
        elif pd.api.types.is_numeric_dtype(groups):
            term = f"C({term})"
        parts = {level: own for level, own in residuals.groupby(groups) if len(own) >= _FEWEST_ROWS}
        sds = pd.Series({label.format(level, name): own.std() for level, own in parts.items()})
        if len(sds) > 1 and sds.max() > _SD_RATIO * sds.min():
            found.append(UnequalSpread(term, sds, stats.levene(*parts.values()).pvalue))
    clear = [each for each in found if each.p * (len(factors) + len(numeric)) < _SPREAD_LEVEL]
    return min(clear, key=lambda each: each.p, default=None)
