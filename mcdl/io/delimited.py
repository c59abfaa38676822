"""Delimited text as a sheet."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from mcdl.errors import InputError, require
from mcdl.io.layout import COMMENT, HEAD, Record, collect
from mcdl.io.numerals import NUMBER
from mcdl.io.sheet import Sheet

MAX_LINE = 2**24
SEPARATORS = {"\t": "tabs", "::": "double colons", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}


def read(data: bytes, separator: str | None, spaces: bool) -> Sheet:
    """The cells of UTF-8 text. `separator` applies if it occurs, since one option serves several files."""
    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n").removesuffix(b"\x1a")
    separator = "\t" if separator in ("tab", "\\t") else separator or ""
    require(separator == "::" or (len(separator) < 2 and separator != '"'), "--separator takes one character, or ::")
    if re.search(rb'\\"\w', data):  # some databases write \" for ""
        data = re.sub(rb'\\([\\"])', lambda match: b'""' if match[1] == b'"' else match[1], data)
    head = data[: 2**20].decode(errors="ignore")
    separator = separator if separator and separator in head else _separator(head if spaces else head.replace(" ", "_"))
    form = SEPARATORS.get(separator, repr(separator))
    if separator == "::":  # the parser takes a single character
        data, separator = data.replace(b"::", b"\x1f"), "\x1f"
    elif separator == " ":
        data = data.replace(b"\t", b" ")
    return collect(_records(data, separator), form, separator)


def _separator(head: str) -> str:
    """The mark that splits the most lines into equally many cells, and then the one that keeps numbers whole."""
    head = re.sub(r'(?<![^\s,;:|])("[^"]*")+', "text", head)
    lines = [line.strip(" ") for line in head.split("\n")[:HEAD] if line.strip() and not COMMENT.match(line)]

    def fit(mark: str) -> tuple[int, int]:
        rows = [line.split(mark.strip(" ") or None) for line in lines]
        even = max(Counter(len(cells) for cells in rows if len(cells) > 1).values(), default=0)
        return even, sum(len(cell.strip()) for cells in rows for cell in cells[:50] if NUMBER.fullmatch(cell.strip()))

    marks = [mark for mark in SEPARATORS if mark != " " and 2 * sum(mark in line for line in lines) > len(lines)]
    # Labels hold spaces all the time, so a space competes with another mark only where it parts a run of numbers.
    if not marks or any(re.search(r"(?<!\S)(?:-?[\d.]+ +){2}-?[\d.]+(?!\S)", line) for line in lines):
        marks = [mark for mark in SEPARATORS if any(mark in line for line in lines)]
    return max(marks, key=fit, default=",")


def _records(data: bytes, separator: str) -> Iterator[Record]:
    """Each record, with the line on which it starts."""
    csv.field_size_limit(max(MAX_LINE, csv.field_size_limit()))
    dialect: dict[str, Any] = {"delimiter": separator, "skipinitialspace": True}
    source, line = io.BytesIO(data), 1
    reader = csv.reader(map(bytes.decode, source), strict=True, **dialect)
    while True:
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
            return
        except csv.Error:  # text after a closing quote does no harm, but an open quote swallows the lines below it
            text = data[data.rfind(b"\n", 0, source.tell() - 1) + 1 : source.tell()].decode()
            if reader.line_num > line or text.count('"') % 2:
                raise InputError(f"line {line}: a quote opens a cell and is not closed at the cell's end") from None
            yield line, next(csv.reader([text], **dialect))
            line += 1
