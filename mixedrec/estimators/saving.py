"""Saved models: one zip of ``model.json`` and ``.npy`` arrays, with no pickle and no training rows."""

from __future__ import annotations

import io
import json
import zipfile
import zlib
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mixedrec.data import atomic_path
from mixedrec.errors import MixedrecError
from mixedrec.estimators.fitted import Record
from mixedrec.estimators.loaded import LoadedModel, LoadedOLS
from mixedrec.formula import Spec
from mixedrec.formula.migration import spec_state_from_format1
from mixedrec.formula.values import dump, restore
from mixedrec.solver.limits import require_memory

FORMAT = 2
_RECORD = (
    "method",
    "kept",
    "beta",
    "cov_beta",
    "scale",
    "covariances",
    "effects",
    "counts",
    "nobs",
    "n_dropped",
    "random_by_default",
    "observed_range",
)
_OLS_FACTS = (
    "nobs",
    "n_dropped",
    "scale",
    "llf",
    "aic",
    "bic",
    "rsquared",
    "rank",
    "df_resid",
    "n_components",
)
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError, AttributeError)


def save(fitted: Any, path: str | PathLike[str]) -> None:
    """Write a fit's estimates to ``path``, atomically."""
    if fitted.method == "OLS":
        content = _ols_content(fitted)
    else:
        record = fitted.record
        content = {name: getattr(record, name) for name in _RECORD}
        content["facts"] = list(record.facts.items())
        content["level_covariances"] = [fitted.level_covariances(i) for i in range(len(record.effects))]
    state, arrays = fitted.spec.to_state()
    content = {name: dump(value, arrays) for name, value in (content | {"notes": fitted.notes}).items()}
    document = {"program": "mixedrec", "format": FORMAT, "spec": state, "fit": content}
    with atomic_path(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        archive.writestr(zipfile.ZipInfo("model.json"), json.dumps(document, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _ols_content(fit: Any) -> dict[str, Any]:
    if isinstance(fit, LoadedOLS):
        return fit.content
    with_se, predictor = fit.solution.variances_are_cheap, fit.predictor
    tables = {block: fit.effects(*name, se=with_se) for block, name in fit.numbering.effect_names.items()}
    return {
        "method": "OLS",
        "facts": [(name, getattr(fit, name)) for name in _OLS_FACTS],
        "observed_range": (float(fit.design.rows.y.min()), float(fit.design.rows.y.max())),
        "params": fit.params.to_numpy(),
        "bse": fit.bse.to_numpy() if with_se else np.full(len(fit.params), np.nan),
        "predictor": (predictor.beta, predictor.weight, predictor.probes),
        "effects": [(block, t.index, [(c, t[c].to_numpy()) for c in t]) for block, t in tables.items()],
    }


def load(path: str | PathLike[str]) -> Any:
    """Read a model written by ``fit.save(path)``. Nothing in the file can run as code.

    Returns
    -------
    LoadedModel or LoadedOLS
        The estimates, ``effects`` and ``predict``. What needs the training rows raises a `MixedrecError`.
    """
    try:
        document, arrays = _read(Path(path).expanduser())
        if document["format"] == 1:
            document["spec"] = spec_state_from_format1(document["spec"], arrays)
            document["fit"]["observed_range"] = None
        spec = Spec.from_state(document["spec"], arrays)
        content = {name: restore(value, arrays) for name, value in document["fit"].items()}
        if content["method"] == "OLS":
            facts = dict(content["facts"])
            tables = {b: pd.DataFrame(dict(columns), index) for b, index, columns in content["effects"]}
            return LoadedOLS(spec, content, {name: facts[name] for name in _OLS_FACTS}, tables)
        record = Record(spec=spec, facts=dict(content["facts"]), **{name: content[name] for name in _RECORD})
        return LoadedModel(record, content["level_covariances"], content["notes"])
    except MixedrecError as error:
        problem = str(error)
    except OSError as error:
        problem = f"{error.strerror or error}."
    except (*_DAMAGE, RuntimeError) as error:
        problem = f"it is not a model saved by mixedrec, or is damaged or cut short ({error}). Save it again."
    raise MixedrecError(f"Cannot load {path}: {problem}")


def _read(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        size = sum(member.file_size * (2 if member.filename.endswith(".npy") else 30) for member in members)
        require_memory(size, "Its content", "Load it on a larger machine.")
        document = json.loads(archive.read("model.json"))
        if document["program"] != "mixedrec" or document["format"] < 1:
            raise ValueError("unknown format")
        if document["format"] > FORMAT:
            raise MixedrecError(
                f"it has format {document['format']}, and this version reads {FORMAT}. Upgrade mixedrec."
            )
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        return document, {name.removesuffix(".npy"): _array(archive.read(name)) for name in names}


def _array(content: bytes) -> np.ndarray:
    """Unlike ``np.load``, this never allocates what a header merely claims."""
    stream = io.BytesIO(content)
    np.lib.format.read_magic(stream)
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    values = np.frombuffer(content, dtype, offset=stream.tell()).copy()  # patsy sorts knots in place
    return values.reshape(shape, order="F" if fortran else "C")
