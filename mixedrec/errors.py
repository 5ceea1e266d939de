"""Exceptions and warnings."""


class MixedrecError(ValueError):
    """Bad input, or a request that cannot be met. The message names the cause."""


class ConvergenceError(MixedrecError):
    """An iterative solve did not converge, so there is no answer to report."""


class MixedrecWarning(UserWarning):
    """The result is valid, but may not be what was meant."""
