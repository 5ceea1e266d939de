"""The parametric bootstrap, on the frozen design."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mixedrec.errors import ConvergenceError, MixedrecWarning
from mixedrec.inference.contrasts import require_level
from mixedrec.inference.draws import entropy_of, require_count, require_local, run_draws
from mixedrec.inference.fit import MixedFit
from mixedrec.inference.variances import sd_names
from mixedrec.memory import require_memory
from mixedrec.solver import Array


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """The estimates of refits to simulated responses.

    Attributes
    ----------
    draws : DataFrame
        A row per draw, with the names of ``profile_ci``: SDs and correlations, sigma, coefficients.
        A generalized model has no sigma, and ends with its thresholds or dispersion.
        With ``statistic=``, the columns are that function's values instead.
        A correlation is NaN where an SD is zero, and a whole row is NaN where the refit failed.
    n_failed : int
    """

    draws: pd.DataFrame
    n_failed: int

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return percentile intervals, ``lower`` and ``upper``."""
        require_level(alpha)
        return self.draws.quantile([alpha / 2, 1 - alpha / 2]).set_axis(["lower", "upper"]).T

    @property
    def bse(self) -> pd.Series:
        """The standard deviation of each column of the draws."""
        return self.draws.std()

    def __repr__(self) -> str:
        return f"Parametric bootstrap: {len(self.draws):,} draws, {self.n_failed:,} failed\n{self.conf_int()}"


def bootstrap(fit: MixedFit, count: int, seed: Any, n_jobs: int | None) -> Bootstrap:
    problem, spec = fit.problem, fit.design.spec
    parameters = problem.parameters
    require_count(count, "The number of draws")
    require_local(problem, "bootstrap")
    names = sd_names(spec, parameters)[:-1] + fit.drawn_names
    require_memory(32 * count * len(names), f"Keeping {count:,} draws", "Ask for fewer.")
    simulator = fit.simulator(entropy_of(seed))
    names += simulator.extra_names
    draws = run_draws(simulator, fit, count, n_jobs, "Bootstrap")
    n_failed = count_failures(draws)
    sds = np.sqrt(np.maximum(draws[:, parameters.on_diagonal], 0))
    products = sds[:, parameters.rows] * sds[:, parameters.columns]
    theta = draws[:, : parameters.size]
    theta[:] = np.clip(theta / np.where(products > 0, products, np.nan), -1, 1)
    theta[:, parameters.on_diagonal] = sds
    return Bootstrap(pd.DataFrame(draws, columns=names), n_failed)


def count_failures(draws: Array) -> int:
    """Return how many draws start with NaN, and tell the user."""
    n_failed, count = int(np.isnan(draws[:, 0]).sum()), len(draws)
    if n_failed == count:
        raise ConvergenceError("No bootstrap refit converged. Simplify the model.")
    if n_failed:
        message = f"{n_failed:,} of {count:,} bootstrap refits failed. Their rows of draws are NaN."
        warnings.warn(message, MixedrecWarning, stacklevel=4)
    return n_failed
