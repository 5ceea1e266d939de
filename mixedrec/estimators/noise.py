"""What a fitted model of the noise says of rows, of levels, and of its own parameters."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from mixedrec.errors import MixedrecError
from mixedrec.estimators.record import Record
from mixedrec.estimators.uncertainty import Margin
from mixedrec.formula import Design, NoiseSpec
from mixedrec.inference.contrasts import normal_tester, require_level
from mixedrec.solver import Array, Codes, Noise, Rows

# On fewer degrees of freedom, an SD could be anything.
LEAST_DF = 0.25


def noise_parts(record: Record) -> tuple[NoiseSpec, Noise]:
    if record.spec.noise is None or record.noise is None:
        raise MixedrecError("This fit has one residual SD. Fit with noise=, such as noise='~ (1 | user)'.")
    return record.spec.noise, record.noise


@dataclass(frozen=True, eq=False)
class RowNoise:
    """Some rows' noise: t distributed on 1 / ``doubt`` degrees of freedom, with scale sqrt(``typical``)."""

    expected: Array
    typical: Array
    doubt: Array

    @classmethod
    def of(cls, noise: Noise, x: Array, codes: Codes | None, weights: Any) -> RowNoise:
        weights = 1.0 if weights is None else weights
        expected, typical = (noise.variance(x, codes, own) / weights for own in (True, False))
        return cls(expected, typical, noise.doubt(x, codes))

    def widened(self, margin: Margin) -> Margin:
        """Give a margin that includes the ``typical`` noise the degrees of freedom that its doubt leaves."""
        df = 1 / (1 / margin.df + self.doubt * (self.typical / margin.variance) ** 2 + 1e-300)
        return Margin(margin.variance, df, margin.ceiling and self.widened(margin.ceiling))


def with_noise_weights(record: Record, design: Design) -> Rows:
    """Return the fitted rows, with weights that take in any model of the noise."""
    rows, spec = design.rows, record.spec.noise
    if spec is None or record.noise is None:
        return rows
    weights = record.scale / record.noise.variance(spec.columns.matrix(design.table), spec.codes(rows), False)
    return replace(rows, weights=weights if rows.weights is None else weights * rows.weights)


def noise_table(record: Record, alpha: float) -> pd.DataFrame:
    spec, noise = noise_parts(record)
    tester = normal_tester(noise.coefficients, noise.covariance)
    table = pd.DataFrame(tester.t_tests(np.eye(len(tester.beta)), alpha=alpha), spec.columns.names)
    table = table[["estimate", "se", "p", "lower", "upper"]]
    table.loc["Intercept", "p"] = np.nan  # whether an SD is 1 depends on the units
    if spec.factor is not None:
        with np.errstate(over="ignore"):
            reach = np.exp(special.ndtri(1 - alpha / 2) * noise.spread_se / (noise.spread or 1))
        row = [noise.spread, noise.spread_se, np.nan, noise.spread / reach, noise.spread * reach]
        table.loc[noise_names(record)[-1]] = row
    return table


def noise_names(record: Record) -> list[str]:
    return noise_parts(record)[0].parameter_names(record.spec.random)


def level_noise(record: Record, group: str | None, alpha: float) -> pd.DataFrame:
    """Return the noise of each level of the random term, from the posterior of its precision."""
    spec, noise = noise_parts(record)
    if spec.factor is None or (group is not None and record.factor_index(group) != spec.factor):
        raise MixedrecError(f"noise={spec.formula!r} has no term for {group or 'a group'}. See noise_params.")
    shapes, rates = (own[:-1] for own in noise.posterior())
    variances = noise.variance(noise.level_x, None) * rates
    # The log precision is close to normal; the fixed terms' error counts only as far as a level is shrunk.
    shared = 4 * np.vecdot(noise.level_x @ noise.covariance, noise.level_x) * (noise.shape / shapes) ** 2
    wider = shapes / (1 + shapes * shared)
    table = _sd_table(record.counts[spec.factor], variances / shapes, 2 * wider, alpha)
    return table.set_axis(record.spec.random[spec.factor].levels)


def fixed_group(record: Record, group: str | None) -> Any:
    """Return the column of the fixed terms of the noise that `group` names, if it does."""
    spec = noise_parts(record)[0]
    names = list(dict.fromkeys(name for own in spec.columns.expressions for name in own.columns))
    if group is None and spec.factor is None and len(names) == 1:
        return names[0]
    return group if group in names else None


def group_noise(record: Record, design: Design, column: Any, alpha: float) -> pd.DataFrame:
    """Return the noise that the fixed terms give each value of a column: the geometric mean of its rows'."""
    spec, noise = noise_parts(record)
    grouped = pd.DataFrame(spec.columns.matrix(design.table)).groupby(
        design.table[column].array, observed=True
    )
    means = grouped.mean()
    x = means.to_numpy()
    df = 0.5 / np.vecdot(x @ noise.covariance, x)
    table = _sd_table(grouped.size().to_numpy(), noise.variance(x, None), df, alpha)
    return table.set_axis(means.index.rename(column))


def _sd_table(n: Any, variances: Array, df: Array, alpha: float) -> pd.DataFrame:
    require_level(alpha)
    lower, upper = (
        np.where(df > LEAST_DF, np.sqrt(variances * df / special.chdtri(df.clip(LEAST_DF), p)), end)
        for p, end in ((alpha / 2, 0), (1 - alpha / 2, np.inf))
    )
    return pd.DataFrame({"n": n, "sd": np.sqrt(variances), "lower": lower, "upper": upper})


def with_new_levels(noise: Noise, x: Array, codes: Codes, n_levels: int) -> Noise:
    """Return the noise with room for the levels after its own, whose rows have these columns."""
    known = len(noise.df)
    means = pd.DataFrame(x).groupby(codes).mean().reindex(range(known, n_levels)).to_numpy()
    df, squares = (np.pad(own, (0, n_levels - known)) for own in (noise.df, noise.squares))
    return replace(noise, df=df, squares=squares, level_x=np.vstack([noise.level_x, means]))
