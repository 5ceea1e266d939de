"""A generalized fit with its rows, as inference sees it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mixedrec.estimators.generalized.separation import explained
from mixedrec.formula import Design
from mixedrec.inference.fit import MixedFit
from mixedrec.solver import (
    Array,
    Discrete,
    GeneralizedEstimates,
    Poisson,
    Posterior,
    Problem,
    Rows,
    SeparationError,
    fit_generalized,
)


@dataclass(frozen=True, eq=False)
class GeneralizedFit(MixedFit):
    """``problem`` holds the responses, and ``posterior`` is that of the working Gaussian model."""

    estimates: GeneralizedEstimates
    seed: int

    @classmethod
    def of(
        cls, design: Design, problem: Problem, family: Discrete, seed: int, **options: Any
    ) -> GeneralizedFit:
        """Fit the model. The options are those of `fit_generalized`."""
        try:
            return cls(design, problem, fit_generalized(problem, family, seed=seed, **options), seed)
        except SeparationError as error:
            raise explained(error, design, problem) from None

    @property
    def family(self) -> Discrete:
        return self.estimates.family

    @cached_property
    def relative_noise(self) -> float:
        """For counts, this is the noise of a row with the mean count."""
        if not isinstance(self.family, Poisson):
            return float(self.family.noise_variance(0.0, None))
        total, weight = self.problem.rows.sum(_weighted_total)
        return float(self.family.noise_variance(np.log(total / weight), None))

    @cached_property
    def posterior(self) -> Posterior:
        return Posterior(self.estimates.working, self.estimates)


def _weighted_total(rows: Rows) -> Array:
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    return np.array([weights @ rows.y, weights.sum()])
