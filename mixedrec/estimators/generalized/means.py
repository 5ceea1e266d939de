"""Marginal means of a generalized model, on the link scale or the response's, as in R's emmeans.

All are those of a level whose random effects are zero. Binomial and count means are averaged on the link
scale and then transformed. An ordinal's probabilities are averaged themselves.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mixedrec.estimators.generalized.predictions import category_labels
from mixedrec.estimators.record import Record
from mixedrec.formula import Design, reference_grid
from mixedrec.inference.contrasts import Tester
from mixedrec.inference.estimable import FixedColumns
from mixedrec.inference.means import MarginalMeans, mean_weights
from mixedrec.solver import Family, Ordinal

# By link, what the exponential of a difference is called.
RATIOS = {"logit": "odds_ratio", "log": "rate_ratio", "cloglog": "hazard_ratio"}
_STEP = 1e-5  # of the central differences that give an inverse link's slope


@dataclass(frozen=True, eq=False, repr=False)
class RatioMeans(MarginalMeans):
    """Means whose differences on the link scale are logs of ratios. Tests are made on that scale."""

    _ratio: str
    _transformed: bool

    def pairs(self, *args: Any, **kwargs: Any) -> pd.DataFrame:
        """As `MarginalMeans.pairs`, with a column such as ``odds_ratio``.

        On the response scale, that ratio takes the place of the difference, and ``se`` is its own.
        """
        table = super().pairs(*args, **kwargs)
        ratios = np.exp(table["estimate"])
        if not self._transformed:
            return table.assign(**{self._ratio: ratios})
        limits = {end: np.exp(table[end]) for end in ("lower", "upper") if end in table}
        table = table.assign(estimate=ratios, se=ratios * table["se"], **limits)
        return table.rename(columns={"estimate": self._ratio}).rename(_as_ratio, level=0)


def _as_ratio(contrast: str) -> str:
    """A label with a dash of its own stays a difference, since which dash is ours cannot be told."""
    return contrast.replace(" - ", " / ") if contrast.count(" - ") == 1 else contrast


def link_means(means: MarginalMeans, family: Family) -> MarginalMeans:
    if family.link not in RATIOS:
        return means
    return RatioMeans(**vars(means), _ratio=RATIOS[family.link], _transformed=False)


def response_means(means: MarginalMeans, family: Family) -> MarginalMeans:
    """Transform binomial or count means. Without odds or rate ratios, pairs are of the probabilities."""
    table = means.table
    linear = table["estimate"].to_numpy()
    slopes = (family.mean(linear + _STEP) - family.mean(linear - _STEP)) / (2 * _STEP)
    ends = {name: family.mean(table[name].to_numpy()) for name in ("estimate", "lower", "upper")}
    means = replace(means, table=table.assign(**ends, se=slopes * table["se"]))
    if family.link in ("logit", "log"):
        return RatioMeans(**vars(means), _ratio=RATIOS[family.link], _transformed=True)
    offsets = ends["estimate"] + slopes * (means._offsets - linear)
    return replace(means, _rows=means._rows * slopes[:, None], _offsets=offsets)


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
    return replace(means, table=found, _rows=rows, _offsets=offsets, _by=by, _tester=tester, _columns=columns)
