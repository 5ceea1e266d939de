"""Contrasts written for all of the formula's columns, carried over to the columns that were fitted."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mixedrec.formula import Term
from mixedrec.inference.fit import MixedFit
from mixedrec.solver import Array, Codes


def covariates_of(term: Term) -> frozenset[str]:
    return frozenset(
        name for name, factor in zip(term.variables, term.categorical, strict=True) if not factor
    )


@dataclass(frozen=True, eq=False)
class FixedColumns:
    """The aliased columns are ``X[:, kept] @ aliases``, and have standard deviations ``spreads``.

    ``units`` has a typical size for each kept column, shared by terms with the same covariates.
    """

    kept: Codes
    dropped: Codes
    aliases: Array
    spreads: Array
    units: Array

    @classmethod
    def of(cls, fit: MixedFit) -> FixedColumns:
        fixed, scaling = fit.design.spec.fixed, fit.problem.scaling
        kept = scaling.kept
        sizes, units = np.zeros((2, fixed.width))
        sizes[kept] = abs(scaling.triangle.diagonal()[:-1]) / np.sqrt(scaling.n_rows)
        shared: dict[frozenset[str], float] = {frozenset(): 1.0}
        for term in fixed.terms:
            if size := sizes[term.columns].max(initial=0):
                units[term.columns] = shared.setdefault(covariates_of(term), size)
        dropped = np.flatnonzero(sizes == 0)
        if not len(dropped):
            return cls(kept, dropped, np.zeros((len(kept), 0)), np.zeros(0), units)
        columns = fit.design.rows.x[:, dropped]
        return cls(kept, dropped, fit.regress(columns), columns.std(axis=0), units[kept])

    def estimable(self, rows: Array) -> Array:
        """Return the rows on the kept columns; NaN where the data cannot determine a row's value."""
        own, rest = rows[:, self.kept], rows[:, self.dropped]
        rounding = 1e-9 * (abs(own) @ abs(self.aliases) + abs(rest).max(axis=0, initial=0))
        unknown = (abs(rest - own @ self.aliases) > rounding + 1e-6 * self.spreads).any(axis=1)
        return np.where(unknown[:, None], np.nan, own)

    def row_units(self, rows: Array) -> Array:
        """Return factors that free the rows of their covariates' units.

        Satterthwaite's df for several rows depend on the rows' relative sizes.
        """
        return self.units[(rows != 0).argmax(axis=1)]
