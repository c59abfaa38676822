"""A wide table with empty cells: which columns are numbers, and the same table with those cells filled."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mcdl.errors import naming, require
from mcdl.io import formats, headers, numerals
from mcdl.io.files import PathLike
from mcdl.io.sheet import AMBIGUOUS, Sheet
from mcdl.io.text import from_spreadsheet
from mcdl.matrix import columns

IDENTIFIER = re.compile(r"(?i:|#|id|index|unnamed: 0|.*[ _-]id)|.*[a-z]I[Dd]")


@dataclass(frozen=True)
class Table:
    """A table as it was typed, and its numbers.

    Attributes:
        numbers: The cells to model, NaN where empty. Its index and columns are positions in the sheet.
        summary: What was read, and what will be left as it is.
    """

    sheet: Sheet
    numbers: pd.DataFrame
    decimal: str
    summary: str

    def filled(self, cells: np.ndarray, typed: bool = False) -> pd.DataFrame:
        """The whole table, with `cells` in the gaps of `numbers`. Other cells stay as they were.

        With `typed`, the numeric columns hold numbers and not text.
        """
        parts = {}
        for k, column in enumerate(self.sheet.cells):
            if column.type == pa.string():
                column = from_spreadsheet(column)
                column = (
                    _retyped(column) if typed and k not in self.numbers and self.sheet.form != "Parquet" else column
                )
            parts[k] = column.to_pandas(integer_object_nulls=True)
        for place, k in enumerate(self.numbers):
            gaps, is_text = self.numbers[k].isna().to_numpy(), self.sheet.cells[k].type == pa.string()
            rows, new = self.numbers.index[gaps], cells[gaps, place]
            if is_text and not typed:
                texts = pc.replace_substring_regex(
                    pa.array(new).cast(pa.string()), r"\.\d{3}$", r"\00"
                )  # not thousands
                parts[k].iloc[rows] = pc.replace_substring(texts, ".", self.decimal).to_pandas().array
            elif is_text or gaps.any():
                parts[k] = pd.Series(numerals.parse(self.sheet.cells[k], self.decimal).values, copy=True)
                parts[k].iloc[self.numbers.index] = self.numbers[k].to_numpy()
                parts[k].iloc[rows] = new
        return pd.DataFrame(parts).set_axis(self.sheet.names or range(len(parts)), axis=1)


def read_table(path: PathLike, keep: Any = (), decimal: str | None = None, **options: Any) -> Table:
    """Read a wide table. Text columns, identifiers and the columns named in `keep` are not modelled."""
    with naming(path):
        sheet = headers.of_table(formats.load(path, **options))
        blank = sheet.blank()
        require(not blank.all(), "it has a header and nothing below it")
        names = sheet.names or [str(k + 1) for k in range(len(sheet.cells))]
        kept = {columns.named(names, name) for name in keep}
        advice = "; correct it, or pass the column through with --keep"
        numbers, decimal = numeric_columns(sheet, [k for k in range(len(names)) if k not in kept], decimal, advice)
        text = [k for k in range(len(names)) if k not in numbers and not _is_empty(sheet.cells[k])]
        require(numbers.shape[1], f"it has no numeric column among {_titles(sheet, list(range(len(names))))}")

        # A line of bare separators is a row only if rows have no names; several at the end are a spreadsheet's litter.
        litter = blank[::-1].argmin()
        rows = ~blank if text else np.arange(len(sheet)) < len(sheet) - litter * (litter > 1)
        sheet, numbers = sheet.select(rows), numbers[rows].reset_index(drop=True)
        total = sheet.ends_in_total
        numbers = numbers[int(sheet.is_rule(0) and len(sheet) > 2) : len(sheet) - total]
        empty = [k for k in range(len(names)) if k not in numbers and k not in text and names[k]]
        notes = [
            f"{path}: {len(sheet):,} rows, {numbers.shape[1]:,} numeric columns and "
            f"{numbers.isna().to_numpy().sum():,} empty cells ({sheet.description})",
            f"passed through: {_titles(sheet, text)}" * bool(text),
            "the last line is a total, and is passed through" * total,
            f"left empty, with no value to learn from: {_titles(sheet, empty)}" * bool(empty),
        ]
        return Table(sheet, numbers, decimal, "\n".join(filter(None, notes)))


def numeric_columns(sheet: Sheet, among: list[int], decimal: str | None, advice: str = "") -> tuple[pd.DataFrame, str]:
    """The columns that hold numbers, and their decimal mark. A few words among many numbers are a mistake."""
    among = [k for k in among if not _is_identifier(sheet, k)]
    if not among:
        return pd.DataFrame(), "."
    typed = [sheet.cells[k] for k in among]
    if any(column.type != pa.float64() for column in typed):
        typed = [column.cast(pa.string()) for column in typed]
    cells = pa.chunked_array([chunk for column in typed for chunk in column.chunks], typed[0].type)
    if cells.type == pa.string():
        cells = pc.if_else(pc.is_in(cells, pa.array(numerals.ABSENT)), None, cells)
    else:
        cells = pc.if_else(pc.is_nan(cells), None, cells)
    found = numerals.parse(cells, decimal, sheet.separator == ";")
    values, missing, ambiguous = (part.reshape(len(among), -1) for part in found[:3])
    numeric = []
    for place, k in enumerate(among):
        good, stray = ~np.isnan(values[place]) | ambiguous[place], ~np.isfinite(values[place]) & ~missing[place]
        words = (~good & ~missing[place]).sum()
        if (
            not good.any()
            or words > good.sum()
            or (words > 0.05 * good.sum() and _distinct(sheet.cells[k], ~good & stray) > 3)
        ):
            continue
        if stray.any():
            problem = f"is not a finite number{advice}"
            sheet.fail(int(stray.argmax()), k, AMBIGUOUS if ambiguous[place][stray.argmax()] else problem)
        numeric.append(place)
    return pd.DataFrame(values[numeric].T, columns=[among[place] for place in numeric]), found.decimal


def _is_identifier(sheet: Sheet, place: int) -> bool:
    """A key by its name, or a code such as 00501 by its zeros."""
    name, column = sheet.names[place] if sheet.names else "unnamed", sheet.cells[place]
    if IDENTIFIER.fullmatch(name) and (name or (place == 0 and not _is_empty(column))):
        return True
    return column.type == pa.string() and bool(pc.any(pc.match_substring_regex(column[:1000], r"^0\d\d+$")).as_py())


def _retyped(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text as integers, dates or times, if these are written exactly as it is."""
    texts = pc.if_else(pc.equal(column, ""), None, column)
    for kind in pa.int64(), pa.date32(), pa.timestamp("s"):
        with suppress(pa.ArrowInvalid):
            if (found := texts.cast(kind)).cast(pa.string()).equals(texts):
                return found
    return column


def _is_empty(column: pa.ChunkedArray) -> bool:
    texts = pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null(""))
    return bool(pc.all(pc.is_in(texts, pa.array(numerals.ABSENT))).as_py())


def _distinct(column: pa.ChunkedArray, where: np.ndarray) -> int:
    return len(column.filter(pa.array(where)).unique())


def _titles(sheet: Sheet, places: list[int]) -> str:
    return ", ".join(sheet.title(k) for k in places[:20]) + f" and {len(places) - 20:,} more" * (len(places) > 20)
