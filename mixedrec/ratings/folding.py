"""New users and items without a refit.

With the fixed effects and variances held, the new rows' residuals are r = Z d + e. For a new level, d is its
effect, with the factor's covariance; for a known level, it is the error of its estimate, with that level's
conditional covariance. Writing d = S u for white u, and A = sqrt(weight / scale) Z S, the posterior of u has
precision I + A'A and mean (I + A'A)^-1 A' sqrt(weight / scale) r.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import cg

from mixedrec.data import encode, lookup
from mixedrec.errors import ConvergenceError, MixedrecWarning
from mixedrec.estimators.fitted import Fitted, Record
from mixedrec.estimators.loaded import LoadedModel
from mixedrec.estimators.predictor import linear_predictor
from mixedrec.formula import Groups, RandomSpec
from mixedrec.formula.build import keep_rows
from mixedrec.formula.grouping import combine
from mixedrec.formula.table import Table, as_table
from mixedrec.formula.variables import ids_of
from mixedrec.ratings.catalogue import join_ids
from mixedrec.ratings.factors import codes_of, record_of
from mixedrec.solver.blocks import square_root
from mixedrec.solver.rows import Array, Codes, Membership, as_matrix, entries

_MOST_FOR_DENSE = 1500
_MESSAGE_ROUNDS = 12


class FoldedIn(LoadedModel):
    """A model that also knows some levels that it was not fitted on.

    Attributes
    ----------
    new_levels : dict of Index
        The IDs that each factor gained.
    n_used, n_ignored : int
        The new rows with a new ID, and those without.
    """

    def __init__(
        self, record: Record, covariances: Sequence[Array], new_levels: dict, n_used: int, n_ignored: int
    ) -> None:
        super().__init__(record, covariances, ())
        self.new_levels, self.n_used, self.n_ignored = new_levels, n_used, n_ignored

    notes = Fitted.notes

    def __repr__(self) -> str:
        gained = ", ".join(f"{len(ids):,} of {name}" for name, ids in self.new_levels.items())
        return f"<{self.record.method} fit of {self.record.spec.formula} with new levels: {gained}>"


def fold_in(fit: Any, new_ratings: Any, *, weights: Any = None) -> FoldedIn:
    """Estimate the effects of new users and items, leaving all that was fitted as it is.

    A rating of a little-known item says less about a new user than one of a well-known item. Rows whose IDs
    are all known are left out with a warning, since the fit may hold them already; refit to use them.

    Parameters
    ----------
    fit : results
        A mixed, moments, loaded or folded-in fit. It is not changed.
    new_ratings : DataFrame
        The model's columns. Incomplete rows are dropped, and added to ``n_dropped``.
    weights : str or array, optional
        By default the model's weights column.

    Returns
    -------
    FoldedIn
        With all that a loaded model has, such as ``predict``, ``effects`` and ``save``.
    """
    record = record_of(fit, "Folding in")
    old, source = record.spec, as_table(new_ratings)
    weights = old.weights if weights is None else weights
    table, _, n_dropped, row_weights = keep_rows(source, old.expressions, weights, None, "drop")
    spec = replace(old, random=tuple(_extended(factor, table) for factor in old.random))
    rows = replace(spec.encode(table, response=True), weights=row_weights)
    sizes = [len(factor.levels) for factor in old.random]
    grouped = [f for f, factor in enumerate(spec.random) if not factor.spread]
    informative = np.zeros(len(rows), dtype=bool)
    for f in grouped:
        informative |= codes_of(rows, f) >= sizes[f]
    if n_ignored := int((~informative).sum()):
        message = f"{n_ignored:,} of the rows have no new ID and are left out. Refit the model to use them."
        warnings.warn(message, MixedrecWarning, stacklevel=2)
    rows = rows[informative.nonzero()[0]]

    gained = [len(factor.levels) - size for factor, size in zip(spec.random, sizes, strict=True)]
    effects = [np.pad(own, ((0, more), (0, 0))) for own, more in zip(record.effects, gained, strict=True)]
    counts = [np.pad(own, (0, more)) for own, more in zip(record.counts, gained, strict=True)]
    covariances = [
        np.concatenate([fit.level_covariances(f), np.tile(record.covariances[f], (more, 1, 1))])
        for f, more in enumerate(gained)
    ]
    if len(rows):
        precision = np.sqrt((np.ones(len(rows)) if rows.weights is None else rows.weights) / record.scale)
        residuals = precision * (rows.y - linear_predictor(rows, record.predictor.beta, effects))
        touched, roots, parts = [], [], []
        for f in grouped:
            levels, codes = np.unique(codes_of(rows, f), return_inverse=True)
            root, values = square_root(covariances[f][levels]), entries(rows.z[f])[2]
            values = precision[:, None] * (1.0 if values is None else values)
            touched.append(levels)
            roots.append(root)
            parts.append((codes, np.einsum("na,nab->nb", values, root[codes]), len(levels)))
        for f, levels, root, mean, spread in zip(
            grouped, touched, roots, *_posterior(parts, residuals), strict=True
        ):
            new = levels >= sizes[f]
            effects[f][levels[new]] = np.einsum("lab,lb->la", root, mean)[new]
            covariances[f][levels[new]] = (root @ spread @ root)[new]
            counts[f][sizes[f] :] = np.bincount(codes_of(rows, f), minlength=len(counts[f]))[sizes[f] :]
    changes: dict[str, Any] = {"spec": spec, "effects": tuple(effects), "counts": tuple(counts)}
    folded = replace(record, n_dropped=record.n_dropped + n_dropped, random_by_default=True, **changes)
    new_levels = {factor.name: factor.levels[size:] for factor, size in zip(spec.random, sizes, strict=True)}
    return FoldedIn(folded, covariances, new_levels, len(rows), n_ignored)


def _extended(factor: RandomSpec, table: Table) -> RandomSpec:
    """Return the factor with the table's unseen levels after its own."""
    if factor.spread or not factor.keys:
        return factor
    ids, levels = [ids_of(key, table) for key in factor.keys], factor.levels
    if len(ids) == 1:
        levels = join_ids(levels, encode(ids[0])[1])
        outer = np.zeros(len(levels), dtype=np.int32)
    else:
        wider = [join_ids(own, encode(new)[1]) for own, new in zip(levels.levels, ids, strict=True)]
        levels = pd.MultiIndex(wider, levels.codes, names=levels.names)
        cells = combine(
            [Groups(lookup(own, new), own) for own, new in zip(wider, ids, strict=True)], levels.names
        )
        fresh = cells.levels[levels.get_indexer(cells.levels) < 0]
        codes = [np.concatenate(pair) for pair in zip(levels.codes, fresh.codes, strict=True)]
        levels, outer = pd.MultiIndex(wider, codes, names=levels.names), codes[0].astype(np.int32)
    groups = factor.group_codes
    return replace(
        factor, levels=levels, group_codes=None if groups is None else np.r_[groups, outer[len(groups) :]]
    )


def _posterior(
    parts: Sequence[tuple[Codes, Array, int]], residuals: Array
) -> tuple[list[Array], list[Array]]:
    """Return u's means (levels, k) and covariances (levels, k, k). A part is codes, values and a size."""
    a = sparse.hstack([as_matrix(Membership(codes, values), size) for codes, values, size in parts], "csr")
    precision = sparse.csr_array(a.T @ a + sparse.eye_array(a.shape[1]))
    edges = np.cumsum([size * values.shape[1] for _, values, size in parts])[:-1]
    places = [
        p.reshape(part[2], -1) for p, part in zip(np.split(np.arange(a.shape[1]), edges), parts, strict=True)
    ]
    if a.shape[1] <= _MOST_FOR_DENSE:
        inverse = np.linalg.inv(precision.toarray())
        mean, covariances = inverse @ (a.T @ residuals), [inverse[p[:, :, None], p[:, None]] for p in places]
    else:
        mean, failed = cg(
            precision, a.T @ residuals, rtol=1e-11, M=sparse.diags_array(1 / precision.diagonal())
        )
        if failed:
            raise ConvergenceError(
                "The new effects could not be solved for. Refit the model with the new rows."
            )
        covariances = _propagate(parts)
    return [mean[p] for p in places], covariances


def _propagate(parts: Sequence[tuple[Codes, Array, int]]) -> list[Array]:
    """Approximate the covariances by Gaussian belief propagation, which is exact where no rows form a loop.

    To one level, a row's other effects are noise with the variance that they would have without that row.
    """
    noise = [np.square(values).sum(axis=1) for _, values, _ in parts]
    covariances: list[Array] = [np.empty(0)] * len(parts)
    for _ in range(_MESSAGE_ROUNDS):
        for f, (codes, values, size) in enumerate(parts):
            share, k = 1 / (1 + sum(noise[:f]) + sum(noise[f + 1 :])), values.shape[1]
            weighted = as_matrix(Membership(codes, values * np.reshape(share, (-1, 1))), size)
            covariances[f] = np.linalg.inv((weighted.T @ values).reshape(size, k, k) + np.eye(k))
            variance = np.einsum("na,nab,nb->n", values, covariances[f][codes], values)
            noise[f] = variance / (1 - share * variance)
    return covariances
