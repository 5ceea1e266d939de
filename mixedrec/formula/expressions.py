"""One Python expression of a formula, with each of its names bound once and for all.

Binding rewrites a column as ``Q('name')`` and a stateful call as ``_t0(...)``, and keeps the caller's
values that the expression uses. New data then cannot change what a name means.
"""

from __future__ import annotations

import ast
import builtins
import copy
import itertools
import keyword
import re
import sys
from collections import ChainMap
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from importlib import import_module
from types import CodeType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy

from mixedrec.errors import MixedrecError
from mixedrec.formula.table import Table, is_sequence
from mixedrec.formula.transforms import BUILTINS, Count, Transform

Env = Mapping[str, Any]

_OPERATOR_WORDS = {"and", "or", "not", "if", "else", "in", "is", "for", "True", "False", "None"}
_WORD_OR_STRING = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\W\d][\w.]*""")
_HANDLES_GAPS = re.compile(r"\b(fillna|isna|isnull|notna|notnull|isnan|nan_to_num)\(")
_NOTHING = object()


def caller_env(eval_env: Any = None, depth: int = 0) -> Env:
    """Capture the variables that a formula may use, as statsmodels' ``eval_env`` does.

    Parameters
    ----------
    eval_env : None, int, mapping or patsy.EvalEnvironment
        None or 0 is the user's frame, a larger number counts frames above it, and -1 is no variables.
    depth : int
        How many frames lie between the function that calls this one and the user's code: 0 if the user
        called that function.
    """
    if isinstance(eval_env, patsy.EvalEnvironment):
        return eval_env.namespace
    if isinstance(eval_env, Mapping):
        return eval_env
    if eval_env == -1:
        return {}
    if not isinstance(eval_env, int | None):
        raise MixedrecError(f"eval_env must be a number of frames or a dict, not {type(eval_env).__name__}.")
    frame = sys._getframe(1)
    for _ in range(1 + depth + (eval_env or 0)):
        frame = frame.f_back or frame
    return ChainMap(frame.f_locals, frame.f_globals)


@dataclass(frozen=True)
class ModuleName:
    """A module by name, since modules cannot be pickled."""

    name: str


@dataclass(frozen=True, eq=False)
class Expression:
    """A bound expression. `name` is as written, and `code` is what runs; None is just the one column."""

    name: str
    columns: tuple[Hashable, ...]
    code: str | None = None
    values: dict[str, Any] = field(default_factory=dict)

    @property
    def label(self) -> str:
        """The name without any quoting around a lone column."""
        return str(self.columns[0]) if self.code is None else self.name

    @property
    def required(self) -> tuple[Hashable, ...]:
        """The columns in which a missing value makes the row incomplete."""
        return () if self.code and _HANDLES_GAPS.search(self.code) else self.columns

    @property
    def counted(self) -> dict[str, Hashable]:
        """The column of each ``count(g)``, by the name that the call is bound to."""
        return {} if self.code is None else _compile(self.code).counted

    @property
    def required_to_predict(self) -> tuple[Hashable, ...]:
        """`required` without the columns that are only counted: there a missing ID is an unseen one."""
        read = self.columns if self.code is None else _compile(self.code).read
        return tuple(name for name in self.required if name in read)

    def reading(self, column: Hashable, instead_of: str) -> Expression:
        """Return a copy that reads `column` where this one makes the count named `instead_of`."""
        assert self.code is not None
        code = self.code.replace(f"{instead_of}(Q({self.counted[instead_of]!r}))", f"Q({column!r})")
        program = _compile(code)
        return replace(
            self, code=code, columns=tuple(dict.fromkeys([*program.read, *program.counted.values()]))
        )

    @property
    def stateful(self) -> bool:
        """Whether the expression learns from the fitted rows."""
        return any(isinstance(value, Transform) for value in self.values.values())

    def evaluate(self, table: Table) -> Any:
        """Return the value on the rows of `table`."""
        if self.code is None:
            return table[self.columns[0]]
        program = _compile(self.code)
        ids = {name: table[name] for name in self.columns}
        columns = {
            n: _widen(ids[n], program.multiplies) if program.computes else ids[n] for n in program.read
        }
        values = {
            k: import_module(v.name) if isinstance(v, ModuleName) else v for k, v in self.values.items()
        }
        try:
            with np.errstate(all="ignore"):
                return eval(program.code, {**BUILTINS, **values, "Q": columns.get, "_ids": ids.get})
        except Exception as error:
            advice = " Fit with lower_bound= and upper_bound=." if "outermost knots" in str(error) else ""
            reason = str(error).split(", and I'm not sure")[0].rstrip(".")
            raise MixedrecError(f"Cannot evaluate {self.name}: {reason}.{advice}") from error

    def without_coding(self) -> Expression:
        """Return ``x`` for ``C(x, ...)``: once levels and contrasts are known, only x is needed."""
        if self.code is None:
            return self
        code, column, names = _strip_coding(self.code)
        if column:
            return Expression(self.name, column)
        return replace(self, code=code, values={k: v for k, v in self.values.items() if k in names})

    def unlearned(self) -> Expression:
        """Return a copy whose transforms have yet to learn."""
        values = {k: Transform(v.kind) if isinstance(v, Transform) else v for k, v in self.values.items()}
        return replace(self, values=values)


def _widen(column: Any, multiplies: bool) -> Any:
    """Give arithmetic room: integers overflow silently, and float32 loses digits."""
    if isinstance(column, pd.Series) and column.dtype == object:
        column = column.infer_objects()
    dtype = getattr(column, "dtype", None)
    if not isinstance(dtype, np.dtype) or dtype.kind not in "iuf" or (dtype == np.uint64 and not multiplies):
        return column
    wide = np.float64 if multiplies or dtype.kind == "f" else np.int64
    return column if dtype == wide else column.astype(wide)


def calls(node: ast.AST, name: str) -> bool:
    """Return whether `node` is a call of the bare name with at least one positional argument."""
    return isinstance(node, ast.Call) and getattr(node.func, "id", None) == name and bool(node.args)


def _inside_coding(node: Any) -> Any:
    while calls(node, "C"):
        node = node.args[0]
    return node


class _Program(NamedTuple):
    """Compiled code. It reads the columns in `read` as values, and those in `counted` as IDs."""

    code: CodeType
    computes: bool
    multiplies: bool
    read: tuple[Hashable, ...]
    counted: dict[str, Hashable]


@lru_cache(maxsize=1024)
def _compile(code: str) -> _Program:
    tree = ast.parse(code, mode="eval")
    inner = _inside_coding(tree.body)
    kinds = {type(node) for node in ast.walk(inner)}
    powers = ast.Pow in kinds or re.search(r"\.(power|square)\(", code) is not None
    multiplies = (powers or ast.Mult in kinds) and ast.FloorDiv not in kinds
    read: dict[Hashable, None] = {}
    counted = {}
    node: Any
    for node in ast.walk(tree):
        if calls(node, "Q"):
            read[node.args[0].value] = None
        elif isinstance(node, ast.Call) and (name := getattr(node.func, "id", "")).startswith("_count"):
            column: Any = node.args[0]
            counted[name], column.func.id = column.args[0].value, "_ids"
    compiled = compile(tree, "<formula>", "eval")
    return _Program(compiled, not calls(inner, "Q"), multiplies and inner is tree.body, tuple(read), counted)


@lru_cache(maxsize=1024)
def _strip_coding(code: str) -> tuple[str, tuple[Hashable, ...], frozenset[str]]:
    body = ast.parse(code, mode="eval").body
    inner = _inside_coding(body)
    if calls(inner, "Q"):
        return code, (ast.literal_eval(inner.args[0]),), frozenset()
    names = frozenset(node.id for node in ast.walk(inner) if isinstance(node, ast.Name))
    return ast.unparse(inner) if inner is body else f"C({ast.unparse(inner)})", (), names | {"C"}


def _read(code: str) -> ast.expr | None:
    """Parse an expression in which words such as ``class`` are column names."""

    def quoted(match: re.Match[str]) -> str:
        words = set(match[0].split(".")) - _OPERATOR_WORDS if match[0][0] not in "'\"" else set()
        return f"Q({match[0]!r})" if any(map(keyword.iskeyword, words)) else match[0]

    for text in (code, _WORD_OR_STRING.sub(quoted, code)):
        try:
            return ast.parse(text, mode="eval").body
        except SyntaxError:
            continue
    return None


def dotted_name(node: ast.AST) -> str | None:
    """Return ``a.b.c`` if `node` is such a chain of names."""
    if isinstance(node, ast.Attribute):
        owner = dotted_name(node.value)
        return owner and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


class _Binder(ast.NodeTransformer):
    """Decides what each name is. Without a table, whatever could be a column is one."""

    def __init__(self, code: str, table: Table | None, env: Env) -> None:
        self.code, self.table, self.env = code, table, env
        self.columns: dict[Hashable, None] = {}
        self.values: dict[str, Any] = {}
        self.local: set[str] = set()
        self.in_option = False

    def bind(self, tree: ast.expr) -> ast.expr:
        for node in ast.walk(tree):
            if isinstance(node, ast.arg):
                self.local.add(node.arg)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self.local.add(node.id)
        return self.visit(tree)

    def column(self, name: Any) -> ast.expr:
        if self.table is not None and name not in self.table:
            if not self.holds_rows(self.outside(name) if isinstance(name, str) else None):
                raise self.table.no_column(name)
            self.table.columns[name] = self.table.as_column(self.env[name], f"The variable {name!r}")
        self.columns[name] = None
        return ast.Call(ast.Name("Q"), [ast.Constant(name)], [])

    def holds_rows(self, value: Any) -> bool:
        return self.table is not None and is_sequence(value) and len(value) == len(self.table)

    def outside(self, name: str) -> Any:
        return self.env.get(name, _NOTHING)

    def keep(self, name: str, value: Any) -> ast.expr:
        if isinstance(value, ModuleType) and value is not BUILTINS.get(name):
            self.values[name] = ModuleName(value.__name__)
        elif value is not BUILTINS.get(name, _NOTHING):
            self.values[name] = copy.copy(value) if isinstance(value, list | dict | np.ndarray) else value
        return ast.Name(name)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        name, value = node.id, self.outside(node.id)
        if name in self.local or (self.in_option and name in BUILTINS and value is _NOTHING):
            return node
        if self.table is None:
            return node if self.in_option and hasattr(builtins, name) else self.column(name)
        if name in self.table or (self.holds_rows(value) and not self.in_option):
            return self.column(name)
        if value is not _NOTHING:
            return self.keep(name, value)
        return node if name in BUILTINS or hasattr(builtins, name) else self.column(name)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        name = dotted_name(node)
        if name is None:
            return self.generic_visit(node)
        root = name.partition(".")[0]
        if self.table is not None and name in self.table:
            return self.column(name)
        if root in ("np", "pd") and isinstance(self.env.get(root, np), ModuleType):
            return node
        if self.table is None:
            return self.column(re.sub(r"\.(dt|str|cat)(\..*)?$", "", name))
        known = root in self.local or self.outside(root) is not _NOTHING
        if not known and not any(name[:i] in self.table for i, c in enumerate(name) if c == "."):
            raise self.table.no_column(name)
        return self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if isinstance(node.op, ast.BitXor) and isinstance(node.right, ast.Constant):
            raise MixedrecError(f"In {self.code}, '^' is not a power. Write it as in I(x ** 2).")
        if isinstance(node.op, ast.BitOr) and isinstance(node.left, ast.Constant):
            raise MixedrecError(f"In {self.code}, a random term must stand alone: y ~ x + (1 | g).")
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if calls(node, "Q"):
            name = node.args[0]
            return self.column(
                name.value if isinstance(name, ast.Constant) else self.outside(ast.unparse(name))
            )
        coding, outer = calls(node, "C"), self.in_option
        if isinstance(node.func, ast.Name):
            node.func = self.function(node.func.id)
        elif isinstance(node.func, ast.Attribute) and dotted_name(node.func.value) not in ("np", "pd"):
            node.func.value = self.visit(node.func.value)
        for position, argument in enumerate(node.args):
            self.in_option = outer or (coding and position > 0) or getattr(node.func, "attr", "") == "astype"
            node.args[position] = self.visit(argument)
        self.in_option = True
        node.keywords = [self.visit(option) for option in node.keywords]
        self.in_option = outer
        counts = getattr(node.func, "id", "").startswith("_count")
        if counts and (node.keywords or len(node.args) != 1 or not calls(node.args[0], "Q")):
            raise MixedrecError(f"In {self.code}, count takes one column of IDs, as in log(count(item)).")
        return node

    def function(self, name: str) -> ast.expr:
        """Bind a called name. Columns and plain variables never hide a function."""
        if self.table is None or name in self.local or name == "C":
            return ast.Name(name)
        function = self.outside(name)
        # itertools.count is often among the caller's names, and is never what is meant.
        if name == "count" and (not callable(function) or function is itertools.count):
            return self.keep(f"_count{len(self.values)}", Transform(Count))
        if not callable(function):
            function = BUILTINS.get(name)
        if function is None:
            if not hasattr(builtins, name):
                raise MixedrecError(f"In {self.code}, {name!r} is not a known function.")
            return ast.Name(name)
        transform = Transform.of(function)
        return self.keep(f"_t{len(self.values)}", transform) if transform else self.keep(name, function)


def bind(code: str, table: Table, env: Env) -> Expression:
    """Bind `code` to the columns of `table`, which gains any of the caller's per-row variables it uses."""
    if code in table and not code.startswith("Q("):
        return Expression(code, (code,))
    tree = _read(code)
    if tree is None:
        raise table.no_column(code, " Nor is that a valid expression; is a '+' missing?")
    binder = _Binder(code, table, env)
    tree = binder.bind(tree)
    if not binder.columns:
        raise table.no_column(code)
    if calls(tree, "Q"):
        return Expression(code, tuple(binder.columns))
    return Expression(code, tuple(binder.columns), ast.unparse(tree), binder.values)


def column_names(code: str) -> tuple[Hashable, ...]:
    """Return the names in `code` that would be columns, without looking at data or running anything."""
    tree = _read(code)
    if tree is None:
        return (code,)
    binder = _Binder(code, None, {})
    binder.bind(tree)
    return tuple(name for name in binder.columns if name is not _NOTHING)
