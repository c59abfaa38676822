"""A file of entries with its graph and feature files: read at once, and made into a matrix when torch is needed."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from mcdl.errors import DuplicateError, InputError, naming
from mcdl.io import reader
from mcdl.io.files import PathLike
from mcdl.io.spelling import respell
from mcdl.io.times import read_times
from mcdl.matrix import labels

if TYPE_CHECKING:
    from mcdl.matrix.partial import Duplicates, PartialMatrix


class FileSet:
    """Reads the files. `side_files` may hold `row_graph`, `col_graph`, `row_features` and `col_features`.

    Options go to `reader.read_entries`. All but `names`, `implicit` and `tab` serve the other files too.

    Attributes:
        labels: For "row" and "col", every label that the files name.
        summaries: A line for each file, which says what was read.
    """

    def __init__(self, path: PathLike, side_files: dict[str, Any] | None = None, **options: Any) -> None:
        self.path, self.entries = path, reader.read_entries(path, needs_values=False, **options)
        hints = {name: options.get(name) for name in ("encoding", "separator", "decimal", "missing") if name in options}
        self.summaries = [self.entries.summary]
        self.sides: dict[str, pd.DataFrame] = {}
        self.labels: dict[str, pd.Index] = {}
        for side in "row", "col":
            named = [known := self.entries.frame[side].cat.categories]
            if file := (side_files or {}).get(f"{side}_graph"):
                edges = self._add(f"{side}_graph", reader.read_graph(file, known, **hints))
                named += [edges["source"].cat.categories, edges["target"].cat.categories]
            if file := (side_files or {}).get(f"{side}_features"):
                features = self._add(f"{side}_features", reader.read_features(file, known, side, **hints))
                named.append(features.index)
            self.labels[side] = labels.union(*named)

    def _add(self, name: str, reading: reader.Reading) -> pd.DataFrame:
        self.sides[name] = reading.frame
        self.summaries.append(reading.summary)
        return reading.frame

    def respell(self, rows: pd.Index, cols: pd.Index) -> None:
        """Spell the entries' labels as a model does that was fitted on another file."""
        for side, known in ("row", rows), ("col", cols):
            column = self.entries.frame[side].cat
            if not (names := respell(column.categories, known)).equals(column.categories.astype("str")):
                self.entries.frame[side], self.labels[side] = column.rename_categories(names), names.sort_values()

    def times(self) -> Any:
        """The entries' times in seconds, or None if the file has none."""
        with naming(self.path):
            return self.entries.times and read_times(self.entries.times)

    def matrix(self, duplicates: "Duplicates" = "error", times: Any = None) -> "PartialMatrix":
        from mcdl.matrix import PartialMatrix

        frame = self.entries.frame
        values = None if self.entries.one_class else frame["value"]
        options: dict[str, Any] = self.sides | {f"{side}_labels": known for side, known in self.labels.items()}
        try:
            return PartialMatrix.from_entries(
                frame["row"], frame["col"], values, duplicates=duplicates, times=times, **options
            )
        except DuplicateError as error:
            first, second = frame.index[list(error.positions)]
            advice = "choose with --duplicates last or --duplicates mean"
            raise InputError(
                f"{self.path}: lines {first} and {second}: {str(error).rpartition(';')[0]}; {advice}"
            ) from None
