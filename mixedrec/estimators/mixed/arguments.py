"""The arguments of ``fit``, read so that none that would change the answer is ignored."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from mixedrec.errors import MixedrecError

STOCK_OPTIONS = ("gtol", "maxiter", "eps", "maxcor", "ftol", "tol", "disp", "maxls")
_OPTIMISERS = ("bfgs", "lbfgs", "cg", "nm", "powell", "newton", "ncg", "basinhopping", "minimize")
_MODEL_ARGUMENTS = ("weights", "subset", "missing", "groups", "re_formula", "vc_formula", "noise")


def read_criterion(reml: Any, method: Any, others: Mapping[str, Any]) -> tuple[bool, Any]:
    """Return whether to fit by REML, and the optimisers that ``method`` names for statsmodels' code."""
    refuse_unknown([name for name in others if name not in (*STOCK_OPTIONS, "REML")])
    asked = {"reml": reml, "REML": others.get("REML")}
    for name, value in asked.items():
        if value is not None and not (isinstance(value, int | np.bool_ | np.integer) and value in (0, 1)):
            raise MixedrecError(f"{name} must be True or False, not {value!r}.")
    if isinstance(method, str) and method.upper() in ("ML", "REML"):
        asked["method"], method = method.upper() == "REML", None
    for name in [] if method is None else method if isinstance(method, list | tuple) else [method]:
        if str(name).lower() not in _OPTIMISERS:
            raise MixedrecError(
                f'method must be "REML", "ML" or one of statsmodels\' optimisers ({", ".join(_OPTIMISERS)}), '
                f"not {name!r}."
            )
    given = {name: bool(value) for name, value in asked.items() if value is not None}
    if len(set(given.values())) > 1:
        raise MixedrecError(f"{'= and '.join(given)}= disagree on whether to fit by REML. Give one of them.")
    return next(iter(given.values()), True), method


def refuse_unknown(names: list[str]) -> None:
    for name in names:
        advice = ""
        if name in _MODEL_ARGUMENTS:
            advice = f" Give {name}= where the model is built, beside the formula."
        elif name in ("cov_type", "cov_kwds"):
            advice = " For errors that are robust by group, use the results' bsejhj, or mr.ols."
        raise MixedrecError(f"fit() has no argument {name}.{advice}")
