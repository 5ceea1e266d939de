"""Predictions of least squares, which say when a row cannot be estimated."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import spsolve

from mixedrec.errors import MixedrecError
from mixedrec.estimators.dummies.numbering import Numbering
from mixedrec.estimators.predictor import Bounds, clip, labelled, with_offset
from mixedrec.formula import Spec, UnseenLevel
from mixedrec.solver import Array, Codes, LeastSquares, Membership, Rows, random_part

NOT_ESTIMABLE = 1e-7


def combine(numbering: Numbering, rows: Rows, beta: Array, averages: list[Array] | None = None) -> Array:
    """Return the model matrix times ``beta``. An unseen level takes its block's entry in ``averages``."""
    p = rows.x.shape[1]
    values = rows.x[:, 0] * beta[0] if p == 1 else rows.x @ beta[:p]
    for index, (z, place) in enumerate(zip(rows.z, numbering.places, strict=True)):
        unseen = np.zeros(place.shape[1]) if averages is None else averages[index]
        values += random_part(z, np.vstack([beta[place], unseen]), as_indexed=True)
    return values


def null_probes(solution: LeastSquares, chosen: Any = slice(None)) -> Array:
    """Return two random null vectors. What is orthogonal to both is estimable."""
    null = solution.null[chosen]
    sizes = abs(null) @ np.where(solution.norms > 0, solution.norms, 1.0)
    return (null.T @ (np.random.default_rng(0).uniform(1, 2, (len(sizes), 2)) / sizes[:, None])).T


@dataclass(frozen=True, eq=False)
class DummyPredictor:
    """``beta`` is a least-squares solution, ``weight`` each column's share of the rows, and ``probes``
    null vectors: none where every row with known levels is estimable.
    """

    spec: Spec
    numbering: Numbering
    beta: Array
    weight: Array
    probes: Array

    @classmethod
    def of(cls, spec: Spec, numbering: Numbering, solution: LeastSquares, rows: Rows) -> DummyPredictor:
        weight, is_plain = np.zeros(solution.width), np.zeros(solution.width, dtype=bool)
        is_plain[: rows.x.shape[1]] = True
        for z, place, plain in zip(rows.z, numbering.places, numbering.plain, strict=True):
            own = (
                solution.norms[place[:, 0]] ** 2 if plain else np.bincount(z.codes, rows.weights, len(place))
            )
            weight[place], is_plain[place] = own[:, None] / own.sum(), plain
        if (numbering.positions[solution.aliased] < 0).all() and solution.norms.all():
            return cls(spec, numbering, solution.beta, weight, np.empty((0, solution.width)))
        # Which solution is used matters only for rows that cannot be estimated. They get the one with the
        # smallest effects, which does not depend on the order of the levels.
        beta, null = solution.beta, solution.null
        null = null[(abs(null) @ ~is_plain == 0) & (abs(null) @ weight > 0)]
        if null.shape[0]:
            null = sparse.diags_array((null.power(2) @ weight) ** -0.5) @ null
            weighted = null @ sparse.diags_array(weight)
            gram = weighted @ null.T + 1e-12 * sparse.eye_array(null.shape[0])
            beta = beta - null.T @ np.atleast_1d(spsolve(gram.tocsc(), weighted @ beta))
        return cls(spec, numbering, beta, weight, null_probes(solution))

    def unestimable(self, rows: Rows) -> Codes:
        """Return the positions of the rows whose prediction depends on the choice of solution."""
        if not len(self.probes):
            return np.arange(0)
        z = tuple(Membership(z.codes, None if z.values is None else abs(z.values)) for z in rows.z)
        sizes = replace(rows, x=abs(rows.x), z=z)
        wrong = [
            abs(combine(self.numbering, rows, probe))
            > NOT_ESTIMABLE * combine(self.numbering, sizes, abs(probe))
            for probe in self.probes
        ]
        return np.flatnonzero(np.any(wrong, axis=0))

    def encode(self, new: Any, unseen: str) -> Rows:
        if unseen not in ("error", "mean"):
            raise MixedrecError(f'unseen must be "error" or "mean", not {unseen!r}.')
        try:
            rows = self.numbering.encode(new, allow_unseen=unseen == "mean")
        except UnseenLevel as error:
            raise MixedrecError(f'{error} Or pass unseen="mean" to give them the average effect.') from None
        if unseen == "error" and len(wrong := self.unestimable(rows)):
            label = labelled(np.empty(len(rows)), new).index[wrong[:1]].tolist()[0]
            raise MixedrecError(
                f"Cannot estimate {len(wrong):,} of these rows, first row {label!r}: no chain of "
                "fitted rows connects its levels, or it departs from a relation between aliased columns. "
                'Pass unseen="mean" to use average effects there, or use mr.mixedlm.'
            )
        return replace(rows, offset=self.spec.offset(new))

    def values(self, rows: Rows) -> Array:
        beta, averages = self.beta.copy(), []
        for place in self.numbering.places:
            averages.append((self.weight[place] * beta[place]).sum(axis=0))
            beta[place[self.weight[place[:, 0]] == 0]] = averages[-1]
        return with_offset(combine(self.numbering, rows, beta, averages), rows)

    def predict(self, new: Any, bounds: Bounds = None, unseen: str = "error") -> pd.Series:
        return labelled(clip(self.values(self.encode(new, unseen)), bounds), new)
