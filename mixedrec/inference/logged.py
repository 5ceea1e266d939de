"""The way back from a response that the formula transforms, as in ``log(y) ~ ...``."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace

import numpy as np

from mixedrec.errors import MixedrecError
from mixedrec.formula import Spec
from mixedrec.inference.estimated import MarginalMeans
from mixedrec.solver import Array

_BASES = {"log": math.e, "log1p": math.e, "log2": 2.0, "log10": 10.0}
_NUMBER = r"\d+\.?\d*(?:e-?\d+)?|\.\d+"
_LOGARITHM = re.compile(
    r"(?:(?:np|numpy)\.)?(?P<function>log|log2|log10|log1p)\((?P<column>[\w.]+|`[^`]+`|Q\([^()]+\))"
    rf"(?:\s*\+\s*(?P<shift>{_NUMBER}))?(?:,\s*(?:base\s*=\s*)?(?P<base>{_NUMBER}))?\)"
)


@dataclass(frozen=True)
class Logarithm:
    """The fitted response is ``log(column + shift) / log_base``."""

    column: str
    log_base: float
    shift: float

    @classmethod
    def of(cls, spec: Spec) -> Logarithm | None:
        outcome = spec.outcome
        if outcome.code is None or not (match := _LOGARITHM.fullmatch(outcome.name)) or not outcome.columns:
            return None
        base = float(match["base"] or _BASES[match["function"]])
        shift = float(match["shift"] or 0) + (match["function"] == "log1p")
        return cls(str(outcome.columns[0]), np.log(base), shift) if base > 1 else None

    def inverse(self, values: Array) -> Array:
        return np.exp(values * self.log_base) - self.shift


def original_means(means: MarginalMeans, spec: Spec) -> MarginalMeans:
    """Return geometric means for a log response, whose contrasts are ratios, and plain ones unchanged."""
    if spec.outcome.code is None:
        return means
    if (log := Logarithm.of(spec)) is None:
        raise MixedrecError(
            f'scale="response" undoes log, log2, log10 or log1p of a column, but not {spec.response}. '
            "Transform the estimate, lower and upper of the table yourself."
        )
    means = means.transformed(log.inverse, "ratio")
    return replace(means, _rows=means._rows * log.log_base, _offsets=means._offsets * log.log_base)
