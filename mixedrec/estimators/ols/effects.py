"""Centred effects of one factor, with exact standard errors."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import sparse

from mixedrec.estimators.dummies.numbering import Numbering
from mixedrec.estimators.dummies.predictor import NOT_ESTIMABLE, null_probes
from mixedrec.estimators.ols.robust import Errors
from mixedrec.solver import Array, Codes, LeastSquares, Rows

_MEANS_AT_ONCE = 64


def effects_table(
    numbering: Numbering, solution: LeastSquares, errors: Errors, rows: Rows, block: int, scale: float | None
) -> pd.DataFrame:
    """Return each level's effect less the mean of the levels it can be compared with.

    Standard errors are NaN without ``scale``, and for a level that can be compared with no other.
    """
    codes, size = rows.z[block].codes, len(numbering.places[block])
    counts = np.bincount(codes, minlength=size)
    seen = np.flatnonzero(counts)
    columns = numbering.places[block][seen, 0]
    weight = (counts if rows.weights is None else np.bincount(codes, rows.weights, size))[seen]
    classes = _comparable(numbering, solution, columns)
    shares = weight / np.bincount(classes, weight)[classes]
    means = sparse.csr_array((shares, (classes, columns)), (classes.max() + 1, solution.width))
    se = np.full(len(seen), np.nan)
    if scale is not None:
        se = np.where(shares < 1, np.sqrt(scale * _variances(errors, columns, classes, means)), np.nan)
    estimate = solution.beta[columns] - (means @ solution.beta)[classes]
    levels = numbering.blocks[block].levels[seen]
    index = levels if levels.nlevels > 1 else levels.rename(numbering.effect_names[block][0])
    table = pd.DataFrame({"n": counts[seen], "estimate": estimate, "se": se}, index=index)
    return table.assign(component=classes) if classes.any() else table


def _comparable(numbering: Numbering, solution: LeastSquares, columns: Codes) -> Codes:
    """Number the sets of levels whose differences are estimable once aliased covariates are dropped."""
    plain = [place[:, 0] for place, plain in zip(numbering.places, numbering.plain, strict=True) if plain]
    probe = null_probes(solution, np.isin(solution.aliased, np.concatenate([columns, *plain])))[0, columns]
    order = probe.argsort()
    gaps = np.diff(probe[order]) > NOT_ESTIMABLE / 100 * abs(probe[order][1:])
    classes = np.empty(len(columns), dtype=np.intp)
    classes[order] = np.concatenate([[0], np.cumsum(gaps)])
    return np.argsort(-np.bincount(classes), kind="stable").argsort()[classes]


def _variances(errors: Errors, columns: Codes, classes: Codes, means: sparse.csr_array) -> Array:
    own = errors.variances(sparse.eye_array(means.shape[1], format="csr")[columns])
    with_mean = np.zeros(means.shape[1])
    several = np.count_nonzero(np.bincount(classes) > 1)  # these come first
    for start in range(0, several, _MEANS_AT_ONCE):
        covariances = errors.covariances(means[start : start + _MEANS_AT_ONCE])
        inside = (classes >= start) & (classes < start + covariances.shape[1])
        with_mean[columns[inside]] = covariances[columns[inside], classes[inside] - start]
    return np.maximum(own - 2 * with_mean[columns] + (means @ with_mean)[classes], 0)
