"""A table of marginal means or slopes, and the contrasts among them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from mixedrec.errors import MixedrecError
from mixedrec.inference.adjustments import adjusted, require_adjustment
from mixedrec.inference.comparisons import DEFAULT_ADJUSTMENTS, Comparisons, comparisons
from mixedrec.inference.contrasts import Tester
from mixedrec.inference.estimable import FixedColumns
from mixedrec.memory import require_memory
from mixedrec.solver import Array
from mixedrec.text import list_names

_STEP = 1e-5  # of the central differences that give a transformation's slope


class Spread(NamedTuple):
    """The standard deviation that Cohen's d divides by, and the standard error of its log."""

    sd: float
    log_se: float = 0.0


@dataclass(frozen=True, eq=False, repr=False)
class MarginalMeans:
    """Predictions, or their slopes, averaged with equal weights over the levels of the other fixed factors.

    A factor that nests in another is averaged within it.

    Attributes
    ----------
    table : DataFrame
        Indexed by the levels, and then by those of ``by``: estimate, se, df, lower, upper and
        ``estimable``. Slopes also have t and p. What rests on an empty cell is not estimable, and NaN.
    """

    table: pd.DataFrame
    _rows: Array
    _offsets: Array
    _by: list[Hashable]
    _tester: Tester
    _columns: FixedColumns
    _alpha: float
    _spread: Spread | None = None
    _ratio: str | None = None  # What the exponential of a difference is called, if it means something.
    _as_ratios: bool = False

    def pairs(self, adjust: str = "tukey", *, alpha: float | None = None) -> pd.DataFrame:
        """Compare every two means, within each level of ``by``. This is ``contrast("pairwise")``."""
        return self.contrast("pairwise", adjust, alpha=alpha)

    def contrast(
        self,
        method: str | Mapping[Any, Any] = "pairwise",
        adjust: str | None = None,
        *,
        control: Any = None,
        scores: Any = None,
        alpha: float | None = None,
    ) -> pd.DataFrame:
        """Estimate and test contrasts of the means, within each level of ``by``.

        Parameters
        ----------
        method : {"pairwise", "control", "consecutive", "poly", "interaction"} or dict
            A dict gives each contrast's name and weights: a list in the table's order, or a dict by level.
            "interaction" gives differences of differences; for means of one factor, the other is ``by``.
        adjust : {"tukey", "dunnett", "mvt", "holm", "bonferroni", "sidak", "fdr", "none"}, optional
            How p and the limits allow for the estimable contrasts within a level of ``by``. The default is
            "tukey" for pairs, the multivariate t ("dunnett" or "mvt") for "control" and "consecutive", and
            otherwise "none".
        control : optional
            The level that "control" compares with; by default the first.
        scores : list of float, optional
            The levels' positions for "poly"; by default equal steps.
        alpha : float, optional
            By default that of the means.

        Returns
        -------
        DataFrame
            Indexed by contrast, such as ``"a - b"``, and then ``by``: estimate, se, df, t, p, lower, upper
            and estimable. Differences of means also have Cohen's ``d``, or on a log or logit scale their
            ratio. For means on the response's scale, estimate, se and the limits are the ratio's.
        """
        table, simple = self._contrasts(method, adjust, control, scores, alpha)
        if simple and self._ratio is not None:
            table[self._ratio] = ratios = np.exp(table["estimate"])
            if self._as_ratios:
                limits = {end: np.exp(table[end]) for end in ("lower", "upper")}
                return table.assign(estimate=ratios, se=ratios * table["se"], **limits)
        elif simple and self._spread is not None:
            table["d"] = table["estimate"] / self._spread.sd
        return table

    def effect_sizes(
        self, method: str | Mapping[Any, Any] = "pairwise", *, control: Any = None, sd: float | None = None
    ) -> pd.DataFrame:
        """Return Cohen's d for contrasts: estimate, se, df and unadjusted lower and upper.

        d is the contrast over the total SD, the root of the sum of all random effects' variances and the
        residual's (Westfall, Kenny and Judd 2014). With t tests, se allows for that SD being estimated.
        `method` and `control` are as in `contrast`, and `sd` is a known SD to use instead.
        """
        if sd is not None and not 0 < sd < np.inf:
            raise MixedrecError(f"sd must be a positive number, not {sd!r}.")
        if self._spread is None:
            raise MixedrecError('d is for means on the scale of the fit. Use marginal_means(scale="link").')
        spread = self._spread if sd is None else Spread(sd)
        table, _ = self._contrasts(method, "none", control, None, None)
        d, df = table["estimate"] / spread.sd, table["df"]
        se = np.hypot(table["se"] / spread.sd, d * spread.log_se)
        reach = -special.stdtrit(df, self._alpha / 2) * se
        found = pd.DataFrame({"estimate": d, "se": se, "df": df, "lower": d - reach, "upper": d + reach})
        found.attrs = {"sd": spread.sd}
        return found

    def transformed(self, inverse: Callable[[Array], Array], ratio: str | None = None) -> MarginalMeans:
        """Return the means through an increasing function.

        With the name of a `ratio`, contrasts are still tested on the old scale, and shown as exponentials.
        Otherwise they are of the new means, by the delta method.
        """
        linear = self.table["estimate"].to_numpy()
        slopes = (inverse(linear + _STEP) - inverse(linear - _STEP)) / (2 * _STEP)
        ends = {name: inverse(self.table[name].to_numpy()) for name in ("estimate", "lower", "upper")}
        table = self.table.assign(**ends, se=slopes * self.table["se"])
        means = replace(self, table=table, _spread=None, _ratio=ratio, _as_ratios=ratio is not None)
        if ratio is not None:
            return means
        offsets = ends["estimate"] + slopes * (self._offsets - linear)
        return replace(means, _rows=self._rows * slopes[:, None], _offsets=offsets)

    def _contrasts(
        self, method: Any, adjust: str | None, control: Any, scores: Any, alpha: float | None
    ) -> tuple[pd.DataFrame, bool]:
        """Return the table on the scale of the tests, and whether its rows are differences of averages."""
        kind, adjust = _checked(method, adjust, control, scores)
        levels, by = self.table.index.to_frame(index=False), self._by
        if kind == "interaction" and levels.shape[1] - len(by) == 1:
            by = by[1:]
        groups = levels.groupby(by, sort=False).ngroup() if by else np.zeros(len(levels), int)
        members = list(levels.groupby(groups).indices.values())
        if (most := max(map(len, members))) < 2 and kind != "custom":
            raise MixedrecError("There is only one mean to compare. For a covariate, give values with at=.")
        if kind in ("pairwise", "interaction"):
            require_memory(
                sum(len(own) ** 2 for own in members) * (20 * self._rows.shape[1] + 200),
                f"Comparing all pairs of {most:,} means",
                "Choose fewer with at=.",
            )
        members = [own for own in members if len(own) > 1 or kind == "custom"]
        minus, compared = "/" if self._as_ratios else "-", levels.drop(columns=by)
        families = [comparisons(method, compared.take(own), minus, control, scores) for own in members]
        simple = kind == "interaction" or (kind != "poly" and all(map(_are_differences, families)))
        alpha = self._alpha if alpha is None else alpha
        parts = [self._family(f, own, adjust, alpha) for f, own in zip(families, members, strict=True)]
        keys = levels[by].take(np.repeat([own[0] for own in members], [len(part) for part in parts]))
        scale = " (link scale)" * (self._as_ratios and not simple)
        names = [name + scale for family in families for name in family.names]
        keys.insert(0, "contrast", names, allow_duplicates=True)
        table = pd.concat(parts).set_axis(index_of(keys))
        table.attrs = {"adjust": adjust}
        return table.assign(estimable=table["estimate"].notna()), simple

    def _family(self, family: Comparisons, members: Any, adjust: str, alpha: float) -> pd.DataFrame:
        rows = self._columns.estimable(family.weights @ self._rows[members])
        tests = self._tester.t_tests(rows, 0.0, alpha, family.weights @ self._offsets[members])
        if adjust != "none" and len(known := np.flatnonzero(~np.isnan(tests["p"]))) > 1:
            own = {name: column[known] for name, column in tests.items()}
            whitened, n_means = rows[known] @ self._tester.root, len(set(family.weights[known].indices))
            if self._tester.inflation is not None:
                whitened = whitened @ np.linalg.cholesky(self._tester.inflation)
            tests["p"][known], multiple = adjusted(own, whitened, n_means, adjust, alpha)
            tests["lower"][known] = own["estimate"] - multiple * own["se"]
            tests["upper"][known] = own["estimate"] + multiple * own["se"]
        return pd.DataFrame(tests)

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.table.to_html()


def _checked(method: Any, adjust: str | None, control: Any, scores: Any) -> tuple[str, str]:
    """Return the kind of contrast and its adjustment."""
    if isinstance(method, Mapping) and method:
        kind = "custom"
    elif isinstance(method, str) and method in DEFAULT_ADJUSTMENTS:
        kind = method
    else:
        raise MixedrecError(
            f"A contrast is one of {list_names(list(DEFAULT_ADJUSTMENTS))}, or a dict of weights such as "
            f'{{"mine": [0.5, 0.5, -1]}}, not {method!r}.'
        )
    require_adjustment(adjust := DEFAULT_ADJUSTMENTS.get(kind, "none") if adjust is None else adjust)
    if adjust == "tukey" and kind != "pairwise":
        raise MixedrecError('Tukey\'s adjustment is for all pairs. For other contrasts, use adjust="mvt".')
    if (control is not None and kind != "control") or (scores is not None and kind != "poly"):
        raise MixedrecError('control= is only for "control" contrasts, and scores= only for "poly".')
    return kind, adjust


def _are_differences(family: Comparisons) -> bool:
    weights = family.weights
    return np.allclose(weights.sum(axis=1), 0) and np.allclose(abs(weights).sum(axis=1), 2)


def index_of(keys: pd.DataFrame) -> pd.Index:
    index = pd.MultiIndex.from_frame(keys)
    return index if index.nlevels > 1 else index.get_level_values(0)
