"""Files, examples, simulation, and the one map from IDs to codes."""

from mixedrec.data.distributed import read_partitioned
from mixedrec.data.examples import EXAMPLES, example
from mixedrec.data.files import read_ratings
from mixedrec.data.ids import as_categorical, encode, lookup
from mixedrec.data.output import atomic_path, write_csv, write_table
from mixedrec.data.roles import Roles, find_roles, role_of
from mixedrec.data.simulation import Truth, simulate, simulate_with_truth
from mixedrec.data.titles import titles_in

__all__ = [
    "EXAMPLES",
    "Roles",
    "Truth",
    "as_categorical",
    "atomic_path",
    "encode",
    "example",
    "find_roles",
    "lookup",
    "read_partitioned",
    "read_ratings",
    "role_of",
    "simulate",
    "simulate_with_truth",
    "titles_in",
    "write_csv",
    "write_table",
]
