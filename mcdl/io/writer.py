"""Results as CSV, TSV, Parquet or xlsx, chosen by the file's name. Each is written whole or not at all."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from mcdl.errors import require
from mcdl.io.files import PathLike, replacing
from mcdl.io.text import write_csv

EXCEL_ROWS, EXCEL_COLUMNS = 2**20 - 1, 2**14


def is_typed(path: PathLike) -> bool:
    """Whether the format keeps numbers apart from text."""
    return Path(path).suffix.lower() in (".parquet", ".xlsx")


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
    if not is_typed(path):
        write_csv(counted(), path, "\t" if ".tsv" in suffixes else sep, **options)
    elif suffixes[-1] == ".parquet":
        with replacing(path) as scratch:
            _parquet(counted(), scratch)
    else:
        with replacing(path) as scratch:
            _workbook(counted(), scratch, options.get("header", True))
    return sum(sizes)


def _parquet(frames: Iterable[pd.DataFrame], path: Path) -> None:
    import pyarrow.parquet

    def plain(column: pd.Series) -> pa.Array:
        array = pa.array(column)
        return array.cast(array.type.value_type) if pa.types.is_dictionary(array.type) else array

    tables = (pa.table([plain(column) for _, column in f.items()], names=list(map(str, f.columns))) for f in frames)
    first = next(tables)
    with path.open("wb") as file, pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _workbook(frames: Iterable[pd.DataFrame], path: Path, header: bool) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: Any) -> Any:
        if pd.isna(value) or value == "":
            return None
        if isinstance(value, str) or (isinstance(value, int) and abs(value) >= 10**15):  # Excel keeps 15 digits
            value = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", str(value)))
            value.data_type = "s"  # or "=1+1" would be stored as a formula
        return value

    for number, frame in enumerate(frames):
        for row in chain([frame.columns] * (header and number == 0), frame.itertuples(index=False)):
            sheet.append([cell(value) for value in row])
    book.save(path)
