"""Stored results from R, with the models and data that they belong to.

    for name in stored.INFERENCE:
        case = stored.inference(name)
        fit = mr.mixedlm(case["formula"], case["frame"], weights=case["weights"]).fit()

`python -m tests.reference.regenerate` rewrites the JSON files. Every case has ``formula`` (ours),
``r_formula``, ``data`` (a name in `datasets`), ``frame`` (added on loading) and ``weights`` (a column or
None). Coefficients carry patsy's names; patsy orders them differently from R, so look them up by name.

A *fit* holds ``llf, aic, bic, scale, nobs, singular``, ``fe`` and ``se`` by coefficient, ``varcorr``
(``{group: k x k}``) and ``effects`` (``{group: rows of level, term, estimate, se}``, the first few levels).

`lme4(name)` has the fits ``reml`` and ``ml``.

`inference(name)` has the fit ``reml`` and, from that fit, the entries below. DDF is "satterthwaite" or
"kenward-roger"; the latter is absent with weights. `table` turns rows into a DataFrame.

``coef[DDF]``      rows of name, estimate, se, df, t, p (lmerTest)
``anova[DDF]``     rows of term, F, df_num, df_den, p (lmerTest, type III)
``vcov``           ``{"names": [...], "plain": p x p, "adjusted": p x p}`` (pbkrtest's vcovAdj)
``means``          a list of ``{"factor", "by", "at", DDF: {"table", "tukey", "holm"}}`` (emmeans): table has
                   rows of the factor, the by-factor, estimate, se, df, lower, upper; the other two have
                   contrast ("p - q"), the by-factor, estimate, se, df, t, p. None marks the inestimable.
``profile``        rows of name, lower, upper at 95% (ML profile). Names are coefficients, "sigma",
                   "sd_TERM|GROUP" and "cor_TERM.TERM|GROUP", with patsy's names for TERM.
                   With weights, the limits of coefficients come from refits, as inference.R explains.
``lrt``            a list of ``{"smaller": formula, "rows": [smaller, larger]}``, each row with npar, aic,
                   bic, llf, chisq, df, p. R refits both by ML, and its p ignores the boundary.
"""

import json
from functools import cache
from pathlib import Path

import pandas as pd

from tests.reference import datasets

FOLDER = Path(__file__).parent

# name: (data, formula)
LME4 = {
    "dyestuff": ("dyestuff", "Yield ~ 1 + (1 | Batch)"),
    "dyestuff2": ("dyestuff2", "Yield ~ 1 + (1 | Batch)"),
    "penicillin": ("penicillin", "diameter ~ 1 + (1 | plate) + (1 | sample)"),
    "pastes": ("pastes", "strength ~ 1 + (1 | batch/cask)"),
    "sleepstudy": ("sleepstudy", "Reaction ~ Days + (Days | Subject)"),
    "sleepstudy_uncorrelated": ("sleepstudy", "Reaction ~ Days + (Days || Subject)"),
    "insteval": ("insteval", "y ~ 1 + (1 | s) + (1 | d)"),
    "movielens": ("movielens", "rating ~ 1 + (1 | userId) + (1 | movieId)"),
    "chem97": ("chem97", "score ~ gcsecnt + (1 | school) + (1 | lea)"),
    "egsingle": ("egsingle", "math ~ year + (year | childid) + (year | schoolid)"),
    "insteval_service": ("insteval", "y ~ service + (1 | s) + (1 | d) + (service || dept)"),
    "star": ("star", "math ~ gr + sx + cltype + (yrs | id) + (1 | tch) + (yrs | sch)"),
}


def _case(data, formula, smaller, means=(), weights=None):
    means = [{"by": None, "at": None} | spec for spec in means]
    return {"data": data, "formula": formula, "weights": weights, "smaller": smaller, "means": means}


INFERENCE = {
    "slopes": _case(
        "sleepstudy_thinned",
        "Reaction ~ Days + (Days | Subject)",
        ["Reaction ~ 1 + (Days | Subject)", "Reaction ~ Days + (Days || Subject)"],
    ),
    "growth": _case(
        "orthodont_thinned",
        "distance ~ Sex * age + (1 | Subject)",
        ["distance ~ Sex + age + (1 | Subject)"],
        [{"factor": "Sex"}, {"factor": "Sex", "at": {"age": 14}}],
    ),
    "chicks": _case(
        "chickweight",
        "weight ~ Diet * Time + (Time | Chick)",
        ["weight ~ Diet + Time + (Time | Chick)"],
        [{"factor": "Diet"}, {"factor": "Diet", "at": {"Time": 20}}],
    ),
    "nested": _case(
        "machines_thinned",
        "score ~ Machine + (1 | Worker/Machine)",
        ["score ~ 1 + (1 | Worker/Machine)", "score ~ Machine + (1 | Worker)"],
        [{"factor": "Machine"}],
    ),
    "split_plot": _case(
        "oats_thinned",
        "crop ~ Variety * nitro + (1 | Block/Variety)",
        ["crop ~ nitro + (1 | Block/Variety)"],
        [{"factor": "Variety"}, {"factor": "Variety", "at": {"nitro": 0.6}}],
    ),
    "crossed": _case(
        "subjects_items",
        "y ~ cond + (cond | subj) + (1 | item)",
        ["y ~ 1 + (cond | subj) + (1 | item)", "y ~ cond + (cond | subj)"],
        [{"factor": "cond"}],
    ),
    "factorial": _case(
        "factorial",
        "y ~ a * b + a * x + (1 | g)",
        ["y ~ a + b + x + (1 | g)"],
        [{"factor": "a"}, {"factor": "a", "by": "b"}, {"factor": "a", "by": "b", "at": {"x": 3}}],
    ),
    "empty_cell": _case(
        "empty_cell",
        "y ~ a * b + x + (1 | g)",
        ["y ~ a + b + x + (1 | g)"],
        [{"factor": "a"}, {"factor": "a", "by": "b"}],
    ),
    "weighted": _case("weighted", "y ~ a + x + (1 | g)", ["y ~ x + (1 | g)"], [{"factor": "a"}], weights="w"),
    "singular": _case(
        "singular", "y ~ a + x + (1 | g) + (1 | h)", ["y ~ x + (1 | g) + (1 | h)"], [{"factor": "a"}]
    ),
    "tiny": _case("tiny", "y ~ arm + x + (1 | g)", ["y ~ x + (1 | g)"], [{"factor": "arm"}]),
}


@cache
def read(file):
    """The contents of one of this folder's JSON files."""
    return json.loads((FOLDER / f"{file}.json").read_text(encoding="utf-8"))


def _with_frame(case):
    return case | {"frame": datasets.load(case["data"])}


def lme4(name):
    """lme4's polished REML and ML fits of a model in `LME4`."""
    return _with_frame(read("lme4_fits")["cases"][name])


def inference(name):
    """R's tests and intervals for a model in `INFERENCE`."""
    return _with_frame(read("inference")["cases"][name])


def table(rows):
    """Stored rows as a DataFrame, indexed by its text columns."""
    frame = pd.DataFrame(rows)
    return frame.set_index([name for name, value in rows[0].items() if isinstance(value, str)]).astype(float)
