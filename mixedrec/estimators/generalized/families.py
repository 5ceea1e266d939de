"""From what a user writes for ``family=`` and ``link=`` to the solver's family."""

from __future__ import annotations

from typing import Any, NamedTuple

from mixedrec import deferred
from mixedrec.errors import MixedrecError
from mixedrec.solver import (
    Binomial,
    Discrete,
    Family,
    NegativeBinomial,
    Ordinal,
    Poisson,
    Problem,
    ordinal_family,
)
from mixedrec.text import list_names

# By family: the kind of response that the formula's left side holds, and the links, the default first.
_FAMILIES = {
    "ordinal": ("ordinal", Ordinal.links),
    "binomial": ("binomial", Binomial.links),
    "poisson": ("count", Poisson.links),
    "negative_binomial": ("count", NegativeBinomial.links),
    "gaussian": ("number", ("identity",)),
}
_OTHER_NAMES = {"bernoulli": "binomial", "binary": "binomial", "normal": "gaussian"}
_OTHER_NAMES |= dict.fromkeys(("negativebinomial", "nbinom2", "negbin"), "negative_binomial")


class FamilyChoice(NamedTuple):
    """A family and a link, before any data."""

    name: str
    link: str

    @property
    def response(self) -> str:
        """The ``response=`` of `build_design`."""
        return _FAMILIES[self.name][0]

    def start(self, problem: Problem) -> Discrete:
        """Return the family with the parameters from which a fit starts."""
        if self.name == "ordinal":
            return ordinal_family(problem, self.link)
        return {kind.name: kind for kind in (Binomial, Poisson, NegativeBinomial)}[self.name](self.link)


def choose_family(family: Any, link: Any = None) -> FamilyChoice:
    """Read a name, a family of statsmodels, or the ``family`` of a fit."""
    own = None
    if isinstance(family, type) and issubclass(family, deferred.Family):
        family = family.__name__
    elif isinstance(family, Family | FamilyChoice):
        family, own = family.name, family.link
    elif not isinstance(family, str | None) and isinstance(family, deferred.Family):
        if getattr(family, "alpha", 1) != 1:
            raise MixedrecError(
                f"The negative binomial's dispersion is estimated, and cannot be held at alpha={family.alpha}"
                '. Write family="negative_binomial".'
            )
        family, own = type(family).__name__, _link_name(family.link)
    name = str(family).lower().replace(" ", "_").replace("-", "_")
    if (name := _OTHER_NAMES.get(name, name)) not in _FAMILIES:
        raise MixedrecError(f"family must be one of {list_names(list(_FAMILIES))}, not {family!r}.")
    links = _FAMILIES[name][1]
    chosen = own or links[0] if link is None else _link_name(link)
    if own not in (None, chosen):
        raise MixedrecError(f"The family has the {own} link, but link= says {chosen}. Give one of them.")
    if chosen not in links:
        raise MixedrecError(f"The {name} family has no link {chosen!r}. It has {list_names(links)}.")
    return FamilyChoice(name, chosen)


def _link_name(link: Any) -> str:
    return (link if isinstance(link, str) else getattr(link, "__name__", type(link).__name__)).lower()
