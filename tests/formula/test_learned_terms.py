import datetime
import pickle
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from dateutil import tz
from numpy.testing import assert_allclose

import mixedrec as mr
from mixedrec.formula import build_design, parse


@pytest.fixture
def visits():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"g": np.arange(120) % 12, "x": rng.gamma(9, size=120).round(2)})
    frame["arm"], frame["w"] = rng.choice(["a", "b"], 120), rng.uniform(0.5, 2, 120)
    return frame.assign(y=frame.x * rng.normal(1, 0.3, 12)[frame.g] + rng.normal(size=120))


BY_HAND = {
    "I(x - x.mean())": lambda x, fitted: x - fitted.mean(),
    "I((x - np.mean(x)) / x.std())": lambda x, fitted: (x - fitted.mean()) / fitted.std(),
    "log(x / max(x))": lambda x, fitted: np.log(x / fitted.max()),
    "I(x - sum(x) / len(x))": lambda x, fitted: x - fitted.mean(),
    "I(x - x.iloc[0])": lambda x, fitted: x - fitted.iloc[0],
    "I(x - x[x > 8].median())": lambda x, fitted: x - fitted[fitted > 8].median(),
    "x.clip(0, x.quantile(0.8))": lambda x, fitted: x.clip(0, fitted.quantile(0.8)),
    "I(x - np.percentile(x, [25, 75])[1])": lambda x, fitted: x - fitted.quantile(0.75),
    "I(abs(x - (x - x.mean()).abs().max()))": lambda x, fitted: abs(x - abs(fitted - fitted.mean()).max()),
}


@pytest.mark.parametrize("term", BY_HAND)
def test_statistics_come_from_the_fitted_rows(visits, term, tmp_path):
    def by_hand(rows):
        return rows.assign(v=BY_HAND[term](rows.x, visits.x))

    fit = mr.mixedlm(f"y ~ arm + {term} + (0 + {term} | g)", visits).fit()
    want = mr.mixedlm("y ~ arm + v + (0 + v | g)", by_hand(visits)).fit()
    new = visits[:3].assign(x=[3.0, 9, 30])
    fit.save(tmp_path / "model")
    for model in (fit, mr.load(tmp_path / "model"), pickle.loads(pickle.dumps(fit))):
        assert_allclose(model.predict(new), want.predict(by_hand(new)), rtol=1e-5)
    means = fit.marginal_means("arm", at={"x": 3}).table.estimate
    assert_allclose(means, want.marginal_means("arm", at={"v": by_hand(new).v[0]}).table.estimate, rtol=1e-5)


@pytest.mark.parametrize("term", ["C(x > x.median(), Sum)", "I(g.map(x.groupby(g).mean()) * x)"])
def test_cross_validation_learns_statistics_from_training_rows(visits, term):
    formula, folds = f"y ~ {term} + (1 | g)", np.arange(120) // 60
    got = mr.cross_validate(formula, visits, folds, methods=["reml"]).predictions["reml"]
    train = visits[60:]
    want = mr.mixedlm(formula, train).fit().predict(visits[:60], bounds=(train.y.min(), train.y.max()))
    assert_allclose(got[:60], want, atol=1e-3)


@pytest.mark.parametrize(
    "formula",
    [
        *(
            f"y ~ {term} + (1 | g)"
            for term in ["x.rank()", "np.cumsum(x)", "x.shift().fillna(0)", "x.diff()"]
        ),
        *(f"y ~ {term} + (1 | g)" for term in ["x.groupby(g).transform('mean')", "mine(x)", "pd.qcut(x, 3)"]),
        "y ~ C(pd.cut(x, 3), Sum) + (1 | g)",
        "y ~ x.duplicated() + (1 | g)",
        "y ~ (mine(x) | g)",
        "y ~ (1 | pd.qcut(x, 9))",
    ],
)
def test_terms_that_rest_on_other_rows_are_refused(visits, formula):
    with pytest.raises(mr.MixedrecError, match="depends on other rows"):
        build_design(formula, visits, env={"mine": lambda x: x - x.mean()})


def test_row_by_row_functions_pass(visits):
    env = {"powers": lambda x: np.vander(x, 3)[:, :2]}
    fit = mr.ols("y ~ powers(x) + arm.str.upper() + w.map(lambda v: v ** 3)", visits, eval_env=env).fit()
    assert_allclose(fit.predict(visits[:1]), fit.fittedvalues[:1])


@pytest.mark.parametrize("terms", ["x + x**2", "log(x) ** 2", "x*x", "x + x:x", "arm * x * x", "(x**2 | g)"])
def test_a_power_never_vanishes(terms):
    with pytest.raises(mr.MixedrecError, match=r"I\((log\(x\)|x) \*\* 2\)"):
        parse(f"y ~ {terms}")


@pytest.mark.parametrize("dtype", [pd.ArrowDtype(pa.decimal128(6, 2)), object])
@pytest.mark.parametrize("term", ["x", "log(x)", "center(x)", "I(x * 0.5)"])
def test_decimals_are_numbers(visits, dtype, term):
    exact = visits.assign(x=pd.Series([None, *(Decimal(f"{x:.2f}") for x in visits.x[1:])], dtype=dtype))
    fit, want = (mr.mixedlm(f"y ~ arm + {term} + (1 | g)", d).fit() for d in (exact, visits[1:]))
    assert_allclose(fit.predict(exact[1:]), want.fittedvalues)
    assert_allclose(fit.marginal_means("arm").table.estimate, want.marginal_means("arm").table.estimate)


def test_repeated_labels_are_never_matched_by_position(visits):
    stacked = visits.set_axis(np.arange(120) % 60)
    for options in [
        {"weights": stacked.w},
        {"subset": stacked.x > 8},
        {"subset": stacked.index[stacked.x > 8]},
    ]:
        with pytest.raises(mr.MixedrecError, match=r"Labels repeat|share a label"):
            mr.ols("y ~ x", stacked.sort_values("x"), **options)
    assert_allclose(mr.ols("y ~ x", stacked, weights=stacked.w).weights, visits.w)


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_columns_of_other_libraries(visits, library):
    module = pytest.importorskip(library)
    column = module.Series if library == "polars" else module.array
    visits = visits.set_axis(visits.index[::-1])
    options = {
        "weights": visits.w.to_numpy(),
        "subset": visits.x.to_numpy() > 8,
        "groups": visits.g.to_numpy(),
    }
    got = mr.mixedlm("y ~ x", visits, **{name: column(value) for name, value in options.items()})
    assert_allclose(got.fit().llf, mr.mixedlm("y ~ x", visits, **options).fit().llf)


@pytest.mark.parametrize("depth", [None, 1, 2])
def test_eval_env_counts_frames_as_statsmodels_does(visits, depth):
    def inner(ols):
        c = 1.0  # noqa: F841
        return ols("y ~ I(x * c)", visits, eval_env=depth).fit().params

    c = 10.0  # noqa: F841
    assert_allclose(inner(mr.ols), inner(smf.ols))


@pytest.mark.parametrize(
    "terms",
    [
        " + ".join(f"v{i}" for i in range(401)),
        " * ".join(f"v{i}" for i in range(40)),
        ":".join(f"v{i}" for i in range(13)),
        "(" + " + ".join(f"v{i}" for i in range(200)) + ") ** 3",
        "(" * 2000 + "x" + ")" * 2000,
        "I(" + " + ".join(["x"] * 200) + ")",
        "I(" + "-" * 20_000 + "x)",
        " + ".join(f"(1 | g{i})" for i in range(401)),
        "x" * 60_000,
    ],
    ids=range(9),
)
def test_formulas_past_a_limit(visits, terms):
    with pytest.raises(mr.MixedrecError, match="limit"):
        build_design(f"y ~ {terms} + (1 | g)", visits)


def test_formulas_at_the_limits(visits):
    wide = visits.join(pd.DataFrame(np.eye(120, 399)).add_prefix("v"))
    terms = [f"v{i}" for i in range(399)] + ["I(x.mean()" + " + x" * 140 + ")"]
    design = build_design(f"y ~ {' + '.join(terms)} + (1 | g)", wide)
    assert_allclose(design.rows.x[:, -1], 140 * visits.x + visits.x.mean())
    assert len(design.spec.to_state()[0]["fixed"]["variables"]) == 400


@pytest.mark.parametrize(
    "zone",
    [
        tz.tzutc(),
        tz.gettz("Europe/London"),
        tz.tzoffset("mine", -19_800),
        tz.tzlocal(),
        ZoneInfo("America/New_York"),
        datetime.timezone(datetime.timedelta(hours=2), "summer"),
    ],
    ids=str,
)
def test_dates_in_any_time_zone_are_saved(visits, zone, tmp_path):
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(30 * visits.g, unit="D")
    visits["day"] = days.dt.tz_localize(zone)
    fit = mr.mixedlm("y ~ (1 | day)", visits).fit()
    fit.save(tmp_path / "model")
    loaded = mr.load(tmp_path / "model")
    assert_allclose(loaded.predict(visits), fit.fittedvalues)
    assert list(loaded.effects("day").index) == list(fit.effects("day").index)
    if not isinstance(zone, tz.tzlocal):
        assert (loaded.effects("day").index.hour == 0).all()
