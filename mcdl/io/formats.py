"""A file of any supported format as a sheet. The format is told by the file's first bytes, not by its name."""

import bz2
import gzip
import io
import lzma
import re
import warnings
import zipfile
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import dropwhile, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet

from mcdl.errors import InputError, require
from mcdl.io import delimited, layout
from mcdl.io.files import PathLike, check_paths
from mcdl.io.sheet import Sheet

MAX_BYTES = 4 * 2**30
MAX_RATIO, RATIO_APPLIES_FROM = 200, 2**28  # ratings pack 3 to 5 times; only a bomb packs 200 times
MAX_WORKBOOK_CELLS = 5 * 10**7
THREE_DECIMALS = r"^(-?[1-9]\d{0,2}\.\d{3})$"  # such a float gets a fourth, so that it cannot be read as thousands
REFUSED = {
    rb"\xd0\xcf\x11\xe0": "it is an old or encrypted workbook; save it as .xlsx or CSV",
    rb"\x93NUMPY|\x89HDF|\x80[\x02-\x05]": "load this binary format in Python instead",
    rb"\s*(\[\s*[{\[]|\{\s*\n)": "it is one JSON document; save it as JSON Lines, CSV or Parquet",
    rb"\d+:\r?\n\d+\b": "it is in the Netflix Prize's format, with a block for each film; put the film on each line",
}


def load(
    path: PathLike,
    encoding: str | None = None,
    separator: str | None = None,
    tab: str | None = None,
    decimal: str | None = None,
    missing: Sequence[str] = (),
    spaces: bool = True,
) -> Sheet:
    """The cells of Parquet, of xlsx, or of text that may be compressed: delimited, JSON Lines or Matrix Market.

    The options are the command line's, with `tab` for `--sheet`. Without `spaces`, a space is never a separator.
    """
    check_paths([path])
    with Path(path).open("rb") as opened:
        file: IO[bytes] = opened if opened.seekable() else io.BytesIO(opened.read(MAX_BYTES + 1))
        size = file.seek(0, io.SEEK_END)
        limit = min(MAX_BYTES, max(RATIO_APPLIES_FROM, MAX_RATIO * size))
        _check_size(size, limit)
        file.seek(0)
        magic = file.read(10)
        try:
            if magic.startswith(b"PAR1"):
                sheet = _parquet(file, limit)
            elif magic.startswith(b"PK\x03\x04") and "xl/workbook.xml" in (archive := zipfile.ZipFile(file)).namelist():
                _check_size(sum(member.file_size for member in archive.infolist()), limit)
                sheet = _workbook(file, tab)
            else:
                sheet = _text(_as_utf8(_unpacked(file, magic, limit), encoding), separator, spaces)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # each library has its own errors for a damaged file
            raise InputError(f"it is damaged or cut short: {error}") from None
    return replace(sheet, decimal=decimal, missing=[str(code) for code in missing])


def _check_size(size: int, limit: int) -> None:
    rule = f"{MAX_BYTES >> 30} GiB" if limit == MAX_BYTES else f"{MAX_RATIO} times its packed size"
    require(size <= limit, f"unpacked, it is larger than the limit of {rule}")


def _open(file: IO[bytes], magic: bytes) -> Any:
    file.seek(0)
    if magic.startswith(b"PK\x03\x04"):
        archive = zipfile.ZipFile(file)
        names = [n for n in archive.namelist() if not n.endswith(("/", ".DS_Store")) and not n.startswith("__MACOSX")]
        require(len(names) == 1, f"the archive holds {len(names)} files; unpack it and name one")
        return archive.open(names[0])
    if magic.startswith(b"\x28\xb5\x2f\xfd"):
        return pa.CompressedInputStream(pa.BufferReader(file.read()), "zstd")
    openers: dict[bytes, Any] = {rb"\x1f\x8b": gzip.open, rb"BZh\d1AY&SY": bz2.open, rb"\xfd7zXZ": lzma.open}
    return next((opener(file) for start, opener in openers.items() if re.match(start, magic)), file)


def _unpacked(file: IO[bytes], magic: bytes, limit: int) -> bytes:
    """A first pass that keeps nothing refuses a bomb before it can fill the memory."""
    stream, size, line = _open(file, magic), 0, 0
    while block := stream.read(2**20):
        _check_size(size := size + len(block), limit)
        line = 0 if b"\n" in block or b"\r" in block else line + len(block)
        require(line <= delimited.MAX_LINE, f"it has a line longer than the limit of {delimited.MAX_LINE >> 20} MiB")
    data = _open(file, magic).read(size)
    for start, problem in REFUSED.items():
        require(not re.match(start, data), problem)
    return data


def _as_utf8(data: bytes, encoding: str | None) -> bytes:
    problem = f"is not {encoding or 'UTF-8'} text; name its --encoding, such as cp1252 or utf-16"
    try:
        text = data.decode(encoding or "utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} {problem}") from None
    except LookupError:
        raise InputError(f"unknown encoding {encoding!r}") from None
    require(not re.match(r"[^\r\n]*\0", text), f"line 1 {problem}")  # UTF-16 can pass for UTF-8 that is full of NULs
    return text.removeprefix("\ufeff").replace("\0", "").encode()


def _text(data: bytes, separator: str | None, spaces: bool) -> Sheet:
    if data.startswith(b"%%MatrixMarket"):
        return _matrix_market(data)
    if re.match(rb'\s*\{\s*"', data):
        options = pyarrow.json.ReadOptions(block_size=2 * delimited.MAX_LINE)
        return _from_arrow(pyarrow.json.read_json(pa.BufferReader(data), options), "JSON Lines")
    return delimited.read(data, separator, spaces)


def _parquet(file: IO[bytes], limit: int) -> Sheet:
    parquet = pyarrow.parquet.ParquetFile(file)
    about = parquet.metadata
    _check_size(about.num_rows * about.num_columns, limit)
    _check_size(sum(about.row_group(k).total_byte_size for k in range(about.num_row_groups)), limit)
    batches, size = [], 0
    for batch in parquet.iter_batches(max(256, 2**16 // max(1, about.num_columns))):  # repeats unpack past their count
        batches.append(batch)
        _check_size(size := size + batch.nbytes, limit)
    return _from_arrow(pa.Table.from_batches(batches, parquet.schema_arrow), "Parquet")


def _from_arrow(table: pa.Table, form: str, first_line: int = 1) -> Sheet:
    """A pandas index becomes the first columns, and pandas's description of the frame goes to `stored.attrs`."""
    require(len(table), "it is empty")
    about, lines = table.schema.pandas_metadata or {}, np.arange(len(table)) + first_line
    index = about.get("index_columns", [])
    if index and isinstance(span := index[0], dict):  # a range is described, not stored
        index[:] = [str(span["name"] or "__index_level_0__")]
        if (span["name"], span["start"], span["step"]) == (None, 0, 1) or index[0] in table.column_names:
            index.clear()
        else:
            table = table.append_column(index[0], pa.array(span["start"] + span["step"] * np.arange(len(table))))
            about["columns"].append(
                {"name": span["name"], "field_name": index[0], "pandas_type": "int64", "numpy_type": "int64"}
            )
    table = table.select([k for _, k in sorted((name not in index, k) for k, name in enumerate(table.column_names))])
    stored = table.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True).set_axis(lines)
    stored.attrs = about
    names = ["" if name.startswith("__index_level") else name for name in table.column_names]
    return Sheet([_as_text(column).fill_null("") for column in table], lines, form, names, stored=stored)


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_floating(column.type):
        with suppress(pa.ArrowException):  # whole numbers may be labels, which must keep every digit
            if (pc.max(pc.abs(column)).as_py() or 0) < 2**53:
                return column.cast(pa.int64()).cast(pa.string())
        return pc.replace_substring_regex(column.cast(pa.string()), THREE_DECIMALS, r"\10")
    if pa.types.is_timestamp(column.type):
        return pc.replace_substring_regex(column.cast(pa.string()), r"( 00:00:00)?\.0+$| 00:00:00$", "")
    with suppress(pa.ArrowException):
        if not pa.types.is_duration(column.type):  # which would pass for a number
            return column.cast(pa.string())
    return pa.chunked_array([[None if cell is None else str(cell) for cell in column.to_pylist()]], pa.string())


def _workbook(file: IO[bytes], tab: str | None) -> Sheet:
    import openpyxl

    def rows(worksheet: Any) -> Any:
        worksheet.reset_dimensions()  # the size that the file states is often wrong
        count = 0
        for row in worksheet.iter_rows(values_only=True):
            count += len(row) or 1
            require(count <= MAX_WORKBOOK_CELLS, f"it has more than the limit of {MAX_WORKBOOK_CELLS:,} cells")
            yield tuple(row)

    def text(cell: Any) -> str:
        if isinstance(cell, float):
            return re.sub(THREE_DECIMALS, r"\g<1>0", repr(cell).removesuffix(".0"))
        return "" if cell is None else str(cell).removesuffix(" 00:00:00" * hasattr(cell, "hour"))

    with warnings.catch_warnings(action="ignore"), closing(openpyxl.load_workbook(file, True, data_only=True)) as book:
        tabs = [s for s in book.worksheets if (s.title == tab if tab else s.sheet_state == "visible")]
        require(tabs, f"it has no sheet {tab!r}; choose from: {', '.join(book.sheetnames)}")
        # A sheet of notes has one column.
        tabs = [s for s in tabs if any(len(row) - row.count(None) > 1 for row in islice(rows(s), layout.HEAD))] or tabs
        form = f"xlsx, sheet {tabs[0].title!r}" + f", the first of {len(tabs)} (see --sheet)" * (len(tabs) > 1)
        cells = list(rows(tabs[0]))
    records = ((line, list(map(text, row)) or [""]) for line, row in enumerate(cells, 1))
    sheet = layout.collect(dropwhile(lambda record: not any(record[1]), records), form)
    width = len(sheet.cells)
    stored = [(cells[line - 1] + (None,) * width)[:width] for line in sheet.lines]
    return replace(sheet, stored=pd.DataFrame(stored, sheet.lines, dtype=object))


def _matrix_market(data: bytes) -> Sheet:
    import scipy.io

    height, width, count = scipy.io.mminfo(io.BytesIO(data))[:3]
    require(count <= 2 * len(data), f"it is cut short: it promises {count:,} entries")
    require(height + width <= 10**7 + 10 * count, f"{height:,} × {width:,} is beyond the limit for so few entries")
    matrix = scipy.io.mmread(io.BytesIO(data))
    require(matrix.dtype.kind != "c", "its values are complex")
    dense = isinstance(matrix, np.ndarray)
    rows, cols = np.nonzero(~np.isnan(matrix)) if dense else (matrix.row, matrix.col)
    values = pa.array(matrix[rows, cols] if dense else matrix.data)
    # A cell without a value keeps the label of a row or column that has no entry.
    no_rows, no_cols = np.setdiff1d(np.arange(height), rows), np.setdiff1d(np.arange(width), cols)
    table = {"row": np.r_[rows, no_rows, 0 * no_cols] + 1, "col": np.r_[cols, 0 * no_rows, no_cols] + 1}
    table["value"] = pa.concat_arrays([values, pa.nulls(len(no_rows) + len(no_cols), values.type)])
    above = next(line for line, text in enumerate(io.BytesIO(data), 1) if text.strip() and not text.startswith(b"%"))
    return _from_arrow(pa.table(table), "Matrix Market", above + 1)
