"""Pearson residuals of a generalized fit."""

from __future__ import annotations

import numpy as np
import pandas as pd

from mixedrec.estimators.generalized.predictions import DiscreteFitted
from mixedrec.solver import Categorical


def pearson_residuals(fit: DiscreteFitted, means: pd.Series) -> pd.Series:
    """Return each response less its fitted mean, over the SD that the family gives it."""
    rows = fit.design.rows
    if isinstance(family := fit.family, Categorical):
        squares = (family.categories - means.to_numpy()[:, None]) ** 2
        variances = (fit.predict_proba().to_numpy() * squares).sum(axis=1)
    else:
        variances = means + means**2 / (fit.dispersion or np.inf)
    return (rows.y - means) / np.sqrt(variances / (1 if rows.trials is None else rows.trials))
