"""Which factor of a model is rated, and which does the rating."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mixedrec import estimators
from mixedrec.data import encode
from mixedrec.data.roles import find_roles, judges_among, rater_among, raters_among, target_among
from mixedrec.errors import MixedrecError
from mixedrec.estimators.fitted import Fitted, Record
from mixedrec.estimators.traits import value_per_level
from mixedrec.formula import Design, ratings_formula
from mixedrec.ratings.factors import codes_of
from mixedrec.solver import Codes
from mixedrec.text import list_names


def fit_of_table(table: pd.DataFrame, target: str | None, rater: str | None) -> tuple[Fitted, str, str]:
    """Fit an intercept for each target and each rater. Return that fit, and the two columns."""
    rater, target, rating = find_roles(table.columns, rater, target)
    family, answers = "gaussian", table[rating].dropna().unique()
    if all(isinstance(answer, str) for answer in answers):
        family = "binomial" if len(answers) == 2 else "ordinal"
    return estimators.glmm(ratings_formula(rating, rater, target), table, family).fit(), target, rater


def target_and_rater(
    design: Design, record: Record, target: str | None, rater: str | None
) -> tuple[str, str | None]:
    """Return the target, a random factor, and the raters: a random factor, a fixed column, or None.

    Raises
    ------
    MixedrecError
        Where neither the arguments nor the names settle the roles.
    """
    factors, fixed = record.spec.random, _fixed_columns(design)
    if rater is not None and (rater not in fixed or rater in (factor.name for factor in factors)):
        rater = factors[record.factor_index(rater)].name
    if target is None:
        others = [factor.name for factor in factors if factor.name != rater]
        # Among several factors, an interaction such as essay:judge speaks through its columns.
        columns = (column for name in others for column in name.split(":") if column != rater)
        names = list(dict.fromkeys(columns)) if len(others) > 1 else others
        target = names[0] if rater is not None and len(names) == 1 else target_among(names)
        if target is None or target not in others:
            raise MixedrecError(
                f"The names {list_names(factor.name for factor in factors)} do not say what is rated. Name "
                "that random factor with target= (--item on the command line)."
            )
    target = factors[record.factor_index(target)].name
    if target == rater:
        raise MixedrecError("target and rater must be two different factors of the model.")
    return target, _find_rater(design, record, target, fixed) if rater is None else rater


def rater_codes(design: Design, rater: str) -> Codes:
    """Return the rater of each row."""
    names = [factor.name for factor in design.spec.random]
    if rater in names:
        return codes_of(design.rows, names.index(rater))
    codes, levels = encode(design.table[rater])
    if len(levels) > 2 and not _fixed_columns(design)[rater]:
        raise MixedrecError(
            f"The raters, {rater}, are fitted as a number with one slope. Write C({rater}) or (1 | {rater})."
        )
    return codes


def rater_ids(design: Design, rater: str) -> pd.Index:
    """Return the IDs that `rater_codes` numbers."""
    random = {factor.name: factor.levels for factor in design.spec.random}
    return random[rater] if rater in random else encode(design.table[rater])[1].rename(rater)


def _fixed_columns(design: Design) -> dict[str, bool]:
    """Return the columns that have a fixed term of their own, and whether each is a factor."""
    fixed = design.spec.fixed
    alone = (fixed.variables[term.variables[0]] for term in fixed.terms if len(term.variables) == 1)
    return {
        column: variable.levels is not None
        for variable in alone
        if len(variable.expression.columns) == 1 and isinstance(column := variable.expression.columns[0], str)
    }


def _find_rater(design: Design, record: Record, target: str, fixed: dict[str, bool]) -> str | None:
    factors, rows, own = record.spec.random, design.rows, record.factor_index(target)
    targets, n_targets = codes_of(rows, own), len(record.counts[own])

    def varies(codes: Codes) -> bool:
        return value_per_level(targets, n_targets, codes) is None

    others = sorted((f for f in factors if f.name != target), key=lambda factor: len(factor.keys))
    single = [factor.name for factor in others if len(factor.keys) == 1]
    named = [name for name in raters_among([*single, *fixed]) if name in single or fixed[name]]
    named = named or judges_among(fixed) or [f.name for f in others if judges_among(f.name.split(":"))][:1]
    # A school, which holds the pupils who are rated, is not their rater.
    crossed = [name for name in single if varies(rater_codes(design, name))]
    if choices := list(dict.fromkeys(named)) or crossed:
        return _only(choices, target)
    # In batch/cask, a batch is measured by its casks: rows that share a cask are not independent.
    if inner := [f for f in others if varies(rater_codes(design, f.name))]:
        return min(inner, key=lambda factor: len(factor.levels)).name
    # A fixed factor with one row on each of a target's levels, such as nurse or session, stands for raters.
    for name in (name for name, is_factor in fixed.items() if is_factor):
        codes = rater_codes(design, name)
        if len(pd.unique(targets.astype(np.int64) * (int(codes.max()) + 1) + codes)) == len(rows):
            return name
    return None


def _only(choices: Sequence[str], target: str) -> str:
    if (rater := rater_among(choices)) is None:
        raise MixedrecError(
            f"The names {list_names(choices)} do not say who rates {target}. Name the raters with rater= "
            "(--user on the command line)."
        )
    return rater
