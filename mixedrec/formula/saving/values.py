"""Constants and levels as JSON and plain arrays, with their types."""

from __future__ import annotations

import datetime
import re
import zoneinfo
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

_ARRAY_KINDS = "iufbmMU"


def dump(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Return `value` as JSON, moving arrays into `arrays`. Raise TypeError for anything but plain data."""
    if isinstance(value, np.generic) and value.dtype.kind in "iufbU":
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, list):
        return [dump(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": dump(list(value), arrays)}
    if isinstance(value, np.ndarray) and value.dtype.kind in _ARRAY_KINDS:
        name = f"spec{len(arrays)}"
        arrays[name] = value
        return {"array": name}
    if isinstance(value, pd.Index):
        return {"index": _dump_index(value, arrays), "names": dump(list(value.names), arrays)}
    if isinstance(value, datetime.datetime | np.datetime64):
        return {"timestamp": pd.Timestamp(value).isoformat()}
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return {"timedelta": pd.Timedelta(value).isoformat()}
    if type(value) in (datetime.date, datetime.time):
        return {type(value).__name__: value.isoformat()}
    raise TypeError(f"a value of type {type(value).__name__}")


def _dump_index(index: pd.Index, arrays: dict[str, np.ndarray]) -> list[Any]:
    if isinstance(index, pd.MultiIndex):
        return ["multi", dump(list(index.levels), arrays), dump(list(map(np.asarray, index.codes)), arrays)]
    if isinstance(index, pd.IntervalIndex):
        return ["interval", dump(index.left, arrays), dump(index.right, arrays), index.closed]
    if isinstance(index, pd.PeriodIndex):
        return ["period", dump(index.asi8, arrays), index.freqstr]
    if isinstance(index.dtype, pd.DatetimeTZDtype):
        offset = index.tz.utcoffset(None)
        zone = index.tz if offset is None else datetime.timezone(offset)
        return ["zoned", dump(index.tz_convert(None), arrays), str(zone)]
    if isinstance(index.dtype, pd.StringDtype):
        return ["text", index.tolist()]
    if isinstance(index.dtype, np.dtype) and index.dtype.kind in _ARRAY_KINDS:
        return ["plain", dump(index.to_numpy(), arrays)]
    return ["plain", dump(index.tolist(), arrays)]


def restore(saved: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Undo `dump`."""
    match saved:
        case None | int() | float() | str():
            return saved
        case list():
            return [restore(item, arrays) for item in saved]
        case {"float": str(text)}:
            return float(text)
        case {"tuple": list(items)}:
            return tuple(restore(items, arrays))
        case {"array": str(name)} if arrays[name].dtype.kind in _ARRAY_KINDS:
            return arrays[name]
        case {"index": [kind, *parts], "names": list(names)}:
            index = _restore_index(kind, parts if kind == "text" else restore(parts, arrays))
            return index.set_names(restore(names, arrays))
        case {"timestamp": str(text)}:
            return pd.Timestamp(text)
        case {"timedelta": str(text)}:
            return pd.Timedelta(text)
        case {"date": str(text)}:
            return datetime.date.fromisoformat(text)
        case {"time": str(text)}:
            return datetime.time.fromisoformat(text)
    raise ValueError("a value of an unknown kind")


def _zone(text: str) -> str:
    """Return the offset or the IANA zone in a time zone's description, or else UTC.

    Levels are instants, so the zone changes only how they print. Other text could name a file to read.
    """
    name = re.sub(r"^tzfile\('(?:.*zoneinfo/)?(.*)'\)$", r"\1", text)
    known = re.fullmatch(r"UTC([-+]\d\d:\d\d)?", name) or name in zoneinfo.available_timezones()
    return name if known else "UTC"


def _restore_index(kind: str, parts: list[Any]) -> pd.Index:
    match kind:
        case "multi":
            return pd.MultiIndex(parts[0], parts[1])
        case "interval":
            return pd.IntervalIndex.from_arrays(parts[0], parts[1], parts[2])
        case "period":
            return pd.PeriodIndex.from_ordinals(parts[0], freq=parts[1])
        case "zoned":
            return parts[0].tz_localize("UTC").tz_convert(_zone(parts[1]))
        case "text":
            return pd.Index(parts[0], dtype="str")
        case "plain":
            return pd.Index(parts[0], tupleize_cols=False)
    raise ValueError("levels of an unknown kind")
