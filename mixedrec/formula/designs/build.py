"""From a formula and data to the frozen design of a mixed model."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mixedrec.errors import MixedrecError
from mixedrec.formula.columns.components import learn_component
from mixedrec.formula.columns.grouping import Groups, combine
from mixedrec.formula.columns.matrix import Columns, Plan, lone_columns, required_columns, used_columns
from mixedrec.formula.columns.members import bind_key
from mixedrec.formula.columns.noise import NoisePlan
from mixedrec.formula.columns.random import RandomSpec, learn_factor, learn_shared_factor
from mixedrec.formula.columns.response import is_cbind, learn_response, rows_to_fit
from mixedrec.formula.columns.rowwise import require_row_by_row
from mixedrec.formula.columns.variables import Variable
from mixedrec.formula.evaluation.binding import Env, bind
from mixedrec.formula.evaluation.expressions import Expression
from mixedrec.formula.spec import Design, Spec
from mixedrec.formula.syntax import Formula, hyphenated_names, parse
from mixedrec.formula.table import (
    Table,
    as_numbers,
    as_table,
    count_gaps,
    is_sequence,
    subset_positions,
    why_no_rows,
)
from mixedrec.solver import Array, FactorRows, Rows


class Kept(NamedTuple):
    """The rows to fit: their columns, their positions in the data, and their weights."""

    table: Table
    positions: NDArray[np.intp] | None
    n_dropped: int
    weights: Array | None


class _BarGroup(NamedTuple):
    keys: tuple[Expression, ...]
    plans: list[tuple[Plan, bool]]


class Bound(NamedTuple):
    """A model whose names are bound, before it has seen the rows to fit."""

    outcome: Expression
    fixed: Plan
    bars: list[_BarGroup]
    key: Expression | None
    re_plan: Plan | None
    vc_plans: dict[str, Plan]
    expressions: list[Expression]
    offsets: Columns
    response: str


def build_design(
    formula: str,
    data: Any,
    *,
    groups: Any = None,
    re_formula: str | None = None,
    vc_formula: Mapping[str, str] | None = None,
    weights: Any = None,
    subset: Any = None,
    missing: str = "drop",
    env: Env | None = None,
    response: str = "number",
    noise: str | None = None,
) -> Design:
    """Build the design of a mixed model.

    Parameters
    ----------
    formula : str
        patsy's syntax, with lme4's bar terms.
    data : DataFrame, dict or record array
    groups, re_formula, vc_formula
        As in statsmodels. Without `groups`, or with one constant group, components are crossed.
    weights : str or array, optional
        Precisions. Rows of weight zero are absent.
    subset : array, optional
        A mask, or the labels of the rows to use.
    missing : {"drop", "raise", "none"}
        Whether to drop incomplete rows; the other two refuse them.
    env : mapping, optional
        The caller's variables, from `caller_env`.
    response : {"number", "binomial", "ordinal", "count"}
        What the left side holds; see `ResponseCoding`. "ordinal" always has the intercept column.
    noise : str, optional
        A one-sided formula for the log of the residual SD.

    Returns
    -------
    Design
        Its factors are the one of `re_formula`, then bar terms in formula order, then components by name.
    """
    table = as_table(data)
    env = {} if env is None else env
    bound = bind_model(formula, table, groups, re_formula, vc_formula, env, response)
    if noise is None:
        return learn_design(formula, bound, table, weights, subset, missing)
    planned = NoisePlan(noise, table, env)
    refuse_hyphens([noise], table)
    bound = bound._replace(expressions=[*bound.expressions, *planned.plan.expressions])
    design = learn_design(formula, bound, table, weights, subset, missing)
    learned = planned.learn(design.table, design.spec.random, bound.outcome.columns)
    return replace(design, spec=replace(design.spec, noise=learned))


def learn_design(formula: str, bound: Bound, table: Table, weights: Any, subset: Any, missing: str) -> Design:
    """Choose the rows to fit, and learn levels, contrasts and transforms from them."""
    outcome, fixed_plan, bars, key, re_plan, vc_plans, expressions, offsets, response = bound
    kept = keep_rows(table, expressions, weights, subset, missing)
    table, n = kept.table, len(kept.table)

    coding = learn_response(response, outcome, table, _weights_column(expressions, weights))
    outcome = outcome.without_coding() if coding.labels else outcome
    y, trials = coding.encode(outcome, table)
    fixed, values = fixed_plan.learn(table)
    fixed.require_room(
        0 if fixed.is_intercept else 8 * fixed.width * (2 * n + 4 * fixed.width),
        "The fixed part",
        "Make an ID column a random term, as in (1 | user), or use mr.ols, whose dummies stay sparse.",
    )

    factors: list[tuple[RandomSpec, FactorRows]] = []
    grouped, nests = None, False
    if key is not None:
        grouped = combine([Groups.of(key, table)], [key.label])
        nests = len(grouped.levels) > 1
        covered = any([own.columns for own in bar.keys] == [key.columns] for bar in bars)
        if re_plan is None and not vc_plans and not (bars and (covered or not nests)):
            re_plan = Plan(((),), ())
        if re_plan is not None:
            factors.append(learn_factor(key.name, "re", [key], grouped, [(re_plan, True)], table))
    keys = {own.label: own for bar in bars for own in bar.keys if not own.sharing}
    coded = {label: Groups.of(own, table) for label, own in keys.items()}
    for bar in bars:
        labels = [own.label for own in bar.keys]
        if any(own.sharing for own in bar.keys):
            factors.append(learn_shared_factor(":".join(labels), bar.keys, bar.plans, table))
            continue
        cells = combine([coded[label] for label in labels], labels)
        factors.append(learn_factor(":".join(labels), "bar", bar.keys, cells, bar.plans, table))
    for name, plan in vc_plans.items():
        within = grouped or Groups.single(n)
        factors.append(learn_component(name, plan, key if nests else None, within, table))

    random = tuple(factor for factor, _ in factors)
    refuse_repeated_names([factor.name for factor in random])
    group_name = None if key is None else key.name
    spec = Spec(formula, outcome, fixed, random, weights_name(weights), group_name, offsets, coding)
    precisions = kept.weights if coding.trials is None else None
    rows = Rows(
        y, fixed.fill(values, n), tuple(z for _, z in factors), precisions, spec.offset(table), trials
    )
    return Design(
        spec=spec, table=table, kept=kept.positions, n_dropped=kept.n_dropped, rows=rows, groups=grouped
    )


def bind_model(
    formula: str, table: Table, groups: Any, re_formula: Any, vc_formula: Any, env: Env, response: str
) -> Bound:
    """Check the arguments of `build_design`, and bind their names to the columns of `table`."""
    parsed = parse(formula)
    if response != "number" and not parsed.bars:
        raise MixedrecError(
            f"{parsed.text!r} has no random term. Add one such as (1 | user), or use statsmodels' GLM or "
            "OrderedModel."
        )
    _check_arguments(parsed, groups, re_formula, vc_formula)
    refuse_hyphens([formula, re_formula or "", *(vc_formula or {}).values()], table)
    outcome, fixed_plan = bind(parsed.response, table, env), Plan.of(parsed.estimated, table, env)
    if response == "ordinal" and () not in fixed_plan.shape:
        # The thresholds take the intercept's place, so factors must be coded as beside one.
        fixed_plan = replace(fixed_plan, shape=((), *fixed_plan.shape))
    offsets = bind_offsets(parsed, table, env)
    bars = _bind_bars(parsed, table, env)
    key = None if groups is None else _bind_groups(groups, table)
    re_plan = None if re_formula is None else Plan.of(re_formula, table, env)
    vc_plans = {name: Plan.of(text, table, env) for name, text in sorted((vc_formula or {}).items())}

    plans = [fixed_plan, *(plan for bar in bars for plan, _ in bar.plans), re_plan, *vc_plans.values()]
    expressions = [outcome, *(e for plan in plans if plan is not None for e in plan.expressions)]
    expressions += [own for bar in bars for own in bar.keys] + ([] if key is None else [key])
    expressions += offsets.expressions
    return Bound(outcome, fixed_plan, bars, key, re_plan, vc_plans, expressions, offsets, response)


def bind_offsets(parsed: Formula, table: Table, env: Env) -> Columns:
    """Return a column for each ``offset()`` of the formula."""
    named = (replace(bind(code, table, env), name=f"offset({code})") for code in parsed.offsets)
    return lone_columns([Variable(expression) for expression in named])


def _check_arguments(parsed: Formula, groups: Any, re_formula: Any, vc_formula: Any) -> None:
    if not isinstance(re_formula, str | None):
        raise MixedrecError("re_formula must be text, such as '1 + x'.")
    if vc_formula is not None and not (
        isinstance(vc_formula, Mapping) and all(isinstance(text, str) for text in vc_formula.values())
    ):
        raise MixedrecError("vc_formula must map names to formulas, as in {'item': '0 + C(item)'}.")
    if groups is None and re_formula is not None:
        raise MixedrecError("re_formula needs groups=. Or write a bar term, as in 'y ~ x + (x | g)'.")
    if groups is None and not parsed.bars and not vc_formula:
        raise MixedrecError(
            f"{parsed.text!r} has no random term. Add one such as (1 | user), pass groups=, or use mr.ols."
        )


def refuse_hyphens(texts: Iterable[str], table: Table) -> None:
    """Refuse a column such as ``a-b`` written bare, which would silently mean a."""
    for text in texts:
        for name in hyphenated_names(text):
            if name in table and f"|{name})" not in text.replace(" ", ""):
                raise MixedrecError(
                    f"{name} is both a column and a subtraction. Write Q({name!r}) for the column, or put "
                    "spaces around the minus."
                )


def refuse_repeated_names(names: Sequence[str]) -> None:
    """Refuse two random factors of one name, since results are looked up by name."""
    for name in names:
        if names.count(name) > 1:
            raise MixedrecError(
                f"Two random parts are both called {name!r}. Give the variance component another name, or "
                f"write all terms on {name} as bar terms."
            )


def _bind_bars(parsed: Formula, table: Table, env: Env) -> list[_BarGroup]:
    """Gather the bar terms by grouping; a:b and b:a are one."""
    merged: dict[frozenset[str], _BarGroup] = {}
    for bar in parsed.bars:
        keys = tuple(bind_key(code, table, env) for code in bar.group)
        group = merged.setdefault(frozenset(key.label for key in keys), _BarGroup(keys, []))
        group.plans.append((Plan.of(bar.effects, table, env), bar.correlated))
    return list(merged.values())


def _bind_groups(groups: Any, table: Table) -> Expression:
    """Return statsmodels' `groups` as an expression with statsmodels' name for it."""
    if not is_sequence(groups):
        if groups not in table:
            raise table.no_column(groups)
        return Expression(str(groups), (groups,))
    column = table.as_column(groups, "groups")
    if column.ndim > 1:
        if column.shape[1] > 1:
            raise MixedrecError("groups must have one label per row. For two factors, write bar terms.")
        column = column.iloc[:, 0]
    # Under its own name, a Series lets new data carry the groups in a column of that name.
    for name in (column.name, "Group", "(groups)"):
        if name is not None and (name not in table or table[name].equals(column)):
            break
    table.columns[name] = column
    return Expression("Group", (name,))


def weights_name(weights: Any) -> Hashable | None:
    """Return the weights column, if weights were given by name."""
    return None if is_sequence(weights) else weights


def _weights_column(expressions: Sequence[Expression], weights: Any) -> Hashable | None:
    """Return the name under which the kept rows hold their weights."""
    if not is_sequence(weights):
        return weights
    return "(weights)" if "weights" in used_columns(expressions) else "weights"


def keep_rows(
    table: Table, expressions: Sequence[Expression], weights: Any, subset: Any, missing: str
) -> Kept:
    """Apply `subset`, leave out incomplete rows and those of weight zero, and try the terms on the rest."""
    if is_sequence(weights):
        name = _weights_column(expressions, weights)
        table.columns[name], weights = table.as_column(weights, "weights"), name
    used, required = used_columns(expressions, weights), required_columns(expressions, weights)
    chosen = None if subset is None else subset_positions(table, subset)
    if chosen is not None:
        table = table.select(used, chosen)
    if not len(table):
        raise MixedrecError("The data has no rows." if chosen is None else "subset selects no rows.")
    rows, n_dropped = rows_to_fit(table, expressions, weights, missing)
    if rows is not None and not len(rows):
        if is_cbind(expressions[0]) and not n_dropped:
            raise MixedrecError(f"No rows left: each has no trials in {expressions[0].name}, or weight zero.")
        raise why_no_rows(count_gaps(table, required), len(table))
    table = table.select(used, rows)
    require_row_by_row(expressions, table)
    positions = rows if chosen is None else chosen if rows is None else chosen[rows]
    return Kept(
        table, positions, n_dropped, None if weights is None else as_numbers(table[weights], "weights", table)
    )
