"""Designs made from a fitted one: with rows deleted, or with another number of subjects or items.

The columns keep the coding that the fitted rows gave them, so a coefficient means the same in all of them.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from mixedrec.formula import Design
from mixedrec.solver import Array, Codes, FactorRows, Membership, entries, sole_owner


def with_rows(design: Design, source: Codes, z: list[FactorRows] | None = None) -> Design:
    """Return the rows at ``source``, with ``z`` if given. The levels that occur are numbered afresh."""
    rows, factors, kept = design.rows[source], [], []
    for spec, own in zip(design.spec.random, z or rows.z, strict=True):
        codes, used = pd.factorize(entries(own)[1], sort=True)
        kept.append(Membership(codes, own.values) if isinstance(own, Membership) else own[:, used])
        factors.append(replace(spec, levels=pd.RangeIndex(len(used)) if z else spec.levels[used]))
    return replace(
        design,
        spec=replace(design.spec, random=tuple(factors)),
        rows=replace(rows, z=tuple(kept)),
        table=design.table.select(list(design.table.columns), source.astype(np.intp)),
        kept=None,
        groups=None,
    )


def with_levels(design: Design, factor: int, count: int) -> Design:
    """Return a design with ``count`` levels of a factor, each with the rows of one of the given levels.

    A factor that nests in it gets new levels with each copy. All others keep theirs.
    """
    codes = entries(design.rows.z[factor])[1]
    sizes, factors = np.bincount(codes), zip(design.spec.random, design.rows.z, strict=True)
    nested = [(sole_owner(own, len(spec.levels), codes) >= 0).all() for spec, own in factors]
    others = [entries(own)[1] for own, inside in zip(design.rows.z, nested, strict=True) if not inside]
    # Even steps through the sorted levels give every run of alike ones its share, to within one.
    steps = (2 * np.arange(count) + 1) * len(sizes) // (2 * count)
    chosen = _alike_together(design, codes, others)[steps]
    copy = np.repeat(np.arange(count), sizes[chosen])
    shifts = np.cumsum(sizes)[chosen] - np.cumsum(sizes[chosen])
    source = np.argsort(codes, kind="stable")[np.arange(len(copy)) + shifts[copy]]
    z: list[FactorRows] = []
    for spec, own, inside in zip(design.spec.random, design.rows.z, nested, strict=True):
        assert isinstance(own, Membership)
        picked = own[source]
        z.append(replace(picked, codes=copy * len(spec.levels) + picked.codes) if inside else picked)
    return with_rows(design, source, z)


def _alike_together(design: Design, codes: Codes, others: list[Codes]) -> Codes:
    """Sort the levels by what is constant within them, coarsest first, and by their counterbalancing."""
    rows, first = design.rows, np.unique(codes, return_index=True)[1]
    columns = [*rows.x.T, *others]
    if design.spec.noise is not None:
        columns.extend(design.spec.noise.columns.matrix(design.table).T)
    between = [column[first] for column in columns if (column[first][codes] == column).all()]
    between.sort(key=lambda key: len(np.unique(key)))
    groups = sum(2 * len(np.unique(key)) <= len(first) for key in between)
    keys = [*between[:groups], _lists(rows.x, codes, others), *between[groups:]]
    return np.lexsort(keys[::-1])


def _lists(x: Array, codes: Codes, others: list[Codes]) -> Array:
    """Return a number that is alike for levels that meet the same items in the same conditions.

    It is a random projection, so that a few missing rows change it little.
    """
    rng, sizes = np.random.default_rng(0), np.bincount(codes)
    conditions = (x - x.mean(axis=0)) / (x.std(axis=0) + 1e-9)
    marks = np.zeros(len(codes))
    for other in others:
        marks += np.vecdot(conditions, rng.standard_normal((other.max() + 1, x.shape[1]))[other])
    return (np.bincount(codes, marks) / sizes).round(8)
