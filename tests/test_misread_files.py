"""Kinds of file that are easy to misread give the right values, or a message that names the doubt."""

import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow.parquet
import pytest

from mcdl.errors import InputError
from mcdl.io import writer
from mcdl.io.reader import read_entries, read_features, read_pairs, read_rows
from mcdl.io.times import read_times
from mcdl.io.wide import read_table

INPUTS = Path(__file__).parent / "inputs"
ITEMS = pd.Index([1, 2, 3])


@pytest.fixture
def file(tmp_path):
    """A sample by its name, or a file with the given text."""

    def file(content):
        if "\n" not in content:
            return INPUTS / content
        (tmp_path / "file.txt").write_text(content, "utf-8")
        return tmp_path / "file.txt"

    return file


def records(reading):
    return reading.frame.astype(object).to_numpy().tolist()


def filled_with_half(source, out, **options):
    table = read_table(source, **options)
    levels = {k: table.frame[k].dropna().min() for k, kind in enumerate(table.types) if kind in ("boolean", "category")}
    filled = table.frame.fillna(dict.fromkeys(table.numbers, 0.5) | levels)
    writer.write([table.filled(filled, out)], out, header=bool(table.sheet.names))
    return out


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("two-ratings.csv", "could be the value: 'avg_rating', 'user_rating'.*--columns"),
        ("user,item,score,stars\na,b,1,2\n", "could be the value"),
        ("user,item,rating,user_rating\na,b,1,2\n", "could be the value"),
        ("user,item,mean_score,liked\na,b,1,2\n", "could be the value"),
        ("id-as-value.csv", "no column for value.*an id or a time"),
        ("user,item,sessionId\na,b,7\n", "an id or a time"),
        ("user,item,event_ts\na,b,7\n", "an id or a time"),
        ("who,what,seen\na,b,1700000000123\n", "an id or a time"),
        ("1,10,978300000\n2,10,978300001\n", "an id or a time"),
        ("excel-ids.csv", r"line 2: '9.78E\+12' in 'isbn' is an id that a spreadsheet has rounded"),
        ("user;item;rating\n1,2E+17;a;1\n2E+17;b;2\n", "rounded"),
        ("1.23457e+06 7 1\n2e+06 8 2\n", "rounded"),
        ("latin-1.dat", "line 1 is not UTF-8.*--encoding"),
        ("netflix-prize.txt", "Netflix Prize"),
        ('{"user": "a", "item": "b", "rating": 1}\n{"user": "a", "it', "cut short"),
        ("a,x,4\na,y,-999\nb,x,-999\nb,y,2\n", "line 2: '-999'.*--missing -999"),
    ],
)
def test_entries_in_doubt_are_refused(file, content, message):
    with pytest.raises(InputError, match=message):
        read_entries(file(content))


@pytest.mark.parametrize(
    ("content", "options", "entries"),
    [
        ("two-ratings.csv", {"names": ["1", "2", "user_rating"]}, [[1, 10, 1], [2, 10, 2], [1, 11, 5], [3, 12, 1]]),
        ("user,item,avg_rating,rating,count\na,b,1,2,3\n", {}, [["a", "b", 2]]),
        ("user,item,rating,score\na,b,PG,2\n", {}, [["a", "b", 2]]),
        ("user,item,shop_id,paid\na,b,7,2\n", {}, [["a", "b", 2]]),
        ("user,item,watch_time\na,b,75\n", {}, [["a", "b", 75]]),
        ("user,item,rating\n1e+05,7,1\n2e+05,7,2\n", {}, [[100000, 7, 1], [200000, 7, 2]]),
        ("reviews.jsonl", {}, [["A1", "B01", 5], ["A2", "B01", 3], ["A1", "B02", 4]]),
        (
            '{"review_id": "r", "user_id": "u", "business_id": "007", "stars": 4, "useful": 0, "tags": {"a": [1]}}\n',
            {},
            [["u", "007", 4]],
        ),
        ("a,x,4\na,y,-999\nb,x,-999.0\nb,y,none\n", {"missing": ["-999", "none"]}, [["a", "x", 4]]),
        ("a,x,4\na,y,-999\nb,x,-999\n", {"missing": ["NA"]}, [["a", "x", 4], ["a", "y", -999], ["b", "x", -999]]),
        ("a,x,1\na,y,-1\nb,x,-1\n", {}, [["a", "x", 1], ["a", "y", -1], ["b", "x", -1]]),
        ("User 1,Item 2,4\nUser 2,Item 3,5\n", {}, [["User 1", "Item 2", 4], ["User 2", "Item 3", 5]]),
    ],
)
def test_entries(file, content, options, entries):
    assert records(read_entries(file(content), **options)) == entries


def test_a_named_code_page_keeps_the_accents():
    titles = read_entries(INPUTS / "latin-1.dat", encoding="cp1252").frame["col"].tolist()
    assert titles == ["Café Été (1995)", "Señor Müller (1996)", "Plain (1990)"]


def test_long_ids_that_were_stored_as_floats_keep_their_digits(tmp_path):
    pd.DataFrame({"user": 1, "isbn": [9780345451040.0, 9780345451000.0], "rating": 2}).to_parquet(tmp_path / "m")
    assert read_entries(tmp_path / "m").frame["col"].tolist() == [9780345451040, 9780345451000]


def categories(frame):
    return {label: {name.partition("=")[2] for name in line.index[line == 1]} for label, line in frame.iterrows()}


def test_recboles_tokens_are_categories():
    found = categories(read_features(INPUTS / "recbole.item", ITEMS, "col").frame)
    assert found == {1: {"1995", "Comedy", "Drama"}, 2: {"unknown", "Drama"}, 3: {"1990", "Action", "Comedy"}}


def test_a_labels_lines_are_merged(file):
    found = categories(read_features(file("features-one-per-line.csv"), ITEMS, "col").frame)
    assert found == {1: {"Thai", "Bar"}, 2: {"Thai"}, 3: {"Bar"}}
    text = "item,title,year,genre_id\n1,Up,2009,7\n1,Up,,8\n2,Heat,1995,7\n"
    assert read_features(file(text), ITEMS, "col").frame.to_numpy().tolist() == [[2009, 1, 1], [1995, 1, 0]]
    with pytest.raises(InputError, match="line 5: '1996' in 'year' differs from an earlier number for '2'"):
        read_features(file(text + "2,Heat,1996,8\n"), ITEMS, "col")


@pytest.mark.parametrize("top", ["", "id,1,2\n", "movie,1,2\n", ",0,1\n", "thing,size,mass\n"])
def test_the_header_of_embeddings_is_no_label(file, top):
    assert read_features(file(top + "1,0.5,7\n2,1.5,8\n"), ITEMS, "col").frame.index.tolist() == [1, 2]


def test_prices_and_shares_are_numeric_features(file):
    text = 'item,price,share\n1,"$1,250.50",45%\n2,-$3,7 %\n'
    assert read_features(file(text), ITEMS, "col").frame.to_numpy().tolist() == [[1250.5, 45], [-3, 7]]


def test_a_list_of_names_is_not_split_at_its_spaces(file):
    assert records(read_rows(file("Ann Lee\nBob Ray\n"), pd.Index(["Ann Lee", "Bob Ray"]))) == [
        ["Ann Lee"],
        ["Bob Ray"],
    ]


@pytest.mark.parametrize(
    "time",
    [
        "1706659200",
        "1706659200000",
        "1706659200000000000",
        "20240131",
        "45322",
        "2024-01-31T01:00+01:00",
        "31 Jan 2024",
    ],
)
def test_times_are_seconds(file, time):
    reading = read_entries(file(f"user,item,rating,review_date\na,b,1,{time}\na,c,,{time}\na,d,2,\n"))
    np.testing.assert_array_equal(read_times(reading.times), [1706659200, np.nan])


@pytest.mark.parametrize(("third", "is_time"), [("978300000", True), ("2024-01-31", True), ("4", False)])
def test_a_bare_third_column_of_pairs_is_a_time_only_if_it_looks_like_one(file, third, is_time):
    assert (read_pairs(file(f"1,2,{third}\n2,3,{third}\n"), ITEMS, ITEMS).times is not None) == is_time


@pytest.mark.parametrize(
    ("content", "numbers"),
    [
        ("empty-row.csv", [[1, 2], [None, None], [None, None], [3, 6], [4, None]]),
        (",\n1,2\n\n3,\n", [[None, None], [1, 2], [3, None]]),
        ("name,a\nx,1\ny,\n,\n,\n", [[1], [None]]),
        ("big-integers.csv", [[1, 2], [2, 4], [3, None], [4, 8]]),
        ("sp|P0|A,1.5\nsp|P1|B,2.5\n", [[1.5], [2.5]]),
        ("1,5;2,5\n3,5;4,5\n", [[1.5, 2.5], [3.5, 4.5]]),
        ('1 2 3 "a, b"\n4 ? 6 "c, d"\n', [[1, 2, 3], [4, None, 6]]),
        ("a,b\n-3,1\n-3,-1\n0,-1\n5,1\n", [[-3, 1], [-3, -1], [0, -1], [5, 1]]),
        (
            "spaces-then-tab.data",
            [[21, 6, 250, None, 3100], [30.5, 4, 98, 70, 2100], [14, 8, 350, 160, 4200], [25, 4, 120, 90, 2500]],
        ),
    ],
)
def test_tables(file, content, numbers):
    np.testing.assert_array_equal(read_table(file(content)).numbers, np.array(numbers, dtype=float))


def test_bars_in_the_ids_of_a_tsv():
    expected = pd.read_csv(INPUTS / "tsv-with-bars.tsv", sep="\t", index_col=0)
    assert expected.shape == (8, 70)
    np.testing.assert_allclose(read_table(INPUTS / "tsv-with-bars.tsv").numbers, expected, rtol=1e-15)


def test_a_code_for_missing_values_is_asked_about_and_then_filled(tmp_path):
    with pytest.raises(InputError, match=r"line 3: '-200' in 'co'.*--missing -200"):
        read_table(INPUTS / "sentinel.csv")
    lines = filled_with_half(INPUTS / "sentinel.csv", tmp_path / "out.csv", missing=["-200"]).read_text().split()
    assert lines[1:] == ["1,2.6,113", "2,0.5,92", "3,2.2,0.5", "4,1.6,116", "5,0.5,77", "6,1.2,76"]


@pytest.mark.parametrize("kind", ["csv", "parquet", "xlsx"])
def test_observed_cells_never_change(tmp_path, kind):
    out = filled_with_half(INPUTS / "big-integers.csv", tmp_path / f"out.{kind}")
    found = pd.read_parquet(out) if kind == "parquet" else {"csv": pd.read_csv, "xlsx": pd.read_excel}[kind](out)
    assert list(map(int, found["account"])) == [10**17 + k for k in (1, 2, 3, 4)]
    assert found.iloc[:, 1:].to_numpy().tolist() == [["+ve", 1, 2], ["-ve", 2, 4], ["+ve", 3, 0.5], ["-ve", 4, 8]]


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(3),
        pd.RangeIndex(10, 16, 2),
        pd.RangeIndex(3, name="subject"),
        pd.Index([2.5, 1.5, 9], name="depth"),
        pd.Index(["a", "b", "c"]),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)], names=["site", None]),
    ],
)
def test_parquet_keeps_its_index_and_its_types(tmp_path, index):
    columns = {
        "x": np.array([0.1, np.nan, 1.234], np.float32),
        "count": pd.array([1, None, 3], "Int32"),
        "whole": np.array([1, 2, 3], np.int8),
        "big": pd.array([2**60 + 1, None, 2**60 + 2], "Int64"),
        "kind": pd.Categorical(["u", None, "u"]),
        "note": ["'=a", None, ""],
        "when": pd.to_datetime([1, None, 2], utc=True),
        "ok": pd.array([True, None, False], "boolean"),
        "took": pd.to_timedelta([1, None, 2], "s"),
        "tags": [["a"], None, []],
    }
    (frame := pd.DataFrame(columns).set_axis(index)).to_parquet(source := tmp_path / "in.parquet")
    found = pd.read_parquet(filled_with_half(source, tmp_path / "out.parquet"))
    expected = pd.read_parquet(source).assign(x=frame["x"].fillna(0.5), count=[1, 0.5, 3], ok=frame["ok"].fillna(False))
    expected["kind"] = expected["kind"].fillna("u")
    pd.testing.assert_frame_equal(found, expected, check_exact=True, check_index_type="equiv")
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet")["big"].to_pylist() == [2**60 + 1, None, 2**60 + 2]
    assert len(read_table(filled_with_half(source, tmp_path / "out.xlsx")).numbers) == 3


def test_a_workbook_keeps_each_cells_type(tmp_path):
    day = datetime.datetime(2024, 1, 31, 12, 30)
    rows = [("x", "y", "code", "ok", "day"), (1.125, 2, "12", True, day), (None,) * 5, (3, None, "a", False, None)]
    book = openpyxl.Workbook()
    for row in [("Title",), *rows]:
        book.active.append(row)
    book.save(source := tmp_path / "in.xlsx")
    found = openpyxl.load_workbook(
        filled_with_half(source, tmp_path / "out.xlsx", types={"code": "text"})
    ).active.values
    assert list(found) == [*rows[:2], (0.5, 0.5, None, False, None), (3, 0.5, "a", False, None)]
