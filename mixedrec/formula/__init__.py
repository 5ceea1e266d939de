"""From a formula and a DataFrame to a frozen design of plain arrays. All use of patsy is here."""

from mixedrec.formula.arrays import design_from_arrays
from mixedrec.formula.binding import caller_env
from mixedrec.formula.bridge import dummy_matrix, linear_constraint
from mixedrec.formula.build import build_design
from mixedrec.formula.columns import Columns, Term
from mixedrec.formula.counts import reference_grid
from mixedrec.formula.dummies import DummyBlock, DummyDesign, DummyLayout, build_dummy_design
from mixedrec.formula.grid import Grid, treatment_matrix
from mixedrec.formula.grouping import Groups
from mixedrec.formula.migration import spec_state_from_format1
from mixedrec.formula.random import RandomSpec
from mixedrec.formula.spec import Design, Spec
from mixedrec.formula.syntax import Bar, Formula, parse, quote, ratings_formula
from mixedrec.formula.variables import UnseenLevel

__all__ = [
    "Bar",
    "Columns",
    "Design",
    "DummyBlock",
    "DummyDesign",
    "DummyLayout",
    "Formula",
    "Grid",
    "Groups",
    "RandomSpec",
    "Spec",
    "Term",
    "UnseenLevel",
    "build_design",
    "build_dummy_design",
    "caller_env",
    "design_from_arrays",
    "dummy_matrix",
    "linear_constraint",
    "parse",
    "quote",
    "ratings_formula",
    "reference_grid",
    "spec_state_from_format1",
    "treatment_matrix",
]
