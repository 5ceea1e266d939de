"""Least squares with sparse dummies."""

from mixedrec.estimators.ols.model import OLS, ols
from mixedrec.estimators.ols.results import OLSResults

__all__ = ["OLS", "OLSResults", "ols"]
