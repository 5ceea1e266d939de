"""The commands that fit a model, or use a saved one."""

import json
import math
from contextlib import AbstractContextManager, nullcontext
from glob import glob
from typing import Any

import click

from mixedrec.cli.output import check_output, csv_option, emit, note
from mixedrec.cli.source import Source, bounds_option, reads_ratings
from mixedrec.errors import MixedrecError


@click.command()
@reads_ratings
@click.option("--method", type=click.Choice(["reml", "ml", "moments", "ols"]), default="reml")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--save", metavar="MODEL", help="Save the model, for predict.")
@click.option("--scheduler", metavar="ADDRESS", help="Fit on a Dask cluster; FILE may be a pattern.")
def fit(source: Source, method: str, as_json: bool, save: str | None, scheduler: str | None) -> None:
    """Fit a model and print its summary."""
    check_output(save, source.file, *(glob(source.file) if scheduler and source.file else ()))
    if scheduler and (source.example or source.sheet):
        raise MixedrecError("--scheduler reads Parquet or text files, so not --example or --sheet.")
    with _client(scheduler):
        formula, data = source.read(dummies=method == "ols", partitioned=bool(scheduler))
        fitted = source.fit(formula, data, method, notes=as_json)
        if save:
            fitted.save(save)
        click.echo(json.dumps(_facts(fitted, formula), allow_nan=False) if as_json else fitted.summary())


def _client(scheduler: str | None) -> AbstractContextManager:
    if not scheduler:
        return nullcontext()
    try:
        from distributed import Client

        return Client(scheduler)
    except ImportError:
        raise MixedrecError("--scheduler needs Dask: pip install 'dask[dataframe,distributed]'") from None
    except (OSError, ValueError) as error:
        raise MixedrecError(f"Cannot reach the scheduler {scheduler}: {error}") from None


def _facts(fitted: Any, formula: str) -> dict[str, Any]:
    def number(value: float) -> float | None:
        return float(value) if math.isfinite(value) else None

    return {
        "formula": formula,
        "method": fitted.method,
        "nobs": int(fitted.nobs),
        "n_dropped": int(fitted.n_dropped),
        "llf": number(getattr(fitted, "llf", math.nan)),
        "scale": number(fitted.scale),
        "fe_params": {name: number(value) for name, value in fitted.fe_params.items()},
        "varcorr": {name: matrix.to_numpy().tolist() for name, matrix in fitted.varcorr.items()},
        "converged": bool(getattr(fitted, "converged", True)),
    }


@click.command()
@click.argument("model")
@click.argument("file")
@csv_option
@bounds_option
@click.option("--fold-in", metavar="FILE", help="Ratings by new users or of new items, to learn from first.")
@click.option("--unseen", type=click.Choice(["error", "mean"]), help="For least squares: unknown IDs.")
def predict(model: str, file: str, output: str | None, bounds: Any, fold_in: str | None, unseen: Any) -> None:
    """Predict the rows of FILE with a saved MODEL."""
    import mixedrec as mr

    check_output(output, model, file, fold_in)
    fitted = mr.load(model)
    is_ols = fitted.method == "OLS"
    if unseen and not is_ols:
        raise MixedrecError("--unseen is for least squares. Here an unseen ID has an effect of zero.")
    spec = fitted.spec
    ids = [name for factor in spec.random for name in factor.by]
    for variable in spec.fixed.variables.values():
        if variable.levels is not None and variable.expression.code is None and variable.levels.dtype != bool:
            ids += variable.expression.columns
    data = mr.read_ratings(file, ids)
    if fold_in:
        fitted = mr.fold_in(fitted, mr.read_ratings(fold_in, ids))
    options = {"unseen": unseen or "error"} if is_ols else {"random": True}
    table = fitted.predict(data, bounds=bounds, **options).to_frame("prediction")
    if blank := int(table["prediction"].isna().sum()):
        note(f"Rows without a prediction, for a missing value: {blank:,}.")
    emit(data.join(table, lsuffix="_input"), output)


@click.command()
@reads_ratings
@click.option("--new", metavar="FILE", required=True, help="The rows to predict.")
@csv_option
@bounds_option
def intervals(source: Source, new: str, output: str | None, bounds: Any) -> None:
    """Fit FILE, and predict new rows with 95% intervals."""
    from mixedrec.data import read_ratings

    check_output(output, source.file, new)
    fitted = source.fit(*source.read())
    data = read_ratings(new, [name for factor in fitted.spec.random for name in factor.by])
    emit(data.join(fitted.get_prediction(data, bounds=bounds).summary_frame(), lsuffix="_input"), output)


COMMANDS = (fit, predict, intervals)
