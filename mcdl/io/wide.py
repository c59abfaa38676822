"""A wide table with empty cells: which columns are numbers, and the same table with those cells filled."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mcdl.errors import naming, require, require_choice
from mcdl.io import formats, layout
from mcdl.io.files import PathLike
from mcdl.io.numerals import ABSENT
from mcdl.io.sheet import Sheet
from mcdl.io.text import from_spreadsheet
from mcdl.matrix import columns

TYPES = ("number", "boolean", "key", "text")
HEADINGS = {"number": "numbers", "boolean": "booleans", "key": "keys, passed through", "text": "text, passed through"}
HEADINGS["empty"] = "left empty, with no value to learn from"
PEOPLE = "subject|patient|participant|account|user|customer|phone"
KEY = re.compile(f"{columns.ID}|index|unnamed 0|({PEOPLE})( ?(id|no|number))?")
CODE = r"^\s*(0\d\d+|-?\d{16,})\s*$"  # a float would lose its leading zeros or its last digits
TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


@dataclass(frozen=True)
class Table:
    """A table as it was typed, and its numbers.

    Attributes:
        numbers: The cells to model, NaN where empty. Its index and columns are positions in the sheet.
        booleans: Likewise the columns of true and false, as 1 and 0.
        summary: What was read, and each column's type.
    """

    sheet: Sheet
    numbers: pd.DataFrame
    booleans: pd.DataFrame
    decimal: str
    summary: str

    @property
    def cells(self) -> np.ndarray:
        """The numbers, and then the booleans."""
        return np.hstack([self.numbers.to_numpy(float), self.booleans.to_numpy(float)])

    def filled(self, cells: np.ndarray, path: PathLike) -> pd.DataFrame:
        """The whole table as it will be written to `path`, with `cells` in the gaps of `self.cells`."""
        sheet, suffix = self.sheet, Path(path).suffix.lower()
        typed = suffix in (".parquet", ".xlsx")
        # A workbook's column may mix types, which Parquet cannot hold.
        stored = sheet.stored if typed and (suffix == ".xlsx" or not sheet.form.startswith("xlsx")) else None
        if stored is not None:
            parts = [column for _, column in stored.loc[sheet.lines].reset_index(drop=True).items()]
        else:
            texts = map(from_spreadsheet, sheet.cells)
            parts = [(_retyped(c) if typed else c).to_pandas(integer_object_nulls=True) for c in texts]
        for place, (k, values) in enumerate([*self.numbers.items(), *self.booleans.items()]):
            gaps = values.isna().to_numpy()
            new, part = cells[gaps, place], parts[k].copy()
            if k in self.booleans:  # a true or a false cell is copied, and with it its spelling and its type
                new = part.array[np.where(new > 0.5, values.idxmax(), values.idxmin())]
            elif not typed:
                text = pc.replace_substring_regex(pa.array(new).cast(pa.string()), formats.THREE_DECIMALS, r"\10")
                new = pc.replace_substring(text, ".", self.decimal).to_pandas().array
            elif stored is not None and suffix == ".xlsx":
                part = part.astype(object)
            elif part.dtype.kind != "f" and (gaps.any() or (stored is None and part.dtype.kind != "i")):
                part = pd.Series(sheet.parse([k], ABSENT).values[0])
                part.iloc[values.index] = values.to_numpy()
            if gaps.any():
                part.iloc[values.index[gaps]] = new
            parts[k] = part
        frame = pd.concat(parts, axis=1).set_axis(sheet.names or range(len(parts)), axis=1)
        if stored is not None and suffix == ".parquet":
            frame.columns, frame.attrs = stored.columns, stored.attrs
        return frame


def read_table(path: PathLike, types: Mapping[str, str] | None = None, **options: Any) -> Table:
    """Read a wide table. `types` gives one of `TYPES` for some columns, by name; keys and text are not modelled."""
    with naming(path):
        sheet = layout.rows(formats.load(path, **options))
        blank, every = sheet.blank(), range(len(sheet.cells))
        require(not blank.all(), "it has a header and nothing below it")
        names = sheet.names or [str(k + 1) for k in every]
        given = {columns.named(names, name): kind for name, kind in (types or {}).items()}
        keys = [k for k in every if given.get(k) == "key" or (k not in given and is_key(sheet, k))]
        among = sorted({k for k in every if given.get(k, "number") == "number"} - {*keys})
        numbers, decimal = numeric_columns(sheet, among, ", or pass the column through with --keep")
        found = dict.fromkeys(keys, "key") | dict.fromkeys(numbers, "number")
        found |= {k: "text" for k in given if given[k] == "text"}
        truths: dict[int, pd.Series] = {}
        for k in (k for k in every if k not in found):
            words = pc.utf8_trim_whitespace(sheet.cells[k]).to_pandas()
            words = words[~words.isin([*ABSENT, *sheet.missing])].str.lower()
            found[k] = "empty" if words.empty else "boolean" if words.isin(TRUTH).all() else "text"
            truths |= {k: words.map(TRUTH)} if found[k] == "boolean" else {}
        for k, kind in given.items():
            require_choice("column type", kind, TYPES)
            require(found[k] == kind, f"{sheet.title(k)} cannot be a {kind}: it is {found[k]}")
        require(numbers.shape[1] or truths, f"it has no numeric column among {_titles(sheet, list(every))}")

        # Bare separators below the last row are a spreadsheet's litter, but one such line may be a row of numbers.
        litter = int(blank[::-1].argmin())
        if ({"key", "text"} & {*found.values()} or litter > 1 or not sheet.separator) and sheet.form != "Parquet":
            sheet = sheet[: len(sheet) - litter]
        total = sheet.ends_in_total
        numbers = numbers[int(sheet.is_rule(0)) : len(sheet) - total]
        booleans = pd.DataFrame(truths, numbers.index, dtype=float)
        gaps = numbers.isna().to_numpy().sum() + booleans.isna().to_numpy().sum()
        notes = [f"{path}: {len(sheet):,} rows and {gaps:,.0f} empty cells to fill ({sheet.description})"]
        for kind, title in HEADINGS.items():
            places = [k for k in every if found[k] == kind and (kind != "empty" or names[k])]
            notes += [f"{title}: {_titles(sheet, places)}"] * bool(places)
        notes += ["the last line is a total, and is passed through"] * total
        return Table(sheet, numbers, booleans, decimal, "\n".join(notes))


def numeric_columns(sheet: Sheet, among: list[int], advice: str = "") -> tuple[pd.DataFrame, str]:
    """The columns that hold numbers, and their decimal mark. A few words among many numbers are a mistake."""
    found, numeric = sheet.parse(among, ABSENT), {}
    for place, k in enumerate(among):
        good = ~np.isnan(found.values[place]) | found.ambiguous[place]
        words = sheet.cells[k].filter(~good & ~found.missing[place])
        if good.sum() >= max(1, len(words)) and (len(words) <= 0.05 * good.sum() or len(words.unique()) <= 3):
            numeric[place] = k
    return pd.DataFrame(sheet.checked(found, numeric, advice).T, columns=list(numeric.values())), found.decimal


def is_key(sheet: Sheet, place: int) -> bool:
    """Whether a column is a saved index, a key by its name, or a code such as 00501 by its digits."""
    index = sheet.stored.attrs.get("index_columns", []) if sheet.stored is not None else []
    name = sheet.name(place)
    if place < len(index) or (sheet.names and not place and name in ("", "#")) or KEY.fullmatch(columns.words(name)):
        return True
    return pc.any(pc.match_substring_regex(sheet.cells[place], CODE)).as_py()


def _retyped(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text as numbers, dates or times, if these are written exactly as it is."""
    texts = pc.if_else(pc.equal(column, ""), None, column)
    for kind in pa.int64(), pa.float64(), pa.date32(), pa.timestamp("s"):
        with suppress(pa.ArrowInvalid):
            if (found := texts.cast(kind)).cast(pa.string()).equals(texts):
                return found
    return column


def _titles(sheet: Sheet, places: list[int]) -> str:
    return ", ".join(sheet.title(k) for k in places[:20]) + f" and {len(places) - 20:,} more" * (len(places) > 20)
