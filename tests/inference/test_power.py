import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import mixedrec as mr
from mixedrec.inference.fit import MixedFit
from mixedrec.inference.redesign import with_levels

SLOPES = "y ~ cond + (cond | subject) + (cond | item)"


def experiment(subjects=12, items=12, seed=0):
    """Two counterbalanced lists, crossed with two groups of subjects, who are in schools of four."""
    rng = np.random.default_rng(seed)
    subject, item = np.divmod(np.arange(subjects * items), items)
    b = (subject + item) % 2
    u, v = rng.normal(0, 0.7, (2, subjects)), rng.normal(0, 0.6, (2, items))
    y = u[0, subject] + v[0, item] + b * (0.3 + u[1, subject] + v[1, item]) + rng.normal(size=len(b))
    data = pd.DataFrame({"subject": subject, "item": item, "cond": np.array(["a", "b"])[b], "y": y})
    return data.assign(group=np.where(subject // 2 % 2, "old", "young"), school=subject // 4)


@pytest.fixture(scope="module")
def pilot():
    return mr.mixedlm(SLOPES, experiment()).fit()


def test_power_matches_the_noncentral_t():
    fit = mr.mixedlm("y ~ group + (1 | subject)", experiment()).fit()
    result = mr.power(fit, "group", {"subject": [8, 24]}, {"group[T.young]": 0.8}, runs=400, n_jobs=1)
    variance = fit.varcorr["subject"].iloc[0, 0] + fit.scale / 12
    for n, row in result.table.iterrows():
        t, bound = stats.nct(n - 2, 0.8 / np.sqrt(4 * variance / n)), stats.t.isf(0.025, n - 2)
        assert row.lower < t.sf(bound) + t.cdf(-bound) < row.upper
        interval = stats.binomtest(int(row.significant), 400).proportion_ci()
        assert [row.lower, row.upper] == pytest.approx(list(interval))


@pytest.mark.parametrize("options", [{}, {"noise": "~ cond + (1 | subject)"}, {"family": "binomial"}])
def test_each_run_is_the_test_that_a_user_would_make(options):
    data, formula = experiment(), SLOPES
    if "family" in options:
        data, formula = data.assign(y=data.y > 0), "y ~ cond + (1 | subject) + (1 | item)"
    model = mr.glmm if "family" in options else mr.mixedlm
    fit = model(formula, data, **options).fit()
    p = [
        model(formula, data.assign(y=y), **options).fit().anova().p["cond"]
        for _, y in fit.simulate(4).items()
    ]
    assert mr.power(fit, "cond", runs=4).p_values.iloc[:, 0].tolist() == pytest.approx(p, rel=0.03)
    assert mr.power(fit, "cond[T.b]", {"subject": 20}, runs=2).table.loc[20, ["rows", "runs"]].tolist() == [
        240,
        2,
    ]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(1, 12), st.integers(0, 99))
def test_a_planned_design_keeps_balance_crossing_and_nesting(quarter, seed):
    data, n = experiment().sample(frac=1, random_state=seed), 4 * quarter
    design = mr.mixedlm("y ~ group + cond + (1 | subject) + (1 | item) + (1 | subject:cond)", data).design
    planned = with_levels(design, [f.name for f in design.spec.random].index("subject"), n)
    codes = {f.name: z.codes for f, z in zip(planned.spec.random, planned.rows.z, strict=True)}
    new = planned.frame.reset_index(drop=True).assign(**codes)
    assert (pd.crosstab(new.subject, new.item) == 1).all(axis=None)
    assert new.subject.nunique() == n and new["subject:cond"].nunique() == 2 * n
    assert (new.groupby("subject").group.nunique() == 1).all()
    assert (new.groupby(["group", "item", "cond"]).size() == quarter).all()


def test_nested_factors_grow_together():
    fit = mr.mixedlm("y ~ cond + (1 | school) + (1 | subject)", experiment()).fit()
    more_schools = with_levels(fit.design, 0, 6).spec.factors
    more_subjects = with_levels(fit.design, 1, 18)
    assert [factor.n_levels for factor in more_schools] == [6, 24]
    assert np.bincount(more_subjects.rows.z[0].codes).tolist() == [72] * 3
    result = mr.power(fit, "cond", {"subject": [12, 30], "school": 6}, runs=2)
    assert result.table["rows"].to_dict() == {(12, 6): 144, (30, 6): 360}
    line = mr.plots.power(result).axes[0].lines[-1]
    assert line.get_xydata().tolist() == [[12, result.table.power.iloc[0]], [30, result.table.power.iloc[1]]]


def test_failed_refits_are_not_misses(pilot, monkeypatch):
    working, outcomes = MixedFit.fitted_to, iter([True, False] * 5)

    def sometimes(*args, **options):
        if next(outcomes):
            raise mr.ConvergenceError("no optimum")
        return working(*args, **options)

    monkeypatch.setattr(MixedFit, "fitted_to", sometimes)
    with pytest.warns(mr.MixedrecWarning, match="5 of 10 refits failed"):
        table = mr.power(pilot, "cond", effects={"cond[T.b]": 9}, runs=10, n_jobs=1).table
    assert table[["power", "runs", "failed"]].iloc[0].tolist() == [1, 5, 5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"term": "dose"}, "It has 'cond'"),
        ({"effects": {"cond": 1}}, r"cond\[T.b\]"),
        ({"effects": {"cond[T.b]": [1, 2]}}, "one finite number"),
        ({"levels": {"person": 9}}, "subject"),
        ({"levels": {"subject": [1]}}, "at least 2"),
        ({"levels": {"subject": []}}, "at least 2"),
        ({"levels": {"subject": 10**12}}, "smaller"),
        ({"levels": [20]}, "dict"),
        ({"runs": 0}, "runs"),
    ],
)
def test_bad_plans_are_refused(pilot, options, message):
    with pytest.raises(mr.MixedrecError, match=message):
        mr.power(pilot, **{"term": "cond"} | options)


def test_simulations_have_the_models_moments(pilot):
    draws = pilot.simulate(3000, seed=1)
    variance = pilot.scale + sum(own.iloc[0, 0] for own in pilot.varcorr.values())
    assert draws.shape == (144, 3000)
    assert draws.loc[0].var() == pytest.approx(variance, rel=0.1)
    assert draws.loc[1].mean() == pytest.approx(pilot.fe_params.sum(), abs=0.12)


def test_simulations_are_written_as_the_response_was():
    data = experiment()
    data = data.assign(grade=pd.qcut(data.y, 3, ["low", "mid", "high"]), k=(data.y > 0) * 3 + data.item % 3)
    graded = mr.glmm("grade ~ cond + (1 | subject)", data, family="ordinal").fit()
    assert graded.simulate()[0].dtype == data.grade.dtype
    counted = mr.glmm("cbind(k, 5 - k) ~ cond + (1 | subject)", data, family="binomial").fit()
    assert set(counted.simulate(5).stack()) == set(range(6))


@pytest.mark.parametrize("options", [{}, {"noise": "~ cond"}, {"family": "poisson"}])
def test_a_statistic_sees_whole_refits_of_the_simulated_responses(options):
    data, formula = experiment().eval("y = abs(y) * 2 // 1"), "y ~ cond + (1 | subject)"
    model = mr.glmm if "family" in options else mr.mixedlm

    def statistic(fit):
        return {"llf": fit.llf, "b": fit.fe_params["cond[T.b]"], "spread": fit.resid.std(), **fit.icc()}

    fit = model(formula, data, **options).fit()
    by_hand = [
        statistic(model(formula, data.assign(y=y), **options).fit()) for _, y in fit.simulate(3).items()
    ]
    pd.testing.assert_frame_equal(
        fit.bootstrap(3, statistic=statistic).draws, pd.DataFrame(by_hand), atol=2e-3
    )
    with pytest.raises(mr.MixedrecError, match="must return a number"):
        fit.bootstrap(3, statistic=lambda fit: fit.summary())
