"""The likelihood-ratio test of least squares against a mixed model, both by ML."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from mixedrec.errors import MixedrecError
from mixedrec.inference.fit import MixedFit
from mixedrec.inference.likelihood_ratio import chi_squared_tail, compare_fits
from mixedrec.solver import Array


class LeastSquares(NamedTuple):
    """A fit without random effects. `y` is less any offset, and `npar` counts the residual variance."""

    name: str
    y: Array
    x: Array | sparse.sparray
    weights: Array | float
    npar: int
    llf: float


def compare_with_least_squares(
    plain: LeastSquares, fits: Sequence[MixedFit], names: Sequence[str], refit: bool | None
) -> pd.DataFrame:
    """Return the table of `compare_fits` under a row for `plain`, against which the smallest is tested."""
    if any(fit.family.name != "gaussian" for fit in fits):
        raise MixedrecError("Least squares compares only with Gaussian fits. Use mr.cross_validate.")
    if refit is False and any(fit.estimates.reml for fit in fits):
        raise MixedrecError("Least squares is compared by ML, so a refit is needed. Leave out refit=False.")
    fit = min(fits, key=lambda fit: fit.n_parameters)
    rows = fit.design.rows
    same = len(rows) == len(plain.y) and np.array_equal(rows.y_less_offset, plain.y)
    if not same or np.any(plain.weights != (1.0 if rows.weights is None else rows.weights)):
        raise MixedrecError(
            f"{plain.name} and the mixed model differ in their rows, response, offset or weights. Fit both "
            "to the same rows: drop those with a missing value in either model first."
        )
    table = compare_fits(fits, names, refit=True)
    name, notes, df = table.index[0], table.attrs["notes"], fit.n_parameters - plain.npar
    if df > 0 and _spans(fit, plain):
        gain, error = 2 * (table["llf"].iloc[0] - plain.llf), 2 * fit.by_ml.estimates.llf_se
        boundary = fit.problem.parameters.size == 1
        test = {"chisq": max(gain, 0), "df": df, "p": chi_squared_tail(gain, df, boundary, error)}
        test |= {"chisq_se": error} if "chisq_se" in table else {}
        table.loc[name, list(test)] = list(test.values())
        notes = [f"p for {name} allows for a variance on the boundary."] * boundary + notes
    else:
        notes = [f"{name} does not extend the model above it, so only AIC and BIC apply.", *notes]
    row = {"npar": plain.npar, "aic": 2 * (plain.npar - plain.llf), "llf": plain.llf}
    row["bic"] = np.log(len(rows)) * plain.npar - 2 * plain.llf
    table = pd.concat([pd.DataFrame(row, pd.Index([plain.name], name="model")), table])[table.columns]
    table.attrs = {"method": "ML", "notes": notes}
    return table


def _spans(fit: MixedFit, plain: LeastSquares) -> bool:
    """Whether the fixed columns explain those of least squares, judged on one random combination."""
    sizes = np.sqrt((plain.x**2).sum(axis=0))
    probe = plain.x @ (np.random.default_rng(0).standard_normal(len(sizes)) / np.where(sizes, sizes, 1))
    left = probe - fit.design.rows.x[:, fit.problem.scaling.kept] @ fit.regress(probe[:, None])[:, 0]
    return bool(np.linalg.norm(left) <= 1e-6 * np.linalg.norm(probe))
