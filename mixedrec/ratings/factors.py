"""Which factors are the users and the items, and other small questions about a design."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mixedrec.data import lookup, role_of
from mixedrec.data.roles import rater_among, target_among
from mixedrec.errors import MixedrecError
from mixedrec.estimators.fitted import Fitted
from mixedrec.formula import RandomSpec, Spec
from mixedrec.solver import Codes, Rows, count_pairs, entries
from mixedrec.text import list_names


def pick_roles(names: Sequence[Any], user: Any = None, item: Any = None) -> tuple[Any, Any]:
    """Choose the user and the item among `names`: by their usual names, and otherwise in order."""
    if user is None and item is None and len(names) > 1 and (item := target_among(names)):
        user = rater_among([name for name in names if name != item])
    chosen = {"user": user, "item": item}
    for by_name in (True, False):
        for role in [role for role, name in chosen.items() if name is None]:
            free = (name for name in names if name not in chosen.values())
            chosen[role] = next((name for name in free if not by_name or role_of(name) == role), None)
    return chosen["user"], chosen["item"]


def user_and_item(spec: Spec) -> tuple[str | None, str | None]:
    """Return the names of the user and item factors; either is None where the model has too few.

    Usual names such as ``rater`` and ``movieId`` are recognised. Otherwise the first factor is the user.
    """
    grouped = sorted((factor for factor in spec.random if factor.has_ids), key=lambda f: len(f.keys))
    return pick_roles([factor.name for factor in grouped])


def main_factors(spec: Spec) -> list[int]:
    """Return the positions of the user and item factors that exist, in that order."""
    names = [factor.name for factor in spec.random]
    return [names.index(name) for name in user_and_item(spec) if name is not None]


def is_intercept(factor: RandomSpec) -> bool:
    return factor.names == ("Intercept",) and factor.has_ids


def codes_of(rows: Rows, factor: int) -> Codes:
    return entries(rows.z[factor])[1]


def codes_of_ids(levels: pd.Index, ids: Sequence[Hashable] | pd.Index, option: str) -> Codes:
    """Return the positions of the IDs that an option names, all of which must be levels."""
    given = [ids] if isinstance(ids, str) else list(ids)
    codes = (
        levels.get_indexer(given) if isinstance(levels, pd.MultiIndex) else lookup(levels, pd.Series(given))
    )
    if unknown := [name for name, code in zip(given, codes, strict=True) if code < 0]:
        some = list_names(levels[:3].tolist())
        raise MixedrecError(f"{option} takes IDs such as {some}, and there is no {list_names(unknown, 5)}.")
    return codes


def rows_of(codes: Codes, n_levels: int, levels: Codes) -> Codes:
    """Return the positions of the rows in some levels. Code -1 is in none."""
    wanted = np.zeros(n_levels + 1, dtype=bool)
    wanted[levels] = True
    return np.flatnonzero(wanted[codes])


def pair_counts(fit: Fitted, first: int, second: int) -> sparse.sparray:
    """Return the number of rows on each pair of levels of two factors."""
    rows, problem = fit.design.rows, fit.problem
    plain = rows.weights is None and len(rows.z) == 2 and all(map(is_intercept, fit.spec.random))
    if plain and fit.spec.noise is None and problem.coupling is not None:
        counts = problem.coupling.gather()[0]
        return counts if first == problem.eliminated else counts.T
    shape = problem.factors[first].n_levels, problem.factors[second].n_levels
    return count_pairs(codes_of(rows, first), codes_of(rows, second), shape)


def require_count(value: Any, name: str, least: int = 1) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise MixedrecError(f"{name} must be a whole number, at least {least}, not {value!r}.")
    return int(value)
