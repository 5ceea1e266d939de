"""Cross-validation of several estimators on the same folds."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from mixedrec.errors import MixedrecError, MixedrecWarning
from mixedrec.estimators.generalized.families import FamilyChoice, choose_family
from mixedrec.estimators.predictor import Bounds, read_bounds
from mixedrec.formula import Design, build_design, caller_env
from mixedrec.formula.table import is_sequence
from mixedrec.inference.contrasts import require_level
from mixedrec.ratings import methods as each
from mixedrec.ratings.forecasts import Forecast, categories_of
from mixedrec.ratings.scores import CrossValidation, HeldOut
from mixedrec.ratings.splits import Fold, Split, fixed_split, make_split, with_test_rows
from mixedrec.text import list_names

METHODS = ("mean", "moments", "ols", "reml", "ml", "glmm", "latent")


def cross_validate(
    formula: str,
    data: Any,
    folds: Any = None,
    *,
    test: Any = None,
    family: Any = None,
    link: Any = None,
    by: str = "random",
    time: Any = None,
    holdout: float | None = None,
    methods: Sequence[str] | str | None = None,
    bounds: Bounds = None,
    weights: Any = None,
    noise: str | None = None,
    vc_formula: Mapping[str, str] | None = None,
    alpha: float = 0.05,
    solver: str = "auto",
    seed: int = 0,
    eval_env: Any = None,
) -> CrossValidation:
    """Measure each method's error on rows that it has not seen.

    Parameters
    ----------
    formula, data, weights, vc_formula, solver, eval_env
        As in `mixedrec.mixedlm`. Errors are averaged with the weights.
    noise : str, optional
        As in `mixedrec.mixedlm`, for "reml" and "ml". The other methods are baselines with equal noise.
    folds : int, array, str or splitter, default 5
        The number of folds, a fold label for each row, the column of such labels, or one of scikit-learn's
        splitters. For those that need groups, `by` names them.
    test : DataFrame, optional
        Fit all of `data` once and test these rows, in place of folds.
    family, link : optional
        As in `mixedrec.glmm`. Methods are then compared by their log loss.
    by : {"random", "user", "item", "time"} or the name of a factor
        By user, all rows of a user are tested together. By time, the rows form ``folds + 1`` blocks, and
        each block but the first is predicted from those before it.
    time : str or array, optional
        When each rating was given. A column called timestamp, time or date is found by itself.
    holdout : float, optional
        Test this share of the rows once, in place of folds.
    methods : list of {"mean", "moments", "ols", "reml", "ml", "glmm", "latent"}, optional
        By default the first four. With a family they are "mean" and "glmm", and for ordered categories also
        "reml", which takes them as numbers. One that cannot fit the model is listed in ``skipped``.
    bounds : (low, high), optional
        All predictions are clipped to this; by default to the range of the training rows.
        ``(None, None)`` turns clipping off.
    alpha : float
        Prediction intervals are meant to miss this share of the rows.
    seed : int

    Examples
    --------
    >>> import mixedrec as mr
    >>> mr.cross_validate("rating ~ 1 + (1 | user) + (1 | item)", mr.simulate()).best
    'reml'
    """
    choice = choose_family("gaussian" if family is None else family, link)
    chosen = (
        [methods] if isinstance(methods, str) else list(usual_methods(choice) if methods is None else methods)
    )
    if not chosen or not set(chosen) <= set(METHODS):
        raise MixedrecError(f"methods must be some of {list_names(METHODS)}, not {methods!r}.")
    if solver not in ("auto", "exact", "iterative"):
        raise MixedrecError(f'solver must be "auto", "exact" or "iterative", not {solver!r}.')
    if noise is not None and (choice.name != "gaussian" or not {"reml", "ml"} & set(chosen)):
        raise MixedrecError('noise= is for the methods "reml" and "ml", without a family.')
    env = caller_env(eval_env)
    if test is not None:
        if by != "random" or any(option is not None for option in (folds, time, holdout)):
            raise MixedrecError("test= already says how to split, so leave out folds, by, time and holdout.")
        if is_sequence(weights):
            raise MixedrecError("With test=, weights must name a column that both data and test have.")
        data, n_train = with_test_rows(formula, data, test)
    design = build_design(
        formula, data, weights=weights, noise=noise, vc_formula=vc_formula, env=env, response=choice.response
    )
    if test is None:
        split = make_split(design, data, folds, by, time, holdout, seed)
    else:
        split = fixed_split(design, n_train)
    result = evaluate(
        design, split, chosen, env, family=choice, bounds=bounds, alpha=alpha, solver=solver, seed=seed
    )
    for method, reason in result.skipped.items() if methods is not None else ():
        warnings.warn(f"{method} is left out. {reason}", MixedrecWarning, stacklevel=2)
    return result


def usual_methods(family: FamilyChoice) -> Sequence[str]:
    return {"gaussian": METHODS[:4], "ordinal": ("mean", "reml", "glmm")}.get(family.name, ("mean", "glmm"))


def evaluate(
    design: Design,
    split: Split,
    methods: Sequence[str],
    env: Mapping[str, Any],
    *,
    family: FamilyChoice | None = None,
    bounds: Bounds = None,
    alpha: float = 0.05,
    solver: str = "auto",
    seed: int = 0,
) -> CrossValidation:
    """Cross-validate a design whose formula finds the caller's variables in `env`."""
    require_level(alpha)
    read_bounds(bounds)
    skipped = {method: reason for method in methods if (reason := each.why_not(method, design))}
    forecasters: dict[str, Callable[[Fold], Forecast]] = {
        "mean": each.predict_mean,
        "moments": each.predict_moments,
        "ols": partial(each.predict_least_squares, env=env),
        "reml": partial(each.predict_likelihood, reml=True, solver=solver, seed=seed),
        "ml": partial(each.predict_likelihood, reml=False, solver=solver, seed=seed),
        "latent": partial(each.predict_latent, seed=seed),
    }
    if family is not None:
        forecasters["glmm"] = partial(each.predict_generalized, family=family, solver=solver, seed=seed)
    parts, categories = [], categories_of(design)
    for index, label in enumerate(split.labels):
        fold = Fold(design, split.rows(index), categories)
        forecasts: dict[str, Forecast] = {}
        # REML and ML run first: they count the rows on each pair of levels, which moments then reuse.
        for method in sorted({*methods} - {*skipped}, key=METHODS.index, reverse=True):
            try:
                forecasts[method] = forecasters[method](fold)
            except MixedrecError as error:
                skipped[method] = f"In fold {label}: {error}"
        if not forecasts:
            reasons = " ".join(f"{method}: {reason}" for method, reason in skipped.items())
            raise MixedrecError(f"No method could be fitted. {reasons}")
        parts.append(HeldOut.of(fold, {m: forecasts[m] for m in methods if m in forecasts}, bounds, alpha))
        del fold, forecasts
    return CrossValidation(design, split, HeldOut.join(parts), skipped, alpha, categories)
