"""Progress bars, shown only to someone at a terminal."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(*arguments: Any, **options: Any) -> tqdm:
    """Return a tqdm bar that appears after a second, and is erased at the end.

    tqdm's own test for a terminal lets through a stream that is missing, as under pythonw, or closed.
    """
    try:
        watched = sys.stderr.isatty()
    except (AttributeError, ValueError):
        watched = False
    return tqdm(*arguments, disable=not watched, delay=1, leave=False, **options)
