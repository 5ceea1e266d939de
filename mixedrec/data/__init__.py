"""Files, examples, simulation, and the one map from IDs to codes."""

from mixedrec.data.ids import as_categorical, encode, lookup
from mixedrec.data.output import atomic_path
from mixedrec.data.roles import Roles, find_roles, role_of

__all__ = ["Roles", "as_categorical", "atomic_path", "encode", "find_roles", "lookup", "role_of"]
