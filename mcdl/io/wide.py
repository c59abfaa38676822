"""A wide table with empty cells: its columns with their types, and the same table with those cells filled."""

from collections.abc import Container, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mcdl.errors import naming, require, require_choice
from mcdl.io import formats, layout
from mcdl.io.column_types import CODE, DISCRETE, NUMERIC, TYPES, column_types, is_key_name, spellings, summary
from mcdl.io.files import PathLike
from mcdl.io.numerals import ABSENT
from mcdl.io.sheet import Sheet
from mcdl.io.text import from_spreadsheet
from mcdl.matrix import columns

LEVELS = {"None", "na", "-", "–", "—", "."}  # among numbers they are gaps, but a category may mean them


@dataclass(frozen=True)
class Table:
    """A table as it was typed, and its values.

    Attributes:
        frame: Floats in the numeric columns and text in the others, with NaN for a gap. Its index and columns are
            positions in the sheet. A rule under the header and a last line of totals are left out.
        types: Each column's type.
        summary: What was read, and the columns of each type.
    """

    sheet: Sheet
    frame: pd.DataFrame
    types: list[str]
    decimal: str
    summary: str

    @property
    def numbers(self) -> pd.DataFrame:
        """The numbers and the counts."""
        return self.frame.loc[:, np.isin(self.types, NUMERIC)]

    @cached_property
    def gaps(self) -> np.ndarray:
        """Which cells of `frame` are to be filled."""
        return self.frame.isna().to_numpy() & np.isin(self.types, NUMERIC + DISCRETE)

    def filled(self, frame: pd.DataFrame, path: PathLike) -> pd.DataFrame:
        """The whole table as it will be written to `path`, with the cells of `frame` in the `gaps`."""
        suffix = Path(path).suffix.lower()
        return self._typed(frame, suffix) if suffix in (".parquet", ".xlsx") else self._as_text(frame)

    def _as_text(self, frame: pd.DataFrame) -> pd.DataFrame:
        """All columns go end to end, since a wide table would be slow one by one."""
        sheet, size, gaps = self.sheet, len(self.sheet), np.zeros((len(self.types), len(self.sheet)), bool)
        gaps[:, self.frame.index] = self.gaps.T
        cells = pa.chunked_array([chunk for column in sheet.cells for chunk in column.chunks]).cast(pa.large_string())
        cells, is_number = from_spreadsheet(cells.combine_chunks()), np.isin(self.types, NUMERIC)
        numbers = frame.loc[:, is_number].to_numpy(float).T[self.gaps.T[is_number]]
        text = pc.replace_substring_regex(pa.array(numbers).cast(cells.type), formats.THREE_DECIMALS, r"\10")
        cells = pc.replace_with_mask(
            cells, (gaps & is_number[:, None]).ravel(), pc.replace_substring(text, ".", self.decimal)
        )
        parts = [cells[start : start + size] for start in range(0, len(cells), size)]
        for k in np.flatnonzero(gaps.any(1) & ~is_number):
            new = _levels(parts[k].to_pandas(), self.frame[k], frame.iloc[:, k].to_numpy()[self.gaps[:, k]])[1]
            parts[k] = pc.replace_with_mask(parts[k], gaps[k], pa.array(map(str, new), cells.type))
        whole = pa.table(parts, names=list(map(str, range(len(parts))))).to_pandas()
        return whole.set_axis(sheet.names or range(len(parts)), axis=1)

    def _typed(self, frame: pd.DataFrame, suffix: str) -> pd.DataFrame:
        sheet = self.sheet
        # A workbook's column may mix types, which Parquet cannot hold.
        stored = sheet.stored if suffix == ".xlsx" or not sheet.form.startswith("xlsx") else None
        if stored is not None:
            parts = [column for _, column in stored.loc[sheet.lines].reset_index(drop=True).items()]
        else:
            parts = [_retyped(from_spreadsheet(column)).to_pandas(integer_object_nulls=True) for column in sheet.cells]
        for (k, values), (_, full), gaps in zip(self.frame.items(), frame.items(), self.gaps.T, strict=True):
            new, part, kind = full.to_numpy()[gaps], parts[k], self.types[k]
            if kind in DISCRETE and gaps.any():
                part, new = _levels(part, values, new)
            elif kind not in NUMERIC:
                continue
            elif stored is not None and suffix == ".xlsx":
                part = part.astype(object)
            elif part.dtype.kind != "f" and (gaps.any() or (stored is None and part.dtype.kind != "i")):
                is_whole = len(values) == len(sheet)  # otherwise a total must be read too
                part = pd.Series(values.to_numpy() if is_whole else sheet.parse([k], ABSENT).values[0], copy=True)
                part.iloc[values.index] = values.to_numpy()
            if gaps.any():
                part = part.copy()
                part.iloc[values.index[gaps]] = new.astype(part.dtype.type) if part.dtype.kind == "f" else new
            parts[k] = part
        whole = pd.concat(parts, axis=1).set_axis(sheet.names or range(len(parts)), axis=1)
        if stored is not None and suffix == ".parquet":
            whole.columns, whole.attrs = stored.columns, stored.attrs
        return whole


def _levels(part: pd.Series, texts: pd.Series, new: np.ndarray) -> tuple[pd.Series, np.ndarray]:
    """A column that can take the `new` levels, and those as copies of its cells, so with their spelling and type.

    A saved model may give a level that the column lacks. The column is then text.
    """
    firsts = texts.dropna().drop_duplicates()
    places = pd.Series(firsts.index, firsts).reindex(new)
    if places.isna().any():
        return part.astype(object).map(str, na_action="ignore").astype(object), new
    return part, part.to_numpy(object)[places.to_numpy()]


def read_table(path: PathLike, types: Mapping[Any, str] | None = None, **options: Any) -> Table:
    """Read a wide table. `types` gives one of `TYPES` for some columns, by name or by position from 0."""
    with naming(path):
        sheet = layout.rows(formats.load(path, **options))
        blank, every = sheet.blank(), range(len(sheet.cells))
        require(not blank.all(), "it has a header and nothing below it")
        names, given = sheet.names or [str(k + 1) for k in every], {}
        for name, kind in (types or {}).items():
            require_choice("column type", kind, TYPES)
            given[name if isinstance(name, int) else columns.named(names, name)] = kind
        require(max(given, default=0) < len(names), f"it has {len(names):,} columns, and the model has more")
        given = _declared(sheet) | {k: "key" for k in every if _is_index(sheet, k)} | given
        among = [k for k in every if (given[k] in NUMERIC if k in given else not is_key(sheet, k))]
        numbers, decimal = numeric_columns(sheet, among, ", or pass the column through with --keep", given)
        numeric = dict(numbers.items())
        parts = [numeric[k] if k in numeric else _words(sheet, k, given.get(k)) for k in every]

        # Bare separators below the last row are a spreadsheet's litter, but one such line may be a row of numbers.
        litter, worded = int(blank[::-1].argmin()), any(parts[k].notna().any() for k in {*every} - {*numbers})
        if (worded or litter > 1 or not sheet.separator) and sheet.form != "Parquet":
            sheet = sheet[: len(sheet) - litter]
        total = sheet.ends_in_total
        frame = pd.concat(parts, axis=1, ignore_index=True)[int(sheet.is_rule(0)) : len(sheet) - total]
        found = column_types(frame.set_axis(names, axis=1), given)
        # A saved model gives the types by position, and can fill a column that is empty here.
        found = [given.get(k, kind) if k in (types or {}) else kind for k, kind in enumerate(found)]
        lines = summary([sheet.title(k) * bool(names[k] or found[k] != "empty") for k in every], found)
        require({*found} & {*NUMERIC, *DISCRETE}, "; ".join(["it has no numeric column, category or boolean", *lines]))

        gaps = (frame.isna().to_numpy() & np.isin(found, NUMERIC + DISCRETE)).sum()
        notes = [f"{path}: {len(sheet):,} rows and {gaps:,.0f} empty cells to fill ({sheet.description})", *lines]
        notes += ["the last line is a total, and is passed through"] * total
        return Table(sheet, frame, found, decimal, "\n".join(notes))


def _declared(sheet: Sheet) -> dict[int, str]:
    """The types that a Parquet file's dtypes show, and its text would not."""
    if sheet.form != "Parquet" or sheet.stored is None:
        return {}
    tests = {
        "category": pa.types.is_dictionary,
        "text": lambda dtype: pa.types.is_nested(dtype) or pa.types.is_duration(dtype),
    }
    dtypes = [dtype.pyarrow_dtype for dtype in sheet.stored.dtypes]
    return {k: kind for kind, test in tests.items() for k, dtype in enumerate(dtypes) if test(dtype)}


def _words(sheet: Sheet, place: int, kind: str | None) -> pd.Series:
    """A column as text, with NaN for a gap."""
    words = pc.utf8_trim_whitespace(from_spreadsheet(sheet.cells[place])).to_pandas()
    others = pd.Series(words[~words.isin([*ABSENT, *sheet.missing])].unique())
    meant = (
        set()
        if others.empty or kind == "boolean" or spellings(others, "boolean").isin(["true", "false"]).all()
        else LEVELS
    )
    if meant and others.str.fullmatch("[A-Z]{2}").all():  # North America, or Namibia
        meant = meant | {"NA"}
    return words.astype(object).mask(words.isin([*({*ABSENT} - meant), *sheet.missing]))


def numeric_columns(
    sheet: Sheet, among: list[int], advice: str = "", surely: Container[int] = ()
) -> tuple[pd.DataFrame, str]:
    """The columns that hold numbers, and their decimal mark. A few words among many numbers are a mistake."""
    found, numeric = sheet.parse(among, ABSENT), {}
    for place, k in enumerate(among):
        good = ~np.isnan(found.values[place]) | found.ambiguous[place]
        words = sheet.cells[k].filter(~good & ~found.missing[place])
        few = good.sum() >= max(1, len(words)) and (len(words) <= 0.05 * good.sum() or len(words.unique()) <= 3)
        if few or k in surely:
            numeric[place] = k
    return pd.DataFrame(sheet.checked(found, numeric, advice).T, columns=list(numeric.values())), found.decimal


def is_key(sheet: Sheet, place: int) -> bool:
    """Whether a column is a saved index, a key by its name, or a code such as 00501 by its digits."""
    if _is_index(sheet, place) or is_key_name(sheet.name(place)):
        return True
    return pc.any(pc.match_substring_regex(sheet.cells[place], CODE)).as_py()


def _is_index(sheet: Sheet, place: int) -> bool:
    index = sheet.stored.attrs.get("index_columns", []) if sheet.stored is not None else []
    return place < len(index) or bool(sheet.names and not place and sheet.name(place) in ("", "#"))


def _retyped(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text as numbers, dates or times, if these are written exactly as it is."""
    texts = pc.if_else(pc.equal(column, ""), None, column)
    for kind in pa.int64(), pa.float64(), pa.date32(), pa.timestamp("s"):
        with suppress(pa.ArrowInvalid):
            if (found := texts.cast(kind)).cast(pa.string()).equals(texts):
                return found
    return column
