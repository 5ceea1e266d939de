"""Deciding once and for all what each name in a formula's expression means.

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
from types import ModuleType
from typing import Any

import numpy as np
import patsy

from mixedrec.errors import MixedrecError
from mixedrec.formula.evaluation.expressions import Expression, ModuleName
from mixedrec.formula.evaluation.programs import calls, dotted_name
from mixedrec.formula.evaluation.spellings import ADVICE, CONSTANTS, OPTION_CONSTANTS, REWRITES, rewritten
from mixedrec.formula.evaluation.transforms import BUILTINS, Count, Transform
from mixedrec.formula.table import Table, is_sequence

Env = Mapping[str, Any]

_OPERATOR_WORDS = {"and", "or", "not", "if", "else", "in", "is", "for", "True", "False", "None"}
_WORD_OR_STRING = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\W\d][\w.]*""")
# R's names with a dot, which Python reads as attributes or cannot read at all.
_DOTTED = re.compile(r"(?<![\w.'\"])(?:(as|is) ?\.(?=\w+ ?\()|(Boundary|na)\.(?=(?:knots|rm) ?=))")
_NOTHING = object()
# Expressions are rewritten by recursion, which Python limits.
_DEEPEST = 150


def caller_env(eval_env: Any = None, user_frame: int = 1) -> Env:
    """Capture the variables that a formula may use, as statsmodels' ``eval_env`` does.

    Parameters
    ----------
    eval_env : None, int, mapping or patsy.EvalEnvironment
        None is the frame that called the function that calls this one, and -1 is no variables.
    user_frame : int
        The number that means that frame too, as do smaller ones; each one more is a frame further up.
        statsmodels counts from 1 in ``ols`` and from 2 in ``mixedlm``.
    """
    if isinstance(eval_env, patsy.EvalEnvironment):
        return eval_env.namespace
    if isinstance(eval_env, Mapping):
        return eval_env
    if eval_env == -1:
        return {}
    if not isinstance(eval_env, int | np.integer | None):
        raise MixedrecError(f"eval_env must be a number of frames or a dict, not {type(eval_env).__name__}.")
    frame = sys._getframe(1)
    for _ in range(1 + max((eval_env or 0) - user_frame, 0)):
        frame = frame.f_back or frame
    return ChainMap(frame.f_locals, frame.f_globals)


def _read(code: str) -> ast.expr | None:
    """Parse an expression in which words such as ``class`` are column names."""

    def quoted(match: re.Match[str]) -> str:
        words = set(match[0].split(".")) - _OPERATOR_WORDS if match[0][0] not in "'\"" else set()
        return f"Q({match[0]!r})" if any(map(keyword.iskeyword, words)) else match[0]

    undotted = _DOTTED.sub(r"\1\2_", code)
    for text in (undotted, _WORD_OR_STRING.sub(quoted, undotted)):
        try:
            tree = ast.parse(text, mode="eval").body
        except SyntaxError:
            continue
        except (RecursionError, MemoryError):
            raise _too_deep(code) from None
        level: list[ast.AST] = [tree]
        for _ in range(_DEEPEST):
            level = [child for node in level for child in ast.iter_child_nodes(node)]
        if level:
            raise _too_deep(code)
        return tree
    return None


def _too_deep(code: str) -> MixedrecError:
    return MixedrecError(
        f"{code[:40]}... chains more than {_DEEPEST} operations, which is the limit. Make it a column first."
    )


def _lacks_brackets(node: ast.Compare) -> bool:
    """Whether this is ``x > 0 & z < 1`` or ``flag & x > 0``, but not a test of bits like ``k & 1 == 1``."""

    def joins(side: ast.expr) -> bool:
        return isinstance(side, ast.BinOp) and isinstance(side.op, ast.BitAnd | ast.BitOr)

    # A side in brackets starts after the comparison does, or ends before it.
    first, *middle, last = node.left, *node.comparators
    bits = isinstance(getattr(first, "right", None), ast.Constant)
    return (
        any(map(joins, middle))
        or (joins(first) and first.col_offset == node.col_offset and not bits)
        or (joins(last) and last.end_col_offset == node.end_col_offset)
    )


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
            if isinstance(node, ast.Compare) and _lacks_brackets(node):
                raise MixedrecError(
                    f"In {self.code}, & and | apply before the comparisons, unlike in R. Put brackets around "
                    "each comparison, as in (x > 0) & (z < 1)."
                )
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

    def r_constant(self, name: str) -> ast.expr | None:
        """Return our spelling of a name such as TRUE, unless a column or a variable has that name."""
        ours = (CONSTANTS | OPTION_CONSTANTS if self.in_option else CONSTANTS).get(name)
        # Without the data, only pi is likely enough to be a column.
        taken = name == "pi" if self.table is None else name in self.table
        if ours is None or taken or name in self.local or self.outside(name) is not _NOTHING:
            return None
        return ast.parse(ours, mode="eval").body

    def is_r_call(self, node: ast.Call, name: str) -> bool:
        """Whether the call is to be rewritten. The caller's own function of that name comes first."""
        function = self.outside(name)
        own = name in self.local or (callable(function) and function is not getattr(np, name, None))
        natural_log = name == "log" and len(node.args) + len(node.keywords) == 1
        return self.table is not None and name in REWRITES and not own and not natural_log

    def visit_Name(self, node: ast.Name) -> ast.expr:
        name, value = node.id, self.outside(node.id)
        if constant := self.r_constant(name):
            return constant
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
        if constant := self.r_constant(name):
            return constant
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
        if isinstance(node.op, ast.BitOr) and isinstance(node.left, ast.Constant):
            raise MixedrecError(f"In {self.code}, a random term must stand alone: y ~ x + (1 | g).")
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if calls(node, "Q"):
            name = node.args[0]
            return self.column(
                name.value if isinstance(name, ast.Constant) else self.outside(ast.unparse(name))
            )
        if isinstance(node.func, ast.Name) and self.is_r_call(node, node.func.id):
            return self.visit(rewritten(node.func.id, node, self.code))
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
                advice = ADVICE.get(name, "Use one of NumPy's, as in np.tanh(x), or make it a column first.")
                written = name if name in self.code else name.replace("_", ".")
                raise MixedrecError(f"In {self.code}, {written!r} is not a known function. {advice}")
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
