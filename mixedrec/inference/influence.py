"""How far the coefficients move when a level, or a row, is left out and the model is fitted again."""

from __future__ import annotations

import warnings
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import pandas as pd

from mixedrec.data import encode
from mixedrec.errors import MixedrecError, MixedrecWarning
from mixedrec.inference.draws import require_local, run_draws
from mixedrec.inference.fit import MixedFit
from mixedrec.inference.redesign import with_rows
from mixedrec.memory import require_memory
from mixedrec.solver import Array, Codes, Membership, changes_by_row, changes_by_set
from mixedrec.text import list_names

# By default all are refitted, up to so many refits and so many rows over all of them. Past that, only the
# few most influential are, so that the time stays a fixed multiple of one fit's.
_MOST_REFITS, _MOST_REFITTED_ROWS, _FEW = 1000, 1_000_000, 10


@dataclass(frozen=True, eq=False)
class _Deletions:
    """Draw i leaves out the rows whose set is ``chosen[i]``."""

    fit: MixedFit
    sets: Codes
    chosen: Codes

    def __call__(self, draws: range) -> Array:
        fit = self.fit
        found = np.full((len(draws), fit.problem.n_fixed), np.nan)
        for row, draw in zip(found, draws, strict=True):
            with suppress(MixedrecError, np.linalg.LinAlgError):
                design = with_rows(fit.design, np.flatnonzero(self.sets != self.chosen[draw]))
                problem = fit.problem_for(design)
                if np.array_equal(problem.scaling.kept, fit.problem.scaling.kept):
                    other = fit.fitted_to(design, problem).estimates
                    row[:] = fit.estimates.beta - other.beta if other.converged else np.nan
        return found


def influence(
    fit: MixedFit, covariance: pd.DataFrame, by: Hashable | None, refit: int | str, n_jobs: int | None
) -> pd.DataFrame:
    """See `Tested.influence`. ``covariance`` is that of the coefficients to show, which end beta."""
    require_local(fit.problem, "influence")
    if not len(covariance):
        raise MixedrecError("influence measures changes in the coefficients, and this model has none.")
    sets, index = _sets(fit, by)
    count, n, p = len(index), fit.problem.n_rows, fit.problem.n_fixed
    n_refits = _number_of_refits(refit, count, n)
    size = 8 * (p + 1) * (4 * n + (0 if by is None else 4 * count * p))
    require_memory(size, f"The influence on {p:,} coefficients", "Use fewer coefficients.")
    if n_refits == count:
        changes: Array = np.empty((count, p))
        chosen = np.arange(count)
    else:
        posterior = fit.posterior
        changes = (
            changes_by_row(posterior) if by is None else changes_by_set(posterior, fit.design.rows.z, sets)
        )
        chosen = np.argsort(-_cooks_distance(changes, covariance), kind="stable")[:n_refits]
    if n_refits:
        changes[chosen] = run_draws(_Deletions(fit, sets, chosen), fit, n_refits, n_jobs, "Influence")
    table = pd.DataFrame(changes[:, -len(covariance) :], index, covariance.index).add_prefix("dfbeta_")
    table.insert(0, "cooks_d", _cooks_distance(changes, covariance))
    if by is not None:
        table.insert(0, "n", np.bincount(sets))
    if len(unknown := index[table["cooks_d"].isna()]):
        warnings.warn(
            f"The influence of {list_names(unknown, 5)} is NaN: without one of these, a coefficient is "
            "undetermined or the model cannot be fitted.",
            MixedrecWarning,
            stacklevel=3,
        )
    return table.assign(refitted=np.isin(np.arange(count), chosen))


def _cooks_distance(changes: Array, covariance: pd.DataFrame) -> Array:
    se = np.sqrt(np.diag(covariance))
    scaled = changes[:, -len(se) :] / se
    return np.vecdot(scaled @ np.linalg.inv(covariance.to_numpy() / se / se[:, None]), scaled) / len(se)


def _sets(fit: MixedFit, by: Hashable | None) -> tuple[Codes, pd.Index]:
    design = fit.design
    if by is None:
        return np.arange(len(design.rows)), design.index
    factors = {
        spec.name: (z.codes, spec.levels)
        for spec, z in zip(design.spec.random, design.rows.z, strict=True)
        if isinstance(z, Membership)
    }
    columns = [name for name in design.table.columns if design.table[name].ndim == 1]
    if not isinstance(by, Hashable) or by not in [*factors, *columns]:
        raise MixedrecError(
            f"influence takes one of {list_names(dict.fromkeys([*factors, *columns]))}, or nothing for "
            f"single rows, not {by!r}."
        )
    if isinstance(by, str) and by in factors:
        return factors[by]
    if design.table[by].isna().any():
        raise MixedrecError(f"{by} has missing values, so its levels do not divide the rows. Fill them in.")
    codes, levels = encode(design.table[by])
    return codes, levels.rename(by)


def _number_of_refits(refit: int | str, count: int, n_rows: int) -> int:
    if isinstance(refit, Integral) and not isinstance(refit, bool) and int(refit) >= 0:
        return min(int(refit), count)
    if refit not in ("auto", "all"):
        raise MixedrecError(f'refit must be "auto", "all" or a whole number from 0, not {refit!r}.')
    affordable = count <= _MOST_REFITS and count * n_rows <= _MOST_REFITTED_ROWS
    return count if refit == "all" or affordable else min(_FEW, count)
