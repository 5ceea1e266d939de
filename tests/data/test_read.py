import bz2
import csv
import gzip
import io
import lzma
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from mixedrec.data import read_ratings
from mixedrec.data.files import source
from mixedrec.errors import MixedrecError, MixedrecWarning

CLEAN = "user,item,rating\nZoë,10,3.5\nnull,9,4\nZoë,9,1.5\nNA,200,2.5\n"
EXPECTED = pd.DataFrame(
    {
        "user": pd.Categorical(["Zoë", "null", "Zoë", "NA"]),
        "item": pd.Categorical([10, 9, 9, 200]),
        "rating": [3.5, 4, 1.5, 2.5],
    }
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
LINES = CLEAN.splitlines()


def zipped(files):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def workbook(**sheets):
    stream = io.BytesIO()
    with pd.ExcelWriter(stream, engine="openpyxl") as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)
    return stream.getvalue()


SAME_TABLE = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "colons": CLEAN.replace(",", "::"),
    "spaces": CLEAN.replace(",", "   "),
    "european": EUROPEAN,
    "european with title": "Ratings, March 3, 2024\n\n" + EUROPEAN,
    "title with commas": "Ratings, March 3, 2024\n" + CLEAN,
    "padded title": "Ratings,,\n,,\n" + CLEAN,
    "separator hint": "sep=;\n" + EUROPEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "padding": CLEAN.replace(",", " , "),
    "padded quotes": CLEAN.replace(",10,", ', "10",'),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in rows": LINES[0] + "\n" + ",\n".join(LINES[1:]) + ",",
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "row names": EXPECTED.to_csv(quoting=csv.QUOTE_NONNUMERIC),
    "row names without a header cell": EXPECTED.to_csv(sep=" ", index_label=False),
    "ids as floats": EXPECTED.astype({"item": float}).to_csv(index=False),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")},
    **{module.__name__: module.compress(CLEAN.encode()) for module in (gzip, bz2, lzma)},
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped({"ml/movies.csv": "x", "ml/ratings.csv": CLEAN}),
    "parquet": EXPECTED.astype({"user": str, "item": int}).to_parquet(),
    "parquet with categories": EXPECTED.set_axis([5, 3, 2, 9]).to_parquet(),
    "workbook": workbook(notes=pd.DataFrame({"about": ["text"]}), data=EXPECTED),
}


@pytest.mark.parametrize("name", SAME_TABLE)
def test_same_table_however_it_is_saved(read, name):
    assert_frame_equal(read(SAME_TABLE[name]), EXPECTED)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    rows=st.lists(
        st.tuples(
            st.text("abéüß€ ,;|\"'\n", max_size=6).map("u{}x".format),
            st.integers(0, 2**59),
            st.floats(-1e9, 1e9).filter(lambda value: value != round(value, 3)),
        ),
        min_size=3,
        max_size=12,
    ),
    sep=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    encoding=st.sampled_from(["utf-8", "utf-16"]),
    names=st.sampled_from([["user", "item", "rating"], ["who", "what", "y"]]),
    title=st.sampled_from(["", "A survey\n\n"]),
)
def test_round_trip(tmp_path_factory, rows, sep, decimal, encoding, names, title):
    path = tmp_path_factory.getbasetemp() / "round.csv"
    text = pd.DataFrame(rows, columns=names).to_csv(sep=sep, decimal=decimal, index=False)
    path.write_bytes((title + text).encode(encoding))
    assert list(read_ratings(path).itertuples(index=False, name=None)) == rows


@pytest.mark.parametrize("sep", ["\t", "::", ","])
@pytest.mark.parametrize("end", ["\n", ",\n"])
def test_movielens_files_have_no_header(read, sep, end):
    frame = read(f"196,242,3,881250949{end}22,377,1,878887116{end}".replace(",", sep))
    assert frame.to_dict("list") == {
        "user": [196, 22],
        "item": [242, 377],
        "rating": [3, 1],
        "timestamp": [881250949, 878887116],
    }


@pytest.mark.parametrize(
    ("cells", "levels", "missing"),
    [
        ("10 7 007 NA", ["007", "7", "10"], 1),
        ("10 -2 NA 9", [-2, 9, 10], 1),
        ("10 NA null", ["10", "NA", "null"], 0),
        ("1.10 1.1 0x10", ["0x10", "1.1", "1.10"], 0),
        ("12345678901234567890124 12345678901234567890123", [f"1234567890123456789012{n}" for n in "34"], 0),
    ],
)
def test_ids_stay_as_written(read, cells, levels, missing):
    ids = read("g,y\n" + "".join(f"{cell},1\n" for cell in cells.split()), ids=["g"])["g"]
    assert (ids.cat.categories.tolist(), ids.isna().sum()) == (levels, missing)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("g;y\na;3,125\nb;1,250", {}, [3.125, 1.25]),
        ("g;y\na;1.234,5\nb;1.000", {}, [1234.5, 1000]),
        ('g,y\na,"1,234.5"\nb,"2,000"', {}, [1234.5, 2000]),
        ('g,y\na,"3,5"\nb,2.5', {}, [3.5, 2.5]),
        ("g\ty\na\t1,234\nb\t2", {"decimal": ","}, [1.234, 2]),
        ("g\ty\na\t1,234\nb\t2", {"decimal": "."}, [1234, 2]),
        ("g,y\na,\u22121\nb,1\u00a0000\nc,NA\nd,+2\ne,inf", {}, [-1, 1000, np.nan, 2, np.inf]),
    ],
)
def test_ways_to_write_numbers(read, text, options, expected):
    np.testing.assert_array_equal(read(text, **options)["y"], expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("user\nAnn Lee\nBo Ek\n", {"user": ["Ann Lee", "Bo Ek"]}),
        ("User ID , movieId\nann,heat\n", {"User ID": ["ann"], "movieId": ["heat"]}),
        ("y,a,b\n3,student,book\n", {"y": [3], "a": ["student"], "b": ["book"]}),
        ("user,2019,2020\nann,1,2\n", {"user": ["ann"], "2019": [1], "2020": [2]}),
        ("y,school\n1,007\n2,7\n", {"y": [1, 2], "school": ["007", "7"]}),
        ("y,grade,ok\n1,A,TRUE\n2,B,FALSE\n", {"y": [1, 2], "grade": ["A", "B"], "ok": [True, False]}),
        ("y;x\n1,5;2,5\n3,5;4,5\n", {"y": [1.5, 3.5], "x": [2.5, 4.5]}),
        (",y\nann,1\nann,2\n", {"column_1": ["ann", "ann"], "y": [1, 2]}),
        ("user,y\na,1\nb,2\nTotal,5\n", {"user": ["a", "b", "Total"], "y": [1, 2, 5]}),
    ],
)
def test_other_tables(read, text, expected):
    assert read(text).to_dict("list") == expected


STRAY = "y,age\n" + "".join(f"1,{age}\n" for age in range(30)) + "1,old\n"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (
            "Title\n\n" + CLEAN.replace(",4\n", ",four\n"),
            {},
            r"line 5 \(data row 2\), column 'rating': 'four'",
        ),
        ("g,y\na,x\nb,2\n", {"rating": "y"}, "column 'y': 'x' is not a number"),
        ("g,y\na,\uff14\n", {"rating": "y"}, "is not a number"),
        (STRAY, {}, r"line 32 .*'age': 'old'.*ids=\['age'\]"),
        ('g,y\na,"1,234"\nb,2\n', {}, "'1,234' could have a decimal mark"),
        ("x;y\n1,5;1.234\n", {}, "'1.234' could have a decimal mark"),
        (CLEAN + "a,1,3,5\n", {}, "line 6: there are 4 cells"),
        (CLEAN + "a,1\n", {}, "line 6: there are 2 cells"),
        ('rating,user\n1,a\n2,"b\n3,c\n4,d\n', {}, "line 3: a quotation mark"),
        (CLEAN + "Total,,11.5\n", {}, "last row"),
        (CLEAN + "a\0,1,2\n", {}, "line 6: a NUL"),
        (CLEAN, {"ids": "who"}, "no column 'who'. The columns are 'user', 'item', 'rating'"),
        (CLEAN, {"ids": "item", "rating": "item"}, "both"),
        (CLEAN, {"sheet": "a"}, "sheet is for workbook"),
        (CLEAN, {"encoding": "nope"}, "no encoding"),
        (CLEAN.encode("cp1252"), {"encoding": "utf-8"}, "not text in utf-8"),
        ("user,user,rating\n1,2,3\n", {}, "more than one column"),
        ("user,rating\n1.23457E+15,2\n", {}, "spreadsheet has rounded"),
        ("3.5,a,b\n2.5,c,d\n", {}, "no header"),
        (LINES[0], {}, "no rows"),
        ("", {}, "empty"),
        (gzip.compress(CLEAN.encode())[:-12], {}, "cut short"),
        (SAME_TABLE["parquet"][:-20], {}, "damaged"),
        (zipped({"a.csv": CLEAN, "b.csv": CLEAN}), {}, "'a.csv', 'b.csv'"),
        (workbook(a=EXPECTED, b=EXPECTED), {}, "sheets 'a', 'b'"),
        (EXPECTED.assign(rating=["1", "four", "2", "3"]).to_parquet(), {}, "row 2, column 'rating'"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(read, content, options, message):
    with pytest.raises(MixedrecError, match=message):
        read(content, **options)


def test_a_first_row_with_a_missing_id_is_not_a_title(read):
    assert read(",20,3\n1,20,4\n5,60,1\n")["rating"].tolist() == [3, 4, 1]


def test_missing_file(tmp_path):
    with pytest.raises(MixedrecError, match=r"absent\.csv: No such file"):
        read_ratings(tmp_path / "absent.csv")


def test_options_settle_what_is_ambiguous(read):
    assert len(read(STRAY, ids="age")["age"].cat.categories) == 31
    assert list(read(STRAY, columns=lambda names: names[:1])) == ["y"]
    assert len(read(workbook(a=EXPECTED, b=EXPECTED[:2]), sheet="b")) == 2
    assert read("user,y\nЖ,1\n".encode("cp1251"), encoding="cp1251")["user"][0] == "Ж"


def test_notes_on_text_columns(read):
    with pytest.warns(MixedrecWarning, match="'NA' in column 'arm'"):
        assert read("y,arm\n1,a\n2,NA\n")["arm"].isna().tolist() == [False, True]
    with pytest.warns(MixedrecWarning, match="remove units"):
        read("y,price\n" + "".join(f"1,${n}.50\n" for n in range(30)))


def test_parquet_keeps_big_ids_and_a_named_index(read):
    ids = pd.array([2**62 + 1, None, 2**62], dtype="Int64")
    frame = read(pd.DataFrame({"user": ids, "item": [1, 2, 3]}).set_index("item").to_parquet())
    assert frame["user"].cat.categories.tolist() == [2**62, 2**62 + 1]
    assert frame["item"].tolist() == [1, 2, 3]


def test_merged_cells_count_on_each_of_their_rows(read):
    stream = io.BytesIO()
    table = EXPECTED.sort_values("user", ignore_index=True)
    table.set_index(["user", "item"]).to_excel(stream, engine="openpyxl")
    assert_frame_equal(read(stream.getvalue()), table)


class TestManyBlocks:
    HEAD = "user,item,rating,note\n" + "".join(f"{n % 50},{n},3,\n" for n in range(400))

    @pytest.fixture(autouse=True)
    def small_blocks(self, monkeypatch):
        monkeypatch.setattr(source, "BLOCK_BYTES", 200)

    @pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
    def test_surprises_far_below_the_sample(self, read, encoding):
        tail = '007,Amélie,2.5,"two\nlines"\n' * 40 + "\n" * 500
        frame = read((self.HEAD + tail).encode(encoding))
        assert frame["user"].tolist() == [str(n % 50) for n in range(400)] + ["007"] * 40
        assert frame.iloc[-1].tolist() == ["007", "Amélie", 2.5, "two\nlines"]

    def test_a_late_fault_has_its_line(self, read):
        with pytest.raises(MixedrecError, match=r"line 403 \(data row 401\)"):
            read(gzip.compress((self.HEAD + "\n1,1,four,\n" + "1,1,1,\n" * 900).encode()))
