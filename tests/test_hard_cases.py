"""Awkward models and untidy DataFrames get the right answer by default, or an error that names the cause.

Each folder of tests/cases holds synthetic data and a case.json with the trap and the right values: the
best of 16 starts of lme4's criterion on standardised data, confirmed by a dense computation.
"""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mixedrec as mr
from tests.reference import dense
from tests.reference.agreement import assert_agrees

pytestmark = pytest.mark.filterwarnings("ignore::mixedrec.errors.MixedrecWarning")

CASES = Path(__file__).parent / "cases"
# What each refusal must name: the column at fault, then the cause.
BLAME = {
    "constant-response": ("rating", "constant|same"),
    "covariate-all-missing": ("x", "missing"),
    "infinite-response": ("rating", "finite"),
    "one-row-per-level": ("user", "one (observation|row)|single (observation|row)"),
    "single-level": ("g", "(one|single) level"),
}
F = "rating ~ x + (1 | user) + (1 | item)"


def read_case(name):
    case = json.loads((CASES / name / "case.json").read_text())
    groups = re.findall(r"[\w.]+", " ".join(re.findall(r"\|([^)]*)\)", case["formula"])))
    text = dict.fromkeys(groups, str)
    return case, pd.read_csv(CASES / name / "data.csv", dtype=text, keep_default_na=False, na_values=[""])


def fit_case(case, data):
    return mr.mixedlm(case["formula"], data, weights=case.get("weights")).fit(reml=case["reml"])


def naming(column):
    return rf"(?<!\w){re.escape(column)}(?!\w)"


@pytest.mark.parametrize("name", sorted(path.name for path in CASES.iterdir() if path.name not in BLAME))
def test_stored_case(name):
    case, data = read_case(name)
    fit, expect = fit_case(case, data), case["expect"]
    renamed = {"(Intercept)": "Intercept", "armtreated": "arm[T.treated]"}
    names = [renamed.get(name, name) for name in expect["fe_names"]]
    fe, se = (dict(zip(names, expect[key], strict=True)) for key in ("fe", "fe_se"))
    assert_agrees(fit, llf=expect["loglik"], fe=fe, se=se, scale=expect["scale"], varcorr=expect["varcomp"])
    assert fit.llf == pytest.approx(expect["loglik"], abs=1e-4)
    assert fit.nobs == expect["nobs"]
    assert fit.is_singular == expect["singular"]


@pytest.mark.parametrize("name", BLAME)
def test_stored_refusal(name):
    column, cause = BLAME[name]
    with pytest.raises(mr.MixedrecError, match=naming(column)) as refusal:
        fit_case(*read_case(name))
    assert refusal.match(cause)


def test_summary_names_the_aliased_column():
    assert "total" in str(fit_case(*read_case("collinear-fixed")).summary())


def test_summary_explains_a_singular_fit():
    assert "singular" in str(fit_case(*read_case("zero-variance")).summary()).lower()


@pytest.fixture
def data():
    """120 ratings with integer IDs, covariates and a slope for each user."""
    rng = np.random.default_rng(5)
    n = 120
    user, item, x = rng.integers(12, size=n), rng.integers(9, size=n), rng.normal(size=n)
    genre, liked = rng.choice(["a", "b", "c"], n), rng.random(n) < 0.4
    effects = rng.normal(size=12)[user] + rng.normal(size=9)[item] + rng.normal(0.3, 0.6, 12)[user] * x
    columns = {"user": user, "item": item, "x": x, "genre": genre, "liked": liked}
    rating = 3 + effects + 0.5 * liked + rng.normal(0, 0.6, n)
    return pd.DataFrame(columns | {"age": rng.integers(18, 70, n), "rating": rating})


def assert_matches_dense(fit, data, fixed=None, slope=None, weights=None):
    """Compare with the dense REML fit of an intercept, `fixed` columns, users (with a `slope`) and items."""
    fixed = {"Intercept": np.ones(len(data))} | ({"x": data["x"]} if fixed is None else fixed)
    z = None if slope is None else np.c_[np.ones(len(data)), slope]
    terms = [dense.Term(data["user"], z), dense.Term(data["item"])]
    best = dense.Model(data["rating"], np.column_stack(list(fixed.values())), terms, weights).fit(3)
    fe, se = (dict(zip(fixed, values, strict=True)) for values in (best.beta, best.se))
    varcorr = dict(zip(["user", "item"], best.covs, strict=True))
    assert_agrees(fit, llf=best.llf, fe=fe, se=se, scale=best.scale, varcorr=varcorr)
    assert fit.nobs == len(data)
    return best.predict(best.model.X, terms)[0]


class TestFrames:
    @pytest.mark.parametrize(
        "index",
        [
            pd.Index(np.arange(120) // 7),
            pd.Index(np.arange(120)[::-1]),
            pd.Index(["same"] * 120, name="user"),
            pd.MultiIndex.from_arrays([np.arange(120) % 3, np.arange(120) // 50]),
        ],
        ids=["duplicated", "reversed", "named-like-a-column", "multi-level"],
    )
    def test_any_index(self, data, index):
        data = data.set_axis(index)
        complete = np.arange(120) % 17 != 3
        fit = mr.mixedlm(F, data.assign(x=np.where(complete, data["x"], np.nan))).fit()
        fitted = assert_matches_dense(fit, data[complete])
        for values in (fit.fittedvalues, fit.predict(data[complete])):
            assert values.index.equals(data.index[complete])
            np.testing.assert_allclose(values, fitted, atol=1e-3)

    def test_unused_categories(self, data):
        padded = data.assign(
            user=pd.Categorical(data["user"], range(-3, 40)),
            genre=pd.Categorical(data["genre"], ["unused", "a", "b", "spare", "c"]),
        )
        fit = mr.mixedlm("rating ~ genre + (1 | user) + (1 | item)", padded).fit()
        assert_matches_dense(fit, data, {f"genre[T.{level}]": data["genre"] == level for level in "bc"})
        assert len(fit.effects("user")) == 12

    def test_level_that_occurs_only_in_dropped_rows(self, data):
        fit = mr.mixedlm(
            "rating ~ genre + (1 | user) + (1 | item)",
            data.assign(rating=data["rating"].where(data["genre"] != "a")),
        ).fit()
        kept = data[data["genre"] != "a"]
        assert_matches_dense(fit, kept, {"genre[T.c]": kept["genre"] == "c"})

    @pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
    def test_nullable_dtypes_with_missing_values(self, data, backend):
        holed = data.convert_dtypes(dtype_backend=backend)
        for row, column in enumerate(holed):
            holed.loc[row, column] = pd.NA
        fit = mr.mixedlm("rating ~ x + age + liked + genre + (1 | user) + (1 | item)", holed).fit()
        kept = data.iloc[holed.shape[1] :]
        fixed = {"x": kept["x"], "age": kept["age"], "liked[T.True]": kept["liked"]}
        fixed |= {f"genre[T.{level}]": kept["genre"] == level for level in "bc"}
        fitted = assert_matches_dense(fit, kept, fixed)
        assert fit.n_dropped == holed.shape[1]
        np.testing.assert_allclose(fit.predict(holed.dropna()), fitted, atol=1e-3)

    @pytest.mark.parametrize("dtype", ["Int64", "int64[pyarrow]", "Float64", "string[pyarrow]"])
    def test_nullable_column_inside_c(self, data, dtype):
        dose = (data["age"] % 2).astype(dtype).mask(data.index == 0)
        fit = mr.mixedlm("rating ~ C(dose) + (1 | user) + (1 | item)", data.assign(dose=dose)).fit()
        assert_matches_dense(fit, data[1:], {fit.fe_params.index[1]: data["age"][1:] % 2})

    def test_missing_values_in_unused_columns_drop_nothing(self, data):
        assert_matches_dense(mr.mixedlm(F, data.assign(note=np.nan)).fit(), data)

    def test_ids_that_mix_integers_and_text(self, data):
        mixed = pd.Series([user if user % 2 else f"u{user}" for user in data["user"]], dtype=object)
        assert_matches_dense(mr.mixedlm(F, data.assign(user=mixed)).fit(), data)

    def test_ids_beyond_float_precision_stay_apart(self, data):
        assert_matches_dense(mr.mixedlm(F, data.assign(user=data["user"] + 2**60)).fit(), data)

    def test_padded_text_id_is_a_level_of_its_own(self, data):
        data["user"] = data["user"].astype(str).replace("3", "007")
        fit = mr.mixedlm(F, data).fit()
        np.testing.assert_allclose(fit.predict(data), assert_matches_dense(fit, data), atol=1e-3)

    @pytest.mark.parametrize("predicted_as", [int, str, float, "category", "Int64"])
    @pytest.mark.parametrize("fitted_as", [int, str, float])
    def test_ids_match_across_types(self, data, fitted_as, predicted_as):
        fit = mr.mixedlm(F, data.astype({"user": fitted_as})).fit()
        np.testing.assert_allclose(fit.predict(data.astype({"user": predicted_as})), fit.fittedvalues)

    def test_one_row_alone(self, data):
        fit = mr.mixedlm("rating ~ center(x) + genre + liked + (x | user) + (1 | item)", data).fit()
        for row in (0, 57):
            alone = fit.predict(data.iloc[[row]].drop(columns="rating"))
            np.testing.assert_allclose(alone, [fit.fittedvalues.iloc[row]])

    def test_unseen_level_of_a_fixed_factor(self, data):
        fit = mr.mixedlm("rating ~ genre + (1 | user)", data).fit()
        with pytest.raises(mr.MixedrecError, match="genre") as refusal:
            fit.predict(data.head(2).assign(genre=["a", "western"]))
        assert refusal.match("western")

    def test_the_frame_is_left_alone(self, data):
        data.loc[3, "x"] = np.nan
        before = data.copy()
        mr.mixedlm(F, data).fit().predict(data.dropna())
        pd.testing.assert_frame_equal(data, before)


class TestScales:
    @pytest.mark.parametrize(
        ("origin", "unit"),
        [(1.7e12, 8.64e7), (1.7e9, 3600), (2015, 3), (0, 1e12), (0, 1e-12), (1e-6, 1e-9)],
        ids=["epoch-ms", "epoch-s", "year", "huge", "tiny", "tiny-with-offset"],
    )
    @pytest.mark.parametrize("random_slope", [False, True])
    def test_covariate_in_any_units(self, data, origin, unit, random_slope):
        """The reference is fitted on x and carried over to t = origin + unit * x."""
        data["t"] = origin + unit * data["x"]
        fit = mr.mixedlm(f"rating ~ t + ({'t' if random_slope else '1'} | user) + (1 | item)", data).fit()
        X = np.c_[np.ones(len(data)), data["x"]]
        terms = [dense.Term(data["user"], X if random_slope else None), dense.Term(data["item"])]
        best = dense.Model(data["rating"], X, terms).fit(3)
        to_t = np.array([[1, -origin / unit], [0, 1 / unit]])
        se = np.diag(to_t @ best.cov_beta @ to_t.T) ** 0.5
        fe, se = (dict(zip(["Intercept", "t"], values, strict=True)) for values in (to_t @ best.beta, se))
        by_user = to_t @ best.covs[0] @ to_t.T if random_slope else best.covs[0]
        varcorr = {"user": by_user, "item": best.covs[1]}
        assert_agrees(fit, llf=best.llf - np.log(unit), fe=fe, se=se, scale=best.scale, varcorr=varcorr)
        assert not fit.is_singular
        np.testing.assert_allclose(fit.predict(data), best.predict(X, terms)[0], atol=1e-3)

    @pytest.mark.parametrize(("origin", "unit"), [(0, 1e15), (0, 1e-15), (1.7e12, 1e3), (-1e8, 1)])
    def test_response_in_any_units(self, data, origin, unit):
        data["rating"] = origin + unit * data["rating"]
        fit = mr.mixedlm("rating ~ x + (x | user) + (1 | item)", data).fit()
        assert_matches_dense(fit, data, slope=data["x"])
        assert not fit.is_singular

    @pytest.mark.parametrize(("unit", "decades"), [(1e-10, 0.5), (1e10, 0.5), (1, 3)])
    def test_weights_in_any_units(self, data, unit, decades):
        weights = unit * 10 ** np.random.default_rng(0).uniform(-decades, decades, len(data))
        assert_matches_dense(mr.mixedlm(F, data, weights=weights).fit(), data, weights=weights)

    @pytest.mark.parametrize("dtype", ["int8", "uint8", "float32"])
    def test_narrow_types_do_not_overflow(self, data, dtype):
        data["rating"] = (data["rating"] * 5 + 50).round()
        narrow = data.astype({"rating": dtype, "age": dtype})
        fit = mr.mixedlm("rating ~ age + I(age**2) + (1 | user) + (1 | item)", narrow).fit()
        assert_matches_dense(fit, data, {"age": data["age"], "I(age ** 2)": data["age"] ** 2})

    def test_raw_polynomial_in_years_is_not_taken_for_aliased(self, data):
        year = data["year"] = 1950.0 + data["age"]
        fit = mr.mixedlm("rating ~ year + I(year**2) + (1 | user) + (1 | item)", data).fit()
        assert_matches_dense(fit, data, {"year": year, "I(year ** 2)": year**2})


class TestAliasing:
    @pytest.mark.parametrize("extra", ["x * 1e9", "x + 1e6", "0 * x", "0 * x + 7"])
    def test_redundant_covariate_is_dropped(self, data, extra):
        data["extra"] = data.eval(extra)
        fit = mr.mixedlm("rating ~ x + extra + (1 | user) + (1 | item)", data).fit()
        assert_matches_dense(fit, data)
        assert "extra" in str(fit.summary())

    def test_full_set_of_dummies(self, data):
        data = data.join(pd.get_dummies(data["genre"], dtype=float))
        fit = mr.mixedlm("rating ~ a + b + c + (1 | user) + (1 | item)", data).fit()
        fitted = assert_matches_dense(fit, data, {"a": data["a"], "b": data["b"]})
        np.testing.assert_allclose(fit.predict(data), fitted, atol=1e-3)

    def test_empty_cell(self, data):
        data = data[~(data["liked"] & (data["genre"] == "b"))]
        fit = mr.mixedlm("rating ~ genre * liked + (1 | user) + (1 | item)", data).fit()
        fixed = {f"genre[T.{level}]": data["genre"] == level for level in "bc"}
        fixed["liked[T.True]"] = data["liked"]
        fixed["genre[T.c]:liked[T.True]"] = data["liked"] & (data["genre"] == "c")
        assert_matches_dense(fit, data, fixed)


@pytest.mark.parametrize(
    ("formula", "culprit"),
    [
        ("rating ~ x + (1 | user) + (1 | row)", "row"),
        ("rating ~ x + (1 | user/row)", "row"),
        ("rating ~ x + (wave | pair)", "pair"),
        ("rating ~ x + (1 | user) + (1 | everyone)", "everyone"),
        ("rating ~ x + (1 | user) + (1 | user_again)", "user_again"),
        ("rating ~ x + (1 | user) + (x | user)", "user"),
        ("rating ~ x + (0 + zero | user)", "zero"),
        ("rating ~ x + (x + twice_x | user)", "twice_x"),
        ("rating ~ C(item) + (1 | item)", "item"),
        ("twice_x ~ x + (1 | user)", "twice_x"),
        ("by_user ~ 1 + (1 | user)", "by_user"),
        ("rating ~ endless + (1 | user)", "endless"),
        ("rating ~ x + (endless | user)", "endless"),
        ("genre ~ x + (1 | user)", "genre"),
        ("rating ~ x + (1 | nobody)", "nobody"),
    ],
)
def test_unidentified_or_impossible_model_is_refused_by_name(data, formula, culprit):
    data = data.assign(
        row=data.index,
        pair=data.index // 2,
        wave=data.index % 2,
        everyone="all",
        user_again="u" + data["user"].astype(str),
        zero=0.0,
        twice_x=2 * data["x"],
        by_user=np.sin(data["user"]),
        endless=data["x"].mask(data.index == 5, np.inf),
    )
    with pytest.raises(mr.MixedrecError, match=naming(culprit)):
        mr.mixedlm(formula, data).fit()


@pytest.mark.parametrize("bad", [-1.0, np.inf])
def test_impossible_weight_is_refused(data, bad):
    data["trust"] = np.where(data.index == 4, bad, 1.0)
    with pytest.raises(mr.MixedrecError, match="trust"):
        mr.mixedlm(F, data, weights="trust").fit()


@pytest.mark.parametrize("name", ["residual-tiny", "response-offset", "response-tiny"])
def test_cross_checks_pass_at_extreme_scales(name):
    case, frame = read_case(name)
    checks = mr.compare(case["formula"], frame).checks
    assert checks.passed.all()
    assert checks.tolerance.max() < 0.01
