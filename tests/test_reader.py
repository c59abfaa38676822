"""Files as people save them give the clean file's result, or a message that names the cause."""

import bz2
import gzip
import io
import lzma
import subprocess
import sys
import unicodedata
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import scipy.io
import scipy.sparse

from mcdl.data import EntriesFile
from mcdl.errors import InputError
from mcdl.io.reader import read_entries, read_features, read_graph, read_pairs
from mcdl.io.wide import read_table

INPUTS = Path(__file__).parent / "inputs"
CLEAN = (INPUTS / "clean.csv").read_text("utf-8")
HEADER, BODY = CLEAN.split("\n", 1)
ENTRIES = [[row, col, float(value)] for row, col, value in (line.split(",") for line in BODY.splitlines())]
ROWS, COLS = pd.Index(["Zoë", "u2", "u3", "u4"]), pd.Index(["Amélie", "Heat", "Up"])


@pytest.fixture
def saved(tmp_path):
    def save(content, name="file.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def records(reading):
    return reading.frame.astype(object).to_numpy().tolist()


def each_line(form, text=CLEAN):
    return "".join(form.format(*line.split(","), n=n) + "\n" for n, line in enumerate(text.splitlines()))


def zipped(**members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


SAME = "clean.csv no-header.tsv excel-europe.csv title-and-blanks.csv"


@pytest.mark.parametrize("name", [*SAME.split(), "pandas-index.csv", "other-order.csv"])
def test_the_samples_hold_the_clean_matrix(name):
    reading = read_entries(INPUTS / name)
    assert records(reading) == ENTRIES and sum(value for *_, value in ENTRIES) == 28
    assert "9 entries of a 4 × 3 matrix" in reading.summary and "\n" not in reading.summary


FORMS = {
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "doubled carriage returns": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "accents apart": unicodedata.normalize("NFD", CLEAN),
    "a byte order mark": CLEAN.encode("utf-8-sig"),
    "text after a closing quote": HEADER + ",review\n" + BODY.replace("\n", ',"Good" they said\n'),
    "bars and decimal commas": BODY.replace(",", "|").replace(".", ","),
    "spaces": CLEAN.replace(",", " "),
    "aligned": "# a comment\n" + each_line("  {:<8}{:<10}{:>6} "),
    "bars": CLEAN.replace(",", "|"),
    "Markdown": each_line("| {} | {} | {} |", f"{HEADER}\n---,---,---\n{BODY}"),
    "quoted after a space": each_line('"{}", "{}", "{}"'),
    "quoted decimal commas": each_line('{},{},"{}"').replace(".", ","),
    "decimal commas and no header": BODY.replace(",", ";").replace(".", ","),
    "decimal commas and tabs": BODY.replace(",", "\t").replace(".", ","),
    "a last separator below the header only": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "a last separator on one line": CLEAN.replace("3.0\n", "3.0,\n"),
    "R's row names": HEADER.replace(",", "\t") + "\n" + each_line("{n}\t{}\t{}\t{}", BODY),
    "a database key": each_line("{n},{},{},{}").replace("0,user", "id,user"),
    "Excel's sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "export details": "Exported,2024-01-31\nBy,Ann\n\n" + CLEAN,
    "a title, with commas; and more": "Ratings, spring; 2024\n" + CLEAN.replace(",", "\t"),
    "a title and no header": "Film club\n" + BODY,
    "two header rows": "Who,What,How\n" + CLEAN,
    "a code fence": f"```csv\n{CLEAN}```\n",
    "comments": "# from the club\n" + CLEAN.replace("u3,Heat", "# late\nu3,Heat"),
    "savetxt's header": "# " + CLEAN,
    "unusual names": "critic,picture,verdict\n" + BODY,
    "unusual names and a note": "critic,picture,verdict,note\n" + BODY.replace("\n", ",fine\n"),
    "RecBole": "item_id:token\tuser_id:token\trating:float\n" + each_line("{1}\t{0}\t{2}", BODY),
    "Book-Crossing": '"Book-Rating";"ISBN";"User-ID"\n' + each_line('"{2}";"{1}";"{0}"', BODY),
    "an id beside a title": "title,userId,movieId,rating\n" + each_line("t{n},{},{},{}", BODY),
    "keys of their own": "row_id,rating_id,user_id,item_id,rating\n" + each_line("{n},{n},{},{},{}", BODY),
    "pandas's numbered columns": "0,1,2\n" + BODY,
    "times of zero": each_line("{}::{}::{}::0", BODY),
    "times with colons": each_line("{},{},{},2024-01-31 12:30:0{n}", BODY),
    "reviews over two lines": HEADER + ",review\n" + BODY.replace("\n", ',"good,\n""very"" good"\n'),
    "backslash escapes": HEADER + ",review\n" + BODY.replace("\n", ',"a \\"good, long\\" one"\n'),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped(**{"ratings.csv": CLEAN, "__MACOSX/._ratings.csv": "x"}),
}


@pytest.mark.parametrize("form", FORMS)
def test_other_forms_hold_the_clean_matrix(saved, form):
    assert records(read_entries(saved(FORMS[form]))) == ENTRIES


def test_labels_stay_as_typed():
    typed = ["007", "7", "NA", "null", "nan", "9000000000000000001", "-5", "@ann", "=1+1"]
    assert read_entries(INPUTS / "labels.csv").frame["row"].unique().tolist() == typed


@pytest.mark.parametrize(
    ("label", "encoding", "line"),
    [("Łukasz", "cp1250", 3002), ("山田太郎", "cp932", 3002), ("Søren", "utf-16", 1), ("Иван", "utf-16-le", 1)],
)
def test_text_that_is_not_utf8_needs_its_encoding_named(saved, label, encoding, line):
    text = "user,item,rating\n" + "".join(f"u{k},a,1\n" for k in range(3000)) + f"{label},b,3\n"
    with pytest.raises(InputError, match=f"line {line} is not UTF-8.*--encoding"):
        read_entries(path := saved(text.encode(encoding)))
    assert records(read_entries(path, encoding=encoding))[-1] == [label, "b", 3]


@pytest.mark.parametrize(("name", "encoding"), [("excel-unicode.txt", "utf-16"), ("double-colon.dat", "cp1252")])
def test_the_samples_in_other_encodings(name, encoding):
    assert records(read_entries(INPUTS / name, encoding=encoding)) == ENTRIES


def test_options_settle_what_cannot_be_found(saved):
    path = saved("x~b~a~y\n1,234~Heat~Łukasz~7\n".encode("cp1250"))
    options = {"encoding": "cp1250", "separator": "~"}
    assert records(read_entries(path, ["a", "b", "x"], decimal=",", **options)) == [["Łukasz", "Heat", 1.234]]
    assert records(read_entries(path, ["3", "2", "1"], decimal=".", **options)) == [["Łukasz", "Heat", 1234]]


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        (["1,234.5", "2,000"], [1234.5, 2000]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1\u00a0234,5", "1'000"], [1234.5, 1000]),
        (["−3", "(4)", "5-", "+6", "７", "1e-2", " .5 "], [-3, -4, -5, 6, 7, 0.01, 0.5]),
        (["4,5", "3.5"], [4.5, 3.5]),
        (["0.123", "1.234"], [0.123, 1.234]),
    ],
)
def test_numbers_as_people_type_them(saved, typed, values):
    text = "user;item;rating\n" + "".join(f"u{k};a;{value}\n" for k, value in enumerate(typed))
    assert read_entries(saved(text)).frame["value"].tolist() == values


def test_ids_that_were_saved_as_floats_are_integers(tmp_path):
    np.savetxt(tmp_path / "m.txt", [[196, 242, 3.5], [7, 10, 1]])
    assert records(read_entries(tmp_path / "m.txt")) == [[196, 242, 3.5], [7, 10, 1]]


def test_a_line_without_a_value_is_no_entry_but_keeps_its_labels(saved):
    data = EntriesFile(saved("u9,Up,\n" + BODY + "u2,Jaws,NA\n"), test_fraction=0)
    assert (data.given.shape, len(data.given)) == ((5, 4), 9)
    assert "2 cells without a value" in data.source.summaries[0]


LONG = "user,item,rating,note\n" + "".join(f"u{k},a,1,x\n" for k in range(100))
REFUSED = {
    "line 3: 'four' in 'rating'": (INPUTS / "bad-value.csv").read_bytes(),
    "line 4: 'inf'": CLEAN.replace("5.0", "inf"),
    "line 4: 'NaN'": CLEAN.replace("5.0", "NaN"),
    "line 1: 'four'": BODY.replace("4.5", "four", 1),
    "line 104: '1e999'": LONG + "\n\nv,a,1e999,x\n",
    "line 104: 'two'": LONG + 'v,a,1,"x\ny"\nw,a,two,x\n',
    "line 102: a quote": LONG + 'v,a,1,"open\nw,a,2,x\ny,a,3,"shut"\n',
    "line 103: a quote": LONG + 'v,a,1,x\nw,a,2,"cut sho',
    "line 102 has 5 cells": LONG + "v,a,1,5,x\n",
    "line 2 has 4 cells": CLEAN.replace(".", ","),
    "line 11 has 2 cells": CLEAN + "u5,Up",
    "line 11: the cell in 'item' is empty": CLEAN + "Total,,99\n",
    "line 2: '1,234'.*--decimal": 'user,item,rating\nu,a,"1,234"\n',
    "line 2: '1.234'.*--decimal": "user;item;rating\nu;a;1.234\n",
    "two columns are called 'rating'": "user,item,rating,rating\nu,a,1,2\n",
    "no column for row": "time,item,rating\n1,a,2\n",
    "mcdl impute": "name,Heat,Up,Jaws\nann,1,2,3\nbob,2,3,4\n",
    "cannot tell which": "name,height,weight\nann,1.7,60\nbob,1.8,70\n",
    "--columns": "1,10,978300000,4\n2,11,978300001,5\n",
    "cannot tell which columns": "0,1,10,4\n1,2,11,5\n",
    "is empty": b"",
    "nothing below": HEADER,
    "cut short": gzip.compress(CLEAN.encode())[:-12],
    "damaged": b"PAR1 and then nothing",
    "holds 2 files": zipped(a=CLEAN, b=CLEAN),
    "JSON": '[{"user": "u", "item": "a", "rating": 1}]',
    "save it as .xlsx": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
    "is not UTF-8 text": bytes(range(256)),
    "promises": "%%MatrixMarket matrix coordinate real general\n3 3 9999999999\n1 1 1\n",
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(saved, message):
    with pytest.raises(InputError, match=f"file.csv: .*{message}"):
        read_entries(saved(REFUSED[message]))


def test_a_workbook_with_notes_first_and_an_offset_table(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Ratings")
    for row in [["Film club"], [], *([None, *entry] for entry in [HEADER.split(","), *ENTRIES, [196, "Up", 1.234]])]:
        sheet.append(row)
    book.save(path := tmp_path / "book.xlsx")
    assert records(read_entries(path)) == [*ENTRIES, ["196", "Up", 1.234]]
    with pytest.raises(InputError, match="no sheet 'Other'; choose from: Sheet, Ratings"):
        read_entries(path, tab="Other")


def test_parquet_with_labels_in_its_index(tmp_path):
    frame = pd.DataFrame({"rating": [True, False], "item": [7.0, 8.0], "when": pd.to_datetime([2, 1])}, ["a", "007"])
    frame.rename(columns={"when": "date"}).rename_axis("user").to_parquet(tmp_path / "m.parquet")
    ratings = EntriesFile(tmp_path / "m.parquet").ratings()
    assert ratings.iloc[:, :3].to_numpy().tolist() == [["a", 7, 1], ["007", 8, 0]] and "time" in ratings


def test_matrix_market_counts_from_1_and_keeps_zeros_and_empty_rows(tmp_path):
    scipy.io.mmwrite(tmp_path / "m.mtx", scipy.sparse.coo_array(([0.0, 2.5], ([0, 2], [1, 0])), shape=(4, 2)))
    matrix = EntriesFile(tmp_path / "m.mtx", test_fraction=0).given
    assert matrix.shape == (4, 2) and matrix.to_frame().to_numpy().tolist() == [[1, 2, 0], [3, 1, 2.5]]


@pytest.mark.parametrize(
    "text",
    [
        "Zoë,Heat\nnew,Up\n",
        "item;user\nHeat;Zoë\nUp;new\n",
        "picture\tcritic\nHeat\tZoë\nUp\tnew\n".encode("utf-8-sig"),
        unicodedata.normalize("NFD", ",row,col\n0, Zoë ,Heat\n1,new,Up\n"),
        "Zoë,Heat,3\nnew,Up,4\n",
    ],
)
def test_pairs_match_however_they_were_saved(saved, text):
    reading = read_pairs(saved(text), ROWS, COLS, ["critic", "picture", "verdict"])
    assert records(reading) == [["Zoë", "Heat"], ["new", "Up"]] and "1 had an unseen label" in reading.summary


def test_a_first_pair_of_unseen_labels_is_not_lost(saved):
    assert records(read_pairs(saved("new,newer\nu2,Up\n"), ROWS, COLS)) == [["new", "newer"], ["u2", "Up"]]


def test_pairs_that_lost_their_zeros_or_gained_a_point(saved):
    pairs = saved('row,col\n7,5.0\n"1,960",6.0\n')
    assert records(read_pairs(pairs, pd.Index(["007", "1960"]), pd.Index([5, 6]))) == [["007", 5], ["1960", 6]]
    assert "1 had" in read_pairs(saved("row,col\n007,5\n8,5\n"), pd.Index(["007", "008"]), pd.Index([5])).summary


def test_the_separator_of_the_entries_serves_other_files_only_where_it_occurs(saved):
    path = saved("Łukasz,Up\n".encode("cp1250"))
    assert records(read_pairs(path, pd.Index(["Łukasz"]), COLS, encoding="cp1250", separator="~")) == [["Łukasz", "Up"]]


def test_swapped_pairs_are_an_error(saved):
    with pytest.raises(InputError, match="none of its labels is known; are its two columns swapped"):
        read_pairs(saved("Heat,Zoë\nUp,u2\n"), ROWS, COLS)


@pytest.mark.parametrize(
    ("text", "weight"),
    [
        ("Zoë,u2\nu4,u9\n", 1),
        ("one,other\nZoë,u2\nu4,u9\n", 1),
        ("# Directed graph\n# FromNodeId\tToNodeId\nZoë\tu2\nu4\tu9\n", 1),
        ("user,friend,date\nZoë,u2,20240131\nu4,u9,20240131\n", 1),
        ("user1,user2,closeness\nZoë,u2,0.5\nu4,u9,0.5\n", 0.5),
        ("weight;to;from\n0,5;u2;Zoë\n0,5;u9;u4\n", 0.5),
    ],
)
def test_graphs(saved, text, weight):
    assert records(read_graph(saved(text), ROWS)) == [["Zoë", "u2", weight], ["u4", "u9", weight]]


@pytest.mark.parametrize(
    ("text", "message"), [("Zoë,u2,-1\n", "line 1.*negative"), ("Heat,Up\nUp,Heat\n", "none of its")]
)
def test_bad_graphs(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_graph(saved(text), ROWS)


def test_features_code_categories_and_leave_out_titles(saved):
    path = saved("movieId,title,year,genres\nUp,Up!,2009,Cartoon|Comedy\nHeat,Heat!,,Crime\nAmélie,A,2001,Comedy\n")
    reading = read_features(path, COLS, "col")
    assert reading.frame.loc["Up"].tolist() == [2009, 1, 1, 0] and np.isnan(reading.frame.loc["Heat"].iloc[0])
    assert "'title'" in reading.summary
    assert EntriesFile(INPUTS / "clean.csv", col_features=path).given.col_features[1].tolist() == [2005, 0, 0, 1]


def test_the_sample_graph():
    matrix = EntriesFile(INPUTS / "clean.csv", row_graph=INPUTS / "graph.csv", test_fraction=0).given
    assert matrix.row_labels.tolist() == ["Zoë", "u2", "u3", "u4", "u9"]
    edges = dict(
        zip(map(tuple, matrix.row_graph.edge_index.T.tolist()), matrix.row_graph.edge_weight.tolist(), strict=True)
    )
    assert edges == {(0, 1): 2, (1, 0): 2, (2, 2): 1, (3, 4): 1, (4, 3): 1}


def test_the_datamodule_splits_by_seed_or_by_file(saved):
    data = EntriesFile(INPUTS / "clean.csv", test_fraction=1 / 3)
    assert sorted(pd.concat([data.given.to_frame(), data.test.to_frame()]).to_numpy().tolist()) == sorted(ENTRIES)
    assert len(data.test) == 3
    data = EntriesFile(INPUTS / "clean.csv", test_path=saved("u2;Heat;1,5\nu3;Jaws;2\n"))
    assert (len(data.given), data.test.values.tolist()) == (9, [1.5, 2])


@pytest.mark.parametrize(
    "dates", [("2024-02-01", "2024-01-31 10:00"), ("01/02/2024", "31/01/2024"), ("2/1/2024", "1/31/2024"), ("20", "3")]
)
def test_times_keep_their_order(saved, dates):
    times = EntriesFile(saved("user,item,rating,date\nu,a,1,{}\nu,b,2,{}\n".format(*dates))).ratings()["time"]
    assert 0 < times[0] - times[1] <= 86400


def test_the_datamodule_gives_times_on_request(saved):
    path = saved("user,item,rating,timestamp\nv,a,1,30\nu,b,,20\nu,a,2,10\n")
    data = EntriesFile(path, test_path=saved("u,b,1,1970-01-02\n", "test.csv"), times=True)
    assert (data.given.times.tolist(), data.test.times.tolist()) == ([10, 30], [86400])
    assert EntriesFile(path).given.times is None
    with pytest.raises(InputError, match="no time column"):
        _ = EntriesFile(INPUTS / "clean.csv", times=True).given


def test_ambiguous_dates_are_refused_only_when_times_are_needed(saved):
    data = EntriesFile(saved("user,item,rating,date\nu,a,1,01/02/2024\nu,b,2,02/01/2024\n"), test_fraction=0)
    assert len(data.given) == 2
    with pytest.raises(InputError, match=r"line 2.*day first or month first"):
        data.ratings()


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("1,,3\n4,5,?\n", [[1, None, 3], [4, 5, None]]),
        (",1.5,3\n4,5,6\n", [[None, 1.5, 3], [4, 5, 6]]),
        ("a,b\n1,2\n,\n\n3,nan\n,\n,\n", [[1, 2], [None, None], [3, None]]),
        ("Sales\nBy,Ann\n\ncountry,2019,2020\nPeru,1,\nChad,2,3\n", [[1, None], [2, 3]]),
        (",10,20\n1,4,\n2,,5\n", [[4, None], [None, 5]]),
        ("0,1,2\n0.5,,1\n1,2,3\n", [[0.5, None, 1], [1, 2, 3]]),
        ("patient_id;zip;a\n1;00501;1,5\n2;10001;\n", [[1.5], [None]]),
        ("name,a,b\nx,1,2\ny,,4\nTotal,1,6\n", [[1, 2], [None, 4]]),
        ("a\n1\nNA\n3\n", [[1], [None], [3]]),
    ],
)
def test_tables(saved, text, numbers):
    np.testing.assert_array_equal(read_table(saved(text)).numbers, np.array(numbers, dtype=float))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\nx,y\n", "no numeric column.*'a', 'b'"),
        ("a,b\n1,2\n3\n", "line 3 has 1 cell"),
        ("a,b\n1,2\n3,-inf\n", "line 3: '-inf' in 'b'"),
        ("a,b\n1,2\n3,4\n5,six\n", "line 4: 'six' in 'b'.*--keep"),
    ],
)
def test_bad_tables(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(text))


def test_the_reader_takes_a_pipe_and_imports_no_torch():
    code = "import sys, mcdl.io.reader as r; print(len(r.read_entries('/dev/stdin').frame), 'torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], input=FORMS["gzip"], capture_output=True, check=True)
    assert done.stdout.split() == [b"9", b"False"]


@pytest.mark.parametrize("gap", ["", ";;\n", " ; ;\n"])
def test_a_long_file_of_repeated_cells(saved, gap):
    """Its columns are read in several chunks. The header and a blank line must not become labels."""
    lines = [f"{k // 500};{'ab'[k % 2]};{'NA' if k == 70 else f'{k % 3},5'}\n" for k in range(500_000)]
    frame = read_entries(saved("".join(["user;item;rating\n", *lines[:99], gap, *lines[99:]]))).frame
    kept = np.delete(np.arange(500_000), 70)
    assert frame["row"].cat.categories.tolist() == list(range(1000))
    assert frame["col"].cat.categories.tolist() == ["a", "b"]
    assert (frame["row"] == kept // 500).all() and (frame["value"] == kept % 3 + 0.5).all()
    with pytest.raises(InputError, match="line 500002: 'x' in 'rating' is not a finite number"):
        read_entries(saved("".join(["user;item;rating\n", *lines, "1;a;x\n"])))


@pytest.mark.parametrize("total", ["Total,,9", "Grand Total,33,9.0", ",SUM,9"])
def test_a_spreadsheets_total_is_no_entry(saved, total):
    reading = read_entries(saved(f"user,item,rating\n1,10,4\n1,11,2\n2,12,3\n{total}\n"))
    assert records(reading) == [[1, 10, 4], [1, 11, 2], [2, 12, 3]]
    assert "the last line is a total" in reading.summary


def test_a_label_may_be_called_total(saved):
    assert records(read_entries(saved("user,item,rating\na,Up,4\nb,Up,2\nb,Total,3\n")))[-1] == ["b", "Total", 3]


@pytest.mark.parametrize("count", [3, 1000])
def test_a_named_encoding_counts_even_if_every_byte_is_ascii(saved, count):
    text = "user,item,rating\n" + "".join(f"{k},東京大学の映画,4\n" for k in range(count))
    assert records(read_entries(saved(text.encode("iso2022_jp_2")), encoding="iso2022_jp_2"))[0][1] == "東京大学の映画"
    with pytest.raises(InputError, match="unknown encoding"):
        read_entries(saved(text.encode("ascii", "replace")), encoding="nope")
