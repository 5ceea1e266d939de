"""A lesson's own code, run as it is shown."""

import io
from functools import partial
from numbers import Integral
from textwrap import dedent
from typing import Any

from mixedrec.errors import MixedrecError
from mixedrec.report.content import Code


class Listing(dict[str, Any]):
    """The variables that a lesson's code has made so far."""

    def run(self, source: str) -> Code:
        source, printed = dedent(source).strip(), io.StringIO()
        self["print"] = partial(print, file=printed)
        exec(source, self)
        return Code(source, "\n".join(line.rstrip() for line in printed.getvalue().splitlines()))


def whole(name: str, value: object, low: int, high: int = 2**63 - 1) -> int:
    """Check an argument. Only plain integers are ever put into a listing."""
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise MixedrecError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}.")
    return int(value)
