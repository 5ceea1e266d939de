"""How `fit`, `rank` and `report` recognise a file of votes, and fit it."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mixedrec.cli.output import note
from mixedrec.cli.source import Source, with_options
from mixedrec.errors import MixedrecError, MixedrecWarning

if TYPE_CHECKING:
    from mixedrec.estimators.votes.model import PairwiseResults

_OPTIONS = (
    click.option("--sides", nargs=2, metavar="FIRST SECOND", help="Votes: the two columns of contestants."),
    click.option("--winner", metavar="COLUMN", help="Votes: who won; or two columns of points, as A,B."),
    click.option("--outcome", multiple=True, metavar="VALUE=SIDE", help="Votes: first, second or tie."),
    click.option("--by", multiple=True, metavar="COLUMN", help="Votes: strengths vary by this; or none."),
    click.option("--covariate", multiple=True, metavar="COLUMN", help="Votes: a column, or A,B for A - B."),
)


class _Header(Exception):
    """Ends the reading of a file once its columns are known."""


def _header(source: Source) -> list[str]:
    """Return the file's columns, or none where it cannot be read, or can be read only once."""
    from mixedrec.data import read_ratings

    def stop(names: list[str]) -> list[str]:
        raise _Header(names)

    path = Path(source.file or "").expanduser()
    try:
        if source.file and (path.is_file() or path.is_dir()):
            read_ratings(path, columns=stop, **source.reading)
    except _Header as found:
        return found.args[0]
    except MixedrecError:
        pass  # Reading it as ratings gives the message.
    return []


def _one_or_two(text: str, names: list[str]) -> Any:
    return text if text in names or "," not in text else tuple(part.strip() for part in text.split(","))


def _flat(given: Any) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


@dataclass
class VoteOptions:
    sides: tuple[str, str] | None
    winner: str | None
    outcome: tuple[str, ...]
    by: tuple[str, ...]
    covariate: tuple[str, ...]

    def fit(self, source: Source, **others: Any) -> "PairwiseResults | None":
        """Return None if the file is not one of votes. `others` are options that votes cannot follow."""
        from mixedrec.data import read_ratings
        from mixedrec.data.votes import find_votes, prompts_among, repeated_prompt, votes_in_place_of_ratings
        from mixedrec.estimators import pairwise

        asked = any(vars(self).values())
        own = {name: getattr(source, name) for name in ("formula", "user", "item", "rating", "example")}
        own["wide"] = source.reading.get("wide")
        if not asked and any(own.values()):
            return None
        names = _header(source)
        found = find_votes(names) if asked else votes_in_place_of_ratings(names)
        if not (asked or found):
            return None
        own |= {"family": source.family, "order": source.order, "noise": source.noise} | others
        if given := [name for name, value in own.items() if value]:
            raise MixedrecError(f"--{given[0]} is for ratings, and does not apply to votes.")
        sides = self.sides or (found and found[:2])
        winner = _one_or_two(self.winner, names) if self.winner else found and found.winner
        if not (sides and winner and source.file):
            raise MixedrecError("Votes need a FILE, --sides FIRST SECOND and --winner COLUMN. Give the rest.")
        if any("=" not in text for text in self.outcome):
            raise MixedrecError("--outcome takes a value and its meaning, such as --outcome 1=first.")
        by = [name for name in self.by or prompts_among(names)[:1] if name != "none"]
        covariates = [_one_or_two(text, names) for text in self.covariate]
        ids = [*sides, *by, *([winner] if isinstance(winner, str) else ())]
        numbers = [name for own in (winner, *covariates) if isinstance(own, tuple) for name in own]
        data = read_ratings(
            source.file,
            ids,
            numeric=[*numbers, *filter(None, [source.weights])],
            columns=[name for own in covariates for name in _flat(own)],
            **source.reading,
        )
        model = pairwise(
            data,
            sides[0],
            sides[1],
            winner,
            by=by if self.by else repeated_prompt(data, sides[0]),
            covariates=covariates,
            weights=source.weights,
            outcomes=dict(text.rsplit("=", 1) for text in self.outcome),
            link=source.link or "logit",
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", MixedrecWarning)  # The notes say the same.
            fit = model.fit(solver=source.solver, seed=source.seed)
        note(f"Fitted {fit.nobs:,} votes as {fit.spec.formula}")
        return fit


def reads_votes(function: Callable[..., None]) -> Callable[..., None]:
    """Add the options for a file of votes, and pass them to the command as `votes`."""

    @wraps(function)
    def command(*args: Any, **options: Any) -> None:
        votes = VoteOptions(**{field.name: options.pop(field.name) for field in fields(VoteOptions)})
        function(*args, votes=votes, **options)

    return with_options(command, _OPTIONS)
