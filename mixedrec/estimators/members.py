"""What the rows say of each level of a ``vs()`` or ``mm()`` factor, whose rows have several levels."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from mixedrec.estimators.traits import LevelTraits, answers_behind
from mixedrec.formula import RandomSpec, Spec
from mixedrec.solver import Codes, Membership, Rows, as_matrix
from mixedrec.text import list_names


def member_traits(spec: Spec, factor: int, rows: Rows) -> LevelTraits:
    """Describe the levels by `rows`.

    A member of ``mm`` stands for the average row, had it that member alone. A contestant of ``vs`` stands for
    its strength and nothing else, and its raw mean is that of the response as seen from its own side.
    """
    own, size = spec.random[factor], len(spec.random[factor].levels)
    z, answers = as_matrix(rows.z[factor], size), answers_behind(rows)
    weights = np.ones(len(rows)) if answers is None else answers
    totals = weights @ abs(z)
    members = {f: Membership(codes, np.ones((size, 1))) for f, codes in _holders(spec, factor).items()}
    with np.errstate(invalid="ignore"):
        if own.sharing == "mm":
            x = np.tile(np.average(rows.x, axis=0, weights=weights), (size, 1))
            traits = LevelTraits((weights * rows.y) @ z / totals, totals, x, members)
            if rows.offset is not None:
                traits = replace(traits, offset=np.full(size, np.average(rows.offset, weights=weights)))
            return traits
        # The second contestant's result is the first's, reflected in the middle of the scale.
        middles = {"number": 0.0, "binomial": 0.5, "ordinal": (rows.y.min() + rows.y.max()) / 2}
        middle = middles.get(spec.response_coding.kind, np.nan)
        raw_means = middle + (weights * (rows.y - middle)) @ z / totals
    x = np.zeros((size, rows.x.shape[1]))
    return LevelTraits(
        raw_means, totals, x, members, components=_components(z) if len(own.keys) == 1 else None
    )


def _holders(spec: Spec, factor: int) -> dict[int, Codes]:
    """Return each level's code in its own factor, and for ``vs(a, b):prompt`` also that in ``vs(a, b)``."""
    own: RandomSpec = spec.random[factor]
    found: dict[int, Codes] = {factor: np.arange(len(own.levels))}
    place = next(place for place, key in enumerate(own.keys) if key.sharing)
    for index, other in enumerate(spec.random):
        if index != factor and other.name == own.keys[place].name:
            found[index] = other.levels.get_indexer(own.levels.get_level_values(place))
    return found


def _components(z: sparse.csr_array) -> Codes:
    """Number the sets of levels that chains of rows link, from 1 for the largest."""
    labels = connected_components(abs(z).T @ abs(z), directed=False)[1]
    return (-np.bincount(labels)).argsort(kind="stable").argsort()[labels] + 1


def apart_note(traits: LevelTraits, levels: pd.Index) -> list[str]:
    """Return a sentence on the contestants that no chain of games links to the largest set, if any."""
    if traits.components is None or (count := int(traits.components.max())) == 1:
        return []
    return [
        f"The contestants fall into {count:,} sets with no chain of games between them. Outside the largest: "
        f"{list_names(levels[traits.components > 1].tolist(), 8)}. Scores in different sets compare only by "
        "assuming that the sets are drawn from one population."
    ]
