import subprocess
import sys

import pytest
import statsmodels.formula.api as smf

import mixedrec as mr


@pytest.fixture(scope="module")
def data():
    return mr.simulate(40, 30, 600).assign(x_1=lambda frame: frame.index % 7 - 3.0)


def cells(markdown):
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in markdown.splitlines()]
    return {row[0]: row[1:] for row in rows}


def test_models_side_by_side(data):
    small = mr.mixedlm("rating ~ 1 + (1 | user)", data).fit()
    large = mr.mixedlm("rating ~ x_1 + (x_1 | user) + (x_1 || item)", data).fit(reml=False)
    rows = cells(mr.table({"A": small, "B": large}))
    assert rows[""] == ["A", "B"]
    assert rows[r"x\_1"] == ["", f"{large.fe_params['x_1']:.3f} ({large.bse_fe['x_1']:.3f})"]
    assert rows["Variance, user: Intercept"][0] == f"{small.varcorr['user'].iloc[0, 0]:.3f}"
    assert [name for name in rows if name.startswith("Corr")] == [r"Correlation, user: Intercept, x\_1"]
    assert rows["Method"] == ["REML", "ML"]
    assert rows["AIC (ML)"] == [f"{small.model.fit(reml=False).aic:.1f}", f"{large.aic:.1f}"]
    assert f"p = {large.pvalues['x_1']:.3f}" in mr.table(large, p_values=True)
    assert r"{x\_1}" in mr.table([small, large], format="latex")
    assert "&lt;A&gt;" in mr.table([small], format="html", names=["<A>"])


def test_other_estimators(data):
    fits = [
        mr.ols("rating ~ x_1", data),
        smf.ols("rating ~ x_1", data),
        mr.moments("rating ~ (1|user)", data),
    ]
    rows = cells(mr.table([model.fit() for model in fits]))
    assert rows["Method"] == ["Least squares", "Least squares", "Moments"]
    assert rows[r"x\_1"][0] == rows[r"x\_1"][1] != ""


def test_refusals(data):
    model = mr.mixedlm("rating ~ 1 + (1 | user)", data)
    fit = model.fit()
    for arguments, options, message in [
        ([], {}, "fitted models"),
        ([model], {}, "fitted models"),
        ([fit], {"format": "pdf"}, "format must be"),
        ([fit], {"names": ["a", "b"]}, "2 names"),
    ]:
        with pytest.raises(mr.MixedrecError, match=message):
            mr.table(arguments, **options)


def test_tables_need_no_matplotlib_and_report_is_callable_after_them():
    code = (
        "import sys, mixedrec as mr; mr.table(mr.mixedlm('rating ~ (1|user)', mr.simulate()).fit());"
        "assert 'matplotlib' not in sys.modules; assert callable(mr.report)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_small_numbers_keep_their_digits(data):
    fit = mr.mixedlm(
        "rating ~ x + (1 | user)", data.assign(x=data.x_1 * 100, rating=data.rating + data.x_1 / 4)
    )
    fit = fit.fit()
    assert 1e-4 < fit.bse_fe["x"] < 1e-3 < fit.fe_params["x"] < 1e-2
    assert cells(mr.table(fit))["x"] == [f"{fit.fe_params['x']:.5f} ({fit.bse_fe['x']:.5f})"]


def test_reml_criteria_stand_together_only_on_one_fixed_part(data, tmp_path):
    def fit(terms, frame=data, reml=True):
        return mr.mixedlm(f"rating ~ {terms} + (1 | user)", frame).fit(reml=reml)

    same = [fit("x_1"), fit("x_1 + (1 | item)")]
    assert cells(mr.table(same))["AIC"] == [f"{each.aic:.1f}" for each in same]
    rows = cells(mr.table([fit("1"), fit("x_1")]))
    assert "AIC" not in rows
    assert rows["BIC (ML)"] == [f"{fit(terms, reml=False).bic:.1f}" for terms in ("1", "x_1")]
    first, second = cells(mr.table([fit("x_1"), fit("x_1", data.assign(x_1=1000 * data.x_1))]))["AIC (ML)"]
    assert first == second
    fit("1").save(tmp_path / "m.zip")
    assert cells(mr.table([mr.load(tmp_path / "m.zip"), fit("x_1")]))["AIC (ML)"][0] in ("", "\N{EN DASH}")
