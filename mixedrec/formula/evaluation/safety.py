"""The expressions that a saved model may hold: columns, literals, arithmetic and known functions.

Formulas are Python, and a file may come from anyone. An expression is checked node by node against
the lists below, and products and powers then apply to numbers only, so no text or list is repeated
and no integer grows without bound.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mixedrec.formula.evaluation.expressions import Expression, ModuleName, Statistics
from mixedrec.formula.evaluation.programs import dotted_name, reads_columns
from mixedrec.formula.evaluation.transforms import Transform
from mixedrec.formula.table import Table

_UNARY = (
    "abs absolute arccos arcsin arcsinh arctan arctanh cbrt ceil cos cosh deg2rad exp exp2 expm1 fabs floor "
    "isfinite isnan log log10 log1p log2 logical_not nan_to_num radians reciprocal rint sign sin sinh sqrt "
    "square tan tanh trunc"
)
_BINARY = "arctan2 digitize fmax fmin hypot isin logical_and logical_or maximum minimum mod power round"
# NumPy's functions by the most arguments they may take; one more would be an output to overwrite.
NUMPY_FUNCTIONS = (
    dict.fromkeys(_UNARY.split(), 1) | dict.fromkeys(_BINARY.split(), 2) | {"clip": 3, "where": 3}
)
_NUMPY_CONSTANTS = {"pi", "e", "inf", "nan"}
_BARE_FUNCTIONS = dict.fromkeys(["I", "C", "abs", "log", "exp", "sqrt"], 1) | {"cbind": 2}
_METHODS = {"abs": 0, "between": 2, "clip": 2, "fillna": 1, "isin": 1, "isna": 0, "notna": 0, "round": 1}
_CUT_OPTIONS = ("bins", "labels", "right", "include_lowest")
_GROWING = (ast.Mult, ast.Pow, ast.Mod)
_OPERATORS = (*_GROWING, ast.Add, ast.Sub, ast.Div, ast.FloorDiv, ast.BitAnd, ast.BitOr, ast.BitXor)
_LONGEST = 10_000


class Unsafe(ValueError):
    """An expression, or the part named in the message, may not be saved."""


def _number(value: Any, base: bool = False) -> Any:
    """Pass numbers of fixed size through, and make floats of Python integers that could grow."""
    if isinstance(value, int | float):
        return float(value) if base or abs(value) >= 2**63 else value
    if not isinstance(value, pd.Series | pd.DataFrame | np.ndarray | np.generic):
        raise TypeError("products and powers need numbers")
    return value if np.asarray(value).dtype.kind in "iufb" else value.astype(float)


def _guard(node: ast.expr, base: bool = False) -> ast.expr:
    return ast.Call(ast.Name("_number"), [node, ast.Constant(base)], [])


class _Checker:
    """Accepts known nodes only, and puts `_number` around the operands of products and powers."""

    def __init__(self, expression: Expression) -> None:
        self.columns, self.values = expression.columns, expression.values

    def check(self, node: ast.expr) -> None:
        children: list[ast.expr] = []
        match node:
            case ast.Constant(value=None | int() | float() | str()):
                pass
            case ast.Name(id=name) if name in self.values and not self.is_code(self.values[name]):
                pass
            case ast.Attribute() if self.numpy_name(node) in _NUMPY_CONSTANTS:
                pass
            case ast.List() | ast.Tuple():
                children = node.elts
            case ast.UnaryOp():
                children = [node.operand]
            case ast.Compare():
                children = [node.left, *node.comparators]
            case ast.BinOp() if isinstance(node.op, _OPERATORS):
                return self.check_arithmetic(node)
            case ast.Call():
                return self.check_call(node)
            case _:
                raise Unsafe(ast.unparse(node))
        for child in children:
            self.check(child)

    @staticmethod
    def is_code(value: Any) -> bool:
        return callable(value) or isinstance(value, ModuleName)

    def check_arithmetic(self, node: ast.BinOp) -> None:
        text = ast.unparse(node)
        self.check(node.left)
        self.check(node.right)
        if isinstance(node.op, _GROWING):
            node.left, node.right = _guard(node.left, isinstance(node.op, ast.Pow)), _guard(node.right)
            if not reads_columns(node):
                # The guards make this quick, so a huge power or a repeat is refused now and not at first use.
                trial = Expression(text, (), ast.unparse(node), {**self.values, "_number": _number})
                try:
                    trial.evaluate(Table(pd.RangeIndex(0), {}))
                except ValueError:
                    raise Unsafe(text) from None

    def numpy_name(self, node: ast.expr) -> str | None:
        if isinstance(node, ast.Name):
            return numpy_function_name(self.values.get(node.id))
        root, _, name = (dotted_name(node) or "").partition(".")
        module = self.values.get(root, ModuleName("numpy") if root == "np" else None)
        return name if isinstance(module, ModuleName) and module.name == "numpy" else None

    def check_call(self, node: ast.Call) -> None:
        function, arguments = node.func, node.args
        children = [*arguments, *(option.value for option in node.keywords)]
        name, numpy_name = dotted_name(function) or "", self.numpy_name(function)
        plain, count = not node.keywords, len(arguments)
        if name == "Q":
            known = plain and count == 1 and getattr(arguments[0], "value", None) in self.columns
        elif isinstance(self.values.get(name), Transform):
            known = all(option.arg for option in node.keywords) and reads_columns(node)
        elif numpy_name is not None:
            known = plain and count <= NUMPY_FUNCTIONS.get(numpy_name, -1)
        elif name == "pd.cut" and "pd" not in self.values:
            # A number of bins would make other edges of other data.
            edges = self.edges(node)
            known = edges and all(option.arg in _CUT_OPTIONS for option in node.keywords) and count <= 2
        elif isinstance(function, ast.Attribute) and reads_columns(function.value):
            known = plain and count <= _METHODS.get(function.attr, -1)
            if function.attr == "astype" and plain and count == 1:
                kind = dotted_name(arguments[0])
                known, children = kind in ("int", "float", "bool", "str") and kind not in self.values, []
            children.append(function.value)
        elif name in ("vs", "mm") and name not in self.values:
            known = plain and count == len(self.columns) and (count == 2 or name == "mm")
        else:
            known = name not in self.values and plain and count == _BARE_FUNCTIONS.get(name)
        if not known:
            raise Unsafe(f"{ast.unparse(function)}()")
        for child in children:
            self.check(child)
        if numpy_name in ("power", "square", "mod"):
            node.args = [_guard(argument) for argument in arguments]
        elif "round" in (numpy_name, getattr(function, "attr", None)) and not _small_digits(node, numpy_name):
            raise Unsafe(ast.unparse(node))

    def edges(self, node: ast.Call) -> bool:
        given = [*node.args[1:2], *(option.value for option in node.keywords if option.arg == "bins")]
        return len(given) == 1 and (
            isinstance(given[0], ast.List | ast.Tuple)
            or isinstance(self.values.get(dotted_name(given[0]) or ""), list | tuple | np.ndarray)
        )


def _small_digits(node: ast.Call, numpy_name: str | None) -> bool:
    digits = node.args[1:] if numpy_name else node.args
    return all(ast.unparse(own).lstrip("-") in map(str, range(20)) for own in digits)


def numpy_function_name(function: Any) -> str | None:
    """Return the name of one of the NumPy functions that a file may call, or None."""
    name = getattr(function, "__name__", None)
    return name if name in NUMPY_FUNCTIONS and getattr(np, name) is function else None


def guarded_code(expression: Expression) -> str:
    """Return the code to run for a saved expression, or raise `Unsafe` naming the part not allowed."""
    assert expression.code is not None
    if len(expression.code) > _LONGEST:
        raise Unsafe(f"an expression of over {_LONGEST:,} characters")
    for name in expression.values:
        if name in ("Q", "_ids", "_number") or name.startswith("__"):
            raise Unsafe(name)
    tree = ast.parse(expression.code, mode="eval").body
    _Checker(expression).check(tree)
    return ast.unparse(tree)


@dataclass(frozen=True, eq=False)
class SavedExpression(Expression):
    """An expression from a file. It runs only in its checked and guarded form."""

    @cached_property
    def checked(self) -> Expression:
        """The form that runs."""
        values = {**self.values, "_number": _number}
        return Expression(self.name, self.columns, guarded_code(self), values, Statistics({}))

    def evaluate(self, table: Table) -> Any:
        """Return the value on the rows of `table`."""
        return self.checked.evaluate(table)
