"""Held-out errors and their standard errors.

Rows that share a user or an item have dependent errors. For centred row terms d, the variance of their
sum is taken as sum_users (sum d)^2 + sum_items (sum d)^2 - sum d^2, and never less than any of the three.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from mixedrec.errors import MixedrecError
from mixedrec.estimators.predictor import Bounds, clip
from mixedrec.formula import Design
from mixedrec.ratings.factors import codes_of, main_factors
from mixedrec.ratings.forecasts import BINS, Forecast, log_losses, tally
from mixedrec.ratings.splits import Fold, Split
from mixedrec.solver import Array, Codes
from mixedrec.text import list_names

_COUNT_EDGES = np.array([0, 1, 2, 5, 10, 20, 50, 100, 1000])
_COUNT_LABELS = ["0", "1", "2-4", "5-9", "10-19", "20-49", "50-99", "100-999", "1000+"]


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Test rows: their positions in the design, and arrays by factor (`counts`) or by method.

    `tallies` are those of `tally`, with a first axis for the folds.
    """

    at: np.ndarray
    observed: Array
    known: np.ndarray
    counts: dict[str, Codes]
    predicted: dict[str, Array]
    intervals: dict[str, Array]
    losses: dict[str, Array]
    tallies: dict[str, Array]

    @classmethod
    def of(cls, fold: Fold, forecasts: Mapping[str, Forecast], bounds: Bounds, alpha: float) -> HeldOut:
        train, test = fold.train, fold.test
        held = cls(fold.test_at, test.y, fold.known, fold.counts, {}, {}, {}, {})
        if bounds is None and fold.design.spec.response_coding.kind != "count":  # Counts have no ceiling.
            bounds = (0, 1) if train.trials is not None else (train.y.min(), train.y.max())
        for method, found in forecasts.items():
            held.predicted[method] = clip(found.mean, bounds)
            if found.half_width is not None:
                held.intervals[method] = found.mean[:, None] + found.half_width(alpha)[:, None] * [-1, 1]
            if found.log_chance is not None:
                held.losses[method] = log_losses(found.log_chance, test, len(train))
                if fold.categories is not None:
                    held.tallies[method] = tally(found.log_chance, test, fold.categories)[None]
        return held

    @classmethod
    def join(cls, parts: Sequence[HeldOut]) -> HeldOut:
        """Pool the folds. A method that failed in any is absent from the last, and so from all."""
        arrays = (np.concatenate([getattr(p, name) for p in parts]) for name in ("at", "observed", "known"))
        keyed = (
            {key: np.concatenate([getattr(p, name)[key] for p in parts]) for key in getattr(parts[-1], name)}
            for name in ("counts", "predicted", "intervals", "losses", "tallies")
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
    criterion : {"rmse", "log_loss"}
        What `best`, `tied` and `winner` go by: the log loss if there is a family.
    categories : array or None
        The responses whose probabilities were scored. None for counts, shares and measurements.
    n_folds, n_test, n_unseen, n_dropped : int
        ``n_unseen`` counts the test rows with an ID or category that their training rows lack.
    """

    def __init__(
        self,
        design: Design,
        split: Split,
        held: HeldOut,
        skipped: dict[str, str],
        alpha: float,
        categories: Array | None,
    ) -> None:
        self._design, self._split, self._held, self.categories = design, split, held, categories
        self.criterion = (
            "log_loss" if held.losses and design.spec.response_coding.kind != "number" else "rmse"
        )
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
        """The method that is lowest by the `criterion`, however small its lead. See `winner`."""
        return str(self.summary[self.criterion].idxmin())

    def _losses(self, method: str) -> tuple[float, Array, Array]:
        """Return the RMSE, each row's first-order effect on it, and the absolute errors."""
        errors = self._errors(method)
        rmse = float(np.sqrt(self._shares @ errors**2))
        return rmse, errors**2 / (2 * rmse or 1), errors

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row per method. ``*_diff`` is the excess over the lowest, and its SE is that of paired rows.

        Methods that give no probabilities have no ``log_loss`` or ``calibration_error``.
        """
        held, rows = self._held, {}
        closest = min(held.predicted, key=lambda method: self._shares @ self._errors(method) ** 2)
        best_rmse, best_effects, best_errors = self._losses(closest)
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
            row |= self._probability_scores(method)
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")

    def _probability_scores(self, method: str) -> dict[str, float]:
        names = ("log_loss", "log_loss_se", "log_loss_diff", "log_loss_diff_se", "calibration_error")
        if (losses := self._held.losses.get(method)) is None:
            return dict.fromkeys(names, np.nan)
        excess = losses - min(self._held.losses.values(), key=lambda rival: self._shares @ rival)
        table = self.calibration(method)
        gap = np.average(abs(table["observed"] - table["predicted"]), weights=table["weight"])
        values = self._shares @ losses, self._se(losses), self._shares @ excess, self._se(excess), gap
        return dict(zip(names, map(float, values), strict=True))

    def calibration(self, method: str | None = None) -> pd.DataFrame:
        """Set what a method predicted beside what was observed, in bins of the prediction.

        Parameters
        ----------
        method : str, optional
            By default the one with the lowest log loss.

        Returns
        -------
        DataFrame
            The rows ``n``, their total ``weight``, and the mean ``predicted`` and ``observed``. With
            `categories`, these are each category's probability and frequency, in bins a tenth wide.
            Otherwise they are mean responses, in up to ten bins of equal size.
        """
        held, coding = self._held, self._design.spec.response_coding
        method = (
            min(held.losses, key=lambda m: self._shares @ held.losses[m], default=None)
            if method is None
            else method
        )
        if method not in held.losses:
            raise MixedrecError(f"{method} gives no probabilities. Choose from {list_names(held.losses)}.")
        if self.categories is None:
            predicted = held.predicted[method]
            bins = np.quantile(predicted, np.arange(1, BINS) / BINS).searchsorted(predicted)
            weights = self._shares * self.n_test
            terms = (None, weights, weights * predicted, weights * held.observed)
            sums, index = (
                np.array([np.bincount(bins, own, BINS) for own in terms]),
                pd.Index(range(BINS), name="bin"),
            )
        else:
            sums = held.tallies[method].sum(axis=0).reshape(4, -1)
            labels = list(coding.labels or self.categories)
            index = pd.MultiIndex.from_product([labels, range(BINS)], names=["category", "bin"])
        n, weight, expected, observed = sums[:, sums[0] > 0]
        columns = {"n": n.astype(int), "weight": weight, "predicted": expected / weight}
        return pd.DataFrame(columns | {"observed": observed / weight}, index[sums[0] > 0])

    def log_loss_gain(self, method: str, over: str) -> tuple[float, float]:
        """Return by how much one method's log loss is below another's, and the standard error of that."""
        for name in {method, over} - set(self._held.losses):
            raise MixedrecError(f"{name} has no log loss. Choose from {list_names(self._held.losses)}.")
        gains = self._held.losses[over] - self._held.losses[method]
        return float(self._shares @ gains), self._se(gains)

    @cached_property
    def tied(self) -> list[str]:
        """The methods that are within the noise of the best (a paired 5% test), the best first."""
        summary = self.summary.sort_values(self.criterion)
        score, excess, se = (summary[self.criterion + part] for part in ("", "_diff", "_diff_se"))
        quantile = special.stdtrit(max(min([self.n_test, *self._sizes]) - 1, 1), 0.975)
        return list(summary.index[excess <= quantile * se + 1e-9 * abs(score)])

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
        columns = {
            "fold": split.labels[split.fold_of_tested()],
            "observed": held.observed,
            "known": held.known,
        }
        columns |= {f"n_{name}": counts for name, counts in held.counts.items()} | held.predicted
        for method, limits in held.intervals.items():
            columns[f"{method}_lower"], columns[f"{method}_upper"] = limits.T
        columns |= {f"{method}_log_loss": losses for method, losses in held.losses.items()}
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
        shown = ["rmse", "mae", "rmse_diff", "rmse_diff_se", "coverage", "log_loss"]
        if self.criterion == "log_loss":
            shown = ["log_loss", "log_loss_diff", "log_loss_diff_se", "calibration_error", "rmse"]
        table = self.summary[shown].round(4).to_string()
        return "\n".join([table, *(f"{m} is left out. {why}" for m, why in self.skipped.items())])
