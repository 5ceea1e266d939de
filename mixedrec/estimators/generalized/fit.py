"""A generalized fit with its rows, as inference sees it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mixedrec.errors import MixedrecError
from mixedrec.estimators.generalized.families import choose_family
from mixedrec.estimators.generalized.separation import explained
from mixedrec.estimators.record import family_params, response_range
from mixedrec.formula import Design
from mixedrec.inference.fit import MixedFit
from mixedrec.inference.refits import GeneralizedSimulator, Simulator
from mixedrec.memory import require_memory
from mixedrec.solver import (
    Array,
    Binomial,
    Discrete,
    GeneralizedEstimates,
    NegativeBinomial,
    Ordinal,
    Poisson,
    Posterior,
    Problem,
    Rows,
    SeparationError,
    fit_generalized,
)

# A dispersion is infinite once it adds less than this share to the variance of the largest count.
_NO_EXCESS = 0.01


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

    @property
    def n_parameters(self) -> int:
        return self.problem.n_fixed + self.problem.parameters.size + len(self.family.extras)

    @property
    def drawn_names(self) -> list[str]:
        hidden = 1 + isinstance(self.family, Ordinal)  # sigma, and an ordinal's intercept
        return [*super().drawn_names[hidden:], *family_params(self.design.spec, self.family).index]

    @property
    def is_poisson_in_effect(self) -> bool:
        """Whether a negative binomial's dispersion has run off towards infinity."""
        if not isinstance(self.family, NegativeBinomial):
            return False
        return response_range(self.problem)[1] < _NO_EXCESS * self.family.dispersion

    def refitted(self, family: Discrete, approximation: str) -> GeneralizedFit:
        start = None if any(self.estimates.singular) else self.estimates
        options = {"solver": self.estimates.solver, "approximation": approximation, "start": start}
        return self.of(self.design, self.problem, family, self.seed, **options)

    @cached_property
    def by_ep(self) -> GeneralizedFit:
        """The same model by expectation propagation, which every model can use."""
        if self.estimates.approximation == "ep":
            return self
        return self.refitted(choose_family(self.family).start(self.problem), "ep")

    def fitted_to(self, design: Design, problem: Problem, nearby: bool = False) -> GeneralizedFit:
        old = self.estimates
        if np.ptp(response_range(problem)) == 0:
            raise MixedrecError("The response is constant.")
        start = replace(old, relative=problem.to_relative(old.covariances))
        options = {"solver": old.solver, "approximation": old.approximation}
        family = choose_family(self.family).start(problem)
        warm = nearby and not any(old.singular)
        return self.of(design, problem, family, self.seed, start=start if warm else None, **options)

    def simulator(self, entropy: int) -> Simulator:
        """A row of weight w stands for w rows, so it gets w draws."""
        rows, problem = self.design.rows, self.problem
        fixed = self.fixed_part() + (0.0 if rows.offset is None else rows.offset)
        start = self.estimates
        if (weights := rows.weights) is not None:
            if (weights % 1).any():
                raise MixedrecError(
                    "A bootstrap or simulation needs whole weights, which count how often each row occurred."
                )
            if isinstance(self.family, Binomial):
                rows = replace(
                    rows, weights=None, trials=weights * (1 if rows.trials is None else rows.trials)
                )
            else:
                size = 8 * int(weights.sum()) * (rows.x.shape[1] + problem.parameters.width + 12)
                require_memory(size, "Simulating every row that the weights count", "Use conf_int().")
                each = np.repeat(np.arange(len(rows)), weights.astype(np.intp))
                rows, fixed = replace(rows[each], weights=None), fixed[each]
            problem = Problem(rows, problem.factors, problem.response, linked=True)
        # Workers need neither the working model nor its solution.
        start = replace(start, relative=problem.to_relative(start.covariances), working=problem, point=None)
        return GeneralizedSimulator(problem, rows, start, self.family, fixed, entropy)

    @cached_property
    def posterior(self) -> Posterior:
        return Posterior(self.estimates.working, self.estimates)


def _weighted_total(rows: Rows) -> Array:
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    return np.array([weights @ rows.y, weights.sum()])
