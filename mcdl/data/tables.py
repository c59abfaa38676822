"""Wide tables, as matrices with one example in each row."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import pandas as pd
from sklearn import datasets

from mcdl.data.base import DataModule
from mcdl.data.hiding import Hiding, hide
from mcdl.errors import require, require_choice
from mcdl.io.wide import read_table
from mcdl.matrix import PartialMatrix
from mcdl.nn.scaling import Scaler

SETS = ("breast-cancer", "diabetes", "digits", "iris", "wine")


class Tables(DataModule):
    """A table's numeric columns with some cells hidden. The hidden cells are the test entries.

    Args:
        name: A table that scikit-learn ships ("breast-cancer", "diabetes", "digits", "iris" or "wine"), or a file
            that `mcdl impute` can read. It may have empty cells of its own.
        pattern: Hide "random" cells, "patches" of adjacent columns, whole "modalities", or cells that are missing at
            random ("mar") or not at random ("mnar").
        fraction: How much to hide; see `mcdl.data.hiding.hide`.
        modalities: Each numeric column's group. By default, the first and the second half of the columns.
        standardize: Give each column's visible cells mean 0 and variance 1, so that all columns count alike in RMSE.
        encoding: The file's encoding, if it is not UTF-8.
        missing: Codes that mark a missing cell in the file, such as -999.
    """

    def __init__(
        self,
        name: str = "wine",
        pattern: Hiding = "random",
        fraction: float = 0.2,
        modalities: list[int] | None = None,
        standardize: bool = True,
        encoding: str | None = None,
        missing: list[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(name in SETS or Path(name).is_file(), f"{name!r} is no file, nor one of: {', '.join(SETS)}")
        require_choice("pattern", pattern, get_args(Hiding))
        self.source, self.pattern, self.fraction = name, pattern, fraction
        self.modalities, self.standardize = modalities, standardize
        self.encoding, self.missing = encoding, missing

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The numeric columns in their own units, with nothing hidden."""
        if self.source in SETS:
            return getattr(datasets, f"load_{self.source.replace('-', '_')}")(as_frame=True).data
        table = read_table(self.source, encoding=self.encoding, missing=self.missing or ())
        return table.numbers.rename(columns=dict(enumerate(table.sheet.names or [])))

    def splits(self) -> tuple[PartialMatrix, PartialMatrix]:
        visible, hidden = hide(
            PartialMatrix.from_dense(self.frame), self.pattern, self.fraction, self.seed, self.modalities
        )
        if not self.standardize:
            return visible, hidden
        scaler = Scaler(visible, "columns")
        scaler.scale[scaler.scale == 0] = 1  # a hidden cell of a constant column keeps its distance
        first, second = (replace(p, values=scaler.standardize(p.values, None, p.cols)) for p in (visible, hidden))
        return first, second
