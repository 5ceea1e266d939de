"""The commands that answer questions about ratings, and those that write documents."""

from typing import TYPE_CHECKING, Any

import click

import mixedrec as mr
from mixedrec.cli.output import check_output, csv_option, emit, note
from mixedrec.cli.saved import about_numbers, known_ids, ratings_argument, ratings_beside, saved_model
from mixedrec.cli.source import Source, bounds_option, formula_names, label_option, reads_ratings
from mixedrec.cli.votes import VoteOptions, reads_votes
from mixedrec.errors import MixedrecError
from mixedrec.text import list_names

if TYPE_CHECKING:
    from mixedrec.estimators.tested import Tested

_ORDERS = {
    "chance": "the chance that the user picks the item and likes it",
    "score": "score",
    "popularity": "the number of ratings",
}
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
@click.option("--quick", is_flag=True, help="Do not also try an ordinal model and personal taste.")
@reads_votes
def report(
    source: Source,
    votes: VoteOptions,
    output: str,
    title: str | None,
    label: str | None,
    folds: int | None,
    quick: bool,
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
        options |= {"user": source.user, "item": source.item, "quick": quick}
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
@ratings_argument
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
    ratings: str | None,
    group: str | None,
    label: str | None,
    output: str | None,
    **options: Any,
) -> None:
    """Rank items, raters or the contestants of votes by shrunken score, with rank intervals.

    FILE holds ratings or votes to fit, or a saved model, which RATINGS may follow.
    """
    check_output(output, source.file, ratings)
    if (saved := saved_model(source, ratings)) is not None:
        if any(vars(votes).values()):
            raise MixedrecError(f"{source.file} is already fitted, so leave out the options for votes.")
        data = ratings_beside(source, ratings, saved.spec)
        if label and data is None and source.titles is None:
            raise MixedrecError(f"A saved model has no column {label!r}. Give the file of RATINGS after it.")
        labels = label if source.titles is None else source.titles
        board = mr.leaderboard(
            saved, group or source.item, labels=labels, data=data, seed=source.seed, **options
        )
    elif voted := votes.fit(source, labels=label and source.titles is None):
        for text in voted.remarks:
            note(text)
        if not group and len(voted.spec.random[0].levels) <= options["top"]:
            options["k"] = 1  # All are certain to be among the top.
        board = mr.leaderboard(voted, group, labels=source.titles, seed=source.seed, **options)
        board = board if group else board.rename_axis("contestant")
    else:
        formula, data = source.read(label)
        fit = _fit_for_ranking(source, formula, data)
        board = mr.leaderboard(
            fit, group or source.item, labels=label, data=data, seed=source.seed, **options
        )
    end = "lowest" if options["worst"] else "highest"
    which = "the" if board.attrs["k"] == 1 else f"among the {board.attrs['k']:,}"
    note(f"p_top is the probability of being {which} {end}.")
    emit(board, output)


@click.command()
@reads_ratings
@ratings_argument
@click.option("--for", "users", metavar="ID", multiple=True, help="A user; repeatable. By default all.")
@_top_option
@click.option("--by", type=click.Choice(list(_ORDERS)), default="chance", show_default=True)
@click.option("--min-n", type=click.IntRange(0), default=0, help="Leave out items with fewer ratings.")
@click.option("--fold-in", metavar="FILE", help="Ratings by new users or of new items, to learn from first.")
@label_option
@bounds_option
@csv_option
def recommend(
    source: Source,
    ratings: str | None,
    users: tuple[str, ...],
    top: int,
    fold_in: str | None,
    label: str | None,
    output: str | None,
    **options: Any,
) -> None:
    """List the unrated items that each user is most likely to pick and like.

    FILE holds ratings to fit, or a saved model, which RATINGS must follow.
    """
    import pandas as pd

    from mixedrec.data import encode, lookup
    from mixedrec.formula.table import as_table
    from mixedrec.ratings.catalogue import roles_of

    check_output(output, source.file, ratings, fold_in)
    if (fit := saved_model(source, ratings)) is None:
        formula, data = source.read(label, usual=["title"])
        fit = _fit_for_ranking(source, formula, data)
    elif (data := ratings_beside(source, ratings, fit.spec)) is None:
        raise MixedrecError("A saved model does not hold who rated what. Give the file of RATINGS after it.")
    if fold_in:
        new = mr.read_ratings(fold_in, list(known_ids(fit.spec)), **about_numbers(source.reading))
        fit, data = mr.fold_in(fit, new), pd.concat([data, new], ignore_index=True)
    user, item = roles_of(fit.spec, as_table(data), source.user, source.item)
    if users and (unknown := pd.Series(users)[lookup(encode(data[user])[1], pd.Series(users)) < 0].tolist()):
        note(f"There are no ratings by {list_names(unknown, 5)}, so nothing is known of what they pick.")
    titles = (name for name in data if str(name).casefold() == "title" and name not in (user, item))
    labels = (label or next(titles, None)) if source.titles is None else source.titles
    options |= {"labels": labels, "user": user, "item": item, "seed": source.seed}
    lists = mr.recommend(fit, data, list(users) or None, top, **options)
    note(f"Ranked by {_ORDERS[options['by']]}. The score is the predicted {fit.spec.response}.")
    emit(lists, output)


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
