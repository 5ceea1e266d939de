"""The Python peers' timed tasks, with their default settings. They have the same form as those in `ours`."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks import taste
from benchmarks.workloads import WORKLOADS, folds, load

Timed = Callable[[], dict[str, Any] | None]


def gpboost_ml(name: str) -> Timed:
    """GPBoost has no correlated slopes, so it is given the simpler model with independent ones."""
    import patsy
    from gpboost import GPModel

    data, formula = load(name), WORKLOADS[name].formula
    terms = re.findall(r"\((\w+) \| (\w+)\)", formula)
    fixed = formula[formula.index("~") + 1 : formula.index("+ (")].strip()
    slopes = {number: slope for number, (slope, _) in enumerate(terms, 1) if slope != "1"}

    def timed() -> dict[str, Any]:
        options = {
            "group_rand_coef_data": data[list(slopes.values())].to_numpy(),
            "ind_effect_group_rand_coef": list(slopes),
        }
        model = GPModel(
            group_data=data[[g for _, g in terms]], likelihood="gaussian", **options if slopes else {}
        )
        x = np.ones((len(data), 1)) if fixed == "1" else np.asarray(patsy.dmatrix(fixed, data))
        model.fit(y=data["rating"].to_numpy(), X=x)
        model.get_cov_pars(), model.get_coef()
        return {"llf": -float(model.get_current_neg_log_likelihood())}

    return timed


def glmm_fit(name: str) -> Timed:
    from glmm import fit

    data = load(name)
    return lambda: {"llf": float(fit(data, WORKLOADS[name].formula, satterthwaite=False).loglik)}


def mixedlm_fit(name: str) -> Timed:
    from mixedlm import lmer

    data = load(name)
    return lambda: {"llf": float(lmer(WORKLOADS[name].formula, data).logLik())}


def gpboost_generalized(name: str) -> Timed:
    from gpboost import GPModel

    data = load(name)

    def timed() -> dict[str, Any]:
        model = GPModel(group_data=data[["user", "item"]], likelihood="bernoulli_logit")
        model.fit(y=data["rating"].to_numpy(), X=np.ones((len(data), 1)))
        model.get_cov_pars(), model.get_coef(std_err=True)
        return {"llf": -float(model.get_current_neg_log_likelihood())}

    return timed


def mixedlm_generalized(name: str) -> Timed:
    from mixedlm import families, glmer

    data, workload = load(name), WORKLOADS[name]

    def timed() -> dict[str, Any]:
        fit = glmer(workload.formula, data, family=getattr(families, workload.family.title())())
        fit.vcov()
        return {"llf": float(fit.logLik())}

    return timed


def glmm_generalized(name: str) -> Timed:
    from glmm import fit

    data, workload = load(name), WORKLOADS[name]
    return lambda: {"llf": float(fit(data, workload.formula, workload.family).loglik)}


def _bootstrap_ranks(refit: Callable[[np.ndarray], Any], n_votes: int) -> Timed:
    def timed() -> None:
        rng = np.random.default_rng(1)
        scores = np.array([refit(rng.integers(n_votes, size=n_votes)) for _ in range(100)])
        np.quantile((-scores).argsort(axis=1).argsort(axis=1), [0.025, 0.975], axis=0)

    return timed


def evalica_rank_votes(name: str) -> Timed:
    import pandas as pd
    from evalica import Winner, bradley_terry

    data = load(name)
    winners = data["winner"].map({"left": Winner.X, "right": Winner.Y, "tie": Winner.Draw}).to_numpy(object)
    columns, index = (data["left"].to_numpy(), data["right"].to_numpy(), winners), pd.Index(range(200))

    def refit(rows: np.ndarray) -> Any:
        return bradley_terry(*(column[rows].tolist() for column in columns), index=index).scores.sort_index()

    return _bootstrap_ranks(refit, len(data))


def choix_rank_votes(name: str) -> Timed:
    from choix import ilsr_pairwise

    data = load(name)
    sides = data[["left", "right"]].to_numpy()
    ordered = np.where((data["winner"] == "left").to_numpy()[:, None], sides, sides[:, ::-1])
    return _bootstrap_ranks(lambda rows: ilsr_pairwise(200, ordered[rows].tolist()), len(data))


def pandas_means(name: str) -> Timed:
    data = load(name)

    def timed() -> None:
        for column in ("user", "item"):
            data.groupby(column)["rating"].mean()

    return timed


class _SharedFolds:
    """A splitter for Surprise that uses our fold labels."""

    def split(self, data: Any) -> Iterator[tuple[Any, Any]]:
        rows = data.raw_ratings
        labels = folds(len(rows))
        for fold in np.unique(labels):
            train, test = (np.flatnonzero(mask).tolist() for mask in (labels != fold, labels == fold))
            yield (
                data.construct_trainset([rows[k] for k in train]),
                data.construct_testset([rows[k] for k in test]),
            )


def _surprise(algorithm: str, name: str, **options: Any) -> Timed:
    import surprise
    from surprise.model_selection import cross_validate

    data = load(name)[["user", "item", "rating"]]
    reader = surprise.Reader(rating_scale=(data["rating"].min(), data["rating"].max()))
    ratings, sizes = surprise.Dataset.load_from_df(data, reader), np.bincount(folds(len(data)))

    def timed() -> dict[str, Any]:
        scores = cross_validate(getattr(surprise, algorithm)(**options), ratings, cv=_SharedFolds())
        return {
            "rmse": float(np.average(scores["test_rmse"] ** 2, weights=sizes) ** 0.5),
            "mae": float(np.average(scores["test_mae"], weights=sizes)),
        }

    return timed


surprise_baseline = partial(_surprise, "BaselineOnly", verbose=False)
surprise_svd = partial(_surprise, "SVD", random_state=0)
myfm_taste = partial(taste.timed, taste.myfm)
cmfrec_taste = partial(taste.timed, taste.cmfrec)
surprise_taste = partial(taste.timed, taste.svdpp)
