"""From the formula state in a format-1 file to the one that `Spec.from_state` reads."""

from __future__ import annotations

from typing import Any

import numpy as np


def spec_state_from_format1(state: dict[str, Any], arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """Return the converted state, to be read with the same `arrays`."""
    return state
