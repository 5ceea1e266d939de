"""Comparing fitted mixed models."""

from __future__ import annotations

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import WLS, RegressionResultsWrapper

from mixedrec.errors import MixedrecError
from mixedrec.estimators.generalized.fit import GeneralizedFit
from mixedrec.estimators.kinds import unwrapped
from mixedrec.estimators.ols import OLSResults
from mixedrec.estimators.tested import Tested
from mixedrec.estimators.votes.comparison import compare_votes
from mixedrec.estimators.votes.model import PairwiseResults
from mixedrec.inference.likelihood_ratio import compare_fits
from mixedrec.inference.unmixed import LeastSquares, compare_with_least_squares


def anova(*fits: Tested | OLSResults, refit: bool | None = None) -> pd.DataFrame:
    """Compare nested mixed models by likelihood-ratio tests.

    Parameters
    ----------
    *fits
        Two or more results of `mixedrec.mixedlm`, or of `mixedrec.glmm`, on the same rows. One may be a
        least-squares fit, ours or statsmodels': it comes first in the table, and all are compared by ML.
    refit : bool, optional
        Whether to refit by ML. By default REML fits are refitted only if their fixed parts differ;
        ``True`` always does, as lme4.

    Returns
    -------
    DataFrame
        A row per model, smallest first: npar, aic, bic, llf, and chisq, df and p against the row above.
        Where one random effect or a dispersion is added, p allows for the boundary. With the iterative
        solver there is also ``llf_se``, and ``chisq_se``, which p allows for. ``attrs`` holds the
        ``method`` and ``notes``.

    Examples
    --------
    >>> import mixedrec as mr
    >>> data = mr.simulate()
    >>> small = mr.mixedlm("rating ~ 1 + (1 | user)", data).fit()
    >>> large = mr.mixedlm("rating ~ 1 + (1 | user) + (1 | item)", data).fit()
    >>> mr.anova(small, large)["npar"].tolist()
    [3, 4]
    """
    if len(fits) < 2:
        raise MixedrecError("mr.anova compares two or more fits. For the terms of one, use fit.anova().")
    mixed, plain = [], []
    for number, fit in enumerate(fits, 1):
        if isinstance(own := unwrapped(fit), Tested):
            mixed.append(own)
        else:
            plain.append(_least_squares(fit, number))
    if len(plain) > 1:
        raise MixedrecError("mr.anova takes one least-squares fit at most. For two, use compare_f_test.")
    names = [
        (fit.spec.formula or "") + (f", noise {fit.spec.noise.formula}" if fit.spec.noise else "")
        for fit in mixed
    ]
    if "" in names or len(set(names)) < len(names):
        names = [f"model {number}" for number in range(1, len(fits) + 1)]
        names = [name for name, fit in zip(names, fits, strict=True) if unwrapped(fit) in mixed]
    if len(voted := [fit for fit in mixed if isinstance(fit, PairwiseResults)]) == len(fits):
        return compare_votes(voted, names)
    given = [fit.free_fit("mr.anova") for fit in mixed]
    if plain:
        return compare_with_least_squares(plain[0], given, names, refit)
    generalized = [fit for fit in given if isinstance(fit, GeneralizedFit)]
    if 0 < len(generalized) < len(given):
        raise MixedrecError(
            "A Gaussian fit's likelihood is a density and a generalized one's a probability, so they cannot "
            "be compared. Compare their predictions, with mr.cross_validate."
        )
    if len({fit.estimates.approximation for fit in generalized}) < 2:
        return compare_fits(given, names, refit)
    if refit is False:
        raise MixedrecError(
            "One fit used quadrature and another EP, so a refit is needed. Leave out refit=False."
        )
    table = compare_fits([fit.by_ep for fit in generalized], names, refit)
    table.attrs["notes"].append("Fits by quadrature were refitted by EP, the approximation of the others.")
    return table


def _least_squares(fit: object, number: int) -> LeastSquares:
    if isinstance(fit, OLSResults):
        x, name = fit.model.design.to_sparse(), fit.model.formula
    elif isinstance(fit, RegressionResultsWrapper) and isinstance(fit.model, WLS):
        x, name = fit.model.exog, getattr(fit.model, "formula", None)
    else:
        raise MixedrecError(
            f"Argument {number} is a {type(fit).__name__}. mr.anova needs fits of mr.mixedlm or mr.glmm, "
            "and at most one of mr.ols."
        )
    npar = round(fit.nobs - fit.df_resid) + 1
    return LeastSquares(
        name or "least squares", np.asarray(fit.model.endog), x, fit.model.weights, npar, fit.llf
    )
