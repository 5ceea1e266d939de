"""From a formula and data to the report."""

from __future__ import annotations

import os
from typing import Any

from mixedrec.report.content import Document


def report(
    formula: str | None,
    data: Any,
    path: str | os.PathLike[str] | None = None,
    *,
    title: str | None = None,
    labels: Any = None,
    weights: Any = None,
    solver: str = "auto",
    seed: int = 0,
    folds: int | None = None,
    top: int = 10,
    source: str | None = None,
    eval_env: Any = None,
) -> Document:
    """Fit a model every way that applies, cross-check the fits, and write up what they say.

    Parameters
    ----------
    formula : str or None
        None fits ``rating ~ 1 + (1 | user) + (1 | item)`` to the columns with the usual names.
    data : DataFrame
    path : str or Path, optional
        Ends in ``.html`` (self-contained), ``.md`` or ``.tex`` (figures go in a folder beside the file).
    title : str, optional
    labels : str, optional
        A column that names the items. By default a column called ``title``, if there is one.
    weights, eval_env
        As in `mixedrec.mixedlm`.
    solver : {"auto", "exact", "iterative"}
    seed : int
        Seeds the folds and every simulation.
    folds : int, optional
        The folds of the cross-validation; by default five, or one holdout on very large data.
    top : int
        How many items and raters to list at each end.
    source : str, optional
        A sentence that credits the data.

    Returns
    -------
    Document
        A notebook shows it. It has ``write(path)``, ``findings``, ``failed_checks`` and ``results``.

    Examples
    --------
    >>> import mixedrec as mr
    >>> mr.report(None, mr.simulate()).failed_checks
    []
    """
    raise NotImplementedError
