"""A file's cells as columns, with the line that each came from, and where among titles and notes the table starts."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mcdl.errors import InputError, require
from mcdl.io import numerals
from mcdl.matrix import columns

HEAD = 60  # the lines that are searched for the table's start
CODED = pa.dictionary(pa.int32(), pa.string())  # text, with each distinct cell stored once in a chunk
Record = tuple[int, list[str]]  # a line's number and its cells
NUMBER = re.compile(r"[-+−(]?[\d.,'’\s]*\d[.,]?([eE][-+]?\d+)?[-)]?|[-+]?inf")
AMBIGUOUS = "could be a fraction or thousands; give the decimal mark with --decimal"
TOTALS = {"total", "totals", "grandtotal", "sum"}
COMMENT = re.compile(r"[#%]+( |$)|```|sep=")


@dataclass(frozen=True)
class Sheet:
    """What a file holds, before any column has a meaning.

    Attributes:
        cells: One array per column: text, which may be `CODED`, unless the format has types.
        lines: The line number of each record.
        form: How the file was saved, in words.
        names: The header. While it is None, the first record may still be one.
        skipped: How many lines of titles and notes stood above the table.
        separator: The delimiter of a text file.
    """

    cells: list[pa.ChunkedArray]
    lines: np.ndarray
    form: str
    names: list[str] | None = None
    skipped: int = 0
    separator: str = ""

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def is_text(self) -> bool:
        return bool(self.separator)

    @property
    def description(self) -> str:
        above = f", {self.skipped} line{'s' * (self.skipped > 1)} above the table skipped" * bool(self.skipped)
        return self.form + ", no header" * (self.names is None) + above

    @property
    def ends_in_total(self) -> bool:
        """Whether the last record is called a total."""
        return len(self) > 2 and any(columns.plain(cell) in TOTALS for cell in self.record(len(self) - 1)[:2])

    def record(self, place: int) -> list[str]:
        return [(column[place].cast(pa.string()).as_py() or "").strip() for column in self.cells]

    def is_rule(self, place: int) -> bool:
        """Whether a record is a row of dashes, as stands under a header for "no unit" or as a line."""
        return set("".join(self.record(place))) == {"-"}

    def with_header(self) -> "Sheet":
        """With the first record as the names."""
        names = [name.removeprefix("# ") for name in self.record(0)]
        return replace(self, names=names, cells=list(map(_without_first, self.cells)), lines=self.lines[1:])

    def select(self, keep: np.ndarray) -> "Sheet":
        if keep.all():
            return self
        mask = pa.array(keep)
        return replace(self, cells=[_plain(column.filter(mask)) for column in self.cells], lines=self.lines[keep])

    def blank(self) -> np.ndarray:
        """Which records have nothing but empty cells."""
        blank = np.ones(len(self), bool)
        for column in self.cells:
            if column.type == CODED and not any(_is_empty(chunk.dictionary).true_count for chunk in column.chunks):
                return np.zeros(len(self), bool)
            if blank.any():
                blank &= _is_empty(_plain(column)).to_numpy()
        return blank

    def sample(self) -> pd.DataFrame:
        """The first records, for `columns.find`. Columns without a header are numbered from 1."""
        table = pa.table({str(k): _plain(column[:200]) for k, column in enumerate(self.cells)})
        names = pd.RangeIndex(1, len(self.cells) + 1) if self.names is None else self.names
        return table.to_pandas().replace(r"^\s*$", None, regex=True).set_axis(names, axis=1)

    def title(self, column: int) -> str:
        return repr(self.names[column]) if self.names and self.names[column] else f"column {column + 1}"

    def fail(self, place: int, column: int, problem: str) -> NoReturn:
        text = self.cells[column][place].as_py()
        shown = "the cell" if text is None or not str(text).strip() else repr(str(text)[:60])
        raise InputError(f"line {self.lines[place]}: {shown} in {self.title(column)} {problem}")

    def numbers(self, column: int, decimal: str | None) -> np.ndarray:
        """A column of finite numbers, with NaN for an empty cell."""
        found = numerals.parse(self.cells[column], decimal, self.separator == ";")
        if (bad := ~np.isfinite(found.values) & ~found.missing).any():
            place = int(bad.argmax())
            self.fail(place, column, AMBIGUOUS if found.ambiguous[place] else "is not a finite number")
        return found.values


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(pa.string()) if column.type == CODED else column


def _without_first(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A slice alone would leave the first cell in its chunk's dictionary, where it would pass for a label."""
    rest = column[1:]
    if column.type != CODED or not len(rest):
        return rest
    return pa.chunked_array([rest.chunk(0).cast(pa.string()).dictionary_encode(), *rest.chunks[1:]])


def _is_empty(cells: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    if cells.type != pa.string():
        return cells.is_null()
    return pc.or_(pc.utf8_is_space(cells), pc.equal(pc.binary_length(cells), 0)).fill_null(True)


def has_number(cells: Iterable[str]) -> bool:
    return any(NUMBER.fullmatch(cell.strip()) for cell in cells)


def filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def table_start(head: list[Record]) -> int:
    """The place of the header, or else of the first record, below any titles, export details and comments."""
    rows = [cells for _, cells in head]
    require(any(map(filled, rows)), "it is empty")
    notes = [not filled(cells) or bool(COMMENT.match(cells[0])) for cells in rows]
    counts = [filled(cells) for cells in rows]
    widest = max((count for count, note in zip(counts, notes, strict=True) if not note), default=0)
    # A header cannot stand below a record that is plainly data.
    end = next((k for k, cells in enumerate(rows) if counts[k] > 2 and has_number(cells) and not notes[k]), len(rows))
    worded = [k for k in range(end) if not has_number(rows[k]) and not {*rows[k]} & {*numerals.MISSING[1:]}]
    # From the surest sign to the weakest: usual names, a full line of words, a gap, and the first line of any width.
    usual = (k for k in worded if columns.is_header(rows[k]) and sum(count >= counts[k] for count in counts[:k]) < 6)
    full = (k for k in worded if counts[k] == widest > 2 and not notes[k] and end < len(rows))
    after_gap = (k for k in range(1, min(end + 1, len(rows))) if _follows_details(head, k, counts))
    first = (k for k in range(len(rows)) if not notes[k] and (counts[k] >= min(2, widest) or has_number(rows[k])))
    start = next(chain(usual, full, after_gap, first), None)
    if start is None:
        raise InputError("it holds nothing but comments")
    return start


def _follows_details(head: list[Record], k: int, counts: list[int]) -> bool:
    """Whether a gap parts this record from a block of `name, value` lines that are narrower than it."""
    gap = not counts[k - 1] or head[k][0] > head[k - 1][0] + 1
    return gap and 0 < max(counts[:k]) <= 2 < counts[k]


def collect(records: Iterator[Record], form: str, separator: str = "") -> Sheet:
    """A sheet from records, one by one. Stray empty cells at a line's end do no harm; a ragged line is an error."""
    head = list(islice(records, HEAD))
    start = table_start(head)
    line, first = head[start]
    below = [cells for _, cells in head[start + 1 :] if filled(cells)]
    one_short = below and all(len(cells) == len(first) + 1 and cells[-1] for cells in below)
    if one_short and separator in ("\t", " ", ";") and not has_number(first):
        first.insert(0, "")  # R gives the column of row names no header
    width = len(first) if separator else max(len(cells) for _, cells in head[start:])
    least = max((k + 1 for k, cell in enumerate(first) if cell.strip()), default=0) if separator else 0

    def even(record: Record) -> Record | None:
        number, cells = record
        if len(cells) == width and not cells[0].startswith("# "):
            return record
        comment = cells and COMMENT.match(cells[0]) and number != line and (len(cells) != width or filled(cells) < 2)
        if comment or not filled(cells):
            return None
        if len(cells) < least or filled(cells[width:]):
            count, text = f"{len(cells)} cell{'s' * (len(cells) > 1)}", separator.join(cells)[:80]
            raise InputError(f"line {number} has {count}, but line {line} has {len(first)}: {text!r}")
        return number, cells[:width] + [""] * (width - len(cells))

    evened = filter(None, map(even, chain(head[start:], records)))
    chunks, lines = [], []
    while batch := list(islice(evened, max(100, 2**18 // width))):
        numbers, rows = zip(*batch, strict=True)
        lines.append(np.array(numbers))
        chunks.append([pa.array(column, pa.string()) for column in zip(*rows, strict=True)])
    cells = [pa.chunked_array(column) for column in zip(*chunks, strict=True)]
    skipped = sum(bool(filled(cells)) for _, cells in head[:start])
    return Sheet(cells, np.concatenate(lines), form, None, skipped, separator)
