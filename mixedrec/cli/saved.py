"""A saved model in place of a file of ratings, so that nothing is refitted to serve it."""

import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import mixedrec as mr
from mixedrec.cli.source import Source, with_titles
from mixedrec.errors import MixedrecError

if TYPE_CHECKING:
    import pandas as pd

    from mixedrec.formula import Spec

ratings_argument = click.argument("ratings", required=False)
_FOR_FITTING = ("formula", "rating", "family", "link", "order", "weights", "noise")


def saved_model(source: Source, ratings: str | None = None) -> Any:
    """Return the model that FILE holds, or None if it holds anything else."""
    if source.file is None or not _is_model(Path(source.file).expanduser()):
        if ratings is not None:
            raise MixedrecError(
                f"{source.file} is not a saved model. Give one file of ratings, or a model and then ratings."
            )
        return None
    given = [name for name in _FOR_FITTING if getattr(source, name)] + ["solver"] * (source.solver != "auto")
    if given:
        raise MixedrecError(f"{source.file} is already fitted, so leave out --{given[0]}.")
    if ratings is not None and source.example is not None:
        raise MixedrecError("Give either a file of RATINGS, or --example.")
    return mr.load(source.file)


def _is_model(path: Path) -> bool:
    if not (path.is_file() and zipfile.is_zipfile(path)):
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return "model.json" in archive.namelist()
    except zipfile.BadZipFile:
        return False  # Reading it as ratings gives the message.


def ratings_beside(source: Source, ratings: str | None, spec: "Spec") -> "pd.DataFrame | None":
    """Read the ratings that were given with a saved model, if any, with IDs as the model has them."""
    if ratings is not None:
        ids = [
            name for name in known_ids(spec) if "wide" not in source.reading or name not in ("user", "item")
        ]
        data = mr.read_ratings(ratings, ids, **source.reading)
    elif source.reading:
        raise MixedrecError(f"--{next(iter(source.reading)).replace('_', '-')} is for a file of RATINGS.")
    elif source.example is None:
        return None
    else:
        data = mr.example(source.example)
    return data if source.titles is None else with_titles(data, source.titles, source.item)


def about_numbers(reading: dict[str, Any]) -> dict[str, Any]:
    """Return the options that hold for a second file too, whatever its format."""
    return {name: reading[name] for name in ("na_values", "decimal") if name in reading}


def known_ids(spec: "Spec") -> dict[Any, "pd.Index"]:
    """Return the fitted levels of each column that the model uses as it stands, as IDs or labels."""
    parts = [spec.fixed, *(part for factor in spec.random for part in factor.parts)]
    known = {
        variable.expression.columns[0]: variable.levels
        for part in parts
        for variable in part.variables.values()
        if variable.levels is not None and variable.expression.code is None and variable.levels.dtype != bool
    }
    for factor in spec.random:
        for position, key in enumerate(factor.keys):
            if key.code is None and factor.levels.nlevels == len(factor.keys):
                known[key.columns[0]] = factor.levels.unique(position)
    return known
