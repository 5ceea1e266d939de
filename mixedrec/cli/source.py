"""The options that choose the data and the model, shared by the commands that read ratings."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mixedrec.cli.output import check_output, note
from mixedrec.cli.responses import checked_response
from mixedrec.errors import MixedrecError

if TYPE_CHECKING:
    from mixedrec.estimators.generalized.families import FamilyChoice
    from mixedrec.estimators.tested import Tested


def _names(context: click.Context, option: click.Parameter, text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]


def _codes(context: click.Context, option: click.Parameter, lists: tuple[str, ...]) -> list[str] | None:
    codes = [code.strip() for text in lists for code in text.split(",")]
    return [] if codes == ["none"] else codes or None


_OPTIONS = (
    click.argument("file", required=False),
    click.option("--example", metavar="NAME", help="Use movielens or insteval in place of FILE."),
    click.option("--formula", help="The model, such as 'y ~ x + (1 | g)'."),
    click.option("--user", metavar="COLUMN", help="The raters, if the name is unusual."),
    click.option("--item", metavar="COLUMN", help="What is rated, if the name is unusual."),
    click.option("--rating", metavar="COLUMN", help="The ratings, if the name is unusual."),
    click.option("--family", metavar="NAME", help="ordinal, binomial, poisson or negative_binomial."),
    click.option("--link", metavar="NAME", help="logit (the default), probit or cloglog."),
    click.option("--order", metavar="A,B,C", callback=_names, help="Ordinal answers in words, lowest first."),
    click.option("--weights", metavar="COLUMN", help="Each row's precision."),
    click.option("--noise", metavar="FORMULA", help="A model for the residual SD, such as '~ (1 | user)'."),
    click.option("--solver", type=click.Choice(["auto", "exact", "iterative"]), default="auto"),
    click.option("--seed", type=click.IntRange(0), default=0, help="Seeds all randomness."),
)
# Each has the name of an argument of `read_ratings`.
_READING = ("names", "na_values", "wide", "sep", "decimal", "encoding", "sheet")
_READING_OPTIONS = (
    click.option("--names", metavar="A,B,C", callback=_names, help="The columns of a file without a header."),
    click.option(
        "--na-values",
        metavar="CODES",
        multiple=True,
        callback=_codes,
        help="Codes for no answer, such as 99,-99; or none, if such values are real.",
    ),
    click.option("--wide", type=click.Choice(["users", "items"]), help="What a wide sheet's columns are."),
    click.option("--sep", help="The separator of an ambiguous text file."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark of an ambiguous file."),
    click.option("--encoding", help="The encoding of an ambiguous text file."),
    click.option("--sheet", help="The sheet of a workbook."),
)
bounds_option = click.option("--bounds", type=(float, float), metavar="LOW HIGH", help="Clip to the scale.")
label_option = click.option(
    "--labels",
    "--label",
    "label",
    metavar="COLUMN|FILE",
    help="A column of titles, or a file of IDs and titles.",
)


@dataclass
class Source:
    file: str | None
    example: str | None
    formula: str | None
    user: str | None
    item: str | None
    rating: str | None
    family: str | None
    link: str | None
    order: list[str] | None
    weights: str | None
    noise: str | None
    solver: str
    seed: int
    reading: dict[str, Any]  # The options given for `read_ratings`.
    titles: Any = None  # From a second file: a Series of titles, indexed by ID.

    @property
    def distribution(self) -> "FamilyChoice":
        from mixedrec.estimators.generalized.families import choose_family

        if self.link and not self.family:
            raise MixedrecError("--link needs --family, such as --family binomial.")
        return choose_family(self.family or "gaussian", self.link)

    @property
    def credit(self) -> str | None:
        """Where an example's data come from."""
        from mixedrec.data import EXAMPLES

        return None if self.example is None else EXAMPLES[self.example.casefold()].credit

    def read(
        self,
        extra: str | None = None,
        usual: Sequence[str] = (),
        dummies: bool = False,
        partitioned: bool = False,
    ) -> tuple[str, Any]:
        """Return the formula and the data: the model's columns, and ``extra`` or else any ``usual`` one."""
        from mixedrec.data import example, find_roles, read_ratings
        from mixedrec.formula import parse, parse_noise, quote, ratings_formula

        if (self.file is None) == (self.example is None):
            raise MixedrecError("Give either a FILE of ratings, or --example movielens.")
        if self.formula and self.rating:
            raise MixedrecError("Give either --formula, or --rating.")
        family = self.distribution.name if self.family or self.link else None
        if self.order and (family != "ordinal" or partitioned):
            raise MixedrecError("--order is for --family ordinal, without --scheduler.")
        if self.example and self.reading:
            raise MixedrecError(
                f"--{next(iter(self.reading)).replace('_', '-')} is for a FILE, not --example."
            )
        if self.titles is not None and extra == self.titles.name:
            extra, usual = None, ()
        ids: list[Any] = [name for name in (self.user, self.item) if name]
        rating, parsed = self.rating, parse(self.formula) if self.formula else None
        if parsed:
            coded = [n for n in parsed.variables if _only_in_c(quote(n), parsed.text)]
            ids = [*parsed.grouping_columns, *coded]
            rating = next((str(n) for n in parsed.variables[:1] if quote(n) == parsed.response), None)
        of_noise: list[Any] = []
        if self.noise is not None:
            noise = parse_noise(self.noise)
            of_noise = list(noise.variables[1:])
            ids += [name for name in of_noise if name not in ids and _only_in_c(quote(name), noise.text)]

        def used(names: list[str]) -> list[str]:
            own = parsed.variables if parsed else find_roles(names, self.user, self.item, self.rating)
            own = (*own, *(name for name in of_noise if name not in own))
            if not set(own) <= set(names):
                return names  # so that the formula's own message can list them
            optional = (name for name in names if name.casefold() in usual)
            return [*map(str, own), *([extra] if extra else optional)]

        options: dict[str, Any] = {"rating": rating, "numeric": self.weights, "columns": used}
        if "wide" in self.reading:  # The model's columns exist only after reading.
            ids, options = [name for name in ids if name not in ("user", "item")], {}
        options |= self.reading
        if self.file is None:
            data = example(str(self.example))
        elif partitioned:
            from mixedrec.data.distributed import read_partitioned

            data = read_partitioned(self.file, ids, **options)
        else:
            data = read_ratings(self.file, ids, **options)
        if self.titles is not None:
            data = with_titles(data, self.titles, self.item)
        if not self.formula:
            user, item, rating = find_roles(data.columns, self.user, self.item, self.rating)
        if rating in data.columns and not partitioned:
            data[rating] = checked_response(data[rating], family, self.order)
        elif self.order:
            raise MixedrecError("--order needs a response that is one column, as in 'answer ~ (1 | user)'.")
        if self.formula:
            return self.formula, data
        if dummies:
            return f"{quote(rating)} ~ C({quote(user)}) + C({quote(item)})", data
        return ratings_formula(rating, user, item), data

    def fit(self, formula: str, data: Any, reml: bool = True, notes: bool = True) -> "Tested":
        from mixedrec.estimators import glmm

        model = glmm(
            formula, data, self.distribution, weights=self.weights, noise=self.noise, eval_env=formula_names()
        )
        fit = model.fit(
            reml=reml and self.distribution.name == "gaussian", solver=self.solver, seed=self.seed
        )
        for text in fit.notes if notes else ():
            note(text)
        return fit


def with_titles(data: Any, titles: Any, item: str | None) -> Any:
    """Add each row's title, by the column with the name or else the role of the titles' IDs."""
    import pandas as pd

    from mixedrec.data import lookup, role_of

    ids = [name for name in data if isinstance(data[name].dtype, pd.CategoricalDtype)]
    role = role_of(titles.index.name) or "item"
    fits = [name for name in (titles.index.name, item) if name in ids] or [
        n for n in ids if role_of(n) == role
    ]
    if not fits:
        raise MixedrecError(
            f"Cannot tell what the titles belong to. Give their first column the name of one of {ids}."
        )
    rows = lookup(titles.index, data[fits[0]])
    if len(rows) and rows.max() < 0:
        raise MixedrecError(
            f"No {fits[0]} has a title: the ratings have IDs such as {str(data[fits[0]].iloc[0])!r}, and the "
            f"titles {str(titles.index[0])!r}. Write them alike."
        )
    return data.assign(**{titles.name: pd.Categorical(titles).take(rows, allow_fill=True)})


def _only_in_c(name: str, formula: str) -> bool:
    """Tell whether a column is used only as ``C(name)``, so that its values are labels."""
    mentions = re.findall(rf"(\bC\(\s*)?(?<![\w.]){re.escape(name)}(?![\w.])(\s*[,)])?", formula)
    return bool(mentions) and all(before and after for before, after in mentions)


def formula_names() -> dict[str, Any]:
    """What a formula may use besides columns and patsy's functions."""
    import numpy

    return {"np": numpy}


def reads_file(function: Callable[..., None]) -> Callable[..., None]:
    """Add the options that say how to read a file, and pass those that were given as `reading`."""

    @wraps(function)
    def command(**options: Any) -> None:
        reading = {name: value for name in _READING if (value := options.pop(name)) is not None}
        function(reading=reading, **options)

    return with_options(command, _READING_OPTIONS)


def reads_ratings(function: Callable[..., None]) -> Callable[..., None]:
    """Add the shared options, and pass them to the command as one `Source`."""

    @wraps(function)
    def command(**options: Any) -> None:
        source = Source(**{f.name: options.pop(f.name) for f in fields(Source) if f.name in options})
        label = Path(options.get("label") or "").expanduser()
        if label.is_file() and (label.suffix or len(label.parts) > 1):
            from mixedrec.data.files import read_titles

            check_output(options.get("output"), str(label))
            source.titles = read_titles(str(label))
            options["label"] = source.titles.name
        function(source, **options)

    return with_options(reads_file(command), _OPTIONS)


def with_options(command: Callable[..., None], options: Sequence[Callable[..., Any]]) -> Callable[..., None]:
    for option in reversed(options):
        command = option(command)
    return command
