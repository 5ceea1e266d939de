"""The results of a model with a low-rank term."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import sparse

from mixedrec.estimators.fitted import WithResiduals
from mixedrec.estimators.record import Record, response_range
from mixedrec.estimators.uncertainty import EffectErrors
from mixedrec.formula import Design
from mixedrec.solver import Array, Gaussian, LatentEstimates, Problem


class LatentResults(WithResiduals):
    """Posterior means and errors. An effect is a level's average over the other factor's fitted rows.

    Attributes
    ----------
    fe_params, bse_fe : Series
    scale : float
        The residual variance, which leaves out taste.
    rank, sweeps : int
    taste_variance : float
        The variance that the estimated low-rank term explains.
    """

    def __init__(self, design: Design, problem: Problem, found: LatentEstimates) -> None:
        self._design, self._problem, self._found = design, problem, found
        self.rank, self.sweeps, self.taste_variance = found.taste.rank, found.sweeps, found.taste.explained
        record = Record(
            method="latent",
            spec=design.spec,
            kept=problem.scaling.kept,
            beta=found.beta,
            cov_beta=found.fixed_root @ found.fixed_root.T,
            family=Gaussian(found.scale),
            covariances=tuple(np.array([[variance]]) for variance in found.variances),
            effects=tuple(effects[:, None] for effects in found.effects),
            counts=found.counts,
            nobs=problem.n_rows,
            n_dropped=design.n_dropped,
            observed_range=response_range(problem),
            facts={"rank": self.rank, "sweeps": self.sweeps, "taste_variance": self.taste_variance},
            taste=found.taste,
        )
        super().__init__(record)

    @property
    def design(self) -> Design:
        return self._design

    @property
    def problem(self) -> Problem:
        return self._problem

    def level_covariances(self, factor: int) -> Array:
        return self._found.own_variances[factor][:, None, None]

    @cached_property
    def effect_errors(self) -> EffectErrors:
        found = self._found
        own = sparse.diags_array(np.sqrt(np.concatenate(found.own_variances)), format="csr")
        return EffectErrors(found.fixed_root, np.vstack(found.shared), own, False)

    @property
    def variance_errors(self) -> None:
        """The draws already range over the variances."""
