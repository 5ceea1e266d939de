"""Names of statsmodels that load on first use, for modules that mostly run without them.

Write ``deferred.name`` where it is used; ``from mixedrec.deferred import name`` would load it at once. SciPy
does the same for its slow parts, as in ``scipy.optimize.brentq`` after ``import scipy``.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "ContrastResults": "stats.contrast",
    "ConvergenceWarning": "tools.sm_exceptions",
    "Family": "genmod.families",
    "LikelihoodModelResults": "base.model",
    "MultiCompResult": "stats.contrast",
    "WaldTestResults": "stats.contrast",
    "multipletests": "stats.multitest",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"statsmodels.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
