"""Figures. Each function takes ``ax=`` and returns the matplotlib figure.

Without ``ax`` the figure is unknown to pyplot: a notebook shows it, and ``savefig`` writes it.
"""

from mixedrec.plots.assumptions import observed_vs_simulated, qq, residuals
from mixedrec.plots.basic import curves, dot_chart, likelihood
from mixedrec.plots.levels import counts, effects, leaderboard, shrinkage
from mixedrec.plots.planning import power
from mixedrec.plots.predicted import predictions
from mixedrec.plots.results import calibration, coefficients, error_by_count, holdout, variances
from mixedrec.plots.votes import win_probabilities

__all__ = [
    "calibration",
    "coefficients",
    "counts",
    "curves",
    "dot_chart",
    "effects",
    "error_by_count",
    "holdout",
    "leaderboard",
    "likelihood",
    "observed_vs_simulated",
    "power",
    "predictions",
    "qq",
    "residuals",
    "shrinkage",
    "variances",
    "win_probabilities",
]
