"""The results' methods for tests and intervals. Each delegates to the inference package."""


class InferenceMethods:
    pass
