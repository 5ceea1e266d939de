"""Refusing random terms whose variances the data cannot determine."""

from __future__ import annotations

from itertools import combinations

import numpy as np

from mixedrec.errors import MixedrecError
from mixedrec.solver.problem.problem import Problem
from mixedrec.solver.rows import Array, Codes, Rows, entries

_EXACTLY = 1 - 1e-9


def check_identified(problem: Problem, one_row_is_noise: bool = True) -> None:
    """Raise a `MixedrecError` if the data cannot tell the variances apart.

    Counts show by their spread what one row's effect is, and what its noise. Other responses do not.
    """
    problem = problem.origin or problem  # under whose weights the fixed columns are orthonormal
    for index in problem.grouped:
        factor, counts = problem.factors[index], problem.sums.counts[index]
        name, zz = factor.name, problem.sums.zz[index]
        if repeated := [column for column in factor.columns if factor.columns.count(column) > 1]:
            raise MixedrecError(
                f"{name} has the random effect {repeated[0]} in two terms, whose variances cannot be told "
                f"apart. Keep it in one; (0 + x | {name}) is a slope without an intercept."
            )
        # What the fixed columns explain of each effect's Z, as a share.
        explained = np.square(problem.sums.zt[index][:, :, :-1]).sum(axis=(0, 2))
        explained /= zz.diagonal(axis1=1, axis2=2).sum(axis=0) * problem.sums.tt[0, 0]
        if factor.n_levels == 1 and explained.max() > _EXACTLY:
            raise MixedrecError(
                f"{name} has only one level, so its variance cannot be estimated. Remove its random term."
            )
        if explained.max() > _EXACTLY:
            raise MixedrecError(
                f"{name} is in both the fixed and the random part: the fixed effects absorb its random "
                "effects, so their variance cannot be estimated. Keep it in one of the two."
            )
        if (
            one_row_is_noise
            and counts.max() <= factor.width
            and _mimics_residual(zz, problem.parameters.bases[index], problem.n_rows)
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


def undetermined_factors(problem: Problem) -> list[str]:
    """Name the factors for which different covariance matrices give the same likelihood."""
    names = []
    for index in problem.grouped:
        if problem.factors[index].width > 1:
            values = np.linalg.eigvalsh(_overlaps(problem.sums.zz[index], problem.parameters.bases[index]))
            if values[0] < 1e-12 * values[-1]:
                names.append(problem.factors[index].name)
    return names


def agreeing_factor(problem: Problem) -> int | None:
    """Return a factor within whose levels the response never varies, as when all raters agree.

    The residual variance is then zero, but that factor's variance, and so the reliability, has an estimate.
    Without any other term there is nobody to agree: the response is more likely a trait of the levels.
    """
    if len(problem.factors) == 1 and problem.n_fixed <= 1:
        return None
    sums, to_y = problem.sums, problem.scaling.triangle[:, -1]
    for index in problem.grouped:
        if problem.factors[index].width == 1:
            totals, weight = sums.zt[index][:, 0] @ to_y, np.maximum(sums.zz[index][:, 0, 0], 1e-300)
            means = totals / weight
            # Sums of squares only screen, since they lose the digits that a small residual would be in.
            if totals @ means > _EXACTLY * (to_y @ sums.tt @ to_y) and not problem.rows.sum(
                _varies, index, means
            ):
                return index
    return None


def _varies(rows: Rows, factor: int, means: Array) -> bool:
    _, codes, slopes = entries(rows.z[factor])
    return slopes is not None or bool(
        (abs(rows.y_less_offset - means[codes]) > 1e-12 * abs(means).max()).any()
    )


def _overlaps(zz: Array, basis: Array) -> Array:
    """Return the Frobenius products of the matrices Z E_i Z'."""
    k = zz.shape[1]
    cells, basis = zz.reshape(-1, k * k), basis.reshape(-1, k * k)
    return basis @ (cells.T @ cells).reshape(k, k, k, k).swapaxes(1, 2).reshape(k * k, -1) @ basis.T


def _mimics_residual(zz: Array, basis: Array, n_rows: int) -> bool:
    """Whether the identity is a combination of the matrices Z E_i Z'."""
    traces = np.tensordot(basis, zz.sum(axis=0))
    return traces @ np.linalg.pinv(_overlaps(zz, basis), 1e-12, hermitian=True) @ traces > n_rows * _EXACTLY


def _same_grouping(problem: Problem, a: int, b: int) -> bool:
    first, second = problem.factors[a], problem.factors[b]
    if (first.n_levels, first.width) != (second.n_levels, second.width):
        return False
    counts = problem.sums.counts
    if not np.array_equal(np.sort(counts[a]), np.sort(counts[b])):
        return False
    return enclosing_levels(problem, a, b) is not None


def enclosing_levels(problem: Problem, a: int, b: int) -> Codes | None:
    """Return the level of factor b in which each level of a lies, if a is nested in b with the same Z."""
    counts = problem.sums.counts[a]
    # If each level of a has one partner in b, that is the mean of its rows' codes.
    partner = problem.rows.sum(_sum_codes, a, b, len(counts)) // np.maximum(counts, 1)
    return None if problem.rows.sum(_differs, a, b, partner) else partner


def _sum_codes(rows: Rows, a: int, b: int, n_levels: int) -> Codes:
    total = np.zeros(n_levels, dtype=np.int64)
    np.add.at(total, entries(rows.z[a])[1], entries(rows.z[b])[1].astype(np.int64))
    return total


def _differs(rows: Rows, a: int, b: int, partner: Codes) -> bool:
    (_, first, first_values), (_, second, second_values) = entries(rows.z[a]), entries(rows.z[b])
    same_values = np.array_equal(first_values, second_values)  # type: ignore[arg-type]  # None equals None
    return not (same_values and np.array_equal(partner[first], second))
