"""From a formula and a DataFrame to a frozen design of plain arrays. All use of patsy is here."""

from mixedrec.formula.columns.bridge import dummy_matrix, linear_constraint
from mixedrec.formula.columns.grouping import Groups
from mixedrec.formula.columns.matrix import Columns, Term
from mixedrec.formula.columns.noise import NoiseSpec, parse_noise
from mixedrec.formula.columns.random import RandomSpec
from mixedrec.formula.columns.response import ResponseCoding
from mixedrec.formula.columns.variables import UnseenLevel
from mixedrec.formula.designs.arrays import design_from_arrays
from mixedrec.formula.designs.build import build_design
from mixedrec.formula.designs.dummies import DummyBlock, DummyDesign, DummyLayout, build_dummy_design
from mixedrec.formula.designs.grid import Grid, reference_grid, treatment_matrix
from mixedrec.formula.evaluation.binding import caller_env
from mixedrec.formula.saving.migration import spec_state_from_format1
from mixedrec.formula.spec import Design, Spec
from mixedrec.formula.syntax import Bar, Formula, parse, quote, ratings_formula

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
    "NoiseSpec",
    "RandomSpec",
    "ResponseCoding",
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
    "parse_noise",
    "quote",
    "ratings_formula",
    "reference_grid",
    "spec_state_from_format1",
    "treatment_matrix",
]
