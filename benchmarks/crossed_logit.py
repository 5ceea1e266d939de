"""Each tool's estimates of ``rating ~ x + (1 | user) + (1 | item)``, for the studies of accuracy.

Every function returns a row for each data set: the intercept, x's coefficient, the two variances, and the
standard error of x's coefficient.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterable
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd

import mixedrec as mr
from benchmarks.measure import PEERS, rscript

FORMULA = "rating ~ x + (1 | user) + (1 | item)"
COLUMNS = ["intercept", "x", "user", "item", "se"]
_GLMMTMB = f"""for (file in commandArgs(TRUE)) {{
  fit <- glmmTMB::glmmTMB({FORMULA}, read.csv(file), family = binomial)
  variances <- unlist(glmmTMB::VarCorr(fit)$cond)[c("user", "item")]
  cat(glmmTMB::fixef(fit)$cond, variances, sqrt(vcov(fit)$cond["x", "x"]), "\\n")
}}"""


def by_mixedrec(samples: Iterable[pd.DataFrame], family: str = "binomial") -> pd.DataFrame:
    rows = []
    for data in samples:
        fit = mr.glmm(FORMULA, data, family=family).fit()
        variances = (fit.varcorr[name].iloc[0, 0] for name in ("user", "item"))
        rows.append([fit.fe_params.get("Intercept", np.nan), fit.fe_params["x"], *variances, fit.bse_fe["x"]])
    return pd.DataFrame(rows, columns=COLUMNS)


def by_glmmtmb(samples: Iterable[pd.DataFrame]) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as folder:
        command = [rscript(), str(script := Path(folder, "fit.R"))]
        script.write_text(_GLMMTMB)
        for index, data in enumerate(samples):
            command.append(str(Path(folder, f"{index}.csv")))
            data.to_csv(command[-1], index=False)
        return pd.read_csv(StringIO(subprocess.check_output(command, text=True)), sep=r"\s+", names=COLUMNS)


def by_gpboost(samples: Iterable[pd.DataFrame]) -> pd.DataFrame:
    sys.path.append(str(PEERS / "python"))
    from gpboost import GPModel

    rows = []
    for data in samples:
        model = GPModel(group_data=data[["user", "item"]], likelihood="bernoulli_logit")
        model.fit(y=data["rating"].to_numpy(), X=np.c_[np.ones(len(data)), data["x"]])
        rows.append([*np.ravel(model.get_coef()), *np.ravel(model.get_cov_pars()), np.nan])
    return pd.DataFrame(rows, columns=COLUMNS)
