"""A user's own file of entries, as a DataModule."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import pandas as pd

from mcdl.data.base import DataModule
from mcdl.data.file_set import FileSet
from mcdl.errors import require
from mcdl.matrix.partial import Duplicates, PartialMatrix


class EntriesFile(DataModule):
    """A long file of (row, column, value), in any form that `mcdl complete` reads.

    Args:
        path: The entries.
        row_graph: A file of `source,target[,weight]`, for the rows.
        col_graph: The same, for the columns.
        row_features: A file with a row's label and its features on each line.
        col_features: The same, for the columns.
        test_path: A file of test entries.
        test_fraction: Without `test_path`, this share of the entries is drawn from the seed.
        columns: The row, column and value columns, by name or by number from 1. By default they are found.
        duplicates: What to do when a cell has different values.
        encoding: The encoding of all the text files. By default it is UTF-8.
        separator: The separator. By default it is found.
        decimal: The decimal mark. By default it is found.
        sheet: A workbook's sheet. By default it is the first with a table.
        missing: Codes that stand for a missing value, such as -999.
        times: Give the entries the times in the file's time column.
        implicit: Take ratings or counts as one-class entries. A file with no column of values is one-class anyway.
    """

    def __init__(
        self,
        path: str,
        row_graph: str | None = None,
        col_graph: str | None = None,
        row_features: str | None = None,
        col_features: str | None = None,
        test_path: str | None = None,
        test_fraction: float = 0.1,
        columns: list[str] | None = None,
        duplicates: Duplicates = "error",
        encoding: str | None = None,
        separator: str | None = None,
        decimal: str | None = None,
        sheet: str | None = None,
        missing: list[str | float] | None = None,
        times: bool = False,
        implicit: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.path, self.test_path, self.test_fraction, self.duplicates = path, test_path, test_fraction, duplicates
        self.times = times
        self.side_files = {"row_graph": row_graph, "col_graph": col_graph}
        self.side_files |= {"row_features": row_features, "col_features": col_features}
        self.options: dict[str, Any] = {"names": columns or (), "encoding": encoding, "separator": separator}
        self.options |= {"decimal": decimal, "tab": sheet, "missing": missing or (), "implicit": implicit}

    @cached_property
    def source(self) -> FileSet:
        """The files as read. Its `summaries` say what was found."""
        return FileSet(self.path, self.side_files, **self.options)

    def _matrix(self, files: FileSet) -> PartialMatrix:
        require(not self.times or files.entries.times, f"{files.path} has no time column; call it timestamp or date")
        return files.matrix(self.duplicates, files.times() if self.times else None)

    def splits(self) -> Iterator[PartialMatrix]:
        matrix = self._matrix(self.source)
        if self.test_path is not None:
            yield matrix
            test = self._matrix(FileSet(self.test_path, **self.options))
            require(matrix.is_constant or not test.one_class, f"{self.test_path} has no column of values")
            yield test
            return
        train, test = matrix.split(self.test_fraction, self.seed)
        yield train
        if self.test_fraction:
            require(len(test), f"{self.path} has too few entries to hold out a test part")
            yield test

    def ratings(self) -> pd.DataFrame:
        """`row`, `col`, `value` and, if the file has one, `time`, with one line per cell."""
        entries = self.source.entries
        frame = entries.frame.astype({side: entries.frame[side].cat.categories.dtype for side in ("row", "col")})
        if entries.times is not None:
            frame["time"] = self.source.times()
        if frame.duplicated(["row", "col"]).any():  # or one cell could fall on both sides of a split
            merged = self.source.matrix(self.duplicates).to_frame()
            frame = frame.drop_duplicates(["row", "col"], keep="last").drop(columns="value").merge(merged)
        return frame.reset_index(drop=True)[["row", "col", "value", *(["time"] if "time" in frame else [])]]
