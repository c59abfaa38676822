"""Results as CSV, TSV, Parquet or xlsx, chosen by the file's name. Each is written whole or not at all."""

import io
import json
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date, time, timedelta
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from mcdl.errors import require
from mcdl.io.files import PathLike, replacing
from mcdl.io.text import write_csv

EXCEL_ROWS, EXCEL_COLUMNS = 2**20 - 1, 2**14
EXCEL_TEXT = 2**15 - 1


def check(path: PathLike, rows: int, width: int = 1) -> None:
    """Refuse, before the work is done, a result that the format could not hold."""
    suffix = Path(path).suffix.lower()
    advice = "use .csv, .tsv, either with .gz, .bz2 or .zst, .parquet or .xlsx"
    require(suffix not in (".zip", ".xz", ".xls", ".ods", ".mtx", ".json", ".npy"), f"cannot write {suffix}; {advice}")
    fits = suffix != ".xlsx" or (rows <= EXCEL_ROWS and width <= EXCEL_COLUMNS)
    require(fits, f"{path}: {rows:,} lines of {width:,} cells are too many for a workbook; write .csv or .parquet")


def write(frames: Iterable[pd.DataFrame], path: PathLike, sep: str = ",", **options: Any) -> int:
    """Write one or more frames with the same columns, and count their lines. Options go to `write_csv`."""
    sizes = []

    def counted() -> Iterator[pd.DataFrame]:
        for frame in frames:
            sizes.append(len(frame))
            yield frame

    suffixes = [suffix.lower() for suffix in Path(path).suffixes]
    if suffixes[-1:] not in ([".parquet"], [".xlsx"]):
        write_csv(counted(), path, "\t" if ".tsv" in suffixes else sep, **options)
    elif suffixes[-1] == ".parquet":
        with replacing(path) as scratch:
            _parquet(counted(), scratch)
    else:
        with replacing(path) as scratch:
            _workbook(counted(), scratch, options.get("header", True))
    return sum(sizes)


def _parquet(frames: Iterable[pd.DataFrame], path: Path) -> None:
    tables = map(_table, frames)
    first = next(tables)
    with path.open("wb") as file, pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _table(frame: pd.DataFrame) -> pa.Table:
    """`frame.attrs` may hold pandas's description of the file that was read, which names its index and dtypes."""
    about, frame = frame.attrs, pd.DataFrame(frame)
    arrays = [pa.array(c.to_numpy() if isinstance(c.dtype, pd.CategoricalDtype) else c) for _, c in frame.items()]
    table = pa.table(arrays, names=list(map(str, frame.columns)))
    floats = {field.name for field in table.schema if pa.types.is_floating(field.type)}
    for column in about.get("columns", []):
        if column["field_name"] in floats and not column["pandas_type"].startswith("float"):  # filled integers
            column.update(pandas_type="float64", numpy_type="float64")
    return table.replace_schema_metadata({"pandas": json.dumps(about)} if about else None)


def _workbook(frames: Iterable[pd.DataFrame], path: Path, header: bool) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: Any) -> Any:
        """What a workbook cannot hold exactly, such as a 16-digit id or a time zone, is written as text."""
        if pd.isna(value) is True or (isinstance(value, str) and not value):
            return None
        if isinstance(value, bool | date | time | timedelta) and not getattr(value, "tzinfo", None):
            return value
        text = ILLEGAL_CHARACTERS_RE.sub(lambda match: f"_x{ord(match[0]):04X}_", str(value))
        require(len(text) <= EXCEL_TEXT, f"a text of {len(text):,} characters is too long for a workbook; write .csv")
        found = WriteOnlyCell(sheet, text)  # as text, since openpyxl would round a float and take "=1+1" for a formula
        is_number = pd.api.types.is_number(value) and abs(value) < (math.inf if isinstance(value, float) else 10**15)
        found.data_type = "n" if is_number else "s"
        return found

    try:
        for number, frame in enumerate(frames):
            for row in chain([frame.columns] * (header and number == 0), frame.itertuples(index=False)):
                sheet.append([cell(value) for value in row])
        book.save(packed := io.BytesIO())
    finally:
        with suppress(Exception):  # left open on a full disk, the sheet would print a traceback when it is collected
            sheet.close()
    path.write_bytes(packed.getbuffer())
