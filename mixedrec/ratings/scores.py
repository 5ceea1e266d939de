"""Held-out errors and their standard errors.

Rows that share a user or an item have dependent errors. For centred row terms d, the variance of their
sum is taken as sum_users (sum d)^2 + sum_items (sum d)^2 - sum d^2, and never less than any of the three.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from mixedrec.errors import MixedrecError
from mixedrec.formula import Design
from mixedrec.ratings.factors import codes_of, main_factors
from mixedrec.ratings.splits import Split
from mixedrec.solver import Array, Codes
from mixedrec.text import list_names

_COUNT_EDGES = np.array([0, 1, 2, 5, 10, 20, 50, 100, 1000])
_COUNT_LABELS = ["0", "1", "2-4", "5-9", "10-19", "20-49", "50-99", "100-999", "1000+"]


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Test rows: their positions in the design, and arrays by factor (`counts`) or by method."""

    at: np.ndarray
    observed: Array
    known: np.ndarray
    counts: dict[str, Codes]
    predicted: dict[str, Array]
    intervals: dict[str, Array]

    @classmethod
    def join(cls, parts: Sequence[HeldOut]) -> HeldOut:
        """Pool the folds. A method that failed in any is absent from the last, and so from all."""
        arrays = (np.concatenate([getattr(p, name) for p in parts]) for name in ("at", "observed", "known"))
        keyed = (
            {key: np.concatenate([getattr(p, name)[key] for p in parts]) for key in getattr(parts[-1], name)}
            for name in ("counts", "predicted", "intervals")
        )
        return cls(*arrays, *keyed)  # type: ignore[arg-type]


class CrossValidation:
    """The held-out errors of several methods on the same rows.

    Attributes
    ----------
    skipped : dict
        The reason why each method was left out.
    by : str
        How the rows were split.
    n_folds, n_test, n_unseen, n_dropped : int
        ``n_unseen`` counts the test rows with an ID or category that their training rows lack.
    """

    def __init__(
        self, design: Design, split: Split, held: HeldOut, skipped: dict[str, str], alpha: float
    ) -> None:
        self._design, self._split, self._held = design, split, held
        self.skipped, self.alpha, self.by, self.n_folds = skipped, alpha, split.by, len(split.labels)
        self.n_test, self.n_unseen, self.n_dropped = len(held.at), int((~held.known).sum()), design.n_dropped
        weights = np.ones(self.n_test) if design.rows.weights is None else design.rows.weights[held.at]
        self._shares = weights / weights.sum()
        self._clusters = [codes_of(design.rows, f)[held.at] for f in main_factors(design.spec)]
        self._sizes = [int(np.count_nonzero(np.bincount(codes))) for codes in self._clusters]

    def _se(self, values: Array) -> float:
        """Return the standard error of the weighted mean of one value per row."""
        terms = self._shares * (values - self._shares @ values)
        alone = terms @ terms
        shared = [
            np.square(np.bincount(codes, terms)).sum() * size / max(size - 1, 1)
            for codes, size in zip(self._clusters, self._sizes, strict=True)
        ]
        return float(np.sqrt(max(alone + sum(part - alone for part in shared), alone, *shared)))

    def _mean(self, values: Array, rows: np.ndarray) -> float:
        return float(self._shares[rows] @ values[rows] / self._shares[rows].sum()) if rows.any() else np.nan

    def _errors(self, method: str) -> Array:
        return abs(self._held.predicted[method] - self._held.observed)

    @cached_property
    def best(self) -> str:
        """The method with the lowest RMSE, however small its lead. See `winner`."""
        return min(self._held.predicted, key=lambda method: self._shares @ self._errors(method) ** 2)

    def _losses(self, method: str) -> tuple[float, Array, Array]:
        """Return the RMSE, each row's first-order effect on it, and the absolute errors."""
        errors = self._errors(method)
        rmse = float(np.sqrt(self._shares @ errors**2))
        return rmse, errors**2 / (2 * rmse or 1), errors

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row per method. ``*_diff`` is the excess over `best`, and its SE is that of paired rows."""
        held, rows = self._held, {}
        best_rmse, best_effects, best_errors = self._losses(self.best)
        for method in held.predicted:
            rmse, effects, errors = self._losses(method)
            row = rows[method] = {"rmse": rmse, "rmse_se": self._se(effects)}
            row |= {"mae": self._shares @ errors, "mae_se": self._se(errors)}
            row |= {"rmse_diff": rmse - best_rmse, "rmse_diff_se": self._se(effects - best_effects)}
            excess = errors - best_errors
            row |= {"mae_diff": self._shares @ excess, "mae_diff_se": self._se(excess)}
            for name, which in (("known", held.known), ("unseen", ~held.known)):
                row[f"rmse_{name}"] = self._mean(errors**2, which) ** 0.5
                row[f"mae_{name}"] = self._mean(errors, which)
            row["coverage"] = np.nan
            if method in held.intervals:
                lower, upper = held.intervals[method].T
                row["coverage"] = np.mean((lower <= held.observed) & (held.observed <= upper))
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")

    @cached_property
    def tied(self) -> list[str]:
        """The methods whose RMSE is within the noise of the best (a paired 5% test), the best first."""
        summary = self.summary.sort_values("rmse")
        quantile = special.stdtrit(max(min([self.n_test, *self._sizes]) - 1, 1), 0.975)
        return list(summary.index[summary.rmse_diff <= quantile * summary.rmse_diff_se + 1e-9 * summary.rmse])

    @property
    def winner(self) -> str | None:
        """`best` if it beats all others by more than the noise, else None. REML and ML count as one."""
        alike = {"reml", "ml"} if self.best in ("reml", "ml") else {self.best}
        if not set(self.tied) <= alike or set(self.summary.index) <= alike:
            return None
        return "reml" if "reml" in self.tied else self.best

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row per test row, in the data's order; ``n_user`` and the like count training rows."""
        held, split = self._held, self._split
        columns = {"fold": split.labels[split.folds[held.at]], "observed": held.observed, "known": held.known}
        columns |= {f"n_{name}": counts for name, counts in held.counts.items()} | held.predicted
        for method, limits in held.intervals.items():
            columns[f"{method}_lower"], columns[f"{method}_upper"] = limits.T
        return pd.DataFrame(columns, index=self._design.index[held.at]).take(held.at.argsort())

    def by_count(self, group: str) -> pd.DataFrame:
        """Return ``n`` and each method's RMSE, by how many training rows the row's level of `group` has."""
        if group not in self._held.counts:
            raise MixedrecError(f"There is no factor {group!r}. Choose from {list_names(self._held.counts)}.")
        bins, size = _COUNT_EDGES.searchsorted(self._held.counts[group], "right") - 1, len(_COUNT_EDGES)
        n, shares = np.bincount(bins, minlength=size), np.bincount(bins, self._shares, size)
        columns = {"n": n[n > 0]}
        for method in self._held.predicted:
            squares = np.bincount(bins, self._shares * self._errors(method) ** 2, size)
            columns[method] = np.sqrt(squares[n > 0] / shares[n > 0])
        return pd.DataFrame(columns, index=pd.Index(_COUNT_LABELS, name=f"n_{group}")[n > 0])

    def __repr__(self) -> str:
        table = self.summary[["rmse", "mae", "rmse_diff", "rmse_diff_se", "coverage"]].round(4)
        return "\n".join([str(table), *(f"{m} is left out. {why}" for m, why in self.skipped.items())])
