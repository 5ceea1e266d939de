"""Exceptions and warnings."""

from collections.abc import Mapping

_ADVICE = {
    "noise": "To let the noise differ between rows, use mr.mixedlm(..., noise=).",
    "family": "For ordinal, binomial and count responses, use mr.glmm.",
}


class MixedrecError(ValueError):
    """Bad input, or a request that cannot be met. The message names the cause."""


class ConvergenceError(MixedrecError):
    """An iterative solve did not converge, so there is no answer to report."""


class MixedrecWarning(UserWarning):
    """The result is valid, but may not be what was meant."""


def refuse_keywords(function: str, given: Mapping[str, object]) -> None:
    """Refuse what a function's ``**unknown`` caught, and say where a sibling's argument belongs."""
    for name in given:
        advice = _ADVICE.get(name, f"See help({function}) for those that it has.")
        raise MixedrecError(f"{function} has no argument {name}. {advice}")
