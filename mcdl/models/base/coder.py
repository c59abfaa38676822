"""`encode` and `decode`, in the user's units, for models that give each example a short code."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mcdl.errors import require
from mcdl.matrix import PartialMatrix, labels
from mcdl.matrix.sides import numbers
from mcdl.models.base import Completer, prediction
from mcdl.nn.sparse import SparseMatrix


class Coder(Completer):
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

        Under `scaling="rows"`, each code ends with its row's centre and scale.

        Args:
            table: An array (k, n) or images (k, ...) with NaN for missing cells, or a DataFrame or `PartialMatrix`,
                whose columns are matched by label.
        """
        with self.predicting():
            entries, likelihood = prediction.standardized_entries(self, self.given_entries(table))
            codes = self.encode_rows(entries)
            if self.scaling == "rows":
                codes = torch.column_stack([codes, likelihood.scaler.centre[:-1], likelihood.scaler.scale[:-1]])
            return codes.cpu().numpy()

    def decode(self, codes: Any) -> np.ndarray:
        """(k, n) cells in the user's units, from (k, d) codes."""
        codes, size = numbers(codes, "the codes"), self.encode(np.full((1, self.matrix.shape[1]), np.nan)).shape[1]
        require(codes.shape[1:] == (size,), f"expected codes of shape (k, {size}), got {codes.shape}")
        require(np.isfinite(codes).all(), "the codes must be finite")
        with self.predicting():
            codes = torch.tensor(codes, device=self.device)
            if self.scaling == "rows":
                return (codes[:, -2:-1] + codes[:, -1:] * self.decode_rows(codes[:, :-2].float())).cpu().numpy()
            return prediction.restored_rows(self, self.decode_rows(codes.float()), self.likelihood).cpu().numpy()

    def given_entries(self, table: Any) -> PartialMatrix:
        """What `encode` takes, as entries in the model's columns and on its device."""
        if not isinstance(table, PartialMatrix):
            cells = numbers(table, "the cells")
            require(cells.ndim > 1 and len(cells), f"expected one example in each row, got shape {cells.shape}")
            cells = cells.reshape(len(cells), -1)
            names = table.columns if isinstance(table, pd.DataFrame) else self.matrix.col_labels
            require(cells.shape[1] == len(names), f"expected {len(names)} cells in each row, got {cells.shape[1]}")
            require(not np.isinf(cells).any(), "the cells must be finite, or NaN where they are missing")
            places = np.nonzero(~np.isnan(cells))
            rows, cols, values = (torch.from_numpy(part).contiguous() for part in (*places, cells[places]))
            table = PartialMatrix(rows, cols, values, pd.RangeIndex(len(cells)), names)
        known = labels.positions(self.matrix.col_labels, table.col_labels)
        require(known.min() >= 0, f"the model was not trained on a column named '{table.col_labels[known.argmin()]}'")
        require(len(set(known)) == len(known), "two columns have the same name")
        return prediction.new_entries(self, table)
