"""New users and items without a refit.

With the fixed effects and variances held, the new rows' residuals on the link scale are r = Z d + e. For a
new level, d is its effect, with the factor's covariance; for any other, it is the error of its estimate, with
that level's covariance. Writing d = L u for standard normal u, and A = sqrt(weight / scale) Z L, that is a
mixed model of sqrt(weight / scale) r on A, in which every variance is 1. A discrete response first gives way
to the weights and working responses that expectation propagation settles on for that model.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mixedrec.data import encode, lookup
from mixedrec.errors import MixedrecError, MixedrecWarning
from mixedrec.estimators.fitted import Fitted
from mixedrec.estimators.generalized.predictions import DiscreteFitted
from mixedrec.estimators.kinds import as_fitted
from mixedrec.estimators.loaded import LoadedModel
from mixedrec.estimators.record import Record
from mixedrec.estimators.saving.format2 import Contents
from mixedrec.estimators.traits import LevelTraits, answers_behind, level_means
from mixedrec.estimators.uncertainty import EffectErrors, level_roots
from mixedrec.formula import Groups, RandomSpec
from mixedrec.formula.columns.grouping import combine
from mixedrec.formula.columns.variables import ids_of
from mixedrec.formula.designs.build import keep_rows
from mixedrec.formula.table import Table, as_table
from mixedrec.ratings.catalogue import join_ids
from mixedrec.ratings.factors import codes_of
from mixedrec.ratings.own_noise import own_noise
from mixedrec.solver import (
    Array,
    Categorical,
    Codes,
    Criterion,
    Discrete,
    Factor,
    Membership,
    Posterior,
    Probing,
    Problem,
    Rows,
    absorb_ratings,
    choose_solver,
    entries,
    estimates_at,
    flat,
    settled_sites,
    square_root,
    with_new_levels,
)

# One factor's share of a matrix like Z: the codes, the values and the number of levels.
_Part = tuple[Codes, Array, int]


class FoldedIn(LoadedModel):
    """A model that also knows some levels that it was not fitted on.

    Attributes
    ----------
    new_levels : dict of Index
        The IDs that each factor gained.
    n_used, n_ignored : int
        The new rows with an ID that was not fitted, and those without.
    """

    def __init__(self, contents: Contents, new_levels: dict, n_used: int, n_ignored: int) -> None:
        super().__init__(contents)
        self.new_levels, self.n_used, self.n_ignored = new_levels, n_used, n_ignored

    notes = Fitted.notes

    def __repr__(self) -> str:
        gained = ", ".join(f"{len(ids):,} of {name}" for name, ids in self.new_levels.items())
        return f"<{self.record.method} fit of {self.record.spec.formula} with new levels: {gained}>"


class FoldedInGLMM(DiscreteFitted, FoldedIn):
    """The same for an ordinal, binomial or count response."""


def fold_in(fit: Fitted, new_ratings: Any, *, weights: Any = None) -> FoldedIn:
    """Estimate the effects of new users and items, leaving all that was fitted as it is.

    A rating of a little-known item says less about a new user than one of a well-known item. Further ratings
    of a level that was folded in before add to its earlier ones. Rows whose IDs were all fitted are left out
    with a warning, since the fit may hold them already; refit to use them.

    Parameters
    ----------
    fit : results
        A mixed, generalized, latent, moments, loaded or folded-in fit. It is not changed.
    new_ratings : DataFrame
        The model's columns. Incomplete rows are dropped, and added to ``n_dropped``.
    weights : str or array, optional
        By default the model's weights column.

    Returns
    -------
    FoldedIn
        With all that a loaded model has, such as ``predict``, ``effects`` and ``save``.
    """
    record = as_fitted(fit, "Folding in").record
    old, source = record.spec, as_table(new_ratings)
    weights = old.weights if weights is None else weights
    table, _, n_dropped, row_weights = keep_rows(source, old.expressions, weights, None, "drop")
    for factor in old.random:
        if factor.sharing and factor.unseen_squares(table).any():
            raise MixedrecError(
                f"fold_in cannot add a level to {factor.name}, whose rows have several IDs. Fit the old and "
                "the new rows together."
            )
    spec = replace(old, random=tuple(_extended(factor, table) for factor in old.random))
    rows = spec.encode(table, response=True)
    if spec.response_coding.trials is None:  # otherwise the weights column holds the trials
        rows = replace(rows, weights=row_weights)
    sizes = [len(factor.levels) for factor in old.random]
    n_fitted = np.subtract(sizes, record.n_folded or 0)
    grouped = [f for f, factor in enumerate(spec.random) if factor.has_ids]
    informative = np.zeros(len(rows), dtype=bool)
    for f in grouped:
        informative |= codes_of(rows, f) >= n_fitted[f]
    if n_ignored := int((~informative).sum()):
        message = f"{n_ignored:,} of the rows have no new ID and are left out. Refit the model to use them."
        warnings.warn(message, MixedrecWarning, stacklevel=2)
    rows = rows[informative.nonzero()[0]]

    gained = [len(factor.levels) - size for factor, size in zip(spec.random, sizes, strict=True)]
    observed = record.observed_range
    folded = replace(
        record,
        spec=spec,
        effects=tuple(map(_padded, record.effects, gained)),
        counts=tuple(map(_padded, record.counts, gained)),
        n_dropped=record.n_dropped + n_dropped,
        n_folded=tuple(int(more) for more in np.add(sizes, gained) - n_fitted),
        random_by_default=True,
        taste=record.taste and with_new_levels(record.taste, gained),
        observed_range=observed
        and (float(rows.y.min(initial=observed[0])), float(rows.y.max(initial=observed[1]))),
    )
    covariances = [
        np.concatenate([fit.level_covariances(f), np.tile(record.covariances[f], (more, 1, 1))])
        for f, more in enumerate(gained)
    ]
    errors = fit.effect_errors and _with_new_levels(fit.effect_errors, record, gained)
    fitted, weighted = {f: n_fitted[f] for f in grouped}, rows
    absorb = partial(_absorb, errors=None, n_fitted=fitted)
    if spec.noise is not None:
        x = spec.noise.columns.matrix(table)[informative]
        noise, weighted = own_noise(rows, x, folded, covariances, fitted, absorb)
        folded = replace(folded, noise=noise)
    if folded.taste and errors:
        errors = _absorb_with_taste(rows, folded, covariances, errors, gained)
    elif len(rows):
        errors = absorb(weighted, folded, covariances, errors=errors)
    traits = [_wider_traits(fit.level_traits(f), rows, f, more, n_fitted[f]) for f, more in enumerate(gained)]
    new_levels = {factor.name: factor.levels[size:] for factor, size in zip(spec.random, sizes, strict=True)}
    contents = Contents(folded, covariances, traits, errors, fit.variance_errors, ())
    kind = FoldedInGLMM if isinstance(record.family, Discrete) else FoldedIn
    return kind(contents, new_levels, len(rows), n_ignored)


def _padded(array: np.ndarray, more: int) -> np.ndarray:
    return np.concatenate([array, np.zeros((more, *array.shape[1:]), array.dtype)])


def _with_new_levels(errors: EffectErrors, record: Record, gained: Sequence[int]) -> EffectErrors:
    """Return the errors with rows of zeros for the levels that each factor gains."""
    old = [
        _padded(np.ones(own.shape, bool), more).ravel()
        for own, more in zip(record.effects, gained, strict=True)
    ]
    place = sparse.eye_array(sum(map(len, old)), format="csr")[:, np.concatenate(old)]
    return EffectErrors(
        errors.fixed_root, place @ errors.shared, sparse.csr_array(place @ errors.own @ place.T), False
    )


def _absorb(
    rows: Rows,
    record: Record,
    covariances: list[Array],
    errors: EffectErrors | None,
    n_fitted: dict[int, int],
) -> EffectErrors | None:
    """Update the effects, counts and covariances of the levels from `n_fitted` on, in place.

    An error in beta moves the residuals, so the same equations give the new effects' errors through beta.
    """
    touched, roots, parts = [], [], []
    for f in n_fitted:
        levels, codes = np.unique(codes_of(rows, f), return_inverse=True)
        root, values = square_root(covariances[f][levels]), entries(rows.z[f])[2]
        values = np.ones((len(rows), 1)) if values is None else values
        touched.append(levels)
        roots.append(root)
        parts.append((codes, np.einsum("na,nab->nb", values, root[codes]), len(levels)))
    linear = record.predictor.linear(rows)
    weights, working = _as_gaussian(rows, record, linear, parts)
    precision, targets = np.sqrt(weights), (working - linear)[:, None]
    if errors is not None:
        targets = np.hstack([targets, -errors.fixed_loadings(record, rows)])
    parts = [(codes, precision[:, None] * values, size) for codes, values, size in parts]
    changes = [np.zeros((*effects.shape, targets.shape[1])) for effects in record.effects]
    updated = [np.zeros(effects.shape, bool) for effects in record.effects]
    solved = _solve(parts, precision[:, None] * targets)
    for f, levels, root, mean, covariance in zip(n_fitted, touched, roots, *solved, strict=True):
        free, start = levels >= n_fitted[f], n_fitted[f]
        changes[f][levels[free]], updated[f][levels[free]] = (root @ mean)[free], True
        covariances[f][levels[free]] = (root @ covariance @ root)[free]
        record.effects[f][:] += changes[f][:, :, 0]
        record.counts[f][start:] += np.bincount(codes_of(rows, f), minlength=len(record.counts[f]))[start:]
    if errors is None:
        return None
    errors.shared[:, : len(record.beta)] += np.vstack([flat(change) for change in changes])[:, 1:]
    renewed = np.concatenate([own.ravel() for own in updated])[:, None]
    return replace(errors, own=sparse.csr_array(errors.own * ~renewed + level_roots(covariances) * renewed))


def _absorb_with_taste(
    rows: Rows, record: Record, covariances: list[Array], errors: EffectErrors, gained: Sequence[int]
) -> EffectErrors:
    """Do as `_absorb` does for a latent fit, in which no level's own error is tied to another's."""
    taste, codes = record.taste, [codes_of(rows, f) for f in (0, 1)]
    assert taste is not None
    for f, counts in enumerate(record.counts):
        record.effects[f][len(counts) - gained[f] :] = taste.unseen_effects[f]
        start = len(counts) - record.n_folded[f]
        counts[start:] += np.bincount(codes[f], minlength=len(counts))[start:]
    y = rows.y - record.predictor.linear(rows, random=False)
    noise = np.broadcast_to(record.family.noise_variance(y, rows.weights), len(y))
    effects, doubts = [own[:, 0] for own in record.effects], [own[:, 0, 0] for own in covariances]
    absorb_ratings(taste, effects, doubts, codes, y, noise)
    return replace(errors, own=level_roots(covariances))


def _as_gaussian(rows: Rows, record: Record, linear: Array, parts: Sequence[_Part]) -> tuple[Array, Array]:
    """Return each row's precision and response on the link scale. The parts hold Z L."""
    family, n = record.family, len(rows)
    if not isinstance(family, Discrete):
        # A fit can have no residual variance, and the rows would then have infinite weight.
        least = np.full(n, 1e-10 * sum(covariance.trace() for covariance in record.covariances))
        least /= 1.0 if rows.weights is None else rows.weights
        return 1 / np.maximum(family.noise_variance(linear, rows.weights), least), rows.y
    spare = _Spare(parts, 1)
    z, factors = spare.factors()

    def longer(values: Array | None, fill: Any) -> Any:
        return None if values is None else np.append(values, np.resize(fill, spare.n_rows))

    # The spare rows also vary the response, which a user who liked everything does not.
    y = longer(rows.y, family.categories if isinstance(family, Categorical) else [0, 1])
    padded = Rows(
        y, np.empty((len(y), 0)), z, longer(rows.weights, 1), longer(linear, 0), longer(rows.trials, 1)
    )
    problem = Problem(padded, factors, record.spec.response, linked=True)
    weights, working = settled_sites(problem, family, [np.eye(factor.width) for factor in factors])
    return weights[:n], working[:n]


def _wider_traits(
    old: LevelTraits | None, rows: Rows, factor: int, gained: int, n_fitted: int
) -> LevelTraits | None:
    """Add the new rows to the raw means of the levels that were not fitted, and describe the gained ones."""
    if old is None:
        return None
    rows, known = rows[(codes_of(rows, factor) >= n_fitted).nonzero()[0]], len(old.x)
    codes, size = codes_of(rows, factor), known + gained
    added = np.bincount(codes, answers_behind(rows), size)
    weights, raw_means = _padded(old.weights, gained) + added, _padded(old.raw_means, gained)
    gaps = level_means(codes, size, rows.y, answers_behind(rows)) - raw_means
    raw_means[added > 0] += (gaps * added / weights)[added > 0]
    first = np.unique(codes, return_index=True)[1][len(np.unique(codes)) - gained :]

    def wider(table: Array | None, new: Array | None) -> Array:
        """A column that is alike in all known levels holds the average row; any other is the level's own."""
        assert table is not None
        own = np.ones((gained, 1)) if new is None else new[first]
        return np.vstack([table, np.where(np.ptp(table, axis=0) == 0, table[0], own)])

    z = {
        f: Membership(np.r_[own.codes, codes_of(rows, f)[first]], wider(own.values, entries(rows.z[f])[2]))
        for f, own in old.z.items()
    }
    offset = None
    if old.offset is not None and rows.offset is not None:
        offset = wider(old.offset[:, None], rows.offset[:, None])[:, 0]
    return LevelTraits(raw_means, weights, wider(old.x, rows.x), z, offset)


def _extended(factor: RandomSpec, table: Table) -> RandomSpec:
    """Return the factor with the table's unseen levels after its own."""
    if not (factor.has_ids and factor.keys):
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


class _Spare:
    """Rows of noise on a spare level of each factor, which no chain of rows links to the real levels.

    The solver refuses columns that depend on each other, as those of a few new rows do. These rows make them
    independent.
    """

    def __init__(self, parts: Sequence[_Part], n_targets: int) -> None:
        self.parts, self.rng = parts, np.random.default_rng(0)
        self.n_rows = 8 + n_targets + sum(values.shape[1] for _, values, _ in parts)

    def padded(self, columns: Array) -> Array:
        sizes = abs(columns).max(axis=0)
        noise = self.rng.standard_normal((self.n_rows, len(sizes)))
        return np.vstack([columns, noise * np.where(sizes > 0, sizes, 1)])

    def factors(self) -> tuple[tuple[Membership, ...], list[Factor]]:
        z = (Membership(np.append(c, [size] * self.n_rows), self.padded(v)) for c, v, size in self.parts)
        return tuple(z), [Factor("", size + 1, (values.shape[1],)) for _, values, size in self.parts]


def _solve(parts: Sequence[_Part], targets: Array) -> tuple[list[Array], list[Array]]:
    """Return u (levels, k, c) for each column of `targets`, and its covariances (levels, k, k).

    The parts hold A. To the solver, the targets are the columns [X y], and G and the residual variance are 1.
    """
    spare = _Spare(parts, targets.shape[1])
    (z, factors), table = spare.factors(), spare.padded(targets)
    problem = Problem(Rows(table[:, -1], table[:, :-1], z), factors)
    scaling, solver = problem.scaling, choose_solver(problem, "auto")
    probing = None if solver == "exact" else Probing((0,) * len(factors), tolerance=1e-10)
    criterion = Criterion(problem, False, probing, held_scale=scaling.triangle[-1, -1] ** -2)
    point = criterion(problem.to_relative([np.eye(factor.width) for factor in factors]))
    posterior = Posterior(problem, replace(estimates_at(point, np.nan, 0.0, solver, True, 0), point=point))
    own = zip(scaling.whitening, point.solution.system.covariances, point.solution.scores, strict=True)
    means: list[Array] = [whitening @ g @ scores[:-1] @ scaling.triangle for whitening, g, scores in own]
    return means, [posterior.level_covariances(f)[:-1] for f in range(len(factors))]
