"""The model: statsmodels' interface over a frozen design."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.regression import mixed_linear_model as upstream
from statsmodels.regression.mixed_linear_model import MixedLMParams
from statsmodels.tools.rng_qrng import check_random_state
from statsmodels.tools.sm_exceptions import ConvergenceWarning, SingularMatrixWarning

from mixedrec.errors import MixedrecError, MixedrecWarning
from mixedrec.estimators.inputs import prepare, problem_of
from mixedrec.estimators.mixed import stock
from mixedrec.estimators.mixed.arguments import STOCK_OPTIONS, read_criterion
from mixedrec.estimators.mixed.base import MixedLMBase
from mixedrec.estimators.mixed.likelihood import Likelihood
from mixedrec.estimators.mixed.noisy import NoisyResults, refuse_with_noise
from mixedrec.estimators.mixed.results import MixedLMResults, MixedLMResultsWrapper
from mixedrec.estimators.predictor import with_offset
from mixedrec.formula import Design, caller_env, design_from_arrays
from mixedrec.inference.refits import simulate_response
from mixedrec.solver import Array, Family, Gaussian, Problem, check_identified, fit_gaussian, fit_noise

# A model with groups= warns at a variance below this share of the noise in a level's mean.
_NEARLY_SINGULAR = 0.05


class MixedLM(MixedLMBase):
    """A linear mixed model with any number of crossed or nested factors.

    Build it with `from_formula`, also called `mixedrec.mixedlm`, or from arrays as in statsmodels. The
    array constructor also takes ``weights``, and drops rows with missing values by default.
    """

    def __init__(
        self,
        endog: Any,
        exog: Any,
        groups: Any,
        exog_re: Any = None,
        exog_vc: Any = None,
        use_sqrt: bool = True,
        missing: str = "drop",
        *,
        weights: Any = None,
    ) -> None:
        if isinstance(exog_vc, dict):
            warnings.warn("Using deprecated variance components format", FutureWarning, stacklevel=2)
        design = design_from_arrays(endog, exog, groups, exog_re, exog_vc, weights=weights, missing=missing)
        labelled = any(isinstance(given, pd.Series | pd.DataFrame) for given in (endog, exog))
        self._adopt(design, problem_of(design), use_sqrt, labelled)

    @classmethod
    def from_design(cls, design: Design, problem: Problem | None = None) -> MixedLM:
        """Return the model of a design that is already built."""
        model = cls.__new__(cls)
        model._adopt(design, problem or problem_of(design))
        return model

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        re_formula: str | None = None,
        vc_formula: Mapping[str, str] | None = None,
        subset: Any = None,
        use_sparse: bool = False,
        missing: str = "drop",
        *,
        groups: Any = None,
        weights: Any = None,
        noise: str | None = None,
        use_sqrt: bool = True,
        eval_env: Any = None,
    ) -> MixedLM:
        """Build a mixed model from a formula.

        Parameters
        ----------
        formula : str
            patsy's syntax for the fixed part, with lme4's bar terms such as ``(1 + x | user)``.
        data : DataFrame
        re_formula, vc_formula, groups
            As in statsmodels. Without ``groups``, variance components are crossed.
        subset : array, optional
            A mask, or the labels of the rows to use.
        use_sparse : bool
            Has no effect: grouping factors are always sparse.
        missing : {"drop", "raise"}
        weights : str or array, optional
            Precisions: a row's residual variance is ``scale / weight``. Rows of weight zero are absent.
        noise : str, optional
            A model for the log of the residual SD: fixed terms as in ``"~ diet"``, a random term as in
            ``"~ (1 | user)"``, or both. See ``noise_params`` and ``noise_effects`` of the results.
        use_sqrt : bool
            Whether `loglike` and `score` read packed variances as square roots.
        eval_env : int or mapping, optional
            Where the formula's other names are found; by default in the caller's variables.

        Examples
        --------
        >>> import mixedrec as mr
        >>> fit = mr.mixedlm("rating ~ 1 + (1 | user) + (1 | item)", mr.simulate()).fit()
        >>> fit.converged
        True
        """
        random = {"groups": groups, "re_formula": re_formula, "vc_formula": vc_formula}
        rows = {"weights": weights, "subset": subset, "missing": missing, "noise": noise}
        model = cls.__new__(cls)
        model._adopt(
            *prepare(formula, data, env=caller_env(eval_env, user_frame=2), **random, **rows), use_sqrt
        )
        return model

    def fit(
        self,
        start_params: Any = None,
        reml: bool | None = None,
        niter_sa: int = 0,
        do_cg: bool = True,
        fe_pen: Any = None,
        cov_pen: Any = None,
        free: MixedLMParams | None = None,
        full_output: bool = False,
        method: Any = None,
        *,
        solver: str = "auto",
        use_t: bool = True,
        seed: int = 0,
        **fit_kwargs: Any,
    ) -> MixedLMResultsWrapper:
        """Maximise the likelihood.

        Parameters
        ----------
        start_params : array or MixedLMParams, optional
        reml : bool
            Restricted (the default) or plain maximum likelihood. lme4's ``REML=`` and nlme's
            ``method="ML"`` say the same.
        fe_pen, cov_pen, free
            As in statsmodels, whose code then does the fit.
        full_output : bool
            Whether to fill the results' ``hist``.
        solver : {"auto", "exact", "iterative", "statsmodels"}
        use_t : bool
            Test fixed effects with Satterthwaite's t (the default), or with the normal distribution.
        seed : int
            Seeds the iterative solver's probes.
        niter_sa, do_cg, method, **fit_kwargs
            Settings of statsmodels' optimisers. Our solver needs none, and always runs to the optimum.
            Any other argument is refused.
        """
        reml, method = read_criterion(reml, method, fit_kwargs)
        self.reml = reml
        start = None if start_params is None else self.packing.as_params(start_params, self.use_sqrt)
        constraints = {"fe_pen": fe_pen, "cov_pen": cov_pen, "free": free}
        constrained = any(value is not None for value in constraints.values())
        if constrained and solver not in ("auto", "statsmodels"):
            raise MixedrecError(f"free= and penalties need statsmodels' code, not solver={solver!r}.")
        if constrained or solver == "statsmodels":
            options = {name: value for name, value in fit_kwargs.items() if name in STOCK_OPTIONS}
            found = self._stock().fit(
                start, reml, full_output=full_output, method=method, **constraints, **options
            )
            estimates = stock.adopt(self, found, reml, constrained)
            results = MixedLMResults(self, estimates, use_t, found if constrained else None)
            results.hist = found.hist
        else:
            relative = None if start is None else self.problem.to_relative(self.packing.unpack(start))
            results = self._solve(use_t, reml=reml, solver=solver, start=relative, seed=seed)
            estimates = results.mixed_fit.estimates
            if full_output:
                results.hist = [{"converged": estimates.converged, "iterations": estimates.n_steps}]
            if self.spec.group_name is not None:
                _warn_near_boundary(results)
        for note in results.undetermined_notes:
            warnings.warn(note, MixedrecWarning, stacklevel=2)
        if not estimates.converged:
            warnings.warn(results.notes[-1], ConvergenceWarning, stacklevel=2)
        return MixedLMResultsWrapper(results)

    def _solve(self, use_t: bool, **options: Any) -> MixedLMResults:
        if (noise := self.spec.noise) is None:
            return MixedLMResults(self, fit_gaussian(self.problem, **options), use_t)
        x = noise.columns.matrix(self.design.table)
        return NoisyResults(self, fit_noise(self.problem, x, noise.factor, **options), use_t)

    def _require_equal_noise(self, what: str) -> None:
        if self.spec.noise is not None:
            refuse_with_noise(what)

    def fit_regularized(self, *args: Any, **kwargs: Any) -> MixedLMResultsWrapper:
        """Fit with penalised fixed effects, by statsmodels' code and with its arguments."""
        found = self._stock().fit_regularized(*args, **kwargs)
        estimates = stock.adopt(self, found, found.model.reml, constrained=True)
        return MixedLMResultsWrapper(MixedLMResults(self, estimates, False, found))

    def _stock(self) -> upstream.MixedLM:
        self._require_equal_noise('statsmodels\' code (solver="statsmodels", free= or a penalty)')
        model = stock.stock_model(self)
        check_identified(self.problem)
        return model

    # The likelihood, for the criterion of the last call of `fit`, as in statsmodels.

    def _likelihood(self, params: Any, profile_fe: bool) -> Likelihood:
        self._require_equal_noise("statsmodels' loglike, score or hessian")
        return Likelihood(self, self.packing.as_params(params, self.use_sqrt), self.reml, profile_fe)

    def loglike(self, params: Any, profile_fe: bool = True) -> float:
        return self._likelihood(params, profile_fe).estimates.llf

    def score(self, params: Any, profile_fe: bool = True) -> Array:
        params = self.packing.as_params(params, self.use_sqrt)
        parts = self._scores(params, profile_fe, self.use_sqrt)
        return np.concatenate(parts[1:] if profile_fe else parts)

    def score_full(self, params: MixedLMParams, calc_fe: bool) -> tuple[Array, Array, Array]:
        fixed, main, components = self._scores(params, False, False)
        return fixed * calc_fe, main, components

    def score_sqrt(self, params: MixedLMParams, calc_fe: bool = True) -> tuple[Array, Array, Array]:
        fixed, main, components = self._scores(params, False, True)
        return fixed * calc_fe, main, components

    def _scores(self, params: MixedLMParams, profile_fe: bool, roots: bool) -> tuple[Array, Array, Array]:
        fixed, variances = self._likelihood(params, profile_fe).score()
        main, components = np.split(variances, [self.k_re2])
        if roots:
            main_root, component_roots = np.split(params.get_packed(use_sqrt=True), [self.k_re2])
            lower = np.tril_indices(self.k_re)
            slope, root = np.zeros((2, self.k_re, self.k_re))
            slope[lower], root[lower] = main, main_root
            main, components = ((slope + slope.T) @ root)[lower], 2 * components * component_roots
        return fixed, main, components

    def hessian(self, params: Any) -> tuple[Array, bool]:
        estimates = (likelihood := self._likelihood(params, False)).estimates
        return likelihood.hessian(), any(estimates.singular)

    def information(self, params: Any) -> Array:
        """Return the observed information, which is minus the Hessian."""
        return -self.hessian(params)[0]

    def get_fe_params(self, cov_re: Any, vcomp: Any, tol: float = 1e-10) -> tuple[Array, bool]:
        estimates = self._likelihood(_components(None, cov_re, vcomp), True).estimates
        return estimates.beta, any(estimates.singular)

    def get_scale(self, fe_params: Any, cov_re: Any, vcomp: Any) -> float:
        return self._likelihood(_components(fe_params, cov_re, vcomp), False).estimates.scale

    def get_distribution(self, params: Any, scale: float, exog: Any = None) -> Distribution:
        self._require_equal_noise("get_distribution")
        params = self.packing.as_params(params, use_sqrt=False)
        mean = with_offset(
            np.asarray(self.exog if exog is None else exog) @ params.fe_params, self.design.rows
        )
        return Distribution(
            self.design, mean, [scale * g for g in self.packing.unpack(params)], Gaussian(scale)
        )

    def predict(self, params: Any, exog: Any = None) -> Array:
        """Return the fixed part for a design matrix. The results' ``predict`` takes a DataFrame."""
        return super().predict(params if isinstance(params, MixedLMParams) else np.asarray(params), exog)


def _warn_near_boundary(results: MixedLMResults) -> None:
    """Scripts written for statsmodels expect a warning at a singular covariance, and close to one."""
    problem, relative = results.mixed_fit.problem, results.mixed_fit.estimates.relative
    if (problem.parameters.eigen(relative)[0] * problem.level_weight).min() < _NEARLY_SINGULAR:
        nearly = "The fit is valid, but the covariance of the random effects is nearly singular."
        warnings.warn(
            results.singular_note if results.is_singular else nearly, SingularMatrixWarning, stacklevel=3
        )


def _components(fe_params: Any, cov_re: Any, vcomp: Any) -> MixedLMParams:
    return MixedLMParams.from_components(fe_params, np.asarray(cov_re), vcomp=np.asarray(vcomp))


@dataclass(frozen=True, eq=False)
class Distribution:
    """The distribution of the response on a design."""

    design: Design
    mean: Array
    covariances: list[Array]
    family: Family

    def rvs(self, n: Any = None, rng: Any = None) -> Array:
        """Draw one response, with new random effects. As in statsmodels, ``n`` is ignored."""
        rows, factors = self.design.rows, self.design.spec.factors
        return simulate_response(
            rows, factors, self.covariances, self.family, self.mean, check_random_state(rng)
        )


mixedlm = MixedLM.from_formula
