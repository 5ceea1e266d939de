import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mixedrec.data import encode, find_roles, lookup, role_of
from mixedrec.errors import MixedrecError

BIG = 2**62


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.data(), st.sampled_from(["int8", "uint8", "int32", "int64", "uint64", "Int64", "int64[pyarrow]"]))
def test_integers_match_a_plain_sort(data, dtype):
    limits = np.iinfo(dtype.lower().removesuffix("[pyarrow]"))
    low = data.draw(st.sampled_from([limits.min, 0, limits.max - 100]))
    high = data.draw(st.sampled_from([low + 100, limits.max]))
    values = data.draw(st.lists(st.integers(low, high), max_size=30))
    codes, levels = encode(pd.Series(values, dtype=dtype))
    assert codes.dtype == np.int32
    assert levels.tolist() == sorted(set(values))
    assert levels[codes].tolist() == values
    assert lookup(levels, pd.Series(map(str, values), dtype="str")).tolist() == codes.tolist()


@pytest.mark.parametrize(
    ("high", "low", "dtype"),
    [
        (2.5, -1.0, "float64"),
        (BIG + 1, BIG, "Int64"),
        (BIG + 1, BIG, "int64[pyarrow]"),
        (BIG + 1, BIG, object),
        ("null", "NA", "str"),
        ("7", "007", "string"),
        ("b", "a", pd.ArrowDtype(pa.string())),
        ("b", "a", "category"),
        (True, False, "boolean"),
        (pd.Timestamp("2021"), pd.Timestamp("2020"), "datetime64[ns]"),
    ],
)
def test_every_dtype_with_a_missing_value(high, low, dtype):
    values = pd.Series([high, None, low, high], dtype=dtype, index=[0, 0, 1, 1])
    codes, levels = encode(values)
    assert (codes.tolist(), levels.tolist()) == ([1, -1, 0, 1], [low, high])
    assert lookup(levels[::-1], values).tolist() == [0, -1, 1, 0]


def test_categorical_keeps_its_order_and_drops_unused_categories():
    codes, levels = encode(pd.Series(pd.Categorical(["a", "z", None], ["z", "unused", "a"])))
    assert (codes.tolist(), levels.tolist()) == ([1, 0, -1], ["z", "a"])


@pytest.mark.parametrize("dtype", [object, "category"])
def test_numbers_mixed_with_text(dtype):
    codes, levels = encode(pd.Series([7, "7", 7.0, "007", "a", BIG + 1], dtype=object).astype(dtype))
    assert levels[codes].tolist() == ["7", "7", "7", "007", "a", str(BIG + 1)]
    assert len(levels) == 4


@pytest.mark.parametrize("fitted", [7, 7.0, "7", "7.0"])
@pytest.mark.parametrize("asked", [7, 7.0, "7", "7.0"])
def test_seven_is_seven(fitted, asked):
    assert lookup(pd.Index([fitted]), pd.Series([asked])).tolist() == [0]


def test_distinct_ids_stay_distinct():
    assert lookup(pd.Index([7]), pd.Series(["007", "7.5", None])).tolist() == [-1, -1, -1]
    assert lookup(pd.Index(["007", "7", "7.0"]), pd.Series([7])).tolist() == [1]
    assert lookup(pd.Index([BIG + 1, BIG]), pd.Series([float(BIG)])).tolist() == [1]
    assert lookup(pd.Index([BIG, BIG + 1]), pd.Series([BIG + 1], dtype="uint64")).tolist() == [1]


def test_a_level_that_first_occurs_in_the_last_chunk():
    values = np.zeros(2_200_000, dtype=np.int32)
    values[-1] = 5
    codes, levels = encode(pd.Series(values))
    assert (levels.tolist(), codes[-1], codes.sum()) == ([0, 5], 1, 1)


@pytest.mark.parametrize("dtype", ["int32", "category"])
def test_reused_codes_survive_an_edit_of_the_frame(dtype):
    frame = pd.DataFrame({"user": np.arange(100_000)}).astype(dtype)
    codes, _ = encode(frame["user"])
    assert np.shares_memory(codes, getattr(frame["user"].array, "codes", frame["user"].to_numpy()))
    frame.loc[0, "user"] = 9
    assert codes[0] == 0


def test_unhashable_ids_are_refused():
    with pytest.raises(MixedrecError, match="'tags'"):
        encode(pd.Series([[1], [2]], name="tags"))


def test_usual_names():
    names = ["User ID", "userId", "rater", "movieId", "ITEM_ID", "Rating (1-5)", "stars", "user_age", 3]
    assert list(map(role_of, names)) == [*["user"] * 3, "item", "item", "rating", "rating", None, None]
    assert find_roles(["userName", "userId", "ISBN", "Book-Rating"]) == ("userId", "ISBN", "Book-Rating")
    assert find_roles(["judge", "student", "score"], item="student") == ("judge", "student", "score")


@pytest.mark.parametrize(
    ("columns", "given", "message"),
    [
        (["who", "item", "rating"], {}, r"'who', 'item', 'rating'.*--user.*user="),
        (["user", "item", "stars", "score"], {}, r"'stars' or 'score'.*--rating"),
        (["user", "item", "rating"], {"item": "film"}, "no column 'film'"),
        (["user", "item", "rating"], {"user": "user", "item": "user"}, "cannot also be"),
    ],
)
def test_roles_that_cannot_be_found(columns, given, message):
    with pytest.raises(MixedrecError, match=message):
        find_roles(columns, **given)
