"""Many starts at once, on a stand-in for the likelihood that needs no solve.

The stand-in moves one factor's G, takes its levels as independent, and holds beta and the other factors. A
change D turns a level's information M and score s into J M and J s, with J = (I + M D)^-1. With T the summed
information and S the summed s s' over the residual variance, a step takes G to F G F', where F^2 = T^-1 S
(Wood and Fasiolo 2017, for one variance). Nearly always, every start then comes back to the known optimum.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from mixedrec.solver.likelihood.criterion import Point
from mixedrec.solver.linalg.blocks import identity, invert
from mixedrec.solver.rows import Array

_MOST_STEPS = 20
# Twice the squared distance, in standard errors, within which two values of G are on the same peak.
_SAME_PEAK = 0.5


def rehearse(point: Point, factor: int, starts: Array) -> Iterator[Array]:
    """Yield the distinct values of G to which ``starts`` (count, width, width) lead, but the point's."""
    parameters, solution = point.problem.parameters, point.solution
    span, own = parameters.factors[factor], parameters.of_factor[factor]
    here, in_term = point.relative[span, span], parameters.bases[factor].any(axis=0)
    information, scores = solution.system.levels(factor).information, solution.residual_scores[factor]
    n_levels, k, _ = information.shape
    # The levels are not quite independent. This makes the stand-in's slope zero where the true one is.
    mending = _power(point.traces[span, span] * in_term, 0.5) @ _power(
        information.sum(axis=0) * in_term, -0.5
    )

    def are_apart(first: Array, second: Array) -> np.ndarray:
        gaps = (first - second)[..., parameters.rows[own] - span.start, parameters.columns[own] - span.start]
        return np.vecdot(gaps @ point.information[own, own], gaps) > _SAME_PEAK

    trials = np.unique(starts[:, span, span], axis=0)
    for _ in range(_MOST_STEPS):
        changes = trials - here
        products = np.einsum("lab,tbc->actl", information, changes, order="C").reshape(k, k, -1)
        damp = (
            invert(products.transpose(2, 0, 1) + identity(k))[0]
            .transpose(1, 2, 0)
            .reshape(k, k, -1, n_levels)
        )
        moved = np.einsum("abtl,lb->tal", damp, scores[:, :, 0])
        rss = solution.penalised_rss - np.vecdot(moved @ scores[:, :, 0], changes).sum(axis=1)
        scale = (
            point.criterion.held_scale
            or np.maximum(rss, 1e-3 * solution.penalised_rss)[:, None, None] / point.df
        )
        traces = np.einsum("abtl,lbc->tac", damp, information) * in_term
        whiten = _power(mending @ traces @ mending.T, -0.5)
        step = (
            whiten
            @ _power(whiten @ (moved @ moved.mT * in_term / scale) @ whiten, 0.5)
            @ np.linalg.inv(whiten)
        )
        trials = step @ trials @ step.mT
        # Starts that have met go on as one.
        apart = are_apart(trials[:, None], trials) | ~np.tri(len(trials), k=-1, dtype=bool)
        trials = trials[are_apart(trials, here) & apart.all(axis=1)]
        if not len(trials):
            return
    for trial in trials:
        start = point.relative.copy()
        start[span, span] = trial
        yield start


def _power(stack: Array, exponent: float) -> Array:
    values, vectors = np.linalg.eigh(stack)
    values = np.maximum(values, 1e-12 * values[..., -1:] + 1e-300)
    return (vectors * values[..., None, :] ** exponent) @ vectors.mT
