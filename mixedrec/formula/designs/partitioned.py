"""The design of a Dask DataFrame, whose rows stay on the workers. Import this only for such data."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import dask.dataframe as dd
import pandas as pd
from dask import delayed

from mixedrec.data.distributed import current_client
from mixedrec.errors import MixedrecError
from mixedrec.formula.columns.matrix import used_columns
from mixedrec.formula.designs.build import Bound, bind_model, learn_design
from mixedrec.formula.designs.survey import Survey, add_tallies, refuse_learning
from mixedrec.formula.evaluation.binding import Env
from mixedrec.formula.evaluation.expressions import Expression
from mixedrec.formula.evaluation.transforms import Count
from mixedrec.formula.spec import Design, Spec
from mixedrec.formula.table import as_table, is_sequence, why_no_rows
from mixedrec.solver import Rows, entries


def _on_the_cluster(design: Design) -> NoReturn:
    raise MixedrecError(
        "This needs the rows in one process, and they are on a Dask cluster. That rules out resid, "
        "fittedvalues, predict() without data, endog, exog, groups, random_effects, get_prediction, "
        "bootstrap, profile_ci, r2, hessv, scores, diagnostics, reliability, mr.anova, free=, penalties and "
        'solver="statsmodels". Use effects() and predict(data), or fit data.compute() if it fits in memory.'
    )


class PartitionedDesign(Design):
    """A design that knows its `spec` and `n_dropped`, and refuses whatever has one entry per row."""

    rows = table = kept = groups = property(_on_the_cluster)

    def __init__(self, spec: Spec, n_dropped: int) -> None:
        vars(self).update(spec=spec, n_dropped=n_dropped)

    def __repr__(self) -> str:
        return f"PartitionedDesign({self.spec.formula!r})"


def build_partitioned(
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
) -> tuple[PartitionedDesign, Any]:
    """Return the design and its `ClusterRows`, reading the source once. See `build_design`."""
    client = current_client()
    from distributed import futures_of

    from mixedrec.solver import ClusterRows, ClusterShards

    _check_arguments(data, subset, groups=groups, weights=weights)
    table = as_table(data._meta)
    bound = bind_model(formula, table, groups, re_formula, vc_formula, env or {}, response)
    refuse_learning(bound.expressions)
    if shared := [key.name for key in bound.expressions if key.sharing]:
        raise MixedrecError(
            f"{shared[0]} gives a row several effects, which cannot run on Dask. Fit data.compute() instead."
        )
    columns = used_columns(bound.expressions, weights)
    table.select(columns)  # names an absent or repeated column

    futures = futures_of(client.persist(data[columns]))
    source = ClusterShards(client, sorted(futures, key=lambda future: future.key[-1]))
    survey = Survey(bound.expressions, _cells(bound), weights, missing, response)
    for expression in bound.expressions:
        for name, column in expression.counted.items():
            tally = source.fold(add_tallies, partial(survey.tally, column))
            expression.values[name].learned = Count(tally.index, tally.to_numpy())
    found = source.fold(survey.merge, survey.examine)
    if found.witnesses is None:
        raise (
            why_no_rows(found.gaps, found.n_read) if found.n_read else MixedrecError("The data has no rows.")
        )

    spec = learn_design(formula, bound, as_table(found.witnesses), weights, None, missing).spec
    for factor in spec.random:
        if factor.is_sparse:
            raise MixedrecError(
                f"The component {factor.name} gives a row several effects, which cannot run on Dask. Write "
                f"it as '0 + C(column)', or as a bar term."
            )
    filled = ClusterShards(client, [f for f, size in zip(source.futures, found.sizes, strict=True) if size])
    sizes, n_levels = [size for size in found.sizes if size], sum(f.n_levels for f in spec.factors)
    rows = ClusterRows(filled.derive(_encode, survey, spec), sizes, n_levels)
    return PartitionedDesign(spec, found.n_dropped), rows


def _require_frame(data: Any) -> None:
    if not isinstance(data, dd.DataFrame):
        raise MixedrecError(f"Dask data must be a Dask DataFrame, not a Dask {type(data).__name__}.")


def _check_arguments(data: Any, subset: Any, **by_name: Any) -> None:
    _require_frame(data)
    if subset is not None:
        raise MixedrecError(
            "subset= cannot be used with a Dask DataFrame. Filter it, as in data[data.x > 0]."
        )
    for name, value in by_name.items():
        if is_sequence(value) or not isinstance(value, Hashable):
            raise MixedrecError(f"With a Dask DataFrame, {name}= must be the name of one of its columns.")


def _cells(bound: Bound) -> list[tuple[Sequence[Expression], Sequence[Expression]]]:
    """List what has levels: each variable, each grouping, and each component's cells within the groups."""
    key = [] if bound.key is None else [bound.key]
    plans = [bound.fixed, bound.re_plan, *(plan for bar in bound.bars for plan, _ in bar.plans)]
    return [
        *(((), [e]) for plan in plans if plan is not None for e in plan.expressions),
        *((keys, ()) for keys in [key, *(bar.keys for bar in bound.bars)]),
        *((key, plan.expressions) for plan in bound.vc_plans.values()),
    ]


def _encode(frame: pd.DataFrame, survey: Survey, spec: Spec) -> Rows:
    rows = spec.encode(survey.keep(frame)[0], response=True)
    for factor, z in zip(spec.random, rows.z, strict=True):
        if (entries(z)[1] < 0).any():
            raise MixedrecError(
                f"A partition has levels of {factor.name} that it lacked when first read. The data must not "
                "change while it is in use."
            )
    return rows


def predict_partitioned(predict: Callable[[Any], pd.Series], spec: Spec, random: bool, data: Any) -> Any:
    """Return ``predict`` of each partition as a lazy Dask Series. Only the columns in use are read."""
    current_client()
    _require_frame(data)
    meta = predict(data._meta)  # reports an absent column now, not when the result is computed
    expressions = (spec if random else replace(spec, random=())).expressions[1:]
    if spec.formula is not None:
        data = data[used_columns(expressions) or list(data.columns[:1])]
    # As one task of its own, the model is neither hashed nor copied for each partition.
    model = delayed(predict, traverse=False, pure=False)
    return data.map_partitions(_apply, model, meta=meta, enforce_metadata=False)


def _apply(frame: pd.DataFrame, model: Callable[[Any], pd.Series]) -> pd.Series:
    return model(frame)
