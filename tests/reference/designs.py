"""Seeded small designs on which optimisers stop short, and their best known log-likelihoods.

Each has one to three random slopes, very uneven groups and variances that are often zero or nearly so;
some are crossed, uncorrelated or weighted. ``python -m benchmarks.search --store`` rewrites optima.json.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import mixedrec as mr
from mixedrec.solver.likelihood.fit import fit_gaussian
from tests.reference import dense, stored

RESTARTS = 40
TOLERANCE = 1e-3


@dataclass(frozen=True)
class Design:
    formula: str
    frame: pd.DataFrame
    weights: str | None
    reference: dense.Model


def _uneven_groups(rng, n, levels):
    shares = rng.dirichlet(np.full(levels, rng.choice([0.3, 1.0, 10.0])))
    return np.r_[np.arange(levels), rng.choice(levels, n - levels, p=shares)]


def _effects(rng, levels, k):
    """Correlated effects; each direction's spread may be zero, tiny or large."""
    sds = rng.choice([0, 0.02, 0.1, 0.3, 1, 3], size=k, p=[0.2, 0.15, 0.2, 0.2, 0.2, 0.05])
    mixing = np.eye(k) + rng.choice([0, 0.7]) * rng.normal(size=(k, k))
    return rng.normal(size=(levels, k)) * sds @ mixing


def design(seed):
    """The design with this seed: 30 to 110 rows, with more rows than effects in every term."""
    rng = np.random.default_rng([2024, seed])
    slopes, levels = int(rng.integers(1, 4)), int(rng.integers(5, 14))
    n = int(rng.integers(max(30, (slopes + 1) * levels + 12), 111))
    names = [f"x{j + 1}" for j in range(slopes)]
    x = rng.normal(size=(n, slopes))
    x[:, 1:] += rng.choice([0, 1]) * x[:, :1]
    x += rng.choice([0, 0, 2], size=slopes)
    columns = np.c_[np.ones(n), x]
    frame = pd.DataFrame(x, columns=names)
    frame["w"] = rng.choice([0.2, 1, 4], n)
    weights = "w" if rng.random() < 0.15 else None
    y = columns @ rng.normal(size=slopes + 1) + rng.normal(size=n) / np.sqrt(frame["w"] if weights else 1)

    groups = {"g": (levels, slopes)}
    if rng.random() < 0.3:
        groups["h"] = (int(rng.integers(4, 9)), int(rng.integers(2)))
    bars, terms = [], []
    for group, (count, used) in groups.items():
        codes = frame[group] = rng.permutation(_uneven_groups(rng, n, count))
        z = columns[:, : used + 1]
        y += (z * _effects(rng, count, used + 1)[codes]).sum(axis=1)
        uncorrelated = used > 0 and rng.random() < 0.25
        bars.append(f"({' + '.join(['1', *names[:used]])} {'||' if uncorrelated else '|'} {group})")
        terms += [dense.Term(codes, part) for part in (z.T if uncorrelated else [z])]
    frame["y"] = y
    reference = dense.Model(y, columns, terms, frame[weights] if weights else None, reml=seed % 2 == 0)
    return Design("y ~ " + " + ".join(names + bars), frame, weights, reference)


def best_llf(seed):
    """The best of many restarts of the dense fit, computed now."""
    return design(seed).reference.fit(RESTARTS, seed).llf


def stored_optima():
    """`best_llf` for the seeds 0, 1, 2, ..., as stored."""
    return stored.read("optima")["llf"]


def two_minded(seed):
    """A formula, data and whether to use REML. A few heavy levels agree while many light ones differ, or
    the reverse, so that the likelihood often has one peak for each kind."""
    rng = np.random.default_rng([2025, seed])
    light = int(np.exp(rng.uniform(np.log(3), np.log(200))))
    heavy = max(int(light * np.exp(rng.uniform(-3, 0))), 1)
    counts = np.r_[rng.integers(1, 5, light), rng.integers(15, rng.choice([40, 200]), heavy)]
    sds = np.repeat(
        [rng.uniform(0.5, 2.5), rng.choice([0, 0.1])][:: rng.choice([1, 1, 1, -1])], [light, heavy]
    )
    g = np.arange(len(counts)).repeat(counts)
    x, h = rng.normal(size=len(g)), rng.integers(rng.integers(4, 40), size=len(g))
    effects = rng.normal(size=(len(counts), 2)) * sds[:, None]
    y = effects[g, 0] + rng.normal(size=len(g))
    formula, more = [
        ("y ~ 1 + (1 | g)", 0),
        ("y ~ x + (1 | g) + (1 | h)", rng.choice([0, 0.5]) * rng.normal(size=40)[h]),
        ("y ~ x + (x | g)", x * effects[g, 1]),
    ][seed % 3]
    return formula, {"y": y + more, "x": x, "g": g, "h": h}, bool(seed % 2)


def shortfalls(seed):
    """How far one start, and the default fit, fall below the best of several starts."""
    formula, data, reml = two_minded(seed)
    problem = mr.mixedlm(formula, data).problem
    single, default = (fit_gaussian(problem, reml=reml, search=search).llf for search in (False, True))
    starts = [size * np.eye(problem.parameters.width) for size in (1e-4, 0.02, 5)]
    best = max(
        single, default, *(fit_gaussian(problem, reml=reml, start=s, search=False).llf for s in starts)
    )
    return best - single, best - default
