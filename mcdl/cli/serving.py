"""A fitted model together with entries that came after its training, and its results as streams of frames."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch

from mcdl.errors import require
from mcdl.matrix import PartialMatrix, labels
from mcdl.models.base import Completer
from mcdl.models.base.top_k import CELLS_PER_BLOCK, recommendations

PAIRS_PER_FRAME = 2**20


class Served:
    """Predicts by label. A row that has a new or changed entry in `later` is folded in, with its old entries too.

    Attributes:
        newcomers: The entries of the rows that are folded in, in the model's columns.
        left_out: How many of the later entries lie in columns that the model does not know.
    """

    def __init__(self, model: Completer, later: PartialMatrix | None = None) -> None:
        self.model, self.left_out = model, 0
        self.newcomers = model.matrix.take_rows(torch.empty(0, dtype=torch.long))
        if later is not None:
            if later.one_class:
                model.check_matrix(later)
            cols = later.indices_in(model.matrix)[1]
            require(
                (cols >= 0).any(), "the new entries are in no column that the model knows; are the columns swapped?"
            )
            self.left_out = int((cols < 0).sum())
            self._merge(later.row_labels, later.rows[cols >= 0], cols[cols >= 0], later.values[cols >= 0])

    def _merge(self, names: pd.Index, rows: torch.Tensor, cols: torch.Tensor, values: torch.Tensor) -> None:
        matrix, width = self.model.matrix, self.model.matrix.shape[1]
        old = matrix.take_rows(torch.tensor(labels.positions(matrix.row_labels, names)))
        before = pd.Series(1.0 if self.model.one_class else old.values.numpy(), (old.rows * width + old.cols).numpy())
        after = pd.Series(values.numpy(), (rows * width + cols).numpy())
        changed = torch.tensor((before.reindex(after.index) != after).to_numpy())
        merged = after.combine_first(before).sort_index()
        keys, chosen = torch.tensor(merged.index.to_numpy()), rows[changed].unique()
        whole = PartialMatrix(keys // width, keys % width, torch.tensor(merged.to_numpy()), names, matrix.col_labels)
        self.newcomers = whole.take_rows(chosen, names[chosen.numpy()])

    @property
    def new_labels(self) -> pd.Index:
        return self.newcomers.row_labels

    def predictions(self, pairs: pd.DataFrame, times: np.ndarray | None = None) -> Iterator[pd.DataFrame]:
        """`row`, `col`, `prediction` and, where the model has one and no row is folded in, `std`."""
        for start in range(0, max(1, len(pairs)), PAIRS_PER_FRAME):
            frame, matrix = pairs.iloc[start : start + PAIRS_PER_FRAME], self.model.matrix
            rows, cols = labels.locate(matrix.row_labels, frame["row"]), labels.locate(matrix.col_labels, frame["col"])
            when = None if times is None else torch.tensor(times[start : start + PAIRS_PER_FRAME])
            query = torch.from_numpy(rows), torch.from_numpy(cols), when
            values = self.model.estimate(*query).cpu().numpy()
            frame = frame.assign(prediction=self._folded_in(values, labels.locate(self.new_labels, frame["row"]), cols))
            if self.model.has_std and not len(self.new_labels):
                frame["std"] = self.model.estimate_std(*query).cpu().numpy()
            yield frame

    def _folded_in(self, values: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """`values`, with new ones for the pairs of a newcomer `i` and a known column `j`."""
        wanted = np.flatnonzero((i >= 0) & (j >= 0))
        wanted = wanted[np.argsort(i[wanted], kind="stable")]
        distinct, starts, places = np.unique(i[wanted], return_index=True, return_inverse=True)
        starts, size = np.r_[starts, len(wanted)], self._block_size
        for first in range(0, len(distinct), size):
            cells = self.model.fold_in(self.newcomers.take_rows(torch.from_numpy(distinct[first : first + size])))
            part = slice(starts[first], starts[min(first + size, len(distinct))])
            values[wanted[part]] = cells.to_numpy()[places[part] - first, j[wanted[part]]]
        return values

    def missing_cells(self, rows: pd.Index) -> Iterator[pd.DataFrame]:
        """`predictions` for every cell of these rows that has no entry."""
        cols = self.model.matrix.col_labels
        for start in range(0, len(rows), self._block_size):
            names = rows[start : start + self._block_size]
            missing = np.ones((len(names), len(cols)), bool)
            for matrix in self.model.matrix, self.newcomers:
                seen = matrix.take_rows(torch.tensor(labels.positions(matrix.row_labels, names)))
                missing[seen.rows.numpy(), seen.cols.numpy()] = False
            i, j = missing.nonzero()
            pairs = {"row": pd.Categorical.from_codes(i, names), "col": pd.Categorical.from_codes(j, cols)}
            yield from self.predictions(pd.DataFrame(pairs))

    def recommendations(self, rows: pd.Index, k: int) -> Iterator[pd.DataFrame]:
        """The `k` best unseen columns for each of these distinct rows, in their order."""
        for start in range(0, len(rows), size := max(1, PAIRS_PER_FRAME // min(k, self.model.matrix.shape[1]))):
            names = rows[start : start + size]
            new = labels.positions(self.new_labels, names)
            frames = list(recommendations(self.model, names[new < 0], k))
            if (new >= 0).any():
                newcomers = self.newcomers.take_rows(torch.tensor(new[new >= 0]), names[new >= 0])
                frames += recommendations(self.model, newcomers, k)
            frame = pd.concat([frame for frame in frames if len(frame)] or frames[:1])
            yield frame.iloc[np.argsort(labels.locate(names, frame["row"]), kind="stable")]

    @property
    def _block_size(self) -> int:
        return max(1, CELLS_PER_BLOCK // self.model.matrix.shape[1])
