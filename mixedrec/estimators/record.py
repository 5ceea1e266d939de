"""The estimates of a fit, without its rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from mixedrec.data.roles import name_meant
from mixedrec.errors import MixedrecError
from mixedrec.estimators.predictor import Predictor
from mixedrec.formula import Spec
from mixedrec.solver import Array, Codes, Discrete, Family, Noise, Ordinal, Problem, Rows, Taste
from mixedrec.text import list_names


@dataclass(frozen=True, eq=False)
class Record:
    """The estimates of a fit, without its rows. Tuples have one entry per factor of ``spec``.

    Attributes
    ----------
    method : {"REML", "ML", "moments", "latent"}
    kept
        The fixed columns that are not aliased; ``beta`` and ``cov_beta`` are for those.
    family
        The distribution of the response, with its own parameters, such as the residual variance.
    covariances, effects, counts
        (k, k), (levels, k), and the rows of each level.
    random_by_default
        Whether ``predict`` includes the random effects unless told otherwise.
    observed_range
        The lowest and highest response that was fitted; None for a model saved in format 1.
    n_folded
        How many levels at the end of each factor were folded in after the fit; empty if none were.
    facts
        Plain values that only some methods have, such as ``llf``.
    noise
        The estimates for ``spec.noise``, if there is one.
    taste
        The low-rank term of a latent fit.
    """

    method: str
    spec: Spec
    kept: Codes
    beta: Array
    cov_beta: Array
    family: Family
    covariances: tuple[Array, ...]
    effects: tuple[Array, ...]
    counts: tuple[Codes, ...]
    nobs: int
    n_dropped: int
    random_by_default: bool = True
    observed_range: tuple[float, float] | None = None
    n_folded: tuple[int, ...] = ()
    facts: Mapping[str, Any] = field(default_factory=dict)
    noise: Noise | None = None
    taste: Taste | None = None

    @property
    def scale(self) -> float:
        """The noise variance on the link scale, at weight 1. For counts, it is that of the mean count."""
        return float(self.facts.get("latent_variance", self.family.noise_variance(0.0, None)))

    @property
    def shown(self) -> slice:
        """The part of ``beta`` that users see. An ordinal's intercept is zero, and only carries an error."""
        return slice(int(isinstance(self.family, Ordinal)), None)

    @cached_property
    def family_params(self) -> pd.Series:
        """Any thresholds, named by the categories on either side, or the dispersion."""
        return family_params(self.spec, self.family)

    @cached_property
    def fixed_names(self) -> list[str]:
        return [self.spec.fixed.names[column] for column in self.kept]

    @cached_property
    def predictor(self) -> Predictor:
        beta = np.zeros(self.spec.fixed.width)
        beta[self.kept] = self.beta
        return Predictor(self.spec, beta, self.effects, self.family, self.taste)

    def factor_index(self, group: str | None) -> int:
        """Return the position of the factor with this name or role; None will do where there is only one."""
        names = [factor.name for factor in self.spec.random]
        group = name_meant(group, names)
        for index, name in enumerate(names):
            if name == group or sorted(name.split(":")) == sorted(str(group).split(":")):
                return index
        problem = "Name a factor" if group is None else f"There is no random factor {group!r}"
        raise MixedrecError(f"{problem}. The model has {list_names(names)}.")

    def term_index(self, factor: int, term: str | None) -> int:
        """Return the position of an effect within its factor; None is the first."""
        spec = self.spec.random[factor]
        if term is not None and term not in spec.names:
            raise MixedrecError(f"{spec.name} has no random term {term!r}. It has {list_names(spec.names)}.")
        return 0 if term is None else spec.names.index(term)


def family_params(spec: Spec, family: Family) -> pd.Series:
    if not isinstance(family, Ordinal):
        return pd.Series(family.values if isinstance(family, Discrete) else {}, dtype=float)
    labels = dict(zip(spec.response_coding.values, spec.response_coding.labels, strict=True))
    names = [f"{own:.15g}" if isinstance(own := labels[y], float) else own for y in family.categories]
    return pd.Series(family.thresholds, [f"{low}|{high}" for low, high in pairwise(names)])


def response_range(problem: Problem) -> tuple[float, float]:
    """Return the lowest and highest response, wherever the rows are held."""
    lows, highs = zip(*problem.rows.map(_shard_range), strict=True)
    return min(lows), max(highs)


def _shard_range(rows: Rows) -> tuple[float, float]:
    return float(rows.y.min(initial=np.inf)), float(rows.y.max(initial=-np.inf))
