"""Where the entries cannot inform a model, the prediction is the mean plus the row's and the column's offset."""

from functools import cached_property

import torch
from torch import Tensor

from mcdl.matrix import PartialMatrix
from mcdl.models.base.blocks import separate_blocks
from mcdl.nn.biases import Biases
from mcdl.nn.likelihoods import Gaussian
from mcdl.nn.scaling import Moments, Scaling
from mcdl.nn.sparse import SparseMatrix


class Fallback:
    """The offsets of a training matrix and its separate blocks, each worked out when first needed.

    Blocks are separate if no graph edge and hardly any entry joins them. The factors of one can then be rotated
    with little or no change in the fit, so their products with another block's factors mean nothing.
    """

    def __init__(self, matrix: PartialMatrix, scaling: Scaling, device: torch.device) -> None:
        self.matrix, self.scaling, self.device = matrix, scaling, device

    @cached_property
    def _fitted(self) -> tuple[Gaussian, Biases, Tensor]:
        matrix = self.matrix.to(self.device)
        gaussian = Gaussian(self.scaling).fit(matrix)
        values = gaussian.standardize(matrix.values, matrix.rows, matrix.cols)
        biases = Biases.fit(entries := SparseMatrix(matrix.rows, matrix.cols, values, matrix.shape))
        variance = biases.residuals(entries).values.square().mean() * (1 + min(1, sum(matrix.shape) / len(matrix)))
        if self.blocks is not None:  # nothing says whether a block's mean is due to its rows or to its columns
            means = Moments.of(values, self.blocks[0][matrix.rows], int(self.blocks[0].max()) + 1).mean[1:]
            variance += means.var()
        return gaussian, biases, variance.sqrt()

    @property
    def biases(self) -> Biases:
        """Of the standardised values."""
        return self._fitted[1]

    def mean(self, rows: Tensor, cols: Tensor) -> Tensor:
        return self._fitted[0].mean(self.biases(rows, cols), rows, cols)

    def new_rows(self, new: PartialMatrix) -> Tensor:
        """(k, n) the means for new rows, from their entries in this matrix's columns."""
        gaussian, (rows, cols) = (
            self._fitted[0].for_new_rows(new),
            (torch.arange(n, device=self.device) for n in new.shape),
        )
        entries = SparseMatrix(new.rows, new.cols, gaussian.standardize(new.values, new.rows, new.cols), new.shape)
        cells = self.biases.mean + self.biases.new_rows(entries)[:, None] + self.biases.col
        return gaussian.mean(cells, rows[:, None], cols)

    def std(self, rows: Tensor, cols: Tensor) -> Tensor:
        gaussian, _, deviation = self._fitted
        return gaussian.std(deviation, deviation, rows, cols)

    @cached_property
    def blocks(self) -> tuple[Tensor, Tensor] | None:
        """Each row's and each column's block, from 1, if there are several. Unseen labels and scraps have 0."""
        with torch.device("cpu"), torch.autocast("cpu", enabled=False):
            found = separate_blocks(self.matrix.to("cpu"))
        return found and (found[0].to(self.device), found[1].to(self.device))

    def across_blocks(self, rows: Tensor, cols: Tensor) -> Tensor | None:
        """Whether each pair's row and column lie in different blocks; None if the matrix is one block."""
        if self.blocks is None:
            return None
        first, second = self.blocks[0][rows], self.blocks[1][cols]
        return (first != second) & (first > 0) & (second > 0)
