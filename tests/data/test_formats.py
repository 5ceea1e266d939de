"""Files without a header, codes for no answer, and the formats besides a long text table."""

import io
import pickle
import zipfile

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from mixedrec.data import read_ratings
from mixedrec.data.files import read_titles
from mixedrec.errors import MixedrecError


@pytest.mark.parametrize(
    "text",
    [
        "B0002,A3F,5,1406998400\nB0003,A9X,4,1406998401\n",
        "5,4,5\n2,3,3\n2,3,1\n",
        "5,4,5,4\n2,3,3,1\n",
        "80,75,90\n20,35,30\n",
        "".join(f"{n},{n % 5 + 1},3\n" for n in range(1, 40)),
    ],
)
def test_columns_without_names_are_not_guessed(read, text):
    with pytest.raises(MixedrecError, match=r"names=.*wide="):
        read(text)


def test_a_small_ordered_design_is_no_sheet_of_scores(read):
    assert read("".join(f"{u},{i},3\n" for u in (1, 2, 3) for i in (1, 2, 3))).shape == (9, 3)


@pytest.mark.parametrize("head", ["", "asin,reviewer,stars\n", "My export\n"])
def test_names(read, head):
    frame = read(head + "B2,ann,\nB3,bo,4\nB3,cy,5\n", names=["item", "user", "rating"])
    assert frame["user"].tolist() == ["ann", "bo", "cy"] and frame["rating"].sum() == 9
    with pytest.raises(MixedrecError, match="2 names for 3 columns"):
        read(head + "B2,ann,1\nB3,bo,4\n", names=["item", "user"])


def coded(code, scale=range(1, 6), name="rating"):
    values = [*list(scale) * 8, code, code]
    return f"user,trial,{name}\n" + "".join(f"{90 + n},{90 + n},{v}\n" for n, v in enumerate(values))


@pytest.mark.parametrize(
    ("code", "name"), [(99, "rating"), (-99, "score"), (999, "Q1"), (9, "stars"), (-1, "rating")]
)
def test_a_code_is_named_and_can_be_emptied_or_kept(read, code, name):
    with pytest.raises(MixedrecError, match=rf"na_values=\[{code}\].*na_values=\[\]"):
        read(coded(code, name=name))
    assert read(coded(code, name=name), na_values=[code]).isna().sum().tolist() == [0, 0, 2]
    assert read(coded(code, name=name), na_values=[])[name].iloc[-1] == code


def test_other_uses_of_codes(read):
    assert read(coded(99, range(40, 96, 5)))["rating"].max() == 99
    assert read(coded("skip"), na_values=["skip"])["rating"].isna().sum() == 2
    assert read(coded(3), na_values={"user": [99], "rating": 1}).isna().sum().tolist() == [1, 0, 8]
    with pytest.raises(MixedrecError, match="-99"):
        read(coded(-99), na_values=[99])


@pytest.mark.parametrize(
    ("text", "users", "items"),
    [
        ("clip,ann,bo\nx,4,5\ny,,2\nz,3,1\n", ["ann", "bo"], "xyz"),
        (",ann,bo\nx,4,5\ny,,2\nz,3,1\n", ["ann", "bo"], "xyz"),
        ("essay,ann,bo\n1,4,5\n2,,2\n3,3,1\n", ["ann", "bo"], [1, 2, 3]),
        ("clip,101,102\nx,4,5\ny,,2\nz,3,1\n", [101, 102], "xyz"),
        ("x,4,5\ny,,2\nz,3,1\n", [1, 2], "xyz"),
        ("ann,bo\n4,5\n,2\n3,1\n", ["ann", "bo"], [1, 2, 3]),
        ("4,5\n,2\n3,1\n", [1, 2], [1, 2, 3]),
    ],
)
def test_wide_sheets(read, text, users, items):
    (a, b), (x, y, z) = users, items
    expected = [(a, x, 4), (b, x, 5), (b, y, 2), (a, z, 3), (b, z, 1)]
    assert list(read(text, wide="users").itertuples(index=False, name=None)) == expected
    turned = read(text, wide="items")[["item", "user", "rating"]]
    assert list(turned.itertuples(index=False, name=None)) == expected


def test_items_may_have_usual_names(read):
    assert read("person,beer,wine,tea\nann,1,2,3\n", wide="items")["item"].tolist() == ["beer", "wine", "tea"]


def test_a_column_of_means_is_no_rater(read):
    with pytest.raises(MixedrecError, match="'Mean' is no user"):
        read("clip,ann,bo,Mean\nx,4,5,4.5\ny,2,2,2\n", wide="users")


@pytest.mark.parametrize("frame", ["{}\n{}\n", "[{},\n{}]"])
def test_json(read, frame):
    first = '{"user": 123456789012345678901, "overall": 5, "zip": "01234"}'
    found = read(frame.format(first, '{"user": "007", "overall": 3.5, "vote": "1,234", "style": {"a": 1}}'))
    assert found.astype(object).fillna("").to_numpy().tolist() == [
        ["123456789012345678901", 5, "01234", "", ""],
        ["007", 3.5, "", "1,234", '{"a": 1}'],
    ]
    with pytest.raises(MixedrecError, match="line 2 is not JSON"):
        read(frame.format(first, "{oops}"))


@pytest.mark.parametrize(
    "ids", ["", '"{""ImportId"":""a""}","{""ImportId"":""b""}","{""ImportId"":""c""}"\n']
)
def test_qualtrics(read, ids):
    frame = read(f'ResponseId,rater,Q1\nResponse ID,Rater,"How good,\nreally?"\n{ids}R_1,ann,4\n')
    assert frame.to_dict("list") == {"ResponseId": ["R_1"], "rater": ["ann"], "Q1": [4]}


def test_json_lines_may_be_blank_or_hold_braces(read):
    frame = read('{"user": "a}\\n{", "rating": 1} \r\n\r\n{"user": "b", "rating": 2}\n\n')
    assert frame.to_dict("list") == {"user": ["a}\n{", "b"], "rating": [1, 2]}


def test_surveymonkey(read):
    frame = read("Respondent ID,Collector ID,Plot,,Music,Age\n,,Alien,Heat,Alien,Response\n114,25,4,5,3,40\n")
    assert list(frame)[2:] == ["Plot - Alien", "Heat", "Music - Alien", "Age"]
    assert frame.to_numpy().tolist() == [[114, 25, 4, 5, 3, 40]]


@pytest.mark.parametrize("write", [pyreadstat.write_sav, pyreadstat.write_dta])
def test_spss_and_stata(tmp_path, write):
    frame = pd.DataFrame({"user": [7.0, 8, 9], "arm": [2.0, 1, np.nan], "rating": [1.0, 5, 5]})
    labels = {"arm": {1: "placebo", 2: "drug"}, "rating": {1: "bad", 5: "good"}}
    write(frame, tmp_path / "survey", variable_value_labels=labels)
    found = read_ratings(tmp_path / "survey")
    assert list(map(str, found["user"])) == ["7", "8", "9"] and found["rating"].tolist() == [1, 5, 5]
    assert found["arm"].cat.categories.tolist() == ["placebo", "drug"]
    assert found["arm"].cat.codes.tolist() == [1, 0, -1]


def test_a_parquet_folder_has_its_partition_columns(tmp_path):
    frame = pd.DataFrame({"rating": [1.0, 2, 3], "user": ["007", "7", "a/b"], "year": [2020, 2021, 2021]})
    frame.to_parquet(tmp_path, partition_cols=["user", "year"])
    (tmp_path / "_SUCCESS").touch()
    assert read_ratings(tmp_path).to_dict("list") == frame.to_dict("list")


@pytest.mark.parametrize(
    "text",
    [
        "1|Toy Story (1995)|01-Jan-1995||http://x.org|0|1\n2|Misérables, Les (1995)|01-Jan-1995||y|1|0\n",
        "1::Toy Story (1995)::Animation|Comedy\n2::Misérables, Les (1995)::Drama|War\n",
        'movieId,title,genres\n1,Toy Story (1995),A|B|C|D|E\n2,"Misérables, Les (1995)",A|B|C|D|E\n',
    ],
)
def test_movielens_titles(tmp_path, text):
    (tmp_path / "films").write_bytes(text.encode("latin-1"))
    assert read_titles(tmp_path / "films").to_dict() == {1: "Toy Story (1995)", 2: "Misérables, Les (1995)"}
    assert read_ratings(tmp_path / "films")["title"][0] == "Toy Story (1995)"


def test_a_format_that_cannot_be_read_is_named(read):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("r.csv", "user,rating\n1,2\n")
    zipped = bytearray(stream.getvalue())
    zipped[8] = zipped[zipped.index(b"PK\x01\x02") + 10] = 9
    for content, name in [(zipped, "Deflate64"), (pickle.dumps([1]), "pickle"), (b"%PDF-1.7\n", "PDF")]:
        with pytest.raises(MixedrecError, match=name):
            read(bytes(content))
