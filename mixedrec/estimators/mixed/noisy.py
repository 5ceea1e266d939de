"""The results of a mixed model with ``noise=``."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from mixedrec.errors import MixedrecError
from mixedrec.estimators import error_sources
from mixedrec.estimators.mixed.base import MixedLMBase
from mixedrec.estimators.mixed.results import MixedLMResults, MixedLMResultsWrapper
from mixedrec.estimators.noise import LEAST_DF, noise_parts
from mixedrec.estimators.uncertainty import VarianceErrors
from mixedrec.inference.contrasts import Tester, tester_for
from mixedrec.inference.fit import MixedFit
from mixedrec.inference.noise import NoisyFit
from mixedrec.solver import NoiseEstimates


def refuse_with_noise(what: str, advice: str = "Leave out noise=.") -> NoReturn:
    raise MixedrecError(f"{what} does not apply to a model with noise=. {advice}")


class NoisyResults(MixedLMResults):
    """``scale`` is the mean of the rows' residual variances, at weight 1."""

    def __init__(self, model: MixedLMBase, found: NoiseEstimates, use_t: bool) -> None:
        super().__init__(model, found.estimates, use_t)
        self._fit = NoisyFit.of(model.design, found)
        columns = noise_parts(replace(self.record, noise=found.noise))[0].columns
        x = None if columns.is_intercept else columns.matrix(model.design.table)
        self._undetermined_noise = x is not None and found.noise.doubt(x, None).max() > 1 / LEAST_DF
        added = len(found.noise.parameters) - 1
        self.n_parameters += added
        self.aic, self.bic = self.aic + 2 * added, self.bic + float(np.log(self.nobs)) * added
        root, facts = self.tester("normal").root, {**self.record.facts, "aic": self.aic, "bic": self.bic}
        self.record = replace(self.record, cov_beta=root @ root.T, noise=found.noise, facts=facts)

    def results_of(self, fit: MixedFit) -> Any:
        assert isinstance(fit, NoisyFit)
        model = self.model.on_rows(fit.design, fit.problem.origin or fit.problem)
        return MixedLMResultsWrapper(NoisyResults(model, fit.found, self.use_t))

    def _new_tester(self, method: str) -> Tester:
        fit = self.mixed_fit
        assert isinstance(fit, NoisyFit)
        return fit.tester(method)

    @cached_property
    def variance_errors(self) -> VarianceErrors | None:
        """The noise's slopes count for fixed means here, and for observations in `RowNoise`."""
        if not self.use_t:
            return None
        tester, fit = self.tester(), self.mixed_fit
        assert tester.derivatives is not None and tester.covariance is not None
        errors = error_sources.variance_errors(fit, tester_for(fit, "satterthwaite"))
        at = [len(errors.covariance) - 1] * (len(tester.covariance) - len(errors.covariance))
        return replace(
            errors,
            derivatives=[np.pad(own, ((0, len(at)), (0, 0), (0, 0))) for own in errors.derivatives],
            covariance=np.insert(np.insert(errors.covariance, at, 0, axis=0), at, 0, axis=1),
            fixed_derivatives=tester.derivatives,
            fixed_covariance=tester.covariance,
        )

    @property
    def notes(self) -> list[str]:
        spec, noise = self.spec.noise, self.record.noise
        assert spec is not None and noise is not None
        notes = [f"Noise: {spec.formula}. The residual variance is the mean over the rows."]
        if spec.factor is not None:
            name = self.spec.random[spec.factor].name
            approximate = f"The log-likelihood integrates over the noise of each {name} approximately."
            notes.append(approximate if noise.spread else f"The levels of {name} do not differ in noise.")
        if self._undetermined_noise:
            notes.append(
                "The data cannot determine the noise of some rows, as when a group's rows are too few or the "
                "effects take up all of their variation. Merge such groups."
            )
        return notes + super().notes

    def profile_ci(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse_with_noise("profile_ci", "Use bootstrap().conf_int(), or noise_table().")

    def profile_re(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse_with_noise("profile_re", "Use bootstrap().conf_int().")

    @cached_property
    def _likelihood(self) -> NoReturn:
        refuse_with_noise("hessv, score_obsv, bsejac or bsejhj", "Use bse, or bootstrap().")

    @cached_property
    def random_effects_cov(self) -> NoReturn:
        refuse_with_noise("random_effects_cov", "Use effects(), which has standard errors.")
