"""The layout of a table's variables, as tensors."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from mcdl.errors import require
from mcdl.matrix import PartialMatrix
from mcdl.matrix.variables import indicators, owners


class Layout(nn.Module):
    """Where a matrix's p variables lie among its n columns. Without `variables`, each column is a number.

    Attributes:
        owner: (n,) each column's variable.
        first: (p,) each variable's first column; `spans` has all its columns, as a slice.
        is_indicator: (n,) whether a column is an indicator of a category.
        numbers: The columns that are numbers or counts; `indicators` are the others.
    """

    owner: Tensor
    first: Tensor
    is_indicator: Tensor
    numbers: Tensor
    indicators: Tensor

    def __init__(self, matrix: PartialMatrix) -> None:
        super().__init__()
        n = matrix.shape[1]
        self.variables = matrix.variables or ("number",) * n
        owner, marks = owners(self.variables, n), indicators(self.variables, n)
        parts = {"owner": owner, "first": np.flatnonzero(np.diff(owner, prepend=-1)), "is_indicator": marks}
        for name, part in (parts | {"numbers": np.flatnonzero(~marks), "indicators": np.flatnonzero(marks)}).items():
            self.register_buffer(name, torch.tensor(part, device=matrix.cols.device), persistent=False)
        self.spans = [slice(*ends) for ends in pairwise([*parts["first"].tolist(), n])]
        self.has_categories = bool(marks.any())
        if self.has_categories:
            keys, counts = (matrix.rows * n + self.owner[matrix.cols]).unique_consecutive(return_counts=True)
            whole = (counts == self.owner.bincount()[keys % n]).all()
            require(whole, "in each row, a category's indicators must be all observed or all missing")

    def totals(self, cells: Tensor) -> Tensor:
        """(k, p) each variable's sum, from (k, n) cells."""
        return cells.new_zeros(len(self.first), len(cells)).index_add_(0, self.owner, cells.T.contiguous()).T

    def largest(self, cells: Tensor) -> Tensor:
        """(k, n) for each cell, the largest in its variable."""
        places = self.owner.expand_as(cells)
        return cells.scatter_reduce(1, places, cells, "amax", include_self=False).gather(1, places)

    def codes(self, cells: Tensor) -> Tensor:
        """(k, p) the numbers as they are, and for each category the place of its largest indicator."""
        places = torch.arange(len(self.owner), device=cells.device) - self.first[self.owner]
        chosen = torch.where(self.is_indicator, places * (cells == self.largest(cells)), cells)
        return self.largest(chosen)[:, self.first]

    def normalised(self, cells: Tensor) -> Tensor:
        """The cells, with each category's estimated indicators made into probabilities."""
        if not self.has_categories:
            return cells
        positive = cells.clamp(min=1e-6)
        return torch.where(self.is_indicator, positive / self.totals(positive)[:, self.owner], cells)
