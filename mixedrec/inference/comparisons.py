"""The weights and names of the usual comparisons among some means, as in R's emmeans."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from fractions import Fraction
from itertools import product
from math import gcd, lcm
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from mixedrec.errors import MixedrecError, MixedrecWarning
from mixedrec.solver import Array, Codes
from mixedrec.text import list_names

DEFAULT_ADJUSTMENTS = {
    "pairwise": "tukey",
    "control": "dunnett",
    "consecutive": "mvt",
    "poly": "none",
    "interaction": "none",
}
_DEGREES = ("linear", "quadratic", "cubic", "quartic", "degree 5", "degree 6")


class Comparisons(NamedTuple):
    """A row of `weights` for each name, and a column for each mean."""

    names: list[str]
    weights: sparse.csr_array


def comparisons(method: Any, levels: pd.DataFrame, minus: str, control: Any, scores: Any) -> Comparisons:
    """Return the comparisons among the means that `levels` label. Names join two labels by `minus`."""
    labels = [" ".join(map(str, row)) for row in levels.itertuples(index=False)]
    if isinstance(method, Mapping):
        return _custom(method, labels)
    if method == "poly":
        return _polynomials(levels, scores)
    if method == "interaction":
        return _interaction(levels, minus)
    positions = np.arange(len(labels))
    if method == "control":
        base = 0 if control is None else _position(control, labels)
        return _differences(labels, np.delete(positions, base), np.full(len(labels) - 1, base), minus)
    if method == "consecutive":
        return _differences(labels, positions[1:], positions[:-1], minus)
    return _pairs(labels, minus)


def _pairs(labels: list[str], minus: str) -> Comparisons:
    first, second = np.triu_indices(len(labels), 1)
    return _differences(labels, first, second, minus)


def _differences(labels: list[str], first: Codes, second: Codes, minus: str) -> Comparisons:
    unit = sparse.eye_array(len(labels), format="csr")
    names = [f"{labels[i]} {minus} {labels[j]}" for i, j in zip(first, second, strict=True)]
    return Comparisons(names, unit[first] - unit[second])


def _position(level: Any, labels: list[str]) -> int:
    label = " ".join(map(str, level)) if isinstance(level, tuple | list) else str(level)
    for spelling in (label, f"{label}.0", label.removesuffix(".0")):
        if spelling in labels:
            return labels.index(spelling)
    raise MixedrecError(f"{level!r} is not one of the levels compared, which are {list_names(labels)}.")


def _custom(given: Mapping[Any, Any], labels: list[str]) -> Comparisons:
    weights = np.zeros((len(given), len(labels)))
    for row, (name, own) in zip(weights, given.items(), strict=True):
        if isinstance(own, Mapping) or (isinstance(own, pd.Series) and not _is_unlabelled(own, labels)):
            own = {_position(level, labels): weight for level, weight in own.items()}
            own = [own.get(position, 0) for position in range(len(labels))]
        row[:] = _numbers(own, labels, f"The contrast {name!r}")
        if not row.any():
            raise MixedrecError(f"The contrast {name!r} has only zeros. Give some level a weight.")
    return Comparisons([str(name) for name in given], sparse.csr_array(weights))


def _is_unlabelled(weights: pd.Series, labels: list[str]) -> bool:
    return isinstance(weights.index, pd.RangeIndex) and not set(map(str, weights.index)) <= set(labels)


def _numbers(given: Any, labels: Sequence[Any], what: str) -> Array:
    values = np.asarray(pd.to_numeric(np.ravel(given), errors="coerce"), dtype=float)
    if len(values) != len(labels) or not np.isfinite(values).all():
        raise MixedrecError(f"{what} needs {len(labels)} numbers, one for each of {list_names(labels)}.")
    return values


def _polynomials(levels: pd.DataFrame, scores: Any) -> Comparisons:
    """Equal steps get the textbooks' whole numbers, and given scores get weights of unit length."""
    if levels.shape[1] > 1:
        raise MixedrecError('"poly" follows the order of one factor. Move the others to by=.')
    values = levels.iloc[:, 0].tolist()
    points = np.arange(len(values)) if scores is None else _numbers(scores, values, "scores=")
    if len(set(points)) < len(points):
        raise MixedrecError("scores= must give each level a different number.")
    steps = np.diff(pd.to_numeric(pd.Series(values, dtype=object), errors="coerce").to_numpy(float))
    if scores is None and np.isfinite(steps).all() and not np.allclose(steps, abs(steps[0]), atol=0):
        message = f'"poly" takes {list_names(values)} as equal steps. For their own spacing, give scores=.'
        warnings.warn(message, MixedrecWarning, stacklevel=5)
    x = np.array([Fraction(point) for point in points.tolist()])
    basis = [x**0]
    for _ in _DEGREES[: len(x) - 1]:
        raised = x * basis[-1]
        basis.append(raised - sum(b * (raised @ b) / (b @ b) for b in basis))
    if scores is None:
        basis = [b * lcm(*(v.denominator for v in b)) / gcd(*(v.numerator for v in b)) for b in basis]
    weights = np.array(basis[1:], dtype=float).reshape(-1, len(x))
    if scores is not None:
        weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    return Comparisons(list(_DEGREES[: len(weights)]), sparse.csr_array(weights))


def _interaction(levels: pd.DataFrame, minus: str) -> Comparisons:
    """Return the products of each factor's pairwise differences, the first factor's varying fastest."""
    codes, values = zip(*(pd.factorize(levels[name]) for name in levels), strict=True)
    sizes = [len(own) for own in values]
    if len(sizes) < 2 or np.prod(sizes) != len(levels):
        raise MixedrecError(
            '"interaction" needs the means of two crossed factors, as in marginal_means(["a", "b"]).'
        )
    parts = [_pairs([str(value) for value in own], minus) for own in values]
    weights = parts[0].weights
    for part in parts[1:]:
        weights = sparse.kron(part.weights, weights, format="csr")
    names = product(*(part.names for part in parts[::-1]))
    cells = np.ravel_multi_index(codes[::-1], sizes[::-1])
    return Comparisons([" x ".join(f"({name})" for name in own[::-1]) for own in names], weights[:, cells])
