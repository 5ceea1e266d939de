"""Marginal means of a generalized model, on the link scale or the response's, as in R's emmeans.

All are those of a level whose random effects are zero. Binomial and count means are averaged on the link
scale and then transformed. An ordinal's probabilities are averaged themselves.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mixedrec.estimators.generalized.predictions import category_labels
from mixedrec.estimators.record import Record
from mixedrec.formula import Design, reference_grid
from mixedrec.inference.contrasts import Tester
from mixedrec.inference.estimable import FixedColumns
from mixedrec.inference.estimated import MarginalMeans
from mixedrec.inference.means import mean_weights
from mixedrec.solver import Family, Ordinal

# By link, what the exponential of a difference is called.
RATIOS = {"logit": "odds_ratio", "log": "rate_ratio", "cloglog": "hazard_ratio"}
_STEP = 1e-5  # of the central differences that give an inverse link's slope


def link_means(means: MarginalMeans, family: Family) -> MarginalMeans:
    return replace(means, _ratio=RATIOS.get(family.link))


def response_means(means: MarginalMeans, family: Family) -> MarginalMeans:
    """Transform binomial or count means. Without odds or rate ratios, contrasts are of the probabilities."""
    return means.transformed(family.mean, RATIOS[family.link] if family.link in ("logit", "log") else None)


def category_means(
    means: MarginalMeans,
    design: Design,
    at: Mapping[Any, Any] | None,
    record: Record,
    tester: Tester,
    each: bool,
    alpha: float,
) -> MarginalMeans:
    """Return an ordinal's mean category, or the probability of ``each``, by the delta method.

    ``means`` are on the link scale, and ``tester`` is for the coefficients, the thresholds and any others.
    """
    family, table, by = record.family, means.table, means._by
    assert isinstance(family, Ordinal)
    grid = reference_grid(design, at)
    _, positions, weights = mean_weights(design, grid, list(table.index.names))
    x, linear = grid.x[:, record.kept[1:]], grid.x @ record.predictor.beta + grid.offset
    values = np.eye(len(family.categories)) if each else family.categories[None]
    estimates = np.einsum("mg,mgc->mc", weights, family.probabilities(linear)[positions]) @ values.T
    below = [family.probabilities(linear + step).cumsum(axis=1)[:, :-1] for step in (-_STEP, _STEP)]
    densities = ((below[0] - below[1]) / (2 * _STEP))[positions] * weights[:, :, None]
    # Raising a threshold moves probability from the category above it to the one below.
    gains = -np.diff(values)
    in_beta = -np.einsum("mgk,vk,mgp->mvp", densities, gains, x[positions], optimize=True)
    rows = np.concatenate([in_beta, densities.sum(axis=1)[:, None] * gains], axis=2)
    rows[~table["estimable"].to_numpy()] = np.nan
    size = len(tester.beta)
    rows = np.pad(rows.reshape(estimates.size, -1), ((0, 0), (0, size - rows.shape[2])))
    offsets, index = estimates.ravel() - rows @ tester.beta, table.index
    if each:
        name: Hashable = "category" if record.spec.response in index.names else record.spec.response
        labels = pd.DataFrame({name: category_labels(record)})
        index, by = pd.MultiIndex.from_frame(index.to_frame(index=False).merge(labels, "cross")), [*by, name]
    found = pd.DataFrame(tester.t_tests(rows, 0.0, alpha, offsets), index).drop(columns=["t", "p"])
    found[["lower", "upper"]] = found[["lower", "upper"]].clip(values.min(), values.max())
    columns = FixedColumns(np.arange(size), np.arange(0), np.zeros((size, 0)), np.zeros(0), np.ones(size))
    found["estimable"] = found["estimate"].notna()
    return MarginalMeans(found, rows, offsets, by, tester, columns, alpha)
