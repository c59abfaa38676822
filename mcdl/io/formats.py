"""A file of any supported format as a sheet. The format is told by the file's first bytes, not by its name."""

import bz2
import gzip
import io
import lzma
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from mcdl.errors import InputError, require
from mcdl.io import delimited
from mcdl.io.files import PathLike, check_paths
from mcdl.io.sheet import Record, Sheet, collect

MAX_BYTES = 4 * 2**30
MAX_RATIO, RATIO_APPLIES_FROM = 200, 2**28  # ratings pack 3 to 5 times; only a bomb packs 200 times
MAX_CELLS = 2 * 10**9
MAX_WORKBOOK_CELLS = 5 * 10**7


def load(
    path: PathLike,
    encoding: str | None = None,
    separator: str | None = None,
    tab: str | None = None,
    coded: bool = False,
) -> Sheet:
    """The cells of delimited text (see `delimited.read`), Matrix Market, either compressed, Parquet or xlsx."""
    check_paths([path])
    with Path(path).open("rb") as opened:
        file: IO[bytes] = opened if opened.seekable() else io.BytesIO(_contents(lambda: opened, MAX_BYTES, twice=False))
        size = file.seek(0, io.SEEK_END)
        limit = min(MAX_BYTES, max(RATIO_APPLIES_FROM, MAX_RATIO * size))
        _check_size(size, limit)
        file.seek(0)
        magic = file.read(10)
        require(
            not magic.startswith(b"\xd0\xcf\x11\xe0"), "it is an old or encrypted workbook; save it as .xlsx or CSV"
        )
        require(not magic.startswith((b"\x93NUMPY", b"\x89HDF", b"\x80")), "load this binary format in Python instead")
        try:
            if magic.startswith(b"PAR1"):
                return _parquet(file, limit)
            if magic.startswith(b"PK\x03\x04") and "xl/workbook.xml" in (archive := zipfile.ZipFile(file)).namelist():
                _check_size(sum(member.file_size for member in archive.infolist()), limit)
                return _workbook(file, tab)
            if coded and not encoding and magic[:1].isalnum() and Path(path).is_file():
                with pa.memory_map(str(path)) as mapped:
                    if sheet := delimited.read_plain(mapped.read_buffer(), separator):
                        return sheet
            data = _contents(lambda: _unpacking(file, magic), limit)
            if data.startswith(b"%%MatrixMarket"):
                return _matrix_market(data)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # each library has its own errors for a damaged file
            raise InputError(f"it is damaged or cut short: {error}") from None
    require(not data.lstrip().startswith((b'{"', b"[{", b"{\n", b"[\n")), "it is JSON; save it as CSV or Parquet")
    return delimited.read(data, encoding, separator, coded)


def _unpacking(file: IO[bytes], magic: bytes) -> Any:
    file.seek(0)
    if magic.startswith(b"PK\x03\x04"):
        archive = zipfile.ZipFile(file)
        names = [n for n in archive.namelist() if not n.endswith(("/", ".DS_Store")) and not n.startswith("__MACOSX")]
        require(len(names) == 1, f"the archive holds {len(names)} files; unpack it and name one")
        return archive.open(names[0])
    if magic.startswith(b"\x28\xb5\x2f\xfd"):
        return pa.CompressedInputStream(pa.BufferReader(file.read()), "zstd")
    if magic.startswith(b"BZh") and magic[4:] == b"1AY&SY":
        return bz2.open(file)
    return (
        gzip.open(file) if magic.startswith(b"\x1f\x8b") else lzma.open(file) if magic.startswith(b"\xfd7zXZ") else file
    )


def _contents(opener: Callable[[], Any], limit: int, twice: bool = True) -> bytes:
    """A stream's bytes. A first pass that keeps nothing refuses a bomb before it can fill the memory."""
    stream, size, run, kept = opener(), 0, 0, []
    while block := stream.read(2**20):
        size += len(block)
        _check_size(size, limit)
        last = max(block.rfind(b"\n"), block.rfind(b"\r"))
        run = run + len(block) if last < 0 else len(block) - last
        require(run <= delimited.MAX_LINE, f"it has a line longer than the limit of {delimited.MAX_LINE >> 20} MiB")
        if not twice:
            kept.append(block)
    return opener().read(size) if twice else b"".join(kept)


def _check_size(size: int, limit: int) -> None:
    rule = f"{MAX_BYTES >> 30} GiB" if limit == MAX_BYTES else f"{MAX_RATIO} times its packed size"
    require(size <= limit, f"unpacked, it is larger than the limit of {rule}")


def _parquet(file: IO[bytes], limit: int) -> Sheet:
    import pyarrow.parquet

    parquet = pyarrow.parquet.ParquetFile(file)
    about = parquet.metadata
    require(about.num_rows * about.num_columns <= MAX_CELLS, f"it has more than the limit of {MAX_CELLS:,} cells")
    _check_size(about.num_rows * about.num_columns, limit)
    _check_size(sum(about.row_group(k).total_byte_size for k in range(about.num_row_groups)), limit)
    batches, size = [], 0
    for batch in parquet.iter_batches(max(256, 2**16 // max(1, about.num_columns))):  # repeats unpack past their count
        batches.append(batch)
        _check_size(size := size + batch.nbytes, limit)
    table = pa.Table.from_batches(batches, parquet.schema_arrow)
    index = [name for name in (table.schema.pandas_metadata or {}).get("index_columns", []) if isinstance(name, str)]
    order = sorted(range(table.num_columns), key=lambda k: table.column_names[k] not in index)
    names = ["" if table.column_names[k].startswith("__index_level") else table.column_names[k] for k in order]
    return Sheet([_simple(table[k]) for k in order], np.arange(1, len(table) + 1), "Parquet", names)


def _simple(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Numbers, truth values and times keep their types, and all else becomes text."""
    if pa.types.is_primitive(column.type) and column.type != pa.null():
        return column
    if pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType):
        return pa.chunked_array([[None if cell is None else str(cell) for cell in column.to_pylist()]], pa.string())
    return column.cast(pa.string())


def _workbook(file: IO[bytes], tab: str | None) -> Sheet:
    import openpyxl

    def records(worksheet: Any) -> Iterator[Record]:
        worksheet.reset_dimensions()  # the size that the file states is often wrong
        count = 0
        for line, row in enumerate(worksheet.iter_rows(values_only=True), 1):
            count += len(row) or 1
            require(count <= MAX_WORKBOOK_CELLS, f"it has more than the limit of {MAX_WORKBOOK_CELLS:,} cells")
            if any(cell is not None for cell in row):
                yield line, [_typed(cell) for cell in row]

    with warnings.catch_warnings(action="ignore"), closing(openpyxl.load_workbook(file, True, data_only=True)) as book:
        tabs = [
            sheet for sheet in book.worksheets if sheet.title == tab or (not tab and sheet.sheet_state == "visible")
        ]
        require(tabs, f"it has no sheet {tab!r}; choose from: {', '.join(book.sheetnames)}")
        if len(tabs) > 1:  # a sheet of notes has one column
            tables = [
                s
                for s in tabs
                if any(sum(map(bool, cells)) > 1 for _, (_, cells) in zip(range(60), records(s), strict=False))
            ]
            tabs = tables or tabs
        others = f", the first of {len(tabs)} (see --sheet)" * (len(tabs) > 1)
        return collect(records(tabs[0]), f"xlsx, sheet {tabs[0].title!r}{others}")


def _typed(cell: Any) -> str:
    """A workbook's cell as text. A number with three decimals gets a fourth, so that it cannot be read as thousands."""
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")
        return text + "0" * (text[-4:-3] == "." and 1 <= abs(cell) < 1000)
    return "" if cell is None else str(cell).removesuffix(" 00:00:00") if hasattr(cell, "hour") else str(cell)


def _matrix_market(data: bytes) -> Sheet:
    import scipy.io

    height, width, count = scipy.io.mminfo(io.BytesIO(data))[:3]
    require(count <= 2 * len(data), f"it is cut short: it promises {count:,} entries")
    require(
        height + width <= 10**7 + 10 * count, f"its size, {height:,} × {width:,}, is beyond the limit for its entries"
    )
    matrix = scipy.io.mmread(io.BytesIO(data))
    require(matrix.dtype.kind != "c", "its values are complex")
    if isinstance(matrix, np.ndarray):
        rows, cols = np.nonzero(~np.isnan(matrix))
        values = matrix[rows, cols]
    else:
        rows, cols, values = matrix.row, matrix.col, matrix.data
    # As dictionaries, the labels keep the rows and columns that have no entry.
    sides = [pa.DictionaryArray.from_arrays(i, np.arange(1, n + 1)) for i, n in ((rows, height), (cols, width))]
    above = next(line for line, text in enumerate(io.BytesIO(data), 1) if text.strip() and not text.startswith(b"%"))
    cells = [pa.chunked_array([column]) for column in (*sides, values)]
    return Sheet(cells, np.arange(len(values)) + above + 1, "Matrix Market", ["row", "col", "value"])
