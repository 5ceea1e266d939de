"""The model of an ordinal, binomial or count response."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

from mixedrec import deferred
from mixedrec.errors import MixedrecError
from mixedrec.estimators.generalized.families import choose_family
from mixedrec.estimators.generalized.fit import GeneralizedFit
from mixedrec.estimators.generalized.results import GeneralizedModel, GLMMResults
from mixedrec.estimators.inputs import problem_of
from mixedrec.formula import Design
from mixedrec.solver import Problem

_ADVICE = dict.fromkeys(
    ("family", "link", "weights", "subset", "missing"), "Give it to mr.glmm, beside the formula."
)
_ADVICE |= dict.fromkeys(("reml", "REML"), "REML is for Gaussian models; this one is fitted by ML.")
_ADVICE |= dict.fromkeys(("offset", "exposure"), "Write it in the formula, as in offset(log(days)).")
_ADVICE["nAGQ"] = "The number of quadrature nodes is chosen for each level."


@dataclass(frozen=True, eq=False, repr=False)
class GLMM(GeneralizedModel):
    """A generalized linear mixed model, made by `mixedrec.glmm`."""

    def __repr__(self) -> str:
        return f"<{self.family.name} model {self.design.spec.formula}; call fit() to estimate it>"

    def fit(
        self, *, solver: str = "auto", approximation: str = "auto", seed: int = 0, **others: Any
    ) -> GLMMResults:
        """Maximise the likelihood.

        Parameters
        ----------
        solver : {"auto", "exact", "iterative"}
        approximation : {"auto", "quadrature", "ep"}
            Adaptive quadrature needs one factor with up to three effects, and is the default there.
            Other models use expectation propagation.
        seed : int
            Seeds the iterative solver's probes.
        """
        for name, value in others.items():
            if name.lower() != "reml" or value is not False:
                raise MixedrecError(f"fit() has no argument {name}. {_ADVICE.get(name, '')}".strip())
        options = {"solver": solver, "approximation": approximation}
        results = fit_design(self.design, self.family, problem=self.problem, seed=seed, **options)
        if not results.converged:
            warnings.warn(results.notes[-1], deferred.ConvergenceWarning, stacklevel=2)
        return results


def fit_design(
    design: Design, family: Any, *, problem: Problem | None = None, seed: int = 0, **options: Any
) -> GLMMResults:
    """Fit a family to a design that was built with ``response=choose_family(family).response``.

    ``family`` is anything that `choose_family` reads. The options are those of `fit_generalized`: with
    ``quick=True`` the results predict, but have no log-likelihood.
    """
    problem = problem or problem_of(design)
    chosen = choose_family(family)
    fit = GeneralizedFit.of(design, problem, chosen.start(problem), seed, **options)
    return GLMMResults(fit, GLMM(design, problem, chosen))
