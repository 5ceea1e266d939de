"""The model with a low-rank term, from a formula."""

from __future__ import annotations

from numbers import Integral
from typing import Any

from mixedrec.data.distributed import is_partitioned
from mixedrec.errors import MixedrecError, refuse_keywords
from mixedrec.estimators.inputs import prepare
from mixedrec.estimators.latent.results import LatentResults
from mixedrec.estimators.traits import outer_levels
from mixedrec.formula import Design, Spec, caller_env
from mixedrec.solver import Problem, Rows, fit_latent
from mixedrec.text import list_names

_HIGHEST_RANK, _FEWEST_SWEEPS = 200, 20


def latent(
    formula: str,
    data: Any,
    *,
    rank: int | None = None,
    weights: Any = None,
    subset: Any = None,
    missing: str = "drop",
    eval_env: Any = None,
    **unknown: object,
) -> Latent:
    """Set up the formula's model plus a low-rank term for each user's taste in items.

    Parameters
    ----------
    formula : str
        With an intercept and exactly two crossed random intercepts. Covariates and offsets are allowed.
    data, weights, subset, missing, eval_env
        As in `mixedrec.mixedlm`.
    rank : int, optional
        The most dimensions that taste can have. Those that the data do not need are shrunk away, so the
        default of 14, or 30 for large dense data, rarely needs changing.

    Examples
    --------
    >>> import mixedrec as mr
    >>> data = mr.simulate()
    >>> fit = mr.latent("rating ~ 1 + (1 | user) + (1 | item)", data, rank=3).fit()
    >>> list(fit.factors("item"))
    ['factor_1', 'factor_2', 'factor_3']
    """
    refuse_keywords("mr.latent", unknown)
    if is_partitioned(data):
        raise MixedrecError("mr.latent needs the rows in one process. Pass data.compute().")
    options = {"weights": weights, "subset": subset, "missing": missing}
    return Latent(*prepare(formula, data, env=caller_env(eval_env), **options), rank)


class Latent:
    """A model with a low-rank term. Build it with `latent`."""

    def __init__(self, design: Design, problem: Problem, rank: int | None = None) -> None:
        if reason := why_not_latent(design.spec, design.rows):
            raise MixedrecError(f"{reason} Change the formula, or use mr.mixedlm.")
        if rank is not None and not (_is_whole(rank) and 1 <= rank <= _HIGHEST_RANK):
            raise MixedrecError(f"rank must be a whole number from 1 to {_HIGHEST_RANK}, not {rank!r}.")
        self.design, self.problem, self.rank = design, problem, rank

    def fit(self, *, sweeps: int | None = None, seed: int = 0) -> LatentResults:
        """Average over the posterior by Gibbs sampling.

        Parameters
        ----------
        sweeps : int, optional
            By default 90, and up to 400 for small data. More lower the Monte Carlo error.
        seed : int
            The same seed gives the same numbers, whatever the number of threads.
        """
        if sweeps is not None and not (_is_whole(sweeps) and sweeps >= _FEWEST_SWEEPS):
            raise MixedrecError(f"sweeps must be a whole number, at least {_FEWEST_SWEEPS}, not {sweeps!r}.")
        if not (_is_whole(seed) and seed >= 0):
            raise MixedrecError(f"seed must be a whole number, at least 0, not {seed!r}.")
        found = fit_latent(self.problem, self.design.rows, self.rank, sweeps, seed)
        return LatentResults(self.design, self.problem, found)


def _is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def why_not_latent(spec: Spec, rows: Rows | None = None) -> str | None:
    """Say why a model cannot have a low-rank term, if it cannot. Only its `rows` can show nesting."""
    needs, names = "Latent factors need", [factor.name for factor in spec.random]
    if len(names) != 2:
        return f"{needs} exactly two random factors, as in (1 | user) + (1 | item), not {list_names(names)}."
    for factor in spec.random:
        if factor.is_sparse or not factor.has_ids:
            return f"{needs} one ID for each row, which {factor.name} does not give."
        if factor.names != ("Intercept",):
            return f"{needs} random intercepts, and {factor.name} has a random slope."
    if "Intercept" not in spec.fixed.names:
        return f"{needs} an intercept in the fixed part."
    for inner in (0, 1) if rows is not None else ():
        assert rows is not None
        if len(spec.random[1 - inner].levels) > 1 and outer_levels(spec, inner, rows):
            return f"{needs} crossed factors, and {names[inner]} is nested in {names[1 - inner]}."
    return None
