"""`encode` and `decode`, in the user's units, for models that give each example a short code."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mcdl.errors import InputError, require
from mcdl.matrix import PartialMatrix, labels
from mcdl.matrix.sides import numbers
from mcdl.models.base.predictor import Predictor
from mcdl.nn.sparse import SparseMatrix


class Coder(Predictor):
    """A mixin, as in `class PCA(Coder, Solver)`. The model writes `encode_rows` and `decode_rows`."""

    def encode_rows(self, entries: SparseMatrix) -> Tensor:
        """(k, d) codes for k rows, from their standardised entries. A row may have none."""
        raise NotImplementedError

    def decode_rows(self, codes: Tensor) -> Tensor:
        """(k, n) standardised cells from (k, d) codes."""
        raise NotImplementedError

    def complete_rows(self, entries: SparseMatrix) -> Tensor:
        return self.decode_rows(self.encode_rows(entries))

    def encode(self, table: Any) -> np.ndarray:
        """(k, d) codes for k rows, seen in training or not.

        Args:
            table: An array (k, n) or images (k, ...) with NaN for missing cells, or a DataFrame or `PartialMatrix`,
                whose columns are matched by label.
        """
        with self.predicting():
            return self.encode_rows(self.standardized_entries(table)).cpu().numpy()

    def decode(self, codes: Any) -> np.ndarray:
        """(k, n) cells in the user's units, from (k, d) codes."""
        with self.predicting():
            codes, nothing = numbers(codes, "the codes"), np.full((1, self.matrix.shape[1]), np.nan)
            size = self.encode_rows(self.standardized_entries(nothing)).shape[1]
            require(codes.shape[1:] == (size,), f"expected codes of shape (k, {size}), got {codes.shape}")
            require(np.isfinite(codes).all(), "the codes must be finite")
            return self.restored_rows(self.decode_rows(torch.tensor(codes, dtype=torch.float32, device=self.device)))

    def standardized_entries(self, table: Any) -> SparseMatrix:
        """What `encode` takes, as standardised entries in the model's columns and on its device."""
        entries = self.given_entries(table)
        return entries.with_values(self.scaler.standardize(entries.values, entries.cols))

    def given_entries(self, table: Any) -> SparseMatrix:
        """The same, still in the user's units."""
        width = self.matrix.shape[1]
        if isinstance(table, PartialMatrix):
            count, names, rows, cols, values = table.shape[0], table.col_labels, table.rows, table.cols, table.values
        else:
            cells = numbers(table, "the cells")
            require(cells.ndim > 1 and len(cells), f"expected one example in each row, got shape {cells.shape}")
            count, cells = len(cells), cells.reshape(len(cells), -1)
            names = table.columns if isinstance(table, pd.DataFrame) else self.matrix.col_labels
            require(cells.shape[1] == len(names), f"expected {width} cells in each row, got {cells.shape[1]}")
            require(not np.isinf(cells).any(), "the cells must be finite, or NaN where they are missing")
            places = np.nonzero(~np.isnan(cells))
            rows, cols, values = (torch.from_numpy(part).contiguous() for part in (*places, cells[places]))
        known = torch.tensor(labels.positions(self.matrix.col_labels, names))
        if (known < 0).any():
            raise InputError(f"the model was not trained on a column named '{names[int(known.argmin())]}'")
        require(len(known.unique()) == len(known), "two columns have the same name")
        rows, cols, values = rows.to(self.device), known.to(self.device)[cols], values.to(self.device)
        if (known.diff() < 0).any():
            order = (rows * width + cols).argsort()
            rows, cols, values = rows[order], cols[order], values[order]
        return SparseMatrix(rows, cols, values, (count, width))

    def restored_rows(self, cells: Tensor) -> np.ndarray:
        """Standardised cells (..., n) in the user's units."""
        return self.restore(cells, torch.arange(cells.shape[-1], device=cells.device)).cpu().numpy()
