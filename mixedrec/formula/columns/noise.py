"""The formula of ``noise=``: columns for the log of the residual SD, and at most one random term."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mixedrec.errors import MixedrecError
from mixedrec.formula.columns.matrix import Columns, Plan
from mixedrec.formula.columns.members import bind_key
from mixedrec.formula.columns.random import RandomSpec
from mixedrec.formula.evaluation.binding import Env
from mixedrec.formula.syntax import Formula, parse, terms_of
from mixedrec.formula.table import Table
from mixedrec.solver import Codes, Membership, Rows, distinct_columns
from mixedrec.text import list_names


@dataclass(frozen=True, eq=False)
class NoiseSpec:
    """``factor`` is the position of the model's factor whose levels each have their own noise, if any."""

    formula: str
    columns: Columns
    factor: int | None

    def parameter_names(self, random: Sequence[RandomSpec]) -> list[str]:
        """Return the columns' names, and then one for the spread of the random term."""
        spread = [] if self.factor is None else [f"sd_Intercept|{random[self.factor].name}"]
        return [*self.columns.names, *spread]

    def codes(self, rows: Rows) -> Codes | None:
        """Return each row's level of that factor."""
        if self.factor is None:
            return None
        z = rows.z[self.factor]
        assert isinstance(z, Membership)
        return z.codes


def parse_noise(text: Any) -> Formula:
    """Parse a one-sided formula. The response of the result is a stand-in."""
    if not isinstance(text, str) or "~" in (terms := text.strip().removeprefix("~")) or not terms.strip():
        raise MixedrecError(
            f"noise must be a formula without a response, such as '~ diet' or '~ (1 | user)', not {text!r}."
        )
    parsed = parse(f"noise ~ {terms}")
    if parsed.offsets:
        raise MixedrecError("noise= takes no offset(). Give known precisions as weights=.")
    if () not in terms_of(parsed.estimated):
        raise MixedrecError(f"noise={text!r} needs its intercept. Leave out the 0 or -1.")
    if len(parsed.bars) > 1 or any(terms_of(bar.effects) != ((),) for bar in parsed.bars):
        raise MixedrecError(f"noise= takes one random term at most, of the form (1 | user), not {text!r}.")
    return parsed


class NoisePlan:
    """A noise formula whose names are bound, before it has seen the rows to fit."""

    def __init__(self, text: str, table: Table, env: Env) -> None:
        parsed = parse_noise(text)
        self.text, self.plan = (
            f"~ {text.strip().removeprefix('~').strip()}",
            Plan.of(parsed.estimated, table, env),
        )
        self._keys = [bind_key(code, table, env) for bar in parsed.bars for code in bar.group]

    def learn(self, table: Table, random: Sequence[RandomSpec], outcome: Sequence[Any]) -> NoiseSpec:
        """`outcome` has the columns of the response."""
        columns, values = self.plan.learn(table)
        if any(name in outcome for expression in columns.expressions for name in expression.columns):
            raise MixedrecError("noise= cannot use the response, which is unknown in advance. Remove it.")
        if not columns.is_intercept:
            advice = "Give a column of IDs a random term, as in noise='~ (1 | user)'."
            columns.require_room(48 * columns.width * len(table), "The model of the noise", advice)
            if not (distinct := distinct_columns(columns.fill(values, len(table)))).all():
                names = list_names(
                    [name for name, own in zip(columns.names, distinct, strict=True) if not own]
                )
                raise MixedrecError(
                    f"In noise=, {names} is constant or a combination of earlier columns. Remove its term."
                )
        return NoiseSpec(self.text, columns, self._factor(random) if self._keys else None)

    def _factor(self, random: Sequence[RandomSpec]) -> int:
        wanted = {key.columns if key.code is None else key.label for key in self._keys}
        for index, factor in enumerate(random):
            if factor.has_ids and wanted == {k.columns if k.code is None else k.label for k in factor.keys}:
                return index
        name = ":".join(key.label for key in self._keys)
        raise MixedrecError(
            f"The random term of noise= must be on a factor of the model that gives each row one ID, and "
            f"{name} is none. Add (1 | {name}) to the formula, or make it a fixed term of the noise."
        )
