"""The command that fits a model."""

import json
import math
from contextlib import AbstractContextManager, nullcontext
from glob import glob
from typing import TYPE_CHECKING, Any

import click

import mixedrec as mr
from mixedrec.cli.output import check_output, note
from mixedrec.cli.source import Source, formula_names, reads_ratings
from mixedrec.cli.votes import VoteOptions, reads_votes
from mixedrec.errors import MixedrecError

if TYPE_CHECKING:
    from mixedrec.estimators.kinds import Fit


@click.command()
@reads_ratings
@click.option(
    "--method",
    type=click.Choice(["reml", "ml", "moments", "ols", "latent"]),
    help="By default reml, or with --family ml. latent adds personal taste.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--save", metavar="MODEL", help="Save the model, for predict.")
@click.option("--scheduler", metavar="ADDRESS", help="Fit on a Dask cluster; FILE may be a pattern.")
@reads_votes
def fit(
    source: Source,
    votes: VoteOptions,
    method: str | None,
    as_json: bool,
    save: str | None,
    scheduler: str | None,
) -> None:
    """Fit a model of ratings or votes, and print its summary."""
    check_output(save, source.file, *(glob(source.file) if scheduler and source.file else ()))
    if method not in (None, "ml") and (family := source.distribution.name) != "gaussian":
        raise MixedrecError(f"--method {method} is for Gaussian models. --family {family} is fitted by ML.")
    if scheduler and (source.example or source.reading.keys() & {"sheet", "wide"}):
        raise MixedrecError("--scheduler reads Parquet or text files, so not --example, --sheet or --wide.")
    with _client(scheduler):
        fitted: Fit | None = votes.fit(source, method=method not in (None, "ml"), scheduler=scheduler)
        if fitted is None:
            formula, data = source.read(dummies=method == "ols", partitioned=bool(scheduler))
            fitted = _fit_by(method or "reml", source, formula, data)
        else:
            formula = str(fitted.spec.formula)
        for text in fitted.notes if as_json else ():  # a summary shows them itself
            note(text)
        if save:
            fitted.save(save)
        click.echo(json.dumps(_facts(fitted, formula), allow_nan=False) if as_json else fitted.summary())


def _fit_by(method: str, source: Source, formula: str, data: Any) -> "Fit":
    if method in ("reml", "ml"):
        return source.fit(formula, data, reml=method == "reml", notes=False)
    if source.solver != "auto":
        raise MixedrecError(f"--solver is for --method reml and ml, not {method}.")
    if source.noise is not None:
        raise MixedrecError(f"--noise is for --method reml and ml, not {method}.")
    return getattr(mr, method)(formula, data, weights=source.weights, eval_env=formula_names()).fit()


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


def _facts(fitted: "Fit", formula: str) -> dict[str, Any]:
    from mixedrec.estimators.generalized.predictions import DiscreteFitted
    from mixedrec.estimators.kinds import as_fitted

    def number(value: float) -> float | None:
        return float(value) if math.isfinite(value) else None

    own = fitted.record.family_params if isinstance(fitted, DiscreteFitted) else {}
    noise = as_fitted(fitted, "--noise").noise_params if fitted.spec.noise else {}
    return {
        "formula": formula,
        "method": fitted.method,
        "family": fitted.family.name,
        "link": fitted.family.link,
        "nobs": int(fitted.nobs),
        "n_dropped": int(fitted.n_dropped),
        "llf": number(fitted.facts.get("llf", math.nan)),
        "scale": number(fitted.scale),
        "taste_variance": fitted.facts.get("taste_variance"),
        "fe_params": {name: number(value) for name, value in fitted.fe_params.items()},
        "family_params": {name: number(value) for name, value in own.items()},
        "noise_params": {name: number(value) for name, value in noise.items()},
        "varcorr": {name: matrix.to_numpy().tolist() for name, matrix in fitted.varcorr.items()},
        "converged": bool(fitted.facts.get("converged", True)),
    }


COMMANDS = (fit,)
