"""`mixedrec.glmm`: the model of any family."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from mixedrec.errors import MixedrecError
from mixedrec.estimators.generalized.families import choose_family
from mixedrec.estimators.generalized.model import GLMM
from mixedrec.estimators.inputs import prepare
from mixedrec.formula import caller_env

if TYPE_CHECKING:
    from mixedrec.estimators.mixed.model import MixedLM


def glmm(
    formula: str,
    data: Any,
    family: Any = None,
    link: Any = None,
    *,
    weights: Any = None,
    noise: str | None = None,
    subset: Any = None,
    missing: str = "drop",
    eval_env: Any = None,
) -> GLMM | MixedLM:
    """Build a mixed model for ordered categories, yes-or-no answers or counts.

    Parameters
    ----------
    formula : str
        As for `mixedrec.mixedlm`. A binomial response may be ``cbind(successes, failures)``.
    data : DataFrame
    family : {"ordinal", "binomial", "poisson", "negative_binomial"}, or a family of statsmodels
        "gaussian" gives the model of `mixedrec.mixedlm`.
    link : str, optional
        "logit" (the default) or "probit" for ordinal and binomial, "cloglog" for binomial, "log" for counts.
    weights : str or array, optional
        How many times each row counts. For a binomial share, they are its trials.
    noise, subset, missing, eval_env
        As for `mixedrec.mixedlm`. Only the Gaussian family takes ``noise``.

    Examples
    --------
    >>> import mixedrec as mr
    >>> model = mr.glmm("rating >= 4 ~ 1 + (1 | user) + (1 | item)", mr.simulate(), family="binomial")
    >>> model.fit().approximation
    'ep'
    """
    chosen = choose_family(family, link)
    if noise is not None and chosen.name != "gaussian":
        raise MixedrecError(f"noise= is for Gaussian models: the {chosen.name} family sets its own noise.")
    rows = {"weights": weights, "noise": noise, "subset": subset, "missing": missing}
    env = caller_env(eval_env, user_frame=2)
    design, problem = prepare(formula, data, env=env, response=chosen.response, **rows)
    if chosen.name == "gaussian":
        from mixedrec.estimators.mixed.model import MixedLM  # loads statsmodels

        return MixedLM.from_design(design, problem)
    return GLMM(design, problem, chosen)
