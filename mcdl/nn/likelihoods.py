"""Likelihoods: what a model's outputs say about the values, in the user's units."""

import copy
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcdl.errors import require
from mcdl.matrix import PartialMatrix
from mcdl.matrix.variables import indicators
from mcdl.nn.scaling import Scaler, Scaling


class Likelihood(nn.Module):
    """The base, which leaves the values as they are. A subclass writes `loss` and `mean`.

    An output is what the model's `forward` gives for a cell, such as a logit. `rows` and `cols` are the cells'
    indices, which broadcast against the outputs; -1 is an unseen label. The model saves any buffers and parameters.

    Attributes:
        keeps_order: Within a row, a larger output means a larger mean. Top-k lists then rank the outputs themselves.
    """

    keeps_order = True

    def fit(self, matrix: PartialMatrix) -> Self:
        """Learn any scale from the training entries, and refuse values that the likelihood cannot have."""
        return self

    def for_new_rows(self, newcomers: PartialMatrix) -> "Likelihood":
        """The likelihood of rows that were not in training."""
        return self

    def standardize(self, values: Tensor, rows: Tensor, cols: Tensor) -> Tensor:
        """The targets that the model trains on, in float32."""
        return values.float()

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The mean negative log-likelihood, up to constants."""
        raise NotImplementedError

    def mean(self, outputs: Tensor, rows: Tensor, cols: Tensor) -> Tensor:
        """The expected values."""
        raise NotImplementedError

    def std(self, outputs: Tensor, deviation: Tensor, rows: Tensor, cols: Tensor) -> Tensor:
        """The values' standard deviations, given the model's `deviation`."""
        return deviation

    def clip(self, values: Tensor, rows: Tensor, cols: Tensor) -> Tensor:
        """The means, kept within the range that the training values show."""
        return values


class Gaussian(Likelihood):
    """Each standardised value is the output plus Gaussian noise, so the loss is the squared error.

    Args:
        scaling: Standardise over the whole matrix ("global"), over each of the "columns" or "rows", or only divide
            ("uncentred").
        own_range: Clip to each column's or row's own range, and not only where that is plainly a bound.
    """

    def __init__(self, scaling: Scaling = "global", own_range: bool = False) -> None:
        super().__init__()
        self.scaling, self.own_range, self.keeps_order = scaling, own_range, scaling != "columns"

    def fit(self, matrix: PartialMatrix) -> Self:
        self.scaler = Scaler(matrix, self.scaling, self.own_range)
        return self

    def for_new_rows(self, newcomers: PartialMatrix) -> "Gaussian":
        if self.scaling != "rows":
            return self
        other = copy.deepcopy(self)
        own = Scaler(newcomers, "rows", self.own_range) if len(newcomers) else None
        for name, figure in self.scaler.named_buffers():
            usual = figure[-1].repeat(newcomers.shape[0] + 1)  # for a row with no entry
            if own is not None:
                usual[newcomers.rows] = own.get_buffer(name)[newcomers.rows]
            setattr(other.scaler, name, usual)
        return other

    def standardize(self, values: Tensor, rows: Tensor, cols: Tensor) -> Tensor:
        return self.scaler.standardize(values, rows, cols).float()

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.mse_loss(outputs, targets)

    def mean(self, outputs: Tensor, rows: Tensor, cols: Tensor) -> Tensor:
        return self.scaler.restore(outputs, rows, cols)

    def std(self, outputs: Tensor, deviation: Tensor, rows: Tensor, cols: Tensor) -> Tensor:
        return deviation.double() * self.scaler.at(self.scaler.spread, rows, cols)

    def clip(self, values: Tensor, rows: Tensor, cols: Tensor) -> Tensor:
        return self.scaler.clip(values, rows, cols)


class Mixed(Gaussian):
    """For a model that reads a matrix's `variables`: as `Gaussian`, but a category's indicators stay 0 and 1."""

    def fit(self, matrix: PartialMatrix) -> Self:
        super().fit(matrix)
        if any(isinstance(kind, int) for kind in matrix.variables or ()):
            require(self.scaling == "columns", "a table with categories needs scaling='columns'")
            kept = [*indicators(matrix.variables or (), matrix.shape[1]), False]
            self.scaler.centre.masked_fill_(torch.tensor(kept, device=matrix.cols.device), 0)
        return self
