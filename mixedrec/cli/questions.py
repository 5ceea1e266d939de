"""The commands that answer questions about ratings, and those that write documents."""

from typing import TYPE_CHECKING, Any

import click

import mixedrec as mr
from mixedrec.cli.output import check_output, csv_option, emit, note
from mixedrec.cli.source import Source, bounds_option, formula_names, label_option, reads_ratings
from mixedrec.cli.votes import VoteOptions, reads_votes
from mixedrec.errors import MixedrecError

if TYPE_CHECKING:
    from mixedrec.estimators.tested import Tested

_top_option = click.option("-n", "--top", type=click.IntRange(1), default=10, show_default=True)
_folds_option = click.option("--folds", type=click.IntRange(2), help="Folds of the cross-validation.")


def _options(source: Source) -> dict[str, Any]:
    return {
        "family": source.distribution,
        "weights": source.weights,
        "solver": source.solver,
        "seed": source.seed,
        "eval_env": formula_names(),
    }


def _fit_for_ranking(source: Source, formula: str, data: Any) -> "Tested":
    """Fit the user's own formula as it is. The default one may gain a term for the items' popularity."""
    from mixedrec.formula import parse
    from mixedrec.ratings.popularity import fit_for_ranking

    if source.formula or source.noise is not None:
        return source.fit(formula, data)
    item = parse(formula).grouping_columns[-1]
    found = fit_for_ranking(
        formula,
        data,
        item,
        family=source.distribution,
        weights=source.weights,
        solver=source.solver,
        seed=source.seed,
    )
    for text in filter(None, [*found.fit.notes, found.sentence]):
        note(text)
    return found.fit


@click.command()
@reads_ratings
@click.option("-o", "--output", default="report.html", show_default=True, help="An .html, .md or .tex file.")
@click.option("--title", help="The heading.")
@label_option
@_folds_option
@reads_votes
def report(
    source: Source, votes: VoteOptions, output: str, title: str | None, label: str | None, folds: int | None
) -> None:
    """Fit every way that applies, cross-check, and write a report."""
    check_output(output, source.file)
    if source.noise is not None:
        raise MixedrecError(
            "The report compares fits with equal noise. Leave out --noise, or use fit or rank."
        )
    mr.report.check_path(output)
    if voted := votes.fit(source, folds=folds, labels=label and source.titles is None):
        document = mr.report.of_votes(voted, title, labels=source.titles, seed=source.seed)
        document.write(output)
    else:
        formula, data = source.read(label, usual=["title"])
        options = {"title": title, "labels": label, "folds": folds, "source": source.credit}
        options |= {"user": source.user, "item": source.item}
        document = mr.report(formula, data, output, **options, **_options(source))
    click.echo(document)
    note(f"Wrote {output}")


@click.command()
@reads_ratings
@_folds_option
@click.option("--by", type=click.Choice(["random", "user", "item", "time"]), default="random")
@click.option("--holdout", type=float, metavar="SHARE", help="Test this share once, in place of folds.")
@click.option("--time", metavar="COLUMN", help="The times, for --by time.")
@bounds_option
@csv_option
def evaluate(source: Source, time: str | None, output: str | None, **options: Any) -> None:
    """Cross-validate the mean, moments, least squares and REML, or the model of a --family."""
    from mixedrec.ratings.splits import TIME_NAMES

    check_output(output, source.file)
    formula, data = source.read(time, usual=TIME_NAMES if options["by"] == "time" else ())
    result = mr.cross_validate(formula, data, time=time, noise=source.noise, **options, **_options(source))
    for method, reason in result.skipped.items():
        note(f"{method} is left out. {reason}")
    emit(result.summary.rename_axis("method"), output)


@click.command()
@reads_ratings
@click.option("--group", help="The factor to rank; by default the items.")
@_top_option
@click.option("--min-n", type=click.IntRange(1), default=1, help="Rank only levels with this many rows.")
@click.option("--worst", is_flag=True, help="List the bottom instead.")
@label_option
@csv_option
@reads_votes
def rank(
    source: Source,
    votes: VoteOptions,
    group: str | None,
    label: str | None,
    output: str | None,
    **options: Any,
) -> None:
    """Rank items, raters or the contestants of votes by shrunken score, with rank intervals."""
    check_output(output, source.file)
    if voted := votes.fit(source, labels=label and source.titles is None):
        for text in voted.remarks:
            note(text)
        board = mr.leaderboard(voted, group, labels=source.titles, seed=source.seed, **options)
        board = board if group else board.rename_axis("contestant")
    else:
        formula, data = source.read(label)
        fit = _fit_for_ranking(source, formula, data)
        board = mr.leaderboard(
            fit, group or source.item, labels=label, data=data, seed=source.seed, **options
        )
    end = "lowest" if options["worst"] else "highest"
    note(f"p_top is the probability of being among the {board.attrs['k']:,} {end}.")
    emit(board, output)


@click.command()
@reads_ratings
@click.option("--for", "users", metavar="ID", multiple=True, help="A user; repeatable. By default all.")
@_top_option
@bounds_option
@csv_option
def recommend(source: Source, users: tuple[str, ...], top: int, bounds: Any, output: str | None) -> None:
    """List each user's best items among those they have not rated."""
    check_output(output, source.file)
    formula, data = source.read()
    fit, roles = _fit_for_ranking(source, formula, data), {"user": source.user, "item": source.item}
    emit(mr.recommend(fit, data, list(users) or None, top, bounds=bounds, **roles), output)


@click.command()
@reads_ratings
@click.option("--target", type=float, default=0.8, show_default=True, help="The reliability wanted.")
@csv_option
def reliability(source: Source, target: float, output: str | None) -> None:
    """Give the ICCs, and the number of raters needed."""
    check_output(output, source.file)
    result = mr.reliability(source.fit(*source.read()), source.item, source.user)
    needed = result.raters_needed(target)
    note(f"Raters needed per {result.target} for a reliability of {target:g}: {needed:g}")
    if source.distribution.name != "gaussian":
        note("These are on the latent scale, not that of the raw answers.")
    emit(result.table.rename_axis(result.table.index.name or "name"), output)


@click.command()
@click.argument(
    "lesson", type=click.Choice(["coin", "dummies", "shrinkage", "moments", "stars", "pseudoreplication"])
)
@click.option("-o", "--output", help="An .html, .md or .tex file; by default LESSON.html.")
@click.option("--seed", type=click.IntRange(0), default=0)
def teach(lesson: str, output: str | None, seed: int) -> None:
    """Write a short lesson."""
    output = output or f"{lesson}.html"
    mr.report.check_path(output)
    mr.teaching.LESSONS[lesson](seed=seed).write(output)
    note(f"Wrote {output}")


COMMANDS = (report, evaluate, rank, recommend, reliability, teach)
