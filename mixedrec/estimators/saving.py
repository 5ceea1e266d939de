"""Opening saved models of every format, and saving least squares."""

from __future__ import annotations

import zipfile
import zlib
from os import PathLike
from typing import Any

import numpy as np

from mixedrec.errors import MixedrecError
from mixedrec.estimators import format1, format2
from mixedrec.estimators.archive import read_archive
from mixedrec.estimators.loaded import LoadedModel, LoadedOLS
from mixedrec.formula import Spec
from mixedrec.formula.saving.migration import spec_state_from_format1

_OLS_STATISTICS = ("llf", "aic", "bic", "rsquared", "rank", "df_resid", "n_components", "cov_type")
# Standard errors need the dense inverse for the dummies outside the largest factor: 200 MB at this size.
_MOST_DUMMIES_FOR_SE = 5000
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError, AttributeError)


def save(results: Any, path: str | PathLike[str]) -> None:
    """Write the `OLSResults` of a least-squares fit to ``path``, atomically."""
    numbering, predictor, y, notes = results.numbering, results.predictor, results.model.endog, results.notes
    with_se = sum(sorted(place.size for place in numbering.places)[:-1]) <= _MOST_DUMMIES_FOR_SE
    if not with_se:
        size = f"over {_MOST_DUMMIES_FOR_SE:,} dummies outside the largest factor"
        notes = [*notes, f"Standard errors are not saved with {size}."]
    statistics = {name: getattr(results, name) for name in _OLS_STATISTICS}
    sizes = results.nobs, results.n_dropped, results.scale, (float(y.min()), float(y.max()))
    tree = format2.common_parts("OLS", *sizes, statistics, notes)
    se = results.bse.to_numpy() if with_se else np.full(len(results.params), np.nan)
    tree["fixed"] = {"estimates": results.params.to_numpy(), "se": se}
    tree["solution"] = {
        "values": predictor.beta,
        "shares": predictor.weight,
        "null_vectors": predictor.probes,
    }
    tables = {block: results.effects(*name, se=with_se) for block, name in numbering.effect_names.items()}
    tree["factors"] = [
        {"block": block, "levels": table.index, "columns": {name: table[name].to_numpy() for name in table}}
        for block, table in tables.items()
    ]
    format2.write(path, results.spec, tree)


def load(path: str | PathLike[str]) -> Any:
    """Read a model written by ``fit.save(path)``. Nothing in the file can run as code.

    Returns
    -------
    LoadedModel or LoadedOLS
        The estimates, ``effects`` and predictions. What needs the training rows raises a `MixedrecError`.
    """
    try:
        spec, tree = _read(path)
        format2.require_known(tree)
        return (
            LoadedOLS(spec, tree) if tree["method"] == "OLS" else LoadedModel(format2.to_contents(spec, tree))
        )
    except MixedrecError as error:
        problem = str(error)
    except OSError as error:
        problem = f"{error.strerror or error}."
    except (*_DAMAGE, RuntimeError) as error:
        problem = f"it is not a model saved by mixedrec, or is damaged or cut short ({error}). Save it again."
    raise MixedrecError(f"Cannot load {path}: {problem}")


def _read(path: str | PathLike[str]) -> tuple[Spec, format2.Tree]:
    document, arrays = read_archive(path)
    version = document["format"]
    if document["program"] != "mixedrec" or version < 1:
        raise ValueError("unknown format")
    if version > format2.FORMAT:
        raise MixedrecError(
            f"it has format {version}, and this version reads {format2.FORMAT}. Upgrade mixedrec."
        )
    if version == 1:
        spec = Spec.from_state(spec_state_from_format1(document["spec"], arrays), arrays)
        return spec, format1.migrate(spec, document["fit"], arrays)
    return Spec.from_state(document["spec"], arrays), format2.unpack(document["fit"], arrays)
