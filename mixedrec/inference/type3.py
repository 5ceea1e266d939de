"""Type III hypotheses, in the basis that lmerTest uses.

A term contains another if it has the same covariates and more factors. Give every level of every term its
own dummy; a term's hypothesis is then its treatment contrasts, made orthogonal to those of the terms that
contain it. That depends only on which cells occur, so it is worked out on one row per cell, with 1 for each
covariate, and neither contrast coding nor units can affect it.
"""

from __future__ import annotations

from collections import defaultdict
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from mixedrec.formula import Columns, Term
from mixedrec.formula.columns.matrix import Block, Values
from mixedrec.formula.columns.variables import learn_coding
from mixedrec.inference.estimable import covariates_of
from mixedrec.inference.fit import MixedFit
from mixedrec.solver import Array

_ZERO = 1e-9


def type3_hypotheses(fit: MixedFit) -> dict[str, Array]:
    """Return each term's rows, on the fitted columns."""
    fixed, scaling = fit.design.spec.fixed, fit.problem.scaling
    treatment = fixed.treatment_coded()
    families: dict[frozenset[str], list[Term]] = defaultdict(list)
    for term in treatment.terms:
        families[covariates_of(term)].append(term)
    coefficients: dict[str, Array] = {}
    hypotheses: dict[str, Array] = {}
    for covariates, terms in families.items():
        own, orthogonal = _family(fit, treatment, terms, covariates)
        coefficients |= own
        hypotheses |= orthogonal
    names = [term.name for term in fixed.terms if term.variables]
    if len(names) == 1 and (count := len(hypotheses[names[0]])) > 1:
        # For a lone term, lmerTest takes the rows from the triangular factor of X'X.
        recoding = np.linalg.pinv(np.concatenate([coefficients[term.name] for term in fixed.terms]))
        triangle = np.linalg.qr(scaling.triangle[:-1, :-1] @ recoding).R
        if triangle.shape[0] == triangle.shape[1]:
            rows = triangle[-count:, -count:]
            hypotheses[names[0]] = rows / rows.diagonal()[:, None] @ coefficients[names[0]]
    return {name: hypotheses[name] for name in names}


def _family(
    fit: MixedFit, treatment: Columns, terms: list[Term], covariates: frozenset[str]
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Return the treatment coefficients and the hypotheses of terms that share their covariates."""
    fixed, kept = fit.design.spec.fixed, fit.problem.scaling.kept
    values, n = _cells(fit, terms, covariates)
    given = fixed.fill(values, n) * _owners(fixed, terms).any(axis=0)
    owners, coded = _owners(treatment, terms), treatment.fill(values, n)
    used = _independent(coded * owners.any(axis=0))
    owners, inverse = owners[:, used], np.linalg.pinv(coded[:, used])
    recoding = inverse @ given[:, kept]
    dummies = (inverse @ _all_dummies(fixed, terms).fill(values, n)).T
    coefficients, hypotheses = {}, {}
    for term, own in zip(terms, owners, strict=True):
        above = owners[[set(term.variables) < set(other.variables) for other in terms]].any(axis=0)
        shares = np.linalg.lstsq(dummies[:, above], dummies[:, own])[0]
        rows = recoding[own] - shares.T @ recoding[above]
        coefficients[term.name] = np.where(abs(recoding[own]) > _ZERO, recoding[own], 0)
        hypotheses[term.name] = np.where(abs(rows) > _ZERO, rows, 0)
    return coefficients, hypotheses


def _cells(fit: MixedFit, terms: list[Term], covariates: frozenset[str]) -> tuple[Values, int]:
    """Return a row for each cell that occurs and each product of the covariates' columns."""
    variables = fit.design.spec.fixed.variables
    factors = sorted({name for term in terms for name in term.variables} - covariates)
    cells = pd.DataFrame({name: variables[name].evaluate(fit.design.table) for name in factors})
    cells = cells.drop_duplicates()
    shape = [max(len(cells), 1), *(variables[name].width for name in sorted(covariates))]
    n = prod(shape)
    cell, *columns = np.indices(shape).reshape(len(shape), n)
    values: dict[str, Any] = {
        name: np.zeros((n, variable.width)) if variable.levels is None else np.zeros(n, dtype=np.intp)
        for name, variable in variables.items()
    }
    values |= {name: cells[name].to_numpy()[cell] for name in factors}
    values |= {v: np.eye(variables[v].width)[at] for v, at in zip(sorted(covariates), columns, strict=True)}
    return values, n


def _owners(columns: Columns, terms: list[Term]) -> np.ndarray:
    owners, slices = np.zeros((len(terms), columns.width), dtype=bool), columns.term_slices
    for row, term in zip(owners, terms, strict=True):
        row[slices[term.name]] = True
    return owners


def _all_dummies(fixed: Columns, terms: list[Term]) -> Columns:
    parts = {
        name: (variable, None if variable.levels is None else learn_coding(variable, None, True))
        for name, variable in fixed.variables.items()
    }
    blocks = tuple(Block(term.variables, tuple(parts[name] for name in term.variables)) for term in terms)
    return Columns(tuple(term.variables for term in terms), fixed.variables, blocks)


def _independent(matrix: Array) -> list[int]:
    """Return the columns that earlier ones do not explain."""
    left, used = matrix.T @ matrix, []
    floors = _ZERO * left.diagonal()
    for index in range(len(left)):
        if (pivot := left[index, index]) > floors[index]:
            used.append(index)
            left[index:, index:] -= np.outer(left[index:, index], left[index, index:] / pivot)
    return used
