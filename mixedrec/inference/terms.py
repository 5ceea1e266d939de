"""A test for each fixed term that means what its name suggests, also inside an interaction.

In ``time * treatment`` the type III test of treatment is made at time 0, which may lie far outside the
data. Here a term inside an interaction is tested on its marginal means instead, as by emmeans' joint_tests:
other factors are averaged over, and other covariates are held at their means.
"""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import pandas as pd
from scipy import linalg

from mixedrec.formula import Design, reference_grid
from mixedrec.inference.contrasts import FTest, Tester
from mixedrec.inference.estimable import FixedColumns
from mixedrec.inference.means import mean_rows
from mixedrec.inference.nesting import Nesting, term_columns

_CANCELLED = 1e-10  # A difference of means below this share of their size is rounding.


def term_tests(design: Design, tester: Tester, columns: FixedColumns, type3: pd.DataFrame) -> pd.DataFrame:
    """Return `type3` with each term inside an interaction tested anew, and marked as ``marginal``.

    Such terms on the same columns, as ``x`` and ``I(x**2)``, share one test. It is NaN where the means rest
    on an empty cell.
    """
    terms = {t.name: term_columns(design, t.variables) for t in design.spec.fixed.terms if t.variables}
    tests = {}
    for name, own in terms.items():
        if not any(set(own) < set(other) for other in terms.values()):
            tests[name] = (*type3.loc[name], False)
            continue
        alike = [other for other in terms if set(terms[other]) == set(own)]
        if name == alike[0]:
            tests[" + ".join(alike)] = (*_joint_test(design, tester, columns, own), True)
    return pd.DataFrame(
        list(tests.values()), pd.Index(list(tests), name="term"), [*FTest._fields, "marginal"]
    )


def _joint_test(design: Design, tester: Tester, columns: FixedColumns, names: list[Hashable]) -> FTest:
    """Test that the means do not differ along one column, or that their differences do not along several."""
    untested, usual = FTest(np.nan, 0, np.nan, np.nan), reference_grid(design).values
    if not set(names) <= set(usual):  # A column that holds a matrix has no levels.
        return untested
    at = {name: _points(design, name) for name in names if len(usual[name]) == 1}
    grid = reference_grid(design, at)
    levels, rows, _ = mean_rows(design, grid, names)
    # The hypothesis is whatever the means without one of the columns leave unexplained.
    holders = {
        outer for inner, held in Nesting(design, grid).outer.items() if inner in names for outer in held
    }
    margins = ([other for other in levels if other != name] for name in names if name not in holders)
    groups = (levels.groupby(margin).ngroup() if margin else np.zeros(len(levels)) for margin in margins)
    differences = linalg.null_space(np.vstack([pd.get_dummies(g, dtype=float).T for g in groups])).T @ rows
    differences[abs(differences) < _CANCELLED * abs(rows).max(axis=0)] = 0
    contrasts = columns.estimable(differences)
    return untested if np.isnan(contrasts).any() else tester.f_test(contrasts)


def _points(design: Design, name: Hashable) -> pd.Index:
    """Return enough observed values of a covariate to show any curve that the formula can draw through it."""
    variables = design.spec.fixed.variables.values()
    curves = [v for v in variables if name in v.expression.columns]
    values = pd.Index(design.table[name].dropna().unique()).sort_values()
    if any(v.levels is not None for v in curves):  # Steps, as in I(x > 3), can lie anywhere.
        codes = pd.DataFrame({v.name: v.evaluate(design.table) for v in curves if v.levels is not None})
        steps = pd.Index(design.table[name].to_numpy()[~codes.duplicated()])
    else:
        steps = values[:0]
    count = 1 + sum(v.width for v in curves if v.levels is None)
    return values[np.linspace(0, len(values) - 1, count).round().astype(int)].union(steps).unique()
