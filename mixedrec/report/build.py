"""From a formula and data to the report."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from mixedrec.errors import refuse_keywords
from mixedrec.report.writers import Document, check_path

if TYPE_CHECKING:
    from mixedrec.estimators.tested import Tested
    from mixedrec.estimators.votes.model import PairwiseResults


def report(
    formula: str | Tested | None,
    data: Any = None,
    path: str | os.PathLike[str] | None = None,
    *,
    family: Any = None,
    link: Any = None,
    title: str | None = None,
    labels: Any = None,
    weights: Any = None,
    solver: str = "auto",
    seed: int = 0,
    folds: int | None = None,
    top: int = 10,
    source: str | None = None,
    user: str | None = None,
    item: str | None = None,
    rating: str | None = None,
    quick: bool = False,
    eval_env: Any = None,
    **unknown: object,
) -> Document:
    """Fit a model every way that applies, cross-check the fits, and write up what they say.

    Parameters
    ----------
    formula : str, None or a fit
        None fits ``rating ~ 1 + (1 | user) + (1 | item)`` to the columns with the usual names. A table
        with the usual columns of votes gets the report of `mixedrec.pairwise`. A fit by likelihood brings its
        own rows, family and weights, as in ``mr.report(fit, "report.html")``.
    data : DataFrame
        With a fit it is needed only for a column of ``labels``.
    path : str or Path, optional
        Ends in ``.html`` (self-contained), ``.md`` or ``.tex`` (figures go in a folder beside the file).
    family, link : optional
        As in `mixedrec.glmm`, for a report of that model. Without them, ratings on a short scale are
        fitted as numbers, and one section says what an ordinal model would change.
    title : str, optional
    labels : str or mapping, optional
        A column that names the items, or a name for each ID. By default any column called ``title``.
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
    user, item : str, optional
        Who rates and what is rated, where the names do not say so.
    rating : str, optional
        Without a formula: the column of ratings, if its name is unusual.
    quick : bool
        Leave out the comparisons with an ordinal model and with personal taste, whose first use compiles.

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
    refuse_keywords("mr.report", unknown)
    fitted = hasattr(formula, "fe_params")
    if fitted and path is None and isinstance(data, str | os.PathLike):
        data, path = None, data
    if path is not None:
        check_path(path)
    # Deferred, so that importing the package for `table` loads neither matplotlib nor the estimators.
    from mixedrec.estimators.generalized.families import choose_family
    from mixedrec.estimators.votes.model import PairwiseResults
    from mixedrec.formula import caller_env
    from mixedrec.report.outline import outline
    from mixedrec.report.study import Study, choose_formula, reportable
    from mixedrec.report.votes import fit_if_votes

    given = None
    if not isinstance(formula, str | None):
        given = reportable(formula, family=family, link=link, weights=weights, rating=rating)
        if isinstance(given, PairwiseResults):
            return _written(of_votes(given, title, source, labels, seed), path)
        formula, family, design = str(given.spec.formula), given.family, given.design
        weights = design.rows.weights if design.spec.weights is None else design.spec.weights
        data = design.frame if data is None else data
    of_ratings = (formula, family, user, item, rating, folds)
    if all(own is None for own in of_ratings) and (fit := fit_if_votes(data, weights, link, solver, seed)):
        return _written(of_votes(fit, title, source, labels, seed), path)
    formula = choose_formula(formula, data, user=user, item=item, rating=rating)
    settings = {"weights": weights, "solver": solver, "folds": folds, "seed": seed}
    chosen, roles = (
        choose_family("gaussian" if family is None else family, link),
        {"user": user, "item": item},
    )
    study = Study(formula, data, chosen, settings, labels, top, caller_env(eval_env), roles, given, quick)
    return _written(outline(study, title, source), path)


def of_votes(
    fit: PairwiseResults,
    title: str | None = None,
    source: str | None = None,
    labels: Any = None,
    seed: int = 0,
) -> Document:
    """Write up a fit of `mixedrec.pairwise`. The options are those of `report`."""
    from mixedrec.report.votes import votes_document

    return votes_document(fit, title, source, labels, seed)


def _written(document: Document, path: str | os.PathLike[str] | None) -> Document:
    if path is not None:
        document.write(path)
    return document
