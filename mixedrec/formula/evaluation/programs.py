"""Reading, rewriting and compiling bound code, in which a column is ``Q('name')``. Nothing here runs it."""

from __future__ import annotations

import ast
import re
from collections.abc import Hashable
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

# Parts of these use names of their own, and have no one value.
_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def calls(node: ast.AST, name: str) -> bool:
    """Return whether `node` is a call of the bare name with at least one positional argument."""
    return isinstance(node, ast.Call) and getattr(node.func, "id", None) == name and bool(node.args)


def reads_columns(node: ast.AST) -> bool:
    return any(calls(inner, "Q") for inner in ast.walk(node))


def dotted_name(node: ast.AST) -> str | None:
    """Return ``a.b.c`` if `node` is such a chain of names."""
    if isinstance(node, ast.Attribute):
        owner = dotted_name(node.value)
        return owner and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def _inside_coding(node: Any) -> Any:
    while calls(node, "C"):
        node = node.args[0]
    return node


def _names(tree: ast.AST) -> frozenset[str]:
    return frozenset(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))


class Program(NamedTuple):
    """Compiled code. It reads the columns in `read` as values, and those in `counted` as IDs.

    `computes` is false if a column is only passed on, and `multiplies` true if integers could overflow.
    """

    code: CodeType
    computes: bool
    multiplies: bool
    read: tuple[Hashable, ...]
    counted: dict[str, Hashable]


class _Watcher(ast.NodeTransformer):
    """Puts ``_watch(text, part)`` around each part that could be a statistic of the columns."""

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, _SCOPES) or calls(node, "Q"):
            return node
        if not (isinstance(node, ast.Call | ast.Subscript | ast.Attribute) and reads_columns(node)):
            return super().generic_visit(node)
        text = ast.unparse(node)
        super().generic_visit(node)
        return ast.Call(ast.Name("_watch", ast.Load()), [ast.Constant(text), node], [])


@lru_cache(maxsize=1024)
def program_of(code: str, watched: bool = False) -> Program:
    """Compile `code`. If `watched`, it shows the values of its parts to a function called ``_watch``."""
    tree = ast.parse(code, mode="eval")
    inner = _inside_coding(tree.body)
    kinds = {type(node) for node in ast.walk(inner)}
    powers = ast.Pow in kinds or re.search(r"\.(power|square)\(", code) is not None
    multiplies = (powers or ast.Mult in kinds) and ast.FloorDiv not in kinds and inner is tree.body
    if watched:
        tree = ast.fix_missing_locations(_Watcher().visit(tree))
    read: dict[Hashable, None] = {}
    counted = {}
    node: Any
    for node in ast.walk(tree):
        if calls(node, "Q"):
            read[node.args[0].value] = None
        elif isinstance(node, ast.Call) and (name := getattr(node.func, "id", "")).startswith("_count"):
            column: Any = node.args[0]
            counted[name], column.func.id = column.args[0].value, "_ids"
    return Program(
        compile(tree, "<formula>", "eval"), not calls(inner, "Q"), multiplies, tuple(read), counted
    )


@lru_cache(maxsize=1024)
def strip_coding(code: str) -> tuple[str, tuple[Hashable, ...], frozenset[str]]:
    """Return `code` without the options of ``C()``, its column if it is only that, and the names it uses."""
    body = ast.parse(code, mode="eval").body
    inner = _inside_coding(body)
    if calls(inner, "Q"):
        return code, (ast.literal_eval(inner.args[0]),), frozenset()
    return ast.unparse(inner) if inner is body else f"C({ast.unparse(inner)})", (), _names(inner) | {"C"}


@lru_cache(maxsize=1024)
def name_parts(code: str, parts: tuple[tuple[str, str], ...]) -> tuple[str, frozenset[str]]:
    """Replace parts of `code`, given as (text, name), outermost first. Also return the names it then uses."""
    names = dict(parts)

    class Namer(ast.NodeTransformer):
        def generic_visit(self, node: ast.AST) -> ast.AST:
            name = names.get(ast.unparse(node)) if isinstance(node, ast.expr) else None
            return ast.Name(name) if name else super().generic_visit(node)

    tree = Namer().visit(ast.parse(code, mode="eval"))
    return ast.unparse(tree), _names(tree)
