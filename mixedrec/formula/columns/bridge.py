"""Our columns in patsy's own types, for statsmodels and for cross-checks."""

from __future__ import annotations

import re
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import patsy
from patsy.constraint import linear_constraint as patsy_constraint

from mixedrec.data import as_categorical
from mixedrec.errors import MixedrecError
from mixedrec.formula.columns.variables import Coding, Variable
from mixedrec.formula.syntax import interaction_parts, quote
from mixedrec.formula.table import as_table
from mixedrec.memory import require_memory
from mixedrec.solver import Array

# A block of columns: its term, each variable with its coding, and its width.
_Block = tuple[tuple[str, ...], Sequence[tuple[Variable, Coding | None]], int]


@dataclass(frozen=True)
class _Factor:
    """A variable under patsy's factor protocol."""

    variable: Variable
    origin = None

    def name(self) -> str:
        return self.variable.name

    def eval(self, state: Any, data: Any) -> Any:
        table = as_table(data).select(self.variable.expression.columns)
        value = self.variable.evaluate(table)
        if self.variable.levels is None:
            return pd.DataFrame(value, index=table.index)
        return pd.Series(pd.Categorical.from_codes(value, self.variable.levels), index=table.index)


def _contrast(variable: Variable, coding: Coding) -> patsy.ContrastMatrix:
    assert variable.levels is not None
    matrix, size = coding.matrix, len(variable.levels)
    if matrix is None:
        require_memory(16 * size**2, f"patsy's contrast matrix for {variable.name}", "Use the column names.")
        matrix = np.delete(np.eye(size), [] if coding.reference is None else coding.reference, axis=1)
    return patsy.ContrastMatrix(matrix, coding.names(variable.levels))


def design_info(names: list[str], variables: dict[str, Variable], blocks: list[_Block]) -> patsy.DesignInfo:
    """Describe the columns of a model matrix as patsy would."""
    factors = {name: _Factor(variable) for name, variable in variables.items()}
    infos = {
        f: patsy.FactorInfo(f, "numerical", {}, num_columns=f.variable.width)
        if f.variable.levels is None
        else patsy.FactorInfo(f, "categorical", {}, categories=f.variable.levels.tolist())
        for f in factors.values()
    }
    codings: OrderedDict[patsy.Term, list[patsy.SubtermInfo]] = OrderedDict()
    for term, parts, width in blocks:
        contrasts = {factors[v.name]: _contrast(v, coding) for v, coding in parts if coding is not None}
        subterm = patsy.SubtermInfo([factors[v.name] for v, _ in parts], contrasts, width)
        codings.setdefault(patsy.Term([factors[name] for name in term]), []).append(subterm)
    return patsy.DesignInfo(names, infos, codings)


def linear_constraint(text: Any, names: Sequence[str]) -> tuple[Array, Array]:
    """Read hypotheses such as ``"a = b, c = 1"`` as the matrix L (q, p) and the values (q,) of L beta.

    `text` may be anything that statsmodels' ``t_test`` takes: text, a list of texts, a dict, a matrix, or
    a pair of matrix and values. An interaction may be written in any order.
    """
    try:
        try:
            constraint = patsy_constraint(text, list(names))
        except (patsy.PatsyError, ValueError):
            constraint = patsy_constraint(_respelled(text, names), list(names))
    except (patsy.PatsyError, ValueError) as error:
        known = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
        raise MixedrecError(f"Cannot read the hypothesis: {error}\nThe coefficients are {known}.") from None
    return constraint.coefs, constraint.constants[:, 0]


def _respelled(text: Any, names: Sequence[str]) -> Any:
    """Write each coefficient as `names` does, whatever its order of variables, its spaces or its ``^``."""
    if isinstance(text, list | tuple):
        return type(text)(_respelled(own, names) if isinstance(own, str) else own for own in text)
    if isinstance(text, dict):
        return {_respelled(key, names): value for key, value in text.items()}
    if not isinstance(text, str):
        return text
    by_parts = {frozenset(interaction_parts(name)): name for name in names}
    parts = {part: part for own in by_parts for part in own}
    for part in list(parts):
        for power, comma in product((" ** ", "**", "^"), (", ", ",")):
            parts.setdefault(part.replace(" ** ", power).replace(", ", comma), part)
    one = "|".join(map(re.escape, sorted(filter(text.__contains__, parts), key=len, reverse=True))) or "(?!)"

    def known(match: re.Match[str]) -> str:
        return by_parts.get(frozenset(parts[own] for own in re.findall(one, match[0])), match[0])

    return re.sub(rf"(?<![\w.])(?:{one})(?:\s*:\s*(?:{one}))*(?!\w)", known, text)


def dummy_matrix(frame: Any, column: Hashable) -> pd.DataFrame:
    """Return plain patsy's dense coding of ``0 + C(column)``, one column for each level that occurs."""
    table = as_table(frame)
    ids = as_categorical(table[column])
    size = len(ids.categories)
    require_memory(16 * size * (len(ids) + size), f"A dense dummy matrix for {column}", "Use fewer levels.")
    if ids.isna().any():
        raise MixedrecError(f"{column} has missing values. Remove those rows first.")
    factor = patsy.LookupFactor(f"C({quote(column)})")
    matrix = patsy.dmatrix(patsy.ModelDesc([], [patsy.Term([factor])]), {factor.name(): ids})
    return pd.DataFrame(np.asarray(matrix), table.index, matrix.design_info.column_names, copy=False)
