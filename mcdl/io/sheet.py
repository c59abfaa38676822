"""A file's cells as columns of text, with the line that each record came from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mcdl.errors import InputError
from mcdl.io import numerals
from mcdl.matrix import columns

TOTALS = {"total", "totals", "grandtotal", "sum"}


@dataclass(frozen=True)
class Sheet:
    """What a file holds, before any column has a meaning.

    Attributes:
        cells: One array of text for each column.
        lines: The line number of each record.
        form: How the file was saved, in words.
        names: The header. While it is None, the first record may still be one.
        separator: The delimiter of a text file.
        stored: The cells with their types, by line number, if the format has types.
        decimal: The decimal mark, if the user named it.
        missing: The user's codes for a missing value.
    """

    cells: list[pa.ChunkedArray]
    lines: np.ndarray
    form: str
    names: list[str] | None = None
    separator: str = ""
    stored: pd.DataFrame | None = None
    decimal: str | None = None
    missing: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def description(self) -> str:
        return self.form + ", no header" * (self.names is None)

    @property
    def ends_in_total(self) -> bool:
        """Whether the last record is called a total."""
        return len(self) > 2 and any(columns.plain(cell) in TOTALS for cell in self.record(len(self) - 1)[:2])

    def record(self, place: int) -> list[str]:
        return [column[min(place, len(self) - 1)].as_py().strip() for column in self.cells]

    def is_rule(self, place: int) -> bool:
        """Whether a record is a row of dashes, as stands under a header for "no unit" or as a line."""
        return len(self) > place + 1 and set("".join(self.record(place))) == {"-"}

    def __getitem__(self, keep: slice | np.ndarray) -> "Sheet":
        """The records in a slice, or those where a mask is true."""
        cells = [column[keep] if isinstance(keep, slice) else column.filter(keep) for column in self.cells]
        return replace(self, cells=cells, lines=self.lines[keep])

    def blank(self) -> np.ndarray:
        """Which records have nothing but empty cells."""
        blank = np.ones(len(self), bool)
        for column in self.cells:
            if blank.any():
                blank &= pc.equal(pc.utf8_trim_whitespace(column), "").to_numpy()
        return blank

    def sample(self) -> pd.DataFrame:
        """The first records, for `columns.find`. Columns without a header are numbered from 1."""
        frame = pd.DataFrame([[cell.strip() or None for cell in column[:200].to_pylist()] for column in self.cells]).T
        return frame.set_axis(self.names or pd.RangeIndex(1, len(self.cells) + 1), axis=1)

    def name(self, column: int) -> str:
        return self.names[column] if self.names else ""

    def title(self, column: int) -> str:
        return repr(self.name(column)) if self.name(column) else f"column {column + 1}"

    def fail(self, place: int | np.integer, column: int, problem: str) -> NoReturn:
        text = self.cells[column][place].as_py()
        shown = repr(text[:60]) if text.strip() else "the cell"
        raise InputError(f"line {self.lines[place]}: {shown} in {self.title(column)} {problem}")

    def parse(self, among: Sequence[int], absent: Sequence[str] = numerals.MISSING) -> numerals.Numbers:
        """The numbers in some columns, which share a decimal mark. Each array has a row for each column."""
        cells = pa.chunked_array([chunk for k in among for chunk in self.cells[k].chunks], pa.string())
        *arrays, decimal = numerals.parse(cells, absent, self.missing, self.decimal, self.separator == ";")
        values, missing, ambiguous = (array.reshape(len(among), len(self)) for array in arrays)
        return numerals.Numbers(values, missing, ambiguous, decimal)

    def numbers(self, column: int) -> np.ndarray:
        """A column of finite numbers, with NaN for an empty cell."""
        return self.checked(self.parse([column]), {0: column})[0]

    def checked(self, found: numerals.Numbers, wanted: dict[int, int], advice: str = "") -> np.ndarray:
        """Those rows of `found` that `wanted` maps to their columns. Each cell must be a measurement, or missing."""
        for row, column in wanted.items():
            if (bad := ~np.isfinite(found.values[row]) & ~found.missing[row]).any():
                doubt = "could be a fraction or thousands; give the decimal mark with --decimal"
                fault = f"is not a finite number; correct it, or name it with --missing{advice}"
                self.fail(bad.argmax(), column, doubt if found.ambiguous[row, bad.argmax()] else fault)
        values = found.values[list(wanted)]
        if not self.missing and (code := numerals.find_code(values)):
            advice = f"give --missing {values[code]:.15g} if it is one, and --missing NA if it is a value"
            self.fail(code[1], [*wanted.values()][code[0]], f"looks like a code for a missing value; {advice}")
        return values
