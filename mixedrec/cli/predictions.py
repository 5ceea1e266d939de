"""The commands that predict the rows of a file."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

import mixedrec as mr
from mixedrec.cli.output import check_output, csv_option, emit, note
from mixedrec.cli.saved import about_numbers, known_ids, saved_model
from mixedrec.cli.source import Source, bounds_option, reads_file, reads_ratings
from mixedrec.errors import MixedrecError

if TYPE_CHECKING:
    import pandas as pd

    from mixedrec.formula import Spec

# From this many rows on, a file in which no ID is known is more likely misspelt than all new.
_MANY_ROWS = 100
_unseen_option = click.option(
    "--unseen", type=click.Choice(["error", "mean"]), help="Refuse any unknown ID, or treat all as average."
)


@click.command()
@click.argument("model")
@click.argument("file")
@csv_option
@bounds_option
@click.option("--fold-in", metavar="FILE", help="Ratings by new users or of new items, to learn from first.")
@_unseen_option
@click.option("--family", metavar="NAME", help="Refuse a MODEL of another family.")
@reads_file
def predict(
    model: str,
    file: str,
    output: str | None,
    bounds: Any,
    fold_in: str | None,
    unseen: str | None,
    family: str | None,
    reading: dict[str, Any],
) -> None:
    """Predict the rows of FILE with a saved MODEL."""
    check_output(output, model, file, fold_in)
    fitted = mr.load(model)
    if family is not None:
        from mixedrec.estimators.generalized.families import choose_family

        if choose_family(family).name != fitted.family.name:
            raise MixedrecError(
                f"{model} is of the {fitted.family.name} family. Fit it again with --family {family}."
            )
    bounds = bounds or _rating_scale(fitted.spec, fitted.observed_range)
    data = _read_rows(file, fitted.spec, reading)
    if fold_in:
        ids = list(known_ids(fitted.spec))
        fitted = mr.fold_in(fitted, mr.read_ratings(fold_in, ids, **about_numbers(reading)))
    marks = _mark_unseen(data, fitted.spec, unseen)
    options = {"unseen": unseen or "error"} if fitted.method == "OLS" else {"random": True}
    table = fitted.predict(data, bounds=bounds, **options).to_frame("prediction")
    if blank := int(table["prediction"].isna().sum()):
        note(f"Rows without a prediction, for a missing value: {blank:,}.")
    emit(_joined(data, table.assign(**_probabilities(fitted, data), unseen=marks)), output)


@click.command()
@reads_ratings
@click.option("--new", metavar="FILE", required=True, help="The rows to predict.")
@csv_option
@bounds_option
@_unseen_option
def intervals(source: Source, new: str, output: str | None, bounds: Any, unseen: str | None) -> None:
    """Predict new rows with 95% intervals. FILE holds ratings to fit, or a saved model."""
    check_output(output, source.file, new)
    if (fitted := saved_model(source)) is None:
        fitted, reading = source.fit(*source.read()), about_numbers(source.reading)
    elif source.example or fitted.method == "OLS":
        raise MixedrecError("Give a saved mixed model alone: not one of least squares, nor with --example.")
    else:
        reading = source.reading
    data = _read_rows(new, fitted.spec, reading)
    marks = _mark_unseen(data, fitted.spec, unseen)
    bounds = bounds or _rating_scale(fitted.spec, fitted.observed_range)
    table = fitted.get_prediction(data, bounds=bounds).summary_frame()
    emit(_joined(data, table.assign(**_probabilities(fitted, data), unseen=marks)), output)


def _probabilities(fitted: Any, data: "pd.DataFrame") -> dict[str, "pd.Series"]:
    """Return a column such as ``p_5`` or ``p_yes`` for each category of the response, if it has any."""
    from mixedrec.solver import Categorical

    if not isinstance(fitted.family, Categorical):
        return {}
    columns = fitted.predict_proba(data).items()
    return {f"p_{name:g}" if isinstance(name, float) else f"p_{name}": values for name, values in columns}


def _read_rows(path: str, spec: "Spec", reading: dict[str, Any]) -> "pd.DataFrame":
    from mixedrec.data.files import read_to_extend
    from mixedrec.formula.columns.matrix import used_columns

    ids: list[Any] = [*known_ids(spec), *(name for factor in spec.random for name in factor.by)]
    if "wide" in reading:
        return mr.read_ratings(path, [name for name in ids if name not in ("user", "item")], **reading)
    used = [*used_columns(spec.expressions[1:]), spec.weights]
    return read_to_extend(path, ids, [str(name) for name in used], **reading)


def _rating_scale(spec: "Spec", observed: tuple[float, float] | None) -> tuple[float, float] | None:
    """Return the observed range if the response is a rating. A weight or a time may well leave its range."""
    from mixedrec.data import role_of
    from mixedrec.formula.columns.matrix import used_columns

    ids, others = known_ids(spec), used_columns(replace(spec, noise=None).expressions[1:])
    named = any(role_of(name) == "rating" for name in spec.expressions[0].columns)
    crossed = {"user", "item"} <= set(map(role_of, ids)) or (len(ids) > 1 and set(others) <= set(ids))
    return observed if (named or crossed) and spec.response_coding.kind == "number" else None


def _mark_unseen(data: "pd.DataFrame", spec: "Spec", policy: str | None) -> "pd.Series":
    """Name, for each row, the factors whose ID the model has not seen. Refuse IDs that look misspelt."""
    import pandas as pd

    from mixedrec.data import lookup
    from mixedrec.formula.columns.grouping import find
    from mixedrec.formula.table import as_table

    known = known_ids(spec)
    new = {
        name: (lookup(ids, data[name]) < 0) & data[name].notna()
        for name, ids in known.items()
        if name in data
    }
    strange = [name for name in new if new[name].sum() == data[name].count() >= _MANY_ROWS]
    grouping = {name for factor in spec.random for name in factor.by} or set(known)
    if not grouping <= set(strange):  # New users of known items are usual, if their IDs look like the others.
        strange = [n for n in strange if not _shapes(known[n]) & _shapes(data[n].cat.categories)]
    if strange and policy is None:
        examples = "; ".join(
            f"{name} is written like {str(data[name].dropna().iloc[0])!r} in the file "
            f"and like {str(known[name][0])!r} in the model"
            for name in strange
        )
        raise MixedrecError(
            f"No ID matches: {examples}. Write them alike, or pass --unseen mean if they are all new."
        )
    for factor in spec.random:
        if len(factor.keys) > 1:  # A known pupil in a known school may still be a new pair.
            parts = [
                *(new[name] for name in factor.by if name in new),
                data[list(factor.by)].isna().any(axis=1),
            ]
            explained = pd.concat(parts, axis=1).any(axis=1)
            new[factor.name] = (find(factor.keys, factor.levels, as_table(data)) < 0) & ~explained
    marks = pd.Series("", data.index, dtype="str")
    for name, rows in new.items():
        if rows.any() and policy == "error" and spec.random:
            raise MixedrecError(f"The model has not seen the {name} of data row {rows.argmax() + 1}.")
        if rows.any():
            note(f"Rows whose {name} the model has not seen: {rows.sum():,} of {len(rows):,}.")
            marks = marks.mask(rows, marks + f", {name}")
    return marks.str.removeprefix(", ").mask(marks == "")


def _shapes(ids: "pd.Index") -> set[str]:
    """Reduce a sample of IDs to their pattern, in which u12 and u7 agree, and U12, u012 and 12 differ."""
    shapes = [str(level) for level in ids[:: 1 + len(ids) // 1000]]
    for pattern, symbol in ((r"[1-9][0-9]*|0+(?![0-9])", "9"), ("[a-z]+", "a"), ("[A-Z]+", "A")):
        shapes = [re.sub(pattern, symbol, shape) for shape in shapes]
    return set(shapes)


def _joined(data: "pd.DataFrame", table: "pd.DataFrame") -> "pd.DataFrame":
    """Put the results beside the rows. An input column with a result's name gets a suffix."""
    for name in table.columns.intersection(data.columns):
        free = name
        while free in data:
            free += "_input"
        data = data.rename(columns={name: free})
    return data.join(table)


COMMANDS = (predict, intervals)
