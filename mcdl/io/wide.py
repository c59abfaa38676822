"""A wide table with empty cells: which columns are numbers, and the same table with those cells filled."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mcdl.errors import naming, require
from mcdl.io import formats, layout
from mcdl.io.files import PathLike
from mcdl.io.numerals import ABSENT
from mcdl.io.sheet import Sheet
from mcdl.io.text import from_spreadsheet
from mcdl.matrix import columns

IDENTIFIER = re.compile(r"(?i:#|id|index|unnamed: 0|.*[ _-]id)|.*[a-z]I[Dd]")
CODE = r"^\s*(0\d\d+|-?\d{16,})\s*$"  # a float would lose its leading zeros or its last digits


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

    def filled(self, cells: np.ndarray, path: PathLike) -> pd.DataFrame:
        """The whole table as it will be written to `path`, with `cells` in the gaps of `numbers`."""
        sheet, suffix = self.sheet, Path(path).suffix.lower()
        typed = suffix in (".parquet", ".xlsx")
        # A workbook's column may mix types, which Parquet cannot hold.
        stored = sheet.stored if typed and (suffix == ".xlsx" or not sheet.form.startswith("xlsx")) else None
        if stored is not None:
            parts = [column for _, column in stored.loc[sheet.lines].reset_index(drop=True).items()]
        else:
            texts = map(from_spreadsheet, sheet.cells)
            parts = [(_retyped(c) if typed else c).to_pandas(integer_object_nulls=True) for c in texts]
        for place, k in enumerate(self.numbers):
            gaps = self.numbers[k].isna().to_numpy()
            rows, new = self.numbers.index[gaps], cells[gaps, place]
            if not typed:
                text = pc.replace_substring_regex(pa.array(new).cast(pa.string()), formats.THREE_DECIMALS, r"\10")
                new = pc.replace_substring(text, ".", self.decimal).to_pandas().array
            elif stored is not None and (suffix == ".xlsx" or parts[k].dtype.kind == "f"):
                parts[k] = parts[k].astype(object) if suffix == ".xlsx" else parts[k].copy()
            elif gaps.any() or (stored is None and parts[k].dtype.kind != "i"):
                parts[k] = pd.Series(sheet.parse([k], ABSENT).values[0])
                parts[k].iloc[self.numbers.index] = self.numbers[k].to_numpy()
            if gaps.any():
                parts[k] = parts[k].copy()
                parts[k].iloc[rows] = new
        frame = pd.concat(parts, axis=1).set_axis(sheet.names or range(len(parts)), axis=1)
        if stored is not None and suffix == ".parquet":
            frame.columns, frame.attrs = stored.columns, stored.attrs
        return frame


def read_table(path: PathLike, keep: Any = (), **options: Any) -> Table:
    """Read a wide table. Text columns, identifiers and the columns named in `keep` are not modelled."""
    with naming(path):
        sheet = layout.rows(formats.load(path, **options))
        blank, every = sheet.blank(), range(len(sheet.cells))
        require(not blank.all(), "it has a header and nothing below it")
        kept = {columns.named(sheet.names or [str(k + 1) for k in every], name) for name in keep}
        advice = ", or pass the column through with --keep"
        numbers, decimal = numeric_columns(sheet, [k for k in every if k not in kept], advice)
        require(numbers.shape[1], f"it has no numeric column among {_titles(sheet, list(every))}")
        text = [k for k in every if k not in numbers and not _is_empty(sheet, k)]
        empty = [k for k in every if k not in numbers and k not in text and (sheet.name(k) or not sheet.names)]

        # Bare separators below the last row are a spreadsheet's litter, but one such line may be a row of numbers.
        litter = int(blank[::-1].argmin())
        if (text or litter > 1 or not sheet.separator) and sheet.form != "Parquet":
            sheet = sheet[: len(sheet) - litter]
        total = sheet.ends_in_total
        numbers = numbers[int(sheet.is_rule(0)) : len(sheet) - total]
        notes = [
            f"{path}: {len(sheet):,} rows, {numbers.shape[1]:,} numeric columns and "
            f"{numbers.isna().to_numpy().sum():,} empty cells ({sheet.description})",
            f"passed through: {_titles(sheet, text)}" * bool(text),
            "the last line is a total, and is passed through" * total,
            f"left empty, with no value to learn from: {_titles(sheet, empty)}" * bool(empty),
        ]
        return Table(sheet, numbers, decimal, "\n".join(filter(None, notes)))


def numeric_columns(sheet: Sheet, among: list[int], advice: str = "") -> tuple[pd.DataFrame, str]:
    """The columns that hold numbers, and their decimal mark. A few words among many numbers are a mistake."""
    among = [k for k in among if not _is_identifier(sheet, k)]
    found, numeric = sheet.parse(among, ABSENT), {}
    for place, k in enumerate(among):
        good = ~np.isnan(found.values[place]) | found.ambiguous[place]
        words = sheet.cells[k].filter(~good & ~found.missing[place])
        if good.sum() >= max(1, len(words)) and (len(words) <= 0.05 * good.sum() or len(words.unique()) <= 3):
            numeric[place] = k
    return pd.DataFrame(sheet.checked(found, numeric, advice).T, columns=list(numeric.values())), found.decimal


def _is_identifier(sheet: Sheet, place: int) -> bool:
    """A saved index, a key by its name, or a code such as 00501 by its digits."""
    index = sheet.stored.attrs.get("index_columns", []) if sheet.stored is not None else []
    if place < len(index) or (
        sheet.names and (IDENTIFIER.fullmatch(sheet.name(place)) or not (place or sheet.name(0)))
    ):
        return True
    cells = sheet.cells[place]
    return pc.any(pc.match_substring_regex(cells, CODE)).as_py() and not pc.any(pc.match_substring(cells, ".")).as_py()


def _retyped(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text as numbers, dates or times, if these are written exactly as it is."""
    texts = pc.if_else(pc.equal(column, ""), None, column)
    for kind in pa.int64(), pa.date32(), pa.timestamp("s"):
        with suppress(pa.ArrowInvalid):
            if (found := texts.cast(kind)).cast(pa.string()).equals(texts):
                return found
    return column


def _is_empty(sheet: Sheet, place: int) -> bool:
    return pc.all(pc.is_in(pc.utf8_trim_whitespace(sheet.cells[place]), pa.array([*ABSENT, *sheet.missing]))).as_py()


def _titles(sheet: Sheet, places: list[int]) -> str:
    return ", ".join(sheet.title(k) for k in places[:20]) + f" and {len(places) - 20:,} more" * (len(places) > 20)
