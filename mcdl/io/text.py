"""Users' text stays text: in a spreadsheet that opens our CSV files, and on the terminal."""

import csv
import io
from collections.abc import Iterable

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mcdl.errors import for_terminal as for_terminal
from mcdl.io.files import PathLike, replacing

FORMULA = r"'*(?: *[=+\-@]|[\t\r])"  # how a cell that a spreadsheet would run begins, after any apostrophes
HARMLESS = r"^(?: *[+-]?[\d., ]*(?:[eE][+-]?\d+)?%?|@[\pL\d_.]*|[+-]\pL+)$"  # a number, @ann or +ve


def for_spreadsheet(texts: pa.Array) -> pa.Array:
    """An apostrophe before each text that a spreadsheet would run as a formula. `from_spreadsheet` undoes it."""
    risky = pc.match_substring_regex(texts, f"^{FORMULA}")
    if not pc.any(risky).as_py():
        return texts
    risky = pc.and_not(risky, pc.match_substring_regex(texts, HARMLESS))
    return pc.if_else(risky, pc.replace_substring_regex(texts, "^((?s).*)$", r"'\1"), texts)


def from_spreadsheet(texts: pa.Array) -> pa.Array:
    """The texts without the apostrophe that `for_spreadsheet` adds."""
    return pc.replace_substring_regex(texts, f"^'({FORMULA})", r"\1")


def write_csv(
    frames: pd.DataFrame | Iterable[pd.DataFrame],
    path: PathLike,
    sep: str = ",",
    bom: bool = False,
    header: bool = True,
) -> None:
    """Write a frame, or a stream of frames with the same columns, as UTF-8, whole or not at all.

    The index is left out, and a missing value is an empty cell. A name that ends in .gz, .bz2 or .zst is compressed.
    `bom` adds the byte order mark by which Excel knows UTF-8.
    """
    with replacing(path) as scratch, pa.output_stream(scratch) as file:
        for number, frame in enumerate([frames] if isinstance(frames, pd.DataFrame) else frames):
            if number == 0 and header:
                line = io.StringIO()
                line.write("\ufeff" * bom)
                names = for_spreadsheet(pa.array(map(str, frame.columns), pa.string()))
                csv.writer(line, delimiter=sep).writerow(names.to_pylist())
                file.write(line.getvalue().removesuffix("\r\n").encode() + b"\n")
            columns, quoted = _cells(frame, sep)
            style = "needed" if quoted else "none"  # "needed" quotes every text
            options = pa.csv.WriteOptions(include_header=False, batch_size=2**14, delimiter=sep, quoting_style=style)
            pa.csv.write_csv(pa.table(columns, names=[""] * len(columns)), file, options)


def _cells(frame: pd.DataFrame, sep: str) -> tuple[list[pa.Array], bool]:
    """The columns ready to write, and whether any needs quotes. All their distinct texts are checked at once."""
    columns = [column for _, column in frame.items()]
    coded = {k: pd.factorize(column) for k, column in enumerate(columns) if column.dtype.kind not in "iuf"}
    parts = [pa.array(distinct.astype("str").to_numpy(object), pa.string()) for _, distinct in coded.values()]
    texts, start = for_spreadsheet(pa.chunked_array(parts, pa.string()).combine_chunks()), 0
    for k, (codes, distinct) in coded.items():
        columns[k], start = texts.take(pa.array(start + codes, mask=codes < 0)), start + len(distinct)
    quoted = bool(pc.any(pc.match_substring_regex(texts, f'["\r\n{sep}]')).as_py())
    return [column if k in coded else pa.array(column) for k, column in enumerate(columns)], quoted
