"""mixedrec's timed tasks. Each takes a workload's name, does its set-up, and returns the part to time."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import mixedrec as mr
from benchmarks import taste
from benchmarks.workloads import CACHE, RATINGS, WORKLOADS, folds, load

Timed = Callable[[], dict[str, Any] | None]

mixedlm = mr.mixedlm  # imports the estimators before any clock starts


def _fit(name: str, data: Any, **options: Any) -> Any:
    return mixedlm(WORKLOADS[name].formula, data).fit(**options)


def _results(name: str, data: Any, **options: Any) -> dict[str, Any]:
    result = _fit(name, data, **options)
    _ = result.fe_params, result.bse_fe, result.varcorr, result.scale
    if not result.converged:
        raise RuntimeError("the fit did not converge")
    return {"llf": float(result.llf), "llf_se": float(result.llf_se), "solver": result.solver}


def _call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Timed:
    def timed() -> None:
        function(*args, **kwargs)

    return timed


def fit(name: str) -> Timed:
    return partial(_results, name, load(name))


def exact(name: str) -> Timed:
    return partial(_results, name, load(name), solver="exact")


def ml(name: str) -> Timed:
    return partial(_results, name, load(name), reml=False)


def _filled(name: str, fill: Callable[[Any, Any, Any], Any]) -> Timed:
    """Time the sums and the coupling for new weights and a new response."""
    model = mixedlm(WORKLOADS[name].formula, load(name))
    weights, y = np.random.default_rng(1).uniform(0.5, 2, (2, model.nobs))
    model.problem.reweighted(weights)  # sorts the rows, once for all later weights

    def timed() -> None:
        problem = fill(model, weights, y)
        _ = problem.sums, problem.coupling

    return timed


def rebuild(name: str) -> Timed:
    from mixedrec.solver import Problem

    return _filled(name, lambda m, w, y: Problem(replace(m.design.rows, y=y, weights=w), m.problem.factors))


def reweight(name: str) -> Timed:
    return _filled(name, lambda model, weights, y: model.problem.reweighted(weights, y))


def reweight_in_place(name: str) -> Timed:
    """As a generalized fit does it, with values that are already in the order of each shard."""
    return _filled(
        name, lambda m, w, y: m.problem.reweighted(lambda rows: w[: len(rows)], lambda rows: y[: len(rows)])
    )


def own_noise(name: str) -> Timed:
    data = load(name)
    return _call(lambda: mixedlm(WORKLOADS[name].formula, data, noise="~ (1 | user)").fit().noise_params)


def _generalized(name: str, data: Any) -> dict[str, Any]:
    result = mr.glmm(WORKLOADS[name].formula, data, family=WORKLOADS[name].family).fit()
    _ = result.params, result.bse, result.varcorr
    if not result.converged:
        raise RuntimeError("the fit did not converge")
    return {"llf": float(result.llf), "llf_se": float(result.llf_se), "solver": result.solver}


def generalized(name: str) -> Timed:
    _generalized("answers", WORKLOADS["answers"].make())  # loads the kernels, which `first_call` times
    return partial(_generalized, name, load(name))


def first_call(name: str, **environment: str) -> Timed:
    """Start Python, import, read and fit, with the compiled kernels on disk."""
    script = f"from benchmarks.ours import _generalized, load; _generalized({name!r}, load({name!r}))"
    if not environment:
        generalized(name)
    return _call(subprocess.run, [sys.executable, "-c", script], env=os.environ | environment, check=True)


def first_compile(name: str) -> Timed:
    def timed() -> None:
        with tempfile.TemporaryDirectory() as empty:
            first_call(name, NUMBA_CACHE_DIR=empty)()

    return timed


def summary(name: str) -> Timed:
    data = load(name)

    def timed() -> dict[str, Any]:
        result = _fit(name, data)
        str(result.summary())
        return {"llf": float(result.llf)}

    return timed


def profile(name: str) -> Timed:
    return _call(_fit(name, load(name)).profile_ci)


def bootstrap(name: str) -> Timed:
    return _call(_fit(name, load(name)).bootstrap, 1000)


def power(name: str) -> Timed:
    return _call(mr.power, _fit(name, load(name)), "cond", {"subject": [20, 40, 80]}, {"cond[T.b]": 0.3})


def moments(name: str) -> Timed:
    data, model = load(name), mr.moments
    return _call(lambda: model(WORKLOADS[name].formula, data).fit().varcorr)


def _least_squares(formula: str, name: str) -> Timed:
    data, model = load(name), mr.ols
    return _call(lambda: model(formula, data).fit().params)


one_way = partial(_least_squares, "rating ~ C(user) - 1")
two_way = partial(_least_squares, "rating ~ C(user) + C(item)")


latent = partial(taste.timed, taste.latent)


def read_csv(name: str) -> Timed:
    return _call(mr.read_ratings, CACHE / f"{name}.csv")


def fit_csv(name: str) -> Timed:
    return partial(_results, name, mr.read_ratings(CACHE / f"{name}.csv"))


def evaluate(name: str) -> Timed:
    data, cross_validate = load(name), mr.cross_validate
    labels = folds(len(data))

    def timed() -> dict[str, Any]:
        scores = cross_validate(WORKLOADS[name].formula, data, folds=labels, methods=["reml"]).summary
        return {key: float(scores.loc["reml", key]) for key in ("rmse", "mae", "coverage")}

    return timed


def predict(name: str) -> Timed:
    data = load(name)
    return _call(_fit(name, data).predict, data)


def recommend(name: str) -> Timed:
    data = load(name)
    return _call(mr.recommend, _fit(name, data), data, users=data["user"].unique(), n=10, by="score")


def latent_fit(name: str) -> Timed:
    mr.latent(RATINGS, mr.simulate()).fit()  # Numba's cache
    data = load(name)
    return _call(lambda: mr.latent(RATINGS, data).fit())


def personal_lists(name: str) -> Timed:
    data = load(name)
    return _call(mr.recommend, mr.latent(RATINGS, data).fit(), data)


def leaderboard(name: str) -> Timed:
    return _call(mr.leaderboard, _fit(name, load(name)), "item", top=10)


def rank_votes(name: str) -> Timed:
    data, model, rank = load(name), mr.pairwise, mr.leaderboard
    return _call(lambda: rank(model(data, "left", "right", "winner").fit(), top=None))


def report(name: str) -> Timed:
    data, write = load(name), mr.report

    def timed() -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "report.html")
            write(WORKLOADS[name].formula, data, path)
            return {"megabytes": path.stat().st_size / 1e6}

    return timed


@cache
def _two_workers() -> Any:
    from distributed import Client

    return Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)


def dask(name: str) -> Timed:
    from dask.dataframe import read_parquet

    _two_workers().run(_import_estimators)
    return lambda: _results(name, read_parquet(CACHE / f"{name}.parquet", split_row_groups=True))


def _import_estimators() -> None:
    _ = mr.mixedlm
