import importlib
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import mixedrec as mr
from mixedrec.plots.canvas import render
from mixedrec.ratings import checks, spread

F = "rating ~ 1 + (1 | user) + (1 | item)"


def ratings(**options):
    frame, rng = mr.simulate(30, 25, 400, skew=0.5, **options), np.random.default_rng(0)
    user = frame["user"].astype(int)
    return frame.assign(
        x=rng.normal(size=400), w=rng.uniform(0.5, 2, 400), team=user % 6, c=list("abcd") * 100
    )


def leads(document):
    return " ".join(finding.lead for finding in document.findings)


TINY = pd.DataFrame({"user": list("aabbccd"), "item": list("xyxzyzx"), "rating": [5, 3, 4, 1, 2, 2, 5]})
CASES = {
    "one factor": ("rating ~ 1 + (1 | item)", ratings(), {}, "Rankings"),
    "covariates and weights": (F + " + x + c", ratings(), {"weights": "w"}, "fixed effects"),
    "tiny": (None, TINY, {}, "Held-out"),
    "singular": (F, ratings(user_sd=0, item_sd=0, seed=3), {}, "Rankings"),
    "slopes": ("rating ~ x + (x | user) + (1 | item)", ratings(), {}, "Inference"),
    "nested": ("rating ~ 1 + (1 | team/user)", ratings(), {}, "Inference"),
    "no intercept": ("rating ~ 0 + (1 | user) + (1 | item)", ratings(mean=0), {}, "Inference"),
}


@pytest.mark.parametrize("case", CASES)
def test_every_kind_of_model_has_a_report(case):
    formula, data, options, section = CASES[case]
    document = mr.report(formula, data, folds=2, **options)
    titles = " ".join(section.title for section in document.sections)
    assert section in titles
    assert ("Inference" in titles) != ("Rankings" in titles)
    assert document.failed_checks == []
    text = re.sub('base64,[^"]*', "", document.to_html())
    assert not re.findall(r"\b(?:nan|inf|None)\b", text)
    assert case != "singular" or "on the boundary" in leads(document)


def test_findings_follow_the_data():
    assert "Users vary more than items" in leads(mr.report(F, ratings(user_sd=1.5, item_sd=0.2), folds=2))
    assert "Items vary more than users" in leads(mr.report(F, ratings(user_sd=0.2, item_sd=1.5), folds=2))
    noise = leads(mr.report(F, ratings(user_sd=0, item_sd=0)))
    assert "cannot say whether" in noise
    assert "does not clearly predict better" in noise
    assert "No estimator wins" in noise


def test_a_failed_check_comes_first(monkeypatch):
    failure = checks.Check("Two routes agree", "identity", 1.0, 1e-6)
    monkeypatch.setattr(checks, "likelihood_checks", lambda model, reml: [failure] * reml)
    document = mr.report(F, ratings(), folds=2)
    assert document.failed_checks == ["Two routes agree"]
    assert document.findings[0].lead == "1 of 5 cross-checks failed."
    assert "passed" not in leads(document)


def test_the_methods_code_makes_the_same_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = ratings().rename(columns={"user": "<u>$who$"})
    data["name"] = "<i>" + data["item"].astype(str)
    options = {"user": "<u>$who$", "labels": "name", "weights": "w", "seed": 4, "folds": 2, "top": 3}
    document = mr.report(None, data, "first.html", **options)
    exec(document.sections[-1].blocks[-1].source, {"data": data})
    page = (tmp_path / "first.html").read_text("utf-8")
    assert page == (tmp_path / "report.html").read_text("utf-8")
    assert "&lt;i&gt;" in page
    assert not re.search("<[ui]>", page)


@pytest.mark.parametrize(
    ("path", "message"), [("r.pdf", "End it in"), ("no/r.md", "not exist"), ("", "folder")]
)
def test_a_bad_path_fails_before_the_data_are_read(tmp_path, path, message):
    with pytest.raises(mr.MixedrecError, match=message):
        mr.report(F, None, tmp_path / path)


def test_report_is_a_function_and_a_package_in_either_order():
    first = "import mixedrec as mr; f = mr.report; import mixedrec.report.content; assert f is mr.report"
    second = "import mixedrec.report.content, mixedrec as mr"
    call = "\ntry: mr.report(None, None, 'r.pdf')\nexcept mr.MixedrecError: print('called')"
    for code in (first, second):
        assert subprocess.check_output([sys.executable, "-c", code + call], text=True).strip() == "called"
    assert importlib.import_module("mixedrec.report") is mr.report


@pytest.mark.parametrize("levels", [20, 200_000])
def test_figures_stay_small_and_draw_on_given_axes(levels):
    rng = np.random.default_rng(0)
    item = np.repeat(np.arange(levels), rng.geometric(0.5, levels))
    data = {"item": item, "rating": rng.normal(size=levels)[item] + rng.normal(size=len(item))}
    fit = mr.mixedlm("rating ~ 1 + (1 | item)", data).fit()
    for name in ("counts", "shrinkage", "effects", "qq", "residuals", "observed_vs_simulated", "variances"):
        ax = Figure().subplots()
        assert getattr(mr.plots, name)(fit, ax=ax) is ax.figure
        assert len(render(lambda ax=ax: ax.figure, "svg")) < 60_000
    assert mr.plots.counts(fit)._repr_png_().startswith(b"\x89PNG")


def test_variance_limits_cover_and_equal_variances_are_seldom_told_apart():
    covered, told = [], []
    for seed in range(200):
        fit = mr.mixedlm(F, mr.simulate(30, 12, 200, seed, skew=0.5, user_sd=0.5)).fit()
        limits = spread.variance_limits(fit)
        covered.append((limits["lower"] <= [0.25, 0.25, 0.81]) & (limits["upper"] >= [0.25, 0.25, 0.81]))
        told.append(spread.larger_variance(limits, "user", "item") is not None)
    assert np.mean(covered, axis=0) == pytest.approx([0.95] * 3, abs=0.04)
    assert np.mean(told) < 0.08


def test_moment_errors_match_likelihoods_in_a_complete_design():
    fit = mr.mixedlm(F, mr.simulate(30, 20, 600)).fit()
    assert spread.moment_errors(fit)[0] == pytest.approx(fit.variance_table()["se"].to_numpy(), rel=0.15)
