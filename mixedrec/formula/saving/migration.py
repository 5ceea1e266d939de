"""From the formula state in a format-1 file to the one that `Spec.from_state` reads.

Format 1 held the attributes of patsy's own spline objects, and called a factor's `is_sparse` ``spread``.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from mixedrec.formula.saving.values import dump, restore


def spec_state_from_format1(state: dict[str, Any], arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """Return the converted state. The arrays that it needs anew are added to `arrays`."""

    def convert(node: Any) -> Any:
        match node:
            case {"transform": "bs" | "cr" | "cc" | "te" as name, "learned": dict(saved)}:
                fields = _spline_fields(name, {key: restore(own, arrays) for key, own in saved.items()})
                return {"transform": name, "learned": {key: dump(own, arrays) for key, own in fields.items()}}
            case {"spread": bool(is_sparse), **rest}:
                return convert(rest) | {"is_sparse": is_sparse}
            case dict():
                return {key: convert(own) for key, own in node.items()}
            case list():
                return list(map(convert, node))
        return node

    return convert(state)


def _spline_fields(name: str, saved: dict[str, Any]) -> dict[str, Any]:
    if not any(key.startswith("_") for key in saved):
        return saved
    fields = {"degree": saved["_degree"]} if name == "bs" else {"constraints": saved["_constraints"]}
    if name == "te":
        return fields
    # Each bound stood among the knots once more than the degree of bs, and once in the cubic splines.
    knots, repeats = np.sort(saved["_all_knots"]).astype(float), int(fields.get("degree", 0)) + 1
    return fields | {"knots": knots[repeats:-repeats], "lower_bound": knots[0], "upper_bound": knots[-1]}
