"""No value changes, wherever in a file it stands and whatever stores it."""

import csv
import io
import random
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from mixedrec.data import read_ratings, write_table
from mixedrec.data.files import source
from mixedrec.errors import MixedrecError

ODD = [
    '27" monitor',
    '"Heat" (1995)',
    "two\nlines",
    "two\r\n\r\nmore",
    "a,b;c|d\te f",
    "😀" * 40,
    "C:\\",
    "007",
]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 301)


@pytest.mark.parametrize("seed", range(60))
def test_any_table_in_any_dialect_reads_back_equal(read, seed):
    rng = random.Random(seed)
    rows = [[str(rng.randrange(9)), 10**17 + n, rng.randrange(8, 40) / 8, f"t{n % 3}"] for n in range(60)]
    rng.choice(rows)[0] = rng.choice(ODD)
    rng.choice(rows)[3] = rng.choice(ODD)
    sep, decimal = rng.choice([*((sep, ".") for sep in ",;\t| "), (";", ","), ("\t", ",")])
    text = pd.DataFrame(rows, columns=["user", "order", "rating", "note"]).to_csv(
        sep=sep,
        decimal=decimal,
        index=False,
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        lineterminator=rng.choice(["\n", "\r\n"]),
    )
    frame = read(text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])))
    assert frame.astype({"user": str}).to_numpy().tolist() == rows


@pytest.mark.parametrize("at", [0, 30, 99])
@pytest.mark.parametrize(
    ("usual", "odd", "expected"),
    [
        ("100000000000000001", "", [100000000000000001]),
        ("100000000000000001", "NA", [100000000000000001]),
        ("2.5", ".", [2.5]),
        ("7", "007", ["7", "007"]),
        ("1.250", "1.250.000", [1250, 1250000]),
        ("1.250", "3", [1.25, 3]),
        ("", "word", ["word"]),
        ('"a\nb"', '27" monitor', ["a\nb", '27" monitor']),
        ("x", r'"say \"hi\""', ["x", 'say "hi"']),
        ("x", '"Heat" (1995)', ["x", '"Heat" (1995)']),
        ("x", '"' + "word " * 30000 + 'end"', ["x", "word " * 30000 + "end"]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_whole_column_decides(read, usual, odd, expected, at):
    frame = read("user;rating;x\n" + "".join(f"{n};3;{odd if n == at else usual}\n" for n in range(100)))
    assert len(frame) == 100 and set(frame["x"].dropna()) == set(expected)


def test_a_late_decimal_comma_in_another_column_casts_doubt(read):
    with pytest.raises(MixedrecError, match=r"line 2 .*'1\.250' could have"):
        read("rating;price\n" + "3;1.250\n" * 100 + "3,5;1.250\n")


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        *((name, "cp1252") for name in ("José", "Müller", "Søren")),
        *((name, "cp1252") for name in ("Malèna", "Eureka (Yurîka)", "La Vita è bella", "\u00d7")),
        ("Иван", "cp1251"),
        ("Łukasz Wiśniewski i Małgorzata Dąbrowska", "cp1250"),
        ("Jiří Dvořák a Lucie Černá", "cp1250"),
        ("Γιώργος Παπαδόπουλος", "cp1253"),
        ("Çok güzel ve eğlenceli bir film olmuş", "cp1254"),
        ("Jānis Bērziņš un Līga Kalniņa", "cp1257"),
        ("김민준 이서연", "cp949"),
        ("这部电影非常好看", "gbk"),
        ("这部电影非常好看" * 99, "utf-16"),
        ("charset=windows-1252 Zoë", "utf-8"),
    ],
    ids=lambda value: value[:10],
)
def test_encodings(read, name, encoding):
    text = "user,item,rating\n" + "ann,1,2\n" * 80 + f"{name},2,3\n"
    assert read(text.encode(encoding))["user"].iloc[-1] == name


@pytest.mark.parametrize(
    ("name", "encoding"), [("刘金凤", "GB18030"), ("Ayşe Y\u0131lmaz ve Çağla Doğan", "Windows-1254")]
)
def test_an_unclear_encoding_is_refused_with_both_readings(read, name, encoding):
    content = f"user,rating\n{name},4\n".encode(encoding)
    with pytest.raises(MixedrecError, match=f"encoding='{encoding}' for '{name}'"):
        read(content)
    assert read(content, encoding=encoding)["user"][0] == name


@pytest.mark.parametrize(
    "rows",
    [
        [["3.1", "3.10", "3.10"], ["3.10", "4.0", "4.0"]],
        [["001", "002", "001"], ["002", "010", "010"]],
        [["NA", "None", "None"], ["null", "NA", "NA"]],
        [*([str(at), str(at + 1), str(at)] for at in range(40)), ["1", "2", "tie"]],
        [[side, "6", side] for side in ["1", "2", "3", "99"] * 9],
        [["a", "b", "0.5"], ["b", "a", "1.0"]],
    ],
)
@pytest.mark.parametrize("sides", ["model_a,model_b", "left,right", "Home Team,Away Team"])
def test_votes_keep_their_labels(read, sides, rows):
    frame = read(f"{sides},winner\n" + "".join(",".join(row) + "\n" for row in rows))
    assert frame.astype(str).to_numpy().tolist() == rows


@pytest.mark.parametrize("options", [{}, {"rating": "rating"}])
def test_a_rating_may_be_yes_or_no(read, options):
    assert read("user,rating\na,yes\nb,No\n", **options)["rating"].tolist() == ["yes", "No"]
    assert read("user,rating\na,TRUE\nb,FALSE\n", **options)["rating"].tolist() == [True, False]
    with pytest.raises(MixedrecError, match="'no' is not a number"):
        read("user,rating\na,4\nb,no\n", **options)


def test_round_ids_as_r_writes_them(read):
    assert read("user,y\n99999,1\n1e+05,2\n1.1e+07,3\n")["user"].tolist() == [99999, 100000, 11000000]
    assert read("user,y\n100000,1\n1e+05,2\n")["user"].tolist() == ["100000", "1e+05"]


def test_a_workbooks_numbers_do_not_follow_the_decimal_mark(read):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    for row in [("user", "rating", "x"), (7, 3.125, 3.125), ("ann", 4, "3.125"), (8, None, "2,5")]:
        book.active.append(row)
    book.save(stream)
    frame = read(stream.getvalue(), decimal=",")
    assert frame["user"].tolist() == ["7", "ann", "8"]
    np.testing.assert_array_equal(frame[["rating", "x"]], [[3.125, 3.125], [4, 3125], [np.nan, 2.5]])


def test_parquet_integers_and_decimals_are_exact(read):
    stream = io.BytesIO()
    columns = {
        "user": pa.array([Decimal(7), Decimal(0), None], pa.decimal128(38, 10)),
        "seller": pa.array([Decimal(10**20 + n) for n in range(3)], pa.decimal128(38, 0)),
        "author": [10**17, 10**17 + 1, None],
        "rating": [Decimal("3.125"), Decimal("0.1"), Decimal(4)],
    }
    parquet.write_table(pa.table(columns), stream)
    frame = read(stream.getvalue(), decimal=",")
    assert frame["user"].cat.categories.tolist() == [0, 7]
    assert frame["seller"].tolist() == [str(10**20 + n) for n in range(3)]
    assert frame["author"].dropna().tolist() == [10**17, 10**17 + 1]
    assert frame["rating"].tolist() == [3.125, 0.1, 4]


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.parquet"])
def test_what_is_written_is_read_back(tmp_path, name):
    ids = ["@bob", "+44 20", "'@bob", "''=1", "'tis", "-7", "'-7", "=a\nb", "007", 'a\\"b']
    write_table(pd.DataFrame({"user": ids, "=y": 1.5}), tmp_path / name)
    assert read_ratings(tmp_path / name).to_dict("list") == {"user": ids, "=y": [1.5] * len(ids)}
