"""The options that choose the data and the model, shared by the commands that read ratings."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import wraps
from typing import Any

import click

from mixedrec.cli.output import note
from mixedrec.errors import MixedrecError

_OPTIONS = (
    click.argument("file", required=False),
    click.option("--example", metavar="NAME", help="Use movielens or insteval in place of FILE."),
    click.option("--formula", help="The model, such as 'y ~ x + (1 | g)'."),
    click.option("--user", metavar="COLUMN", help="The raters, if the name is unusual."),
    click.option("--item", metavar="COLUMN", help="What is rated, if the name is unusual."),
    click.option("--rating", metavar="COLUMN", help="The ratings, if the name is unusual."),
    click.option("--weights", metavar="COLUMN", help="Each row's precision."),
    click.option("--solver", type=click.Choice(["auto", "exact", "iterative"]), default="auto"),
    click.option("--seed", type=click.IntRange(0), default=0, help="Seeds all randomness."),
    click.option("--sep", help="The separator of an ambiguous text file."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark of an ambiguous file."),
    click.option("--encoding", help="The encoding of an ambiguous text file."),
    click.option("--sheet", help="The sheet of a workbook."),
)
bounds_option = click.option("--bounds", type=(float, float), metavar="LOW HIGH", help="Clip to the scale.")
label_option = click.option("--label", metavar="COLUMN", help="A column of titles.")


@dataclass
class Source:
    file: str | None
    example: str | None
    formula: str | None
    user: str | None
    item: str | None
    rating: str | None
    weights: str | None
    solver: str
    seed: int
    sep: str | None
    decimal: str | None
    encoding: str | None
    sheet: str | None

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
        from mixedrec.formula import parse, quote, ratings_formula

        if (self.file is None) == (self.example is None):
            raise MixedrecError("Give either a FILE of ratings, or --example movielens.")
        if self.formula and (self.user or self.item or self.rating):
            raise MixedrecError("Give either --formula, or --user, --item and --rating.")
        ids: list[Any] = [name for name in (self.user, self.item) if name]
        rating, parsed = self.rating, parse(self.formula) if self.formula else None
        if parsed:
            coded = [n for n in parsed.variables if _only_in_c(quote(n), parsed.text)]
            ids = [*parsed.grouping_columns, *coded]
            rating = next((str(n) for n in parsed.variables[:1] if quote(n) == parsed.response), None)

        def used(names: list[str]) -> list[str]:
            own = parsed.variables if parsed else find_roles(names, self.user, self.item, self.rating)
            if not set(own) <= set(names):
                return names  # so that the formula's own message can list them
            optional = (name for name in names if name.casefold() in usual)
            return [*map(str, own), *([extra] if extra else optional)]

        options: dict[str, Any] = {"rating": rating, "numeric": self.weights, "columns": used}
        options |= {"sep": self.sep, "decimal": self.decimal, "encoding": self.encoding}
        if self.file is None:
            data = example(str(self.example))
        elif partitioned:
            from mixedrec.data.distributed import read_partitioned

            data = read_partitioned(self.file, ids, **options)
        else:
            data = read_ratings(self.file, ids, sheet=self.sheet, **options)
        if self.formula:
            return self.formula, data
        user, item, rating = find_roles(data.columns, self.user, self.item, self.rating)
        if dummies:
            return f"{quote(rating)} ~ C({quote(user)}) + C({quote(item)})", data
        return ratings_formula(rating, user, item), data

    def fit(self, formula: str, data: Any, method: str = "reml", notes: bool = True) -> Any:
        from mixedrec import estimators

        options: dict[str, Any] = {"weights": self.weights, "eval_env": formula_names()}
        if method in ("reml", "ml"):
            model = estimators.mixedlm(formula, data, **options)
            fit = model.fit(reml=method == "reml", solver=self.solver, seed=self.seed)
        elif self.solver != "auto":
            raise MixedrecError(f"--solver is for --method reml and ml, not {method}.")
        else:
            fit = getattr(estimators, method)(formula, data, **options).fit()
        for text in fit.notes if notes else ():
            note(text)
        return fit


def _only_in_c(name: str, formula: str) -> bool:
    """Tell whether a column is used only as ``C(name)``, so that its values are labels."""
    mentions = re.findall(rf"(\bC\(\s*)?(?<![\w.]){re.escape(name)}(?![\w.])(\s*[,)])?", formula)
    return bool(mentions) and all(before and after for before, after in mentions)


def formula_names() -> dict[str, Any]:
    """What a formula may use besides columns and patsy's functions."""
    import numpy

    return {"np": numpy}


def reads_ratings(function: Callable[..., None]) -> Callable[..., None]:
    """Add the shared options, and pass them to the command as one `Source`."""

    @wraps(function)
    def command(**options: Any) -> None:
        function(Source(**{field.name: options.pop(field.name) for field in fields(Source)}), **options)

    result: Callable[..., None] = command
    for option in reversed(_OPTIONS):
        result = option(result)
    return result
