"""Recognition of the usual names for the user, item and rating columns."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from mixedrec.errors import MixedrecError
from mixedrec.text import list_names

Role = Literal["user", "item", "rating"]

_ID_WORDS: dict[Role, str] = {
    "user": "user usr rater reviewer customer judge annotator grader member viewer reader listener "
    "respondent participant subject subj student worker voter person",
    "item": "item movie film product book song track album artist game anime joke recipe business "
    "restaurant hotel wine beer video article course lecturer instructor stimulus",
}
_ID_ENDINGS = ("", "id", "ids", "no", "nr", "num", "number", "code", "key", "idx", "index", "name")
_RATING_WORDS = "rating ratings score scores stars star grade overall vote starrating overallrating"


def _usual_names() -> dict[str, Role]:
    names: dict[str, Role] = dict.fromkeys(["uid", "users", "raters"], "user")
    names |= dict.fromkeys(["iid", "items", "isbn", "asin", "sku"], "item")
    for role, words in _ID_WORDS.items():
        for word in words.split():
            names |= dict.fromkeys([f"id{word}", *(word + end for end in _ID_ENDINGS)], role)
    owners = ("user", "item", "book", "movie", "product", "review")
    ratings = [owner + word for owner in owners for word in ("rating", "score")]
    return names | dict.fromkeys([*_RATING_WORDS.split(), *ratings], "rating")


_NAMES = _usual_names()

# People whose job is to rate. They are the raters, whoever else is in the data.
_JUDGES = (
    "rater judge coder annotator grader reviewer marker examiner assessor evaluator scorer observer referee "
    "adjudicator labeler labeller appraiser inspector interviewer critic taster panelist panellist"
)
# People who give the ratings in some studies, and receive them in others.
_PEOPLE = (
    "subject subj student participant respondent person member worker patient pupil child candidate "
    "applicant examinee employee athlete contestant"
)
_TARGETS = "target ratee essay script specimen sample image"
# A test's items and a class's teachers measure people as often as people rate them.
_MEASURE_PEOPLE = "item instructor"


def _named(names: Iterable[str], words: str) -> list[str]:
    """Return the names whose last word is one of `words`, as in ``raters``, ``JudgeID`` or ``peer_coder``."""
    word, ending = words.replace(" ", "|"), "|".join(_ID_ENDINGS)
    whole = re.compile(f"(id)?({word})(s|{ending})")
    last = re.compile(f".*_({word})_?({ending})")  # Not in the plural: n_raters is a count.
    return [
        name
        for name in names
        if whole.fullmatch(_key(name))
        or last.fullmatch(re.sub(r"\W+|(?<=[a-z])(?=[A-Z])", "_", str(name)).casefold())
    ]


def judges_among(names: Iterable[str]) -> list[str]:
    """Return the names that can only mean raters, such as ``judge`` and ``coder_id``."""
    return _named(names, _JUDGES)


def studied_among(names: Iterable[str]) -> list[str]:
    """Return the names of those whom a study measures and nobody would rank, such as ``patient_id``."""
    return _named(names, "patient subject subj participant")


def raters_among(names: Sequence[str]) -> list[str]:
    """Return the names that mean raters: those such as ``judge``, or failing them those such as ``user``."""
    people = _named(names, _PEOPLE)
    return judges_among(names) or [name for name in names if role_of(name) == "user" and name not in people]


def target_among(names: Sequence[str]) -> str | None:
    """Return the factor that is rated, or None where the names do not settle it. Their order never does."""
    raters, people = raters_among(names), _named(names, _PEOPLE)
    others = [name for name in names if name not in raters]
    if len(names) == 1:
        return None if judges_among(names) else names[0]
    if raters and len(others) == 1:
        return others[0]
    rated = [name for name in others if role_of(name) == "item"] or _named(others, _TARGETS)
    if judges_among(names):
        rated += people
    elif not raters and (people or "id" in map(_key, names)) and _named(rated, _MEASURE_PEOPLE):
        return None
    return rated[0] if len(rated) == 1 else None


def rater_among(names: Sequence[str]) -> str | None:
    """Return the raters among the factors beside the target, or None where the names do not settle it."""
    found = raters_among(names) or _named(names, _PEOPLE) or names
    return found[0] if len(found) == 1 else None


class Roles(NamedTuple):
    """The names of the user, item and rating columns."""

    user: str
    item: str
    rating: str


def _key(name: object) -> str:
    """Reduce "User ID" to "userid", and "Rating (1-5)" to "rating"."""
    return re.sub(r"\(.*\)$|[\W_]", "", str(name).strip().casefold())


def role_of(name: object) -> Role | None:
    """Return the role that a column name usually has, whatever its case and punctuation."""
    return _NAMES.get(_key(name))


def name_meant(wanted: str | None, names: Sequence[str]) -> str | None:
    """Return the only name that has the role `wanted`, or for None the only name. Otherwise `wanted`."""
    alike = [name for name in names if wanted is None or role_of(name) == wanted]
    return alike[0] if len(alike) == 1 and wanted not in names else wanted


def candidates(columns: Iterable[str], role: Role) -> list[str]:
    """Return the columns that may have `role`. A name that only labels an ID column gives way to it."""
    columns = list(columns)
    fits = [name for name in columns if role_of(name) == role]
    if judges := judges_among(columns):
        # Beside a judge, people such as subjects are the ones rated, unless there are items too.
        people, has_items = _named(columns, _PEOPLE), any(role_of(name) == "item" for name in columns)
        if role == "user":
            fits = [name for name in fits if name not in people] or (has_items and fits) or judges
        elif role == "item":
            fits = fits or people + _named(columns, _TARGETS)
    keys = {name: _key(name) for name in fits}
    labels = {key[:-2] + "name" for key in keys.values() if key.endswith("id")}
    labels |= {key + "name" for key in keys.values()}
    return [name for name, key in keys.items() if key not in labels]


def find_roles(
    columns: Iterable[str], user: str | None = None, item: str | None = None, rating: str | None = None
) -> Roles:
    """Find the user, item and rating columns by their usual names.

    Parameters
    ----------
    columns : iterable of str
        The names to choose from.
    user, item, rating : str, optional
        The column for that role, where its name is unusual or several names fit.

    Raises
    ------
    MixedrecError
        If a role has no column or several. The message lists the columns and the options to use.
    """
    names = list(columns)
    given: dict[Role, str | None] = {"user": user, "item": item, "rating": rating}
    free = [name for name in names if name not in given.values()]
    found, problems, options = [], [], []
    for role, name in given.items():
        fits = candidates(free, role) if name is None else [name]
        if name is not None and name not in names:
            problems.append(f"there is no column {name!r} for the {role}")
        elif not fits:
            problems.append(f"no column has a usual name for the {role}")
        elif len(fits) > 1:
            problems.append(f"the {role} could be {' or '.join(map(repr, fits))}")
        elif fits[0] in found:
            problems.append(f"{name!r} cannot also be the {role}")
        else:
            found.append(fits[0])
            continue
        options.append(role)
    if problems:
        raise MixedrecError(
            f"Cannot tell which columns to use: {'; '.join(problems)}. The columns are {list_names(names)}. "
            f"Choose with {', '.join(f'--{role}' for role in options)} "
            f"(in Python, {', '.join(f'{role}=' for role in options)}), or give a formula (--formula)."
            + ' For a column per rater, use --wide users (wide="users").'
            * ("rating" in options and "user" in options)
        )
    return Roles(*found)
