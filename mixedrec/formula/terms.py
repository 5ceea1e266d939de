"""Checks of a parsed right side, before patsy expands it into terms."""

from __future__ import annotations

from math import comb

from patsy.parse_formula import ParseNode

from mixedrec.errors import MixedrecError

# patsy expands by recursion, and compares all subsets of an interaction's variables.
MOST_WRITTEN = 400
MOST_EXPANDED = 5_000
HIGHEST_ORDER = 12


def check_terms(tree: ParseNode) -> None:
    """Refuse a formula that is too large, or in which a power would silently vanish."""
    level = [tree]
    for _ in range(MOST_WRITTEN + 1):
        level = [child for node in level for child in node.args]
    if level:
        raise MixedrecError(
            f"The formula has over {MOST_WRITTEN} terms in a row, which is the limit. Put many columns in "
            "one matrix and use that as a term, or pass arrays to mr.MixedLM."
        )
    _measure(tree)


def _measure(node: ParseNode) -> tuple[int, int, frozenset[str]]:
    """Return bounds on the number of terms and on their order, and the variables that they use."""
    if not node.args:
        variables = frozenset([node.token.extra] if node.type == "PYTHON_EXPR" else [])
        return len(variables), len(variables), variables
    size, order, variables = _measure(node.args[0])
    if len(node.args) == 1:
        return size, order, variables
    other_size, other_order, others = _measure(node.args[1])
    if node.type == "**":
        power = node.args[1].token.extra
        if size == 1:
            raise _lost_power(" * ".join(sorted(variables)), power)
        times = min(int(power), size) if str(power).isdigit() else 1
        size, order = sum(comb(size, k + 1) for k in range(times)), order * times
    elif node.type in ("*", ":"):
        if other_size == 1 and others <= variables and _is_product(node.args[0]):
            raise _lost_power(" * ".join(sorted(others)), "2")
        size, order = size * other_size + (size + other_size) * (node.type == "*"), order + other_order
    elif node.type == "/":
        size, order = size + other_size, len(variables) + other_order
    elif node.type != "-":
        size, order = size + other_size, max(order, other_order)
    variables |= others
    order = min(order, len(variables))
    if size > MOST_EXPANDED or order > HIGHEST_ORDER:
        raise MixedrecError(
            f"The formula expands past the limit of {MOST_EXPANDED:,} terms, or of {HIGHEST_ORDER} variables "
            "in one interaction. Keep the lower orders, as in (a + b + c) ** 2."
        )
    return size, order, variables


def _is_product(node: ParseNode) -> bool:
    return not node.args or (node.type in ("*", ":") and all(map(_is_product, node.args)))


def _lost_power(base: str, power: str) -> MixedrecError:
    base = f"({base})" if " * " in base else base
    return MixedrecError(
        f"In a formula, **, * and : cross terms, and {base} crossed with itself is just {base}. For its "
        f"power, write I({base} ** {power})."
    )
