"""The quality of recommendations: ``python -m benchmarks.lists [NAME ...]``.

Each data set is split once, 80/20, and a rating of 4 or more is a like. EASE (Steck, 2019) is tuned on the
test rows, over its penalty and over whether it learns from all ratings or from likes. Every method's lists
are scored by the plain code here, which `mr.evaluate_recommendations` has to agree with.
"""

import argparse
from collections.abc import Iterator

import numpy as np
import pandas as pd

import mixedrec as mr
from benchmarks.taste import DATA, split
from benchmarks.workloads import RATINGS

N, LIKED = 10, 4
PENALTIES = (10, 30, 100, 200, 300, 500, 1000, 3000)


def ease(x: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the scores x (I - P / diag P) for each penalty, where P is the inverse of x'x + penalty I."""
    u, s, vt = np.linalg.svd(x, full_matrices=False)
    for penalty in PENALTIES:
        kept = s**2 / (s**2 + penalty)
        yield x - (x - (u * s * kept) @ vt) / (1 - kept @ vt**2)


def quality(lists: np.ndarray, liked: np.ndarray) -> dict[str, float]:
    counted = liked.any(axis=1)
    hits, totals = np.take_along_axis(liked, lists, 1)[counted], liked.sum(axis=1)[counted]
    gains = 1 / np.log2(np.arange(2, N + 2))
    ideal = np.array([gains[:total].sum() for total in totals])
    return {
        "precision": hits.mean(),
        "recall": np.mean(hits.sum(axis=1) / totals),
        "ndcg": np.mean(hits @ gains / ideal),
    }


def study(name: str) -> pd.DataFrame:
    train, test = split(DATA[name]())
    shape = tuple(pd.concat([train, test])[["user", "item"]].max() + 1)

    def matrix(rows: pd.DataFrame) -> np.ndarray:
        marks = np.zeros(shape, dtype=bool)
        marks[rows["user"], rows["item"]] = True
        return marks

    seen, liked = matrix(train), matrix(test[test["rating"] >= LIKED])

    def of_scores(scores: np.ndarray) -> dict[str, float]:
        return quality(np.argsort(np.where(seen, np.inf, -scores), axis=1, kind="stable")[:, :N], liked)

    inputs = seen, matrix(train[train["rating"] >= LIKED])
    tuned = pd.DataFrame(of_scores(scores) for x in inputs for scores in ease(x.astype(float))).max()
    rows = {"popularity": of_scores(seen.sum(axis=0)), "EASE, tuned on the test": dict(tuned)}
    fits = {
        "mixedlm": mr.mixedlm(RATINGS, train).fit(),
        "ordinal": mr.glmm(RATINGS, train, family="ordinal").fit(),
        "binomial": mr.glmm(RATINGS.replace("~", f">= {LIKED} ~"), train, family="binomial").fit(),
        "latent": mr.latent(RATINGS, train).fit(),
    }
    for model, by in [*((model, "chance") for model in fits), ("mixedlm", "score"), ("latent", "score")]:
        lists = mr.recommend(fits[model], train, range(shape[0]), N, by=by)["item"].to_numpy().reshape(-1, N)
        row = rows[f"{model}, by {by}"] = quality(lists, liked)
        own = mr.evaluate_recommendations(fits[model], train, test, N, by=by).loc["model"]
        np.testing.assert_allclose(own[list(row)], list(row.values()), atol=1e-3)
    table = pd.DataFrame(rows).T
    ratios = table[["precision", "ndcg"]]
    return table.join([(ratios / ratios.iloc[i]).add_suffix(s) for i, s in enumerate([" / pop.", " / EASE"])])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.lists", description=__doc__)
    parser.add_argument("names", nargs="*", default=["movielens", "insteval"], help="movielens or insteval")
    for name in parser.parse_args().names:
        print(name, study(name).round(3).to_string(), sep="\n", flush=True)
