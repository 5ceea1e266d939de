"""Responses simulated from a fit, and the bootstrap of any statistic of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mixedrec.errors import MixedrecError
from mixedrec.formula import Design
from mixedrec.formula.columns.response import is_cbind
from mixedrec.formula.table import Table
from mixedrec.inference.bootstrap import Bootstrap, count_failures
from mixedrec.inference.draws import entropy_of, require_count, require_local, run_draws
from mixedrec.inference.fit import MixedFit
from mixedrec.inference.refits import Simulator
from mixedrec.memory import require_memory
from mixedrec.solver import Array


def simulate(fit: MixedFit, count: int, seed: Any) -> pd.DataFrame:
    """See `Tested.simulate`."""
    require_count(count, "The number of simulations")
    require_local(fit.problem, "simulate")
    simulator = fit.simulator(entropy_of(seed))
    design = _simulated_design(fit, simulator)
    require_memory(24 * count * len(design.rows), f"Keeping {count:,} simulations", "Ask for fewer.")
    draws = {draw: _as_written(design, simulator.response(draw)) for draw in range(count)}
    return pd.DataFrame(draws, design.index).rename_axis(columns="simulation")


def _simulated_design(fit: MixedFit, simulator: Simulator) -> Design:
    """Return the design with the simulator's rows, in which a discrete row of weight w may be w rows."""
    design = replace(fit.design, rows=simulator.rows)
    if len(simulator.rows) == len(fit.design.rows):
        return design
    assert fit.design.rows.weights is not None
    each = np.repeat(np.arange(len(fit.design.rows)), fit.design.rows.weights.astype(np.intp))
    return replace(design, table=design.table.select(list(design.table.columns), each), kept=None)


def _as_written(design: Design, y: Array) -> Any:
    """Undo the coding of a response."""
    coding, trials = design.spec.response_coding, design.rows.trials
    if trials is not None:
        return np.rint(y * trials).astype(np.int64) if is_cbind(design.spec.outcome) else y
    if not coding.labels:
        return y.astype(np.int64) if coding.kind == "count" else y
    labels, codes = pd.Index(coding.labels), pd.Index(coding.values).get_indexer(y)
    if pd.api.types.is_numeric_dtype(labels):
        return labels.to_numpy()[codes]
    return pd.Categorical.from_codes(codes, labels, ordered=coding.kind == "ordinal")


@dataclass(frozen=True, eq=False)
class _Statistics:
    """A draw is whether its refit succeeded, and then the statistic's values in the order of ``names``."""

    fit: MixedFit
    simulator: Simulator
    design: Design
    results_of: Callable[[MixedFit], Any]
    statistic: Callable[[Any], Any]
    names: pd.Index

    def __call__(self, draws: range) -> Array:
        found = np.full((len(draws), 1 + len(self.names)), np.nan)
        for row, draw in zip(found, draws, strict=True):
            if (other := self._refit(self.simulator.response(draw))) is None:
                continue
            values = _as_values(self.statistic(self.results_of(other)))
            if not values.index.equals(self.names):
                if not (values.index.is_unique and values.index.isin(self.names).all()):
                    raise MixedrecError("statistic must return the same names, or length, for every fit.")
                values = values.reindex(self.names)
            row[0], row[1:] = 1, values
        return found

    def _refit(self, y: Array) -> MixedFit | None:
        design, table = self.design, self.design.table
        if design.spec.outcome.code is None and design.rows.trials is None:
            response = {
                name: pd.Series(_as_written(design, y), table.index) for name in design.spec.outcome.columns
            }
            table = Table(table.index, table.columns | response)
        design = replace(design, rows=replace(design.rows, y=y), table=table)
        with suppress(MixedrecError, np.linalg.LinAlgError):
            other = self.fit.fitted_to(design, self.simulator.problem.with_response(y))
            return other if other.estimates.converged else None
        return None


def bootstrap_statistic(
    fit: MixedFit,
    results_of: Callable[[MixedFit], Any],
    statistic: Callable[[Any], Any],
    count: int,
    seed: Any,
    n_jobs: int | None,
) -> Bootstrap:
    """Return a statistic of each refit's results. Its value for the fit itself names the columns."""
    require_count(count, "The number of draws")
    require_local(fit.problem, "bootstrap")
    names, simulator = _as_values(statistic(results_of(fit))).index, fit.simulator(entropy_of(seed))
    require_memory(32 * count * len(names), f"Keeping {count:,} draws", "Ask for fewer.")
    job = _Statistics(fit, simulator, _simulated_design(fit, simulator), results_of, statistic, names)
    # The caller's function may hold what cannot be sent to another process, so it stays here unless asked.
    draws = run_draws(job, fit, count, 1 if n_jobs is None else n_jobs, "Bootstrap")
    return Bootstrap(pd.DataFrame(draws[:, 1:], columns=names), count_failures(draws))


def _as_values(value: Any) -> pd.Series:
    with suppress(TypeError, ValueError):
        if isinstance(value, pd.DataFrame):
            return value.stack(list(range(value.columns.nlevels))).astype(float)
        if isinstance(value, pd.Series | Mapping):
            return pd.Series(value, dtype=float)
        if value is not None:
            return pd.Series(np.ravel(value), ["statistic"] if np.ndim(value) == 0 else None, dtype=float)
    raise MixedrecError(
        "statistic must return a number, or an array, dict, Series or DataFrame of numbers. "
        f"It returned {type(value).__name__}."
    )
