"""A Spec as JSON and plain arrays: no pickle, no training rows, and no code beyond known expressions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mixedrec.errors import MixedrecError
from mixedrec.formula.columns.matrix import Block, Columns, lone_columns
from mixedrec.formula.columns.noise import NoiseSpec
from mixedrec.formula.columns.random import RandomSpec
from mixedrec.formula.columns.response import KINDS, ResponseCoding
from mixedrec.formula.columns.variables import Coding, Variable
from mixedrec.formula.evaluation.expressions import Expression, ModuleName
from mixedrec.formula.evaluation.safety import (
    NUMPY_FUNCTIONS,
    SavedExpression,
    Unsafe,
    guarded_code,
    numpy_function_name,
)
from mixedrec.formula.evaluation.transforms import STATEFUL, Transform
from mixedrec.formula.saving.values import dump, restore

State = dict[str, Any]
Arrays = dict[str, np.ndarray]

_TRANSFORM_NAMES = {kind: name for name, kind in STATEFUL.items()}
_RANDOM_FIELDS = ("name", "kind", "levels", "names", "terms", "is_sparse", "group_codes", "label_parts")
_SPEC_FIELDS = ("formula", "weights", "group_name")


def dump_fields(spec: Mapping[str, Any]) -> tuple[State, Arrays]:
    """Return the fields of a Spec as JSON and arrays, whose names start with ``spec``."""
    arrays: Arrays = {}
    try:
        state = {name: dump(spec[name], arrays) for name in _SPEC_FIELDS}
        state["outcome"] = _dump_expression(spec["outcome"], arrays)
        state["fixed"] = _dump_columns(spec["fixed"], arrays)
        state["offsets"] = [_dump_expression(own, arrays) for own in spec["offsets"].expressions]
        state["response"] = {name: dump(own, arrays) for name, own in vars(spec["response_coding"]).items()}
        state["random"] = [_dump_random(factor, arrays) for factor in spec["random"]]
        if noise := spec["noise"]:
            state["noise"] = vars(noise) | {"columns": _dump_columns(noise.columns, arrays)}
    except TypeError as error:
        raise MixedrecError(
            f"The model cannot be saved: its levels hold {error}. Use text or numbers."
        ) from None
    return state, arrays


def _dump_expression(expression: Expression, arrays: Arrays) -> State:
    expression = expression.frozen()
    try:
        if expression.code is not None:
            guarded_code(expression)
        values = {name: _dump_value(value, arrays) for name, value in expression.values.items()}
    except (Unsafe, TypeError) as error:
        raise MixedrecError(
            f"The model cannot be saved, because {expression.name} uses {error}, and a saved formula holds "
            "only columns, constants, arithmetic and known transforms. Compute it as a column of the "
            "data, and fit again."
        ) from None
    columns = dump(expression.columns, arrays)
    return {"name": expression.name, "columns": columns, "code": expression.code, "values": values}


def _dump_value(value: Any, arrays: Arrays) -> State:
    if isinstance(value, Transform):
        if value.kind not in _TRANSFORM_NAMES:
            raise TypeError("a transform of your own")
        learned = {name: dump(own, arrays) for name, own in vars(value.learned).items()}
        return {"transform": _TRANSFORM_NAMES[value.kind], "learned": learned}
    if isinstance(value, ModuleName) and value.name == "numpy":
        return {"numpy": None}
    function = numpy_function_name(value)
    return {"numpy": function} if function else {"constant": dump(value, arrays)}


def _dump_columns(columns: Columns, arrays: Arrays) -> State:
    def coding(own: Coding | None) -> Any:
        return None if own is None else dump((own.reference, own.matrix, own.suffixes), arrays)

    return {
        "shape": dump(columns.shape, arrays),
        "variables": [
            {
                "expression": _dump_expression(v.expression, arrays),
                "levels": dump(v.levels, arrays),
                "width": v.width,
            }
            for v in columns.variables.values()
        ],
        "blocks": [
            {"term": list(block.term), "parts": [[v.name, coding(own)] for v, own in block.parts]}
            for block in columns.blocks
        ],
    }


def _dump_random(factor: RandomSpec, arrays: Arrays) -> State:
    state = {name: dump(getattr(factor, name), arrays) for name in _RANDOM_FIELDS}
    state["keys"] = [_dump_expression(key, arrays) for key in factor.keys]
    state["parts"] = [_dump_columns(part, arrays) for part in factor.parts]
    return state


def restore_fields(state: State, arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Return the fields of a Spec, refusing anything that `dump_fields` would not have written."""
    try:
        return dict(
            outcome=_restore_expression(state["outcome"], arrays),
            fixed=_restore_columns(state["fixed"], arrays),
            offsets=lone_columns(
                [Variable(_restore_expression(e, arrays)) for e in state.get("offsets", ())]
            ),
            response_coding=_restore_response(state.get("response", {}), arrays),
            random=tuple(_restore_random(factor, arrays) for factor in state["random"]),
            noise=_restore_noise(state, arrays) if "noise" in state else None,
            **{name: restore(state[name], arrays) for name in _SPEC_FIELDS},
        )
    except Unsafe as error:
        raise MixedrecError(
            f"The saved formula uses {error}, which a saved model may not. Fit and save the model again."
        ) from None
    except (LookupError, TypeError, ValueError, AttributeError, SyntaxError, RecursionError) as error:
        raise MixedrecError(
            f"The saved formula is damaged ({type(error).__name__}: {error}). Fit and save the model again."
        ) from None


def _require(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"inconsistent {what}")


def _restore_noise(state: State, arrays: Mapping[str, np.ndarray]) -> NoiseSpec:
    own, random = state["noise"], state["random"]
    with_ids = [index for index, factor in enumerate(random) if not restore(factor["is_sparse"], arrays)]
    _require(own["factor"] in [None, *with_ids], "noise")
    return NoiseSpec(str(own["formula"]), _restore_columns(own["columns"], arrays), own["factor"])


def _restore_response(state: State, arrays: Mapping[str, np.ndarray]) -> ResponseCoding:
    coding = ResponseCoding(**{name: restore(own, arrays) for name, own in state.items()})
    _require(coding.kind in KINDS and len(set(coding.labels)) == len(coding.values), "response")
    return coding


def _restore_expression(state: State, arrays: Mapping[str, np.ndarray]) -> Expression:
    name, columns = str(state["name"]), tuple(restore(state["columns"], arrays))
    _require(set(columns), f"columns of {name}")
    if state["code"] is None:
        return Expression(name, columns)
    values = {key: _restore_value(value, arrays) for key, value in state["values"].items()}
    expression = SavedExpression(name, columns, state["code"], values)
    guarded_code(expression)
    return expression


def _restore_value(state: State, arrays: Mapping[str, np.ndarray]) -> Any:
    match state:
        case {"transform": name, "learned": learned} if name in STATEFUL:
            fields = {key: restore(own, arrays) for key, own in learned.items()}
            return Transform(STATEFUL[name], STATEFUL[name](**fields))
        case {"numpy": None}:
            return ModuleName("numpy")
        case {"numpy": name} if name in NUMPY_FUNCTIONS:
            return getattr(np, name)
        case {"constant": constant}:
            return restore(constant, arrays)
    raise Unsafe("an unknown function")


def _restore_columns(state: State, arrays: Mapping[str, np.ndarray]) -> Columns:
    variables = {}
    for own in state["variables"]:
        variable = Variable(
            _restore_expression(own["expression"], arrays), restore(own["levels"], arrays), own["width"]
        )
        _require(variable.levels is None or _are_levels(variable.levels), f"levels of {variable.name}")
        _require(isinstance(variable.width, int) and 0 <= variable.width < 10**6, f"width of {variable.name}")
        variables[variable.name] = variable
    blocks = tuple(
        Block(
            tuple(own["term"]), tuple(_restore_part(variables[name], c, arrays) for name, c in own["parts"])
        )
        for own in state["blocks"]
    )
    shape = restore(state["shape"], arrays)
    _require({block.term for block in blocks} <= set(shape), "terms")
    _require({name for term in shape for name in term} == set(variables), "terms")
    return Columns(shape, variables, blocks)


def _are_levels(levels: Any) -> bool:
    return isinstance(levels, pd.Index) and len(levels) > 0 and levels.is_unique


def _restore_part(
    variable: Variable, state: Any, arrays: Mapping[str, np.ndarray]
) -> tuple[Variable, Coding | None]:
    coding = None if state is None else Coding(*restore(state, arrays))
    what = f"coding of {variable.name}"
    _require((coding is None) == (variable.levels is None), what)
    if coding is not None and variable.levels is not None:
        size = len(variable.levels)
        _require(coding.reference is None or coding.reference in range(size), what)
        _require(coding.matrix is None or coding.matrix.shape == (size, len(coding.suffixes)), what)
    return variable, coding


def _restore_random(state: State, arrays: Mapping[str, np.ndarray]) -> RandomSpec:
    factor = RandomSpec(
        keys=tuple(_restore_expression(key, arrays) for key in state["keys"]),
        parts=tuple(_restore_columns(part, arrays) for part in state["parts"]),
        **{name: restore(state[name], arrays) for name in _RANDOM_FIELDS},
    )
    what = f"random part {factor.name}"
    _require(factor.kind in ("bar", "re", "vc") and sum(factor.terms) == len(factor.names), what)
    _require(factor.kind != "vc" or np.asarray(factor.group_codes).shape == factor.levels.shape, what)
    _require(factor.is_sparse or not factor.sharing, what)
    if factor.sharing or not factor.is_sparse:
        _require(_are_levels(factor.levels) and factor.levels.nlevels == max(len(factor.keys), 1), what)
        _require(sum(part.width for part in factor.parts) == len(factor.names), what)
    return factor
