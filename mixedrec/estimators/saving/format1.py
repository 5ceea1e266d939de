"""The migration from format 1, whose "fit" part was a flat list of fields."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from mixedrec.estimators.saving.format2 import Tree, common_parts
from mixedrec.formula import Spec
from mixedrec.formula.saving.values import restore
from mixedrec.solver import Gaussian


def migrate(spec: Spec, fit: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Tree:
    """Return the tree of format 2. What format 1 never held is None."""
    old = {name: restore(value, arrays) for name, value in fit.items()}
    facts = dict(old["facts"])
    if old["method"] == "OLS":
        nobs, n_dropped, scale = (facts.pop(name) for name in ("nobs", "n_dropped", "scale"))
        return common_parts("OLS", nobs, n_dropped, Gaussian(scale), None, facts, old["notes"]) | {
            "fixed": {"estimates": old["params"], "se": old["bse"]},
            "solution": dict(zip(("values", "shares", "null_vectors"), old["predictor"], strict=True)),
            "factors": [
                {"block": block, "levels": levels, "columns": dict(columns)}
                for block, levels, columns in old["effects"]
            ],
        }
    parts = zip(
        spec.random, old["covariances"], old["effects"], old["level_covariances"], old["counts"], strict=True
    )
    return common_parts(
        old["method"], old["nobs"], old["n_dropped"], Gaussian(old["scale"]), None, facts, old["notes"]
    ) | {
        "predicts_random": old["random_by_default"],
        "fixed": {"columns": old["kept"], "estimates": old["beta"], "covariance": old["cov_beta"]},
        "factors": [
            {
                "covariance": covariance,
                "effects": effects,
                "effect_covariances": effect_covariances,
                "counts": counts,
                # Folded-in levels come last, and their rows are not among the fitted ones.
                "folded_in": 0 if factor.is_sparse else int((counts.cumsum() > old["nobs"]).sum()),
                "traits": None,
            }
            for factor, covariance, effects, effect_covariances, counts in parts
        ],
        "effect_errors": None,
        "variance_errors": None,
    }
