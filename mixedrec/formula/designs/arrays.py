"""The design of statsmodels' array constructor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mixedrec.data import encode
from mixedrec.errors import MixedrecError
from mixedrec.formula.columns.components import sparse_spec
from mixedrec.formula.columns.grouping import Groups, combine
from mixedrec.formula.columns.matrix import Plan, lone_columns
from mixedrec.formula.columns.random import RandomSpec, join_groups, learn_factor, members_of
from mixedrec.formula.columns.response import response_values
from mixedrec.formula.columns.variables import Variable
from mixedrec.formula.designs.build import keep_rows, refuse_repeated_names
from mixedrec.formula.evaluation.expressions import Expression
from mixedrec.formula.spec import Design, Spec
from mixedrec.formula.table import Table, is_sequence
from mixedrec.solver import FactorRows, Membership, Rows


def design_from_arrays(
    endog: Any,
    exog: Any,
    groups: Any,
    exog_re: Any = None,
    exog_vc: Any = None,
    *,
    endog_name: str | None = None,
    exog_names: Sequence[str] | None = None,
    exog_re_names: Sequence[str] | None = None,
    group_name: str = "Group",
    weights: Any = None,
    missing: str = "drop",
) -> Design:
    """Build a design from the arguments of statsmodels' ``MixedLM``.

    Parameters
    ----------
    endog, groups : array, (n,)
    exog, exog_re : array, (n, p) and (n, k)
        Without `exog_re` and `exog_vc`, each group has a random intercept.
    exog_vc : VCSpec or dict, optional
        ``names``, and for each component the ``colnames`` and the ``mats`` (dense or sparse) of each group
        in sorted order. A dict maps each name to a dict from group to matrix.
    endog_name, exog_names, exog_re_names : optional
        By default pandas' names, or statsmodels': ``y``; ``const``, ``x1``, ...; ``x_re1``, ...
    group_name, weights, missing
        As in `build_design`.
    """
    if not all(map(is_sequence, (endog, exog, groups))):
        raise MixedrecError("endog, exog and groups must be arrays. For a formula, use mr.mixedlm.")
    labelled = (
        a.index for a in (endog, exog) if isinstance(a, pd.Series | pd.DataFrame) and len(a) == len(endog)
    )
    table = Table(next(labelled, pd.RangeIndex(len(endog))), {})
    fixed = _add(table, exog, "exog", exog_names or _own_names(exog) or _default_names(exog))
    (outcome,) = _add(table, endog, "endog", [endog_name] if endog_name else _own_names(endog) or ["y"])
    (key,) = _add(table, groups, "groups", [group_name])
    slopes = []
    if exog_re is not None:
        numbered = [f"x_re{i + 1}" for i in range(_width(exog_re))]
        slopes = _add(table, exog_re, "exog_re", exog_re_names or _own_names(exog_re) or numbered)
    all_groups = table[key.columns[0]]
    kept = keep_rows(table, [outcome, *fixed, *slopes, key], weights, None, missing)
    table = kept.table

    grouped = combine([Groups.of(key, table)], [group_name])
    components = _components(exog_vc, all_groups)
    factors: list[tuple[RandomSpec, FactorRows]] = []
    if slopes:
        columns = lone_columns([Variable(slope) for slope in slopes])
        values = columns.fill(columns.evaluate(table), len(table))
        spec = RandomSpec(
            group_name, "re", grouped.levels, tuple(columns.names), (len(slopes),), (key,), (columns,)
        )
        factors.append(
            (spec, Membership(grouped.codes, None if len(slopes) == 1 and (values == 1).all() else values))
        )
    elif not components:
        factors.append(learn_factor(group_name, "re", [key], grouped, [(Plan(((),), ()), True)], table))
    for name, labels, matrices in components:
        factors.append(_component(name, labels, matrices, key, all_groups, kept.positions))

    refuse_repeated_names([factor.name for factor, _ in factors])
    columns = lone_columns([Variable(expression) for expression in fixed])
    x = columns.fill(columns.evaluate(table), len(table))
    rows = Rows(response_values(outcome, table), x, tuple(z for _, z in factors), kept.weights)
    return Design(
        spec=Spec(None, outcome, columns, tuple(factor for factor, _ in factors), None, group_name),
        table=table,
        kept=kept.positions,
        n_dropped=kept.n_dropped,
        rows=rows,
        groups=grouped,
    )


def _width(values: Any) -> int:
    return np.shape(values)[1] if np.ndim(values) > 1 else 1


def _own_names(values: Any) -> list[str] | None:
    if isinstance(values, pd.DataFrame):
        return [str(name) for name in values.columns]
    if hasattr(values, "design_info"):
        return values.design_info.column_names
    return None if getattr(values, "name", None) is None else [str(values.name)]


def _default_names(exog: Any) -> list[str]:
    matrix = np.asarray(exog).reshape(len(exog), _width(exog))
    constant = (matrix == matrix[:1]).all(axis=0).nonzero()[0][:1]
    names = [f"x{i + 1}" for i in range(matrix.shape[1] - len(constant))]
    for position in constant:
        names.insert(position, "const")
    return names


def _add(table: Table, values: Any, what: str, names: Sequence[str]) -> list[Expression]:
    """Put each column of `values` in the table, under its name if that is free."""
    given = table.as_column(values, what)
    frame = given.to_frame() if given.ndim == 1 else pd.DataFrame(given, index=table.index)
    if frame.shape[1] != len(names):
        raise MixedrecError(f"{what} has {frame.shape[1]} columns, but must have {len(names)}.")
    if len(set(names)) < len(names):
        raise MixedrecError(f"The columns of {what} must have different names.")
    expressions = []
    for name, (_, column) in zip(names, frame.items(), strict=True):
        key = name if name not in table or table[name].equals(column) else f"{what}[{name}]"
        table.columns[key] = column
        expressions.append(Expression(name, (key,)))
    return expressions


def _components(exog_vc: Any, groups: pd.Series) -> list[tuple[str, Any, Any]]:
    if exog_vc is None:
        return []
    if not isinstance(exog_vc, Mapping):
        return list(zip(exog_vc.names, exog_vc.colnames, exog_vc.mats, strict=True))
    codes, levels = encode(groups)
    sizes = np.bincount(codes + 1)[1:]
    return [
        (name, None, [own.get(level, np.zeros((size, 0))) for level, size in zip(levels, sizes, strict=True)])
        for name, own in sorted(exog_vc.items())
    ]


def _component(
    name: str, labels: Any, matrices: Any, key: Expression, groups: pd.Series, kept: Any
) -> tuple[RandomSpec, FactorRows]:
    """Join one component's matrices, which cover the rows as they were before any was dropped."""
    codes, levels = encode(groups.astype(object) if isinstance(groups.dtype, pd.CategoricalDtype) else groups)
    members = members_of(codes, len(levels))
    pieces = [
        m if sparse.issparse(m) else np.asarray(m, dtype=float).reshape(len(m), _width(m)) for m in matrices
    ]
    if [piece.shape[0] for piece in pieces] != [len(rows) for rows in members]:
        raise MixedrecError(
            f"The component {name!r} needs one matrix for each of the {len(levels):,} groups, in sorted "
            "order, with a row for each row of that group."
        )
    z = join_groups(pieces, members, len(codes))
    z.eliminate_zeros()
    widths = [piece.shape[1] for piece in pieces]
    if labels is None or [len(own) for own in labels] != widths:
        labels = [[str(i) for i in range(width)] for width in widths]
    spec = sparse_spec(name, labels, (key,), Groups(codes, levels), ())
    if kept is not None:
        z = z[kept]
    spec, z = _in_order_of(spec, z, encode(groups if kept is None else groups.take(kept))[1])
    if not np.isfinite(z.data).all():
        raise MixedrecError(f"The component {name!r} has missing or non-finite values. Remove those rows.")
    if (np.diff(z.indptr) == 1).all():
        return spec, Membership(z.indices.astype(np.int32), None if (z.data == 1).all() else z.data[:, None])
    return spec, z


def _in_order_of(spec: RandomSpec, z: Any, groups: pd.Index) -> tuple[RandomSpec, Any]:
    """Keep the columns of the groups that still have rows, in the order of `groups`."""
    own = groups.get_indexer(spec.levels.levels[0])[spec.group_codes]
    order = np.argsort(own, kind="stable")[(own < 0).sum() :]
    group_codes = own[order].astype(np.int32)
    levels = pd.MultiIndex([groups, spec.levels.levels[1]], [group_codes, spec.levels.codes[1][order]])
    return replace(spec, levels=levels.set_names(spec.levels.names), group_codes=group_codes), z[:, order]
