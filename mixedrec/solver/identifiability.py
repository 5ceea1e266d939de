"""Refusing random terms whose variances the data cannot determine."""

from __future__ import annotations

from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from mixedrec.errors import MixedrecError
from mixedrec.solver.blocks import flat
from mixedrec.solver.rows import Array, Codes, Rows, entries
from mixedrec.solver.shards import LocalRows

if TYPE_CHECKING:
    from mixedrec.solver.problem import Problem

_EXACTLY = 1 - 1e-9


def check_identified(problem: Problem) -> None:
    for index in problem.grouped:
        factor, counts = problem.factors[index], problem.sums.counts[index]
        name, zz = factor.name, problem.sums.zz[index]
        # What the fixed columns explain of each effect's Z, as a share.
        explained = np.square(problem.sums.zt[index][:, :, :-1]).sum(axis=(0, 2)) / problem.n_rows
        if factor.n_levels == 1 and explained.max() > _EXACTLY:
            raise MixedrecError(
                f"{name} has only one level, so its variance cannot be estimated. Remove its random term."
            )
        if explained.min() > _EXACTLY:
            raise MixedrecError(
                f"{name} is in both the fixed and the random part: the fixed effects absorb its random "
                "effects, so their variance cannot be estimated. Keep it in one of the two."
            )
        if counts.max() <= factor.width and _mimics_residual(
            zz, problem.parameters.bases[index], problem.n_rows
        ):
            cause = (
                "one observation per level" if counts.max() == 1 else "no more rows per level than effects"
            )
            raise MixedrecError(
                f"{name} has {cause}, so its variance cannot be told from the residual variance. "
                "Remove or simplify its random term."
            )
    for a, b in combinations(problem.grouped, 2):
        if _same_grouping(problem, a, b):
            raise MixedrecError(
                f"{problem.factors[a].name} and {problem.factors[b].name} split the rows into the same "
                "groups, so their variances cannot be told apart. Remove one of the two."
            )


def _mimics_residual(zz: Array, basis: Array, n_rows: int) -> bool:
    """Whether the identity is a combination of the matrices Z E_i Z', by projection in Frobenius norm."""
    k = zz.shape[1]
    fourth = (flat(zz).reshape(-1, k * k).T @ zz.reshape(-1, k * k)).reshape(k, k, k, k)
    gram = np.einsum("iab,jcd,bcda->ij", basis, basis, fourth)
    traces = np.einsum("iab,ab->i", basis, zz.sum(axis=0))
    return traces @ np.linalg.pinv(gram, hermitian=True) @ traces > n_rows * _EXACTLY


def _same_grouping(problem: Problem, a: int, b: int) -> bool:
    first, second = problem.factors[a], problem.factors[b]
    if (first.n_levels, first.width) != (second.n_levels, second.width):
        return False
    if not isinstance(problem.rows, LocalRows):
        return False
    return _matched(problem.rows.rows, a, b, problem.sums.counts[a])


def _matched(rows: Rows, a: int, b: int, counts: Codes) -> bool:
    (_, first, first_values), (_, second, second_values) = entries(rows.z[a]), entries(rows.z[b])
    partner = np.zeros(len(counts), dtype=second.dtype)
    partner[first] = second
    same_values = np.array_equal(*(1.0 if v is None else v for v in (first_values, second_values)))
    return same_values and np.array_equal(partner[first], second)
