"""R's spellings: those that are rewritten as ours, with R's meaning, and advice for the rest."""

from __future__ import annotations

import ast
from collections.abc import Callable

from mixedrec.errors import MixedrecError


class NthLevel(int):
    """A reference level by its position from 1, as R's ``relevel`` reads a number."""


def _factor(x: str, levels: str | None = None) -> str:
    return f"C({x})" if levels is None else f"C({x}, levels={levels})"


def _numpy(name: str) -> Callable[[str], str]:
    return lambda x: f"np.{name}({x})"


def _statistic(method: str) -> Callable[..., str]:
    # Incomplete rows are gone before a statistic is learned, so na.rm has nothing to do.
    return lambda x, na_rm=None: f"({x}).{method}()"


# Each takes the code of R's arguments, by R's names, and returns ours. A dot in a name is an underscore.
REWRITES: dict[str, Callable[..., str]] = {
    "factor": _factor,
    "as_factor": lambda x: f"C({x})",
    "relevel": lambda x, ref: f"C({x}, Treatment({f'_nth({ref})' if ref.isdigit() else ref}))",
    "ifelse": lambda test, yes, no: f"np.where({test}, {yes}, {no})",
    "log": lambda x, base: f"np.log({x}) / np.log({base})",
    "c": lambda *items: f"[{', '.join(items)}]",
    "is_na": lambda x: f"({x}).isna()",
    "pmin": lambda x, y: f"np.minimum({x}, {y})",
    "pmax": lambda x, y: f"np.maximum({x}, {y})",
    "mean": _statistic("mean"),
    "median": _statistic("median"),
    "sd": _statistic("std"),
    "ceiling": _numpy("ceil"),
    **{
        name: _numpy(name)
        for name in ("log10", "log2", "log1p", "expm1", "floor", "sign", "sin", "cos", "tan")
    },
}
CONSTANTS = {"TRUE": "True", "FALSE": "False", "pi": "np.pi"}
CONSTANTS |= {f"contr.{name.lower()}": name for name in ("Sum", "Poly", "Helmert")}
# Outside an option, these are more likely columns that the data lacks.
OPTION_CONSTANTS = {"T": "True", "F": "False"}

_ADVICE = {
    "as_numeric as_double as_integer": "Write x.astype(float) for the values, or add a column of codes.",
    "as_character as_logical": "Write C(x) for levels, or a comparison such as I(x != 0).",
    "cut": "Write pd.cut(x, [0, 10, 20]), with the edges listed.",
    "s ti t2 lo rcs pspline": "For a smooth curve, write a spline such as ns(x, 4).",
    "ordered as_ordered": "Write C(x, Poly) for its contrasts, or factor(y, levels=c(...)) as a response.",
    "interaction paste paste0": "Write a:b for the combinations of a and b.",
    "factor": "Write factor(x) or factor(x, levels=c(...)); rename levels in the data.",
    "relevel": 'Write relevel(x, ref="level").',
    "droplevels": "Leave it out: unused categories are always dropped.",
    "reorder fct_relevel fct_rev": "Write factor(x, levels=c(...)).",
    "polym": "Write poly(x, 2) * poly(z, 2).",
    "if_else case_when": "Write ifelse(test, yes, no).",
    "logit qlogis": "Write log(p / (1 - p)).",
    "plogis": "Write I(1 / (1 + exp(-x))).",
    "asin acos atan": "Write np.arcsin(x), np.arccos(x) or np.arctan(x).",
    "var quantile": "Write x.var() or x.quantile(0.9).",
    "lag lead diff rank cumsum ave": "It depends on other rows, so make it a column of the data first.",
    "Error strata cluster": "Write a random term, as in y ~ x + (1 | subject).",
    "vs mm": "It is a grouping factor, and belongs after the bar, as in (1 | vs(a, b)).",
    "offset": "An offset is a term of its own, as in y ~ x + offset(z).",
}
ADVICE = {name: advice for names, advice in _ADVICE.items() for name in names.split()}


def rewritten(name: str, call: ast.Call, code: str) -> ast.expr:
    """Return our spelling of a call of one of `REWRITES`, which stands in the expression `code`."""
    options = {str(option.arg): ast.unparse(option.value) for option in call.keywords}
    try:
        return ast.parse(REWRITES[name](*map(ast.unparse, call.args), **options), mode="eval").body
    except TypeError:
        advice = ADVICE.get(name, "Leave out its options, or compute it as a column first.")
        raise MixedrecError(
            f"In {code}, {name.replace('_', '.')} cannot take these arguments. {advice}"
        ) from None
