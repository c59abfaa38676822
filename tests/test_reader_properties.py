"""Any matrix, written in any supported form by other code than ours, reads back equal."""

import contextlib
import csv
import gzip
import io
import unicodedata

import pandas as pd
import pyarrow as pa
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from mcdl.errors import InputError
from mcdl.io import writer
from mcdl.io.reader import read_entries, read_graph, read_pairs
from mcdl.io.text import for_spreadsheet, from_spreadsheet
from mcdl.io.wide import read_table

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
words = st.text("abzZ079 ,;|:\t\n\"'\\=+@#-.é語😀", min_size=1, max_size=6).map(str.strip).filter(bool)
words = words.filter(
    lambda word: word == unicodedata.normalize("NFC", word) and word.strip("-") and not word.endswith(".0")
)
typed = words.filter(lambda word: not word.startswith("'"))
values = st.floats(allow_nan=False, allow_infinity=False) | st.integers(-5, 5).map(float)


@st.composite
def matrices(draw, labels=typed):
    sides = [draw(st.sampled_from([labels, st.integers(-9, 2**63)])) for _ in range(2)]
    entries = draw(st.lists(st.tuples(*sides, values), min_size=1, max_size=8))
    padding = [(k, k % 7, 0.5) for k in range(draw(st.sampled_from([0, 70])))]  # past the lines that decide the layout
    return [[str(row), str(col), value] for row, col, value in [*entries, *padding, *entries]]


def read_back(path, **options):
    frame = read_entries(path, missing=["NA"], **options).frame  # no number is a code
    return [[str(row), str(col), value] for row, col, value in frame.itertuples(index=False)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


@quick
@given(
    matrices(),
    st.sampled_from(",;\t|"),
    st.sampled_from([".", ","]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.permutations(range(3)),
    st.sampled_from([bytes, gzip.compress]),
)
def test_delimited_text(folder, entries, separator, decimal, encoding, end, quoting, order, pack):
    lines = [
        ["user", "item", "rating"],
        *([row, col, repr(value).replace(".", decimal)] for row, col, value in entries),
    ]
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=end, quoting=quoting).writerows(
        [line[k] for k in order] for line in lines
    )
    (folder / "text").write_bytes(pack(text.getvalue().encode(encoding)))
    assert read_back(folder / "text", decimal=decimal, encoding=encoding) == entries


@quick
@given(
    matrices(st.from_regex("[a-z]{1,3}[0-9]", fullmatch=True)), st.sampled_from([",", ";", "\t", "|", " ", "::", ", "])
)
def test_text_without_a_header(folder, entries, separator):
    entries = [entry for entry in entries if entry != ["0", "1", 2]]
    (folder / "bare").write_text(
        "".join(f"{row}{separator}{col}{separator}{value:.17e}\n" for row, col, value in entries)
    )
    assert read_back(folder / "bare") == entries


@quick
@given(matrices(words), st.sampled_from(["out.csv", "out.tsv", "out.csv.gz"]))
def test_our_own_output(folder, entries, name):
    writer.write([pd.DataFrame(entries, columns=["row", "col", "prediction"])], folder / name)
    assert read_back(folder / name) == entries


@settings(quick, max_examples=30)
@given(matrices(), st.sampled_from(["out.parquet", "out.xlsx"]))
def test_parquet_and_workbooks(folder, entries, name):
    entries = [[row, col, value / 2] for row, col, value in entries]
    writer.write([pd.DataFrame(entries, columns=["row", "col", "prediction"])], folder / name)
    found = read_back(folder / name)
    assert [entry[:2] for entry in found] == [entry[:2] for entry in entries]
    assert [entry[2] for entry in found] == [entry[2] for entry in entries]


@pytest.mark.parametrize("seed", range(5))
def test_matrix_market(folder, seed):
    matrix = scipy.sparse.random_array((7, 5), density=0.4, random_state=seed)
    scipy.io.mmwrite(folder / "m.mtx", matrix)
    expected = [[str(i + 1), str(j + 1), x] for i, j, x in zip(matrix.row, matrix.col, matrix.data, strict=True)]
    assert sorted(read_back(folder / "m.mtx")) == sorted(expected)


@quick
@given(st.lists(st.text(" '=+-@\t\r1a(", max_size=5)))
def test_no_text_is_a_formula_and_all_come_back(texts):
    safe = for_spreadsheet(pa.array(texts, pa.string()))
    assert from_spreadsheet(safe).to_pylist() == texts
    assert not any(text.lstrip(" ").startswith(("=", "\t", "\r")) and text[0] != " " for text in safe.to_pylist())
    assert not any(text.lstrip(" ").startswith(tuple("=+-@")) and "(" in text for text in safe.to_pylist())


@settings(quick, max_examples=200)
@given(
    st.lists(st.sampled_from([*'ab1.,;\t "\n\n#-é\0', "user", "item", "rating", "::", "1,a,2\n", "NA"]), max_size=25)
)
def test_any_text_is_read_or_refused_with_a_message(folder, pieces):
    (path := folder / "noise").write_bytes("".join(pieces).encode())
    known = pd.Index(["a", "b", "1"])
    for read in read_entries, read_table, lambda p: read_pairs(p, known, known), lambda p: read_graph(p, known):
        with contextlib.suppress(InputError):
            assert read(path).summary.startswith(str(path))
