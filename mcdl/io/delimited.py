"""Delimited text, from bytes to a sheet."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import chardet
import clevercsv
import numpy as np
import pyarrow as pa
import pyarrow.csv

from mcdl.errors import InputError, require
from mcdl.io.sheet import CODED, COMMENT, HEAD, Record, Sheet, collect

MAX_LINE = 2**24
MAX_COLUMNS = 200_000
# A few labels cannot tell one Latin code page from another, so only the commonest is a candidate.
CODE_PAGES = ["cp1252", "cp1251", "cp932", "gb18030", "cp949"]
UNICODE = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
DOUBLE_COLON = "\x1f"  # stands for MovieLens's "::", since parsers take a single character
SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces", DOUBLE_COLON: "double colons"}


def read(data: bytes, encoding: str | None = None, separator: str | None = None, coded: bool = False) -> Sheet:
    """The cells of a text file. `encoding` applies unless it is Unicode, and `separator` if it occurs.

    With `coded`, a column whose first cells repeat may come as a dictionary, which is faster to use.
    """
    plain = not encoding and data.isascii() and b"\0" not in data
    data, encoding = (data, "ascii") if plain else _as_utf8(data, encoding)
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    data = data.removesuffix(b"\x1a")
    separator, escape = _dialect(data, separator)
    if separator == DOUBLE_COLON:
        data = data.replace(b"::", DOUBLE_COLON.encode())
    elif separator == " " and (
        b"  " in data or b" \n" in data or b"\t" in data or re.search(b"(?m)^[ #%]", data[:9999])
    ):
        data = re.sub(rb'(?m)("[^"]*")|^[#%] .*|^[ \t]+|[ \t]+$|( )[ \t]*', rb"\1\2", data.replace(b"\t", b" "))
    form = _form(encoding, separator)
    start = collect(islice(_records(data, separator, escape), HEAD), form, separator)
    return _regular(data, start, escape, coded) or collect(_records(data, separator, escape), form, separator)


def read_plain(data: pa.Buffer, separator: str | None = None) -> Sheet | None:
    """What `read` gives with `coded`, for long text that needs no mending and so no copy. For any other, None."""
    head, count = data[: 2**20].to_pybytes(), int(data[-1] != ord("\n"))
    if _line_feeds(head) < 10 * HEAD:
        return None
    for offset in range(0, len(data), 2**20):
        block = data[offset : offset + 2**20].to_pybytes()
        if not block.isascii() or any(mark in block for mark in (b'"', b"\r", b"\0", b"\x1a")):
            return None
        count += _line_feeds(block)
    separator = _dialect(head, separator)[0]
    if separator in (" ", DOUBLE_COLON):
        return None
    start = collect(islice(_records(head, separator, None), HEAD), _form("ascii", separator), separator)
    cells = _arrow_cells(data[_last_record(head, start) :], start, coded=True)
    lines = _line_numbers(start, count - int(start.lines[-1]))
    return replace(start, cells=cells, lines=lines) if cells and len(cells[0]) == len(lines) else None


def _form(encoding: str, separator: str) -> str:
    return f"{encoding}, {SEPARATORS.get(separator, repr(separator))}"


def _as_utf8(data: bytes, code_page: str | None) -> tuple[bytes, str]:
    """UTF-8, and the encoding that the bytes had."""
    accent = None if data.isascii() else re.search(b"[\x80-\xff]", data)
    start = accent.start() // 256 * 256 if accent else 0  # what comes before it is the same in every code page
    try:
        candidates = [*UNICODE, *([code_page] if code_page else CODE_PAGES)]
        guess = chardet.detect(
            data[start : start + (2**16 if accent else 2**10)], include_encodings=candidates, no_match_encoding=None
        )
        encoding = guess["encoding"] or code_page or "utf-8"
        if encoding not in ("ascii", "utf-8") or accent:
            data = data.decode(encoding).removeprefix("\ufeff").encode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} is not {encoding} text; if it is text, name its --encoding") from None
    except ValueError:
        raise InputError(f"unknown encoding {code_page!r}") from None
    return data.replace(b"\0", b""), encoding.lower()


def _dialect(data: bytes, separator: str | None) -> tuple[str, str | None]:
    """The separator, and the character that escapes a quote if doubling does not."""
    if separator is not None:
        separator = {"::": DOUBLE_COLON, "\\t": "\t", "tab": "\t"}.get(separator, separator)
        require(len(separator.encode()) == 1 and separator not in '"\r\n', "--separator takes one character, or ::")
    lines = data[: 2**20].decode(errors="ignore").replace("::", DOUBLE_COLON).split("\n")
    lines = [line.strip(" ")[:500] for line in lines[:HEAD] if line.strip() and not COMMENT.match(line)]
    sample = "\n".join(lines)
    # Labels hold spaces all the time, so a space separates only where few lines have anything else that could.
    marks = [mark for mark in SEPARATORS if mark != " " and 2 * sum(mark in line for line in lines) > len(lines)]
    marks = (
        [separator] if separator and separator in sample else marks or [mark for mark in SEPARATORS if mark in sample]
    )
    dialect = clevercsv.Detector().detect(sample, delimiters=marks) if len(marks) > 1 or '\\"' in sample else None
    found = dialect.delimiter if dialect and dialect.delimiter in marks else None
    escape = "\\" if dialect and (dialect.quotechar, dialect.escapechar) == ('"', "\\") else None
    return found or next(iter(marks), ","), escape


def _records(data: bytes, separator: str, escape: str | None) -> Iterator[Record]:
    """Each record that is not a blank line, with the line on which it starts."""
    csv.field_size_limit(max(MAX_LINE, csv.field_size_limit()))
    held: list[str] = []

    def source() -> Iterator[str]:
        for text in io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="\n"):
            if text.count(separator) > MAX_COLUMNS:
                raise csv.Error(f"it has more than the limit of {MAX_COLUMNS:,} columns")
            held.append(text)
            yield text

    dialect = {"delimiter": separator, "escapechar": escape, "skipinitialspace": separator != " "}
    line = 1
    try:
        for cells in csv.reader(source(), **dialect):  # type: ignore[arg-type]
            if len(held) > 1 or held[0].count('"') % 2:  # a quote that is left open swallows the lines below it
                list(csv.reader(held, strict=True, **dialect))  # type: ignore[arg-type]
            if held[0].strip(" \n"):
                yield line, cells
            line += len(held)
            held.clear()
    except csv.Error as error:
        cause = error if "columns" in str(error) else "a quote opens a cell and is not closed at the cell's end"
        raise InputError(f"line {line}: {cause}") from None


def _regular(data: bytes, start: Sheet, escape: str | None, coded: bool) -> Sheet | None:
    """The sheet by Arrow's much faster parser, if below the first records every line is one record of full width."""
    if b'"' in data and start.separator != " " and (f'{start.separator} "'.encode() in data or b'\n "' in data):
        return None  # Arrow takes a quote after a space for text
    offset, end = _last_record(data, start), len(data) - data.endswith(b"\n")
    below = _line_feeds(memoryview(data)[offset:end])
    if not below or data[data.rfind(b"\n", 0, end) + 1 :].count(b'"') % 2:
        return None  # Arrow does not mind a last quote that is left open
    cells = _arrow_cells(pa.py_buffer(data)[offset:], start, coded, escape, b'"' in data)
    if cells is None:
        return None
    lines = _line_numbers(start, below)
    if len(cells[0]) < len(lines):
        codes = np.frombuffer(data, np.uint8)[offset:end]
        blank = np.diff(np.flatnonzero(codes == ord("\n")), append=len(codes)) == 1
        lines = lines[np.r_[np.ones(len(start), bool), ~blank]]
    return replace(start, cells=cells, lines=lines) if len(cells[0]) == len(lines) else None


def _last_record(data: bytes, start: Sheet) -> int:
    """Where the last of the first records begins. Arrow starts there."""
    offset = 0
    for _ in range(int(start.lines[-1]) - 1):
        offset = data.index(b"\n", offset) + 1
    return offset


def _line_feeds(data: bytes | memoryview) -> int:
    codes = np.frombuffer(data, np.uint8)
    return sum(int(np.count_nonzero(codes[k : k + 2**16] == ord("\n"))) for k in range(0, len(codes), 2**16))


def _line_numbers(start: Sheet, below: int) -> np.ndarray:
    """Those of the first records, and of the lines below them."""
    last = int(start.lines[-1])
    lines = np.arange(last + 1 - len(start), last + 1 + below, dtype=np.uint32)
    lines[: len(start)] = start.lines
    return lines


def _arrow_cells(
    rest: pa.Buffer, start: Sheet, coded: bool, escape: str | None = None, quoted: bool = False
) -> list[pa.ChunkedArray] | None:
    """The columns of the first records, continued from the `rest` of the text."""
    types = {
        str(k): CODED if coded and 2 * len(top.unique()) < len(top) else pa.string()
        for k, top in enumerate(start.cells)
    }
    line_length = len(types) + sum(len(top[-1].as_py()) for top in start.cells)
    try:
        table = pa.csv.read_csv(
            pa.BufferReader(rest),
            pa.csv.ReadOptions(column_names=list(types), block_size=max(2**22, min(64 * line_length, 4 * MAX_LINE))),
            pa.csv.ParseOptions(delimiter=start.separator, escape_char=escape or False, newlines_in_values=quoted),
            pa.csv.ConvertOptions(column_types=types, check_utf8=False),
            pa.system_memory_pool(),  # Arrow's own pool would hold twice the memory
        )
    except pa.ArrowInvalid:
        return None
    pairs = zip(start.cells, table, strict=True)
    return [pa.chunked_array([*top[:-1].cast(below.type).chunks, *below.chunks]) for top, below in pairs]
