"""Between the user's units and the standardised values that models see."""

from typing import Literal

import torch
from torch import Tensor, nn

from mcdl.errors import require
from mcdl.matrix import PartialMatrix

Scaling = Literal["global", "columns", "uncentred"]


class Scaler(nn.Module):
    """Zero mean and unit variance over the matrix or over each column, or unit mean square with no centring.

    It works in float64, so a huge offset costs no accuracy. Empty and unseen columns (index -1) use the whole
    matrix's figures. A constant matrix or column has scale 0: its prediction is that constant.
    """

    centre: Tensor
    scale: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, matrix: PartialMatrix, scaling: Scaling, clip: bool) -> None:
        super().__init__()
        values, self.by_column, self.clip = matrix.values.double(), scaling == "columns", clip
        centre = values.mean() * (scaling != "uncentred")
        figures = torch.stack([centre, (values - centre).square().mean().sqrt(), values.min(), values.max()])[:, None]
        require(figures.isfinite().all(), "the values are too large: their squares overflow")
        if self.by_column:

            def per_column(terms: Tensor, how: str) -> Tensor:
                empty = terms.new_full((matrix.shape[1] + 1,), torch.nan)
                return empty.scatter_reduce(0, matrix.cols, terms, how, include_self=False)

            centre = per_column(values, "mean")
            scale = per_column((values - centre[matrix.cols]).square(), "mean").sqrt()
            columns = torch.stack([centre, scale, per_column(values, "amin"), per_column(values, "amax")])
            figures = columns.where(~columns.isnan(), figures)
        if scaling != "uncentred":
            constant = figures[2] == figures[3]
            figures[0], figures[1] = figures[2].where(constant, figures[0]), figures[1] * ~constant
        for name, figure in zip(("centre", "scale", "low", "high"), figures, strict=True):
            self.register_buffer(name, figure.clone())

    def standardize(self, values: Tensor, cols: Tensor) -> Tensor:
        scale = self._at(self.scale, cols)
        return ((values - self._at(self.centre, cols)) / scale.where(scale > 0, torch.inf)).float()

    def restore(self, values: Tensor, cols: Tensor) -> Tensor:
        """Back in the user's units, clipped to the range of the training values."""
        values = torch.addcmul(self._at(self.centre, cols), values.double(), self._at(self.scale, cols))
        return values.clamp_(self._at(self.low, cols), self._at(self.high, cols)) if self.clip else values

    def restore_spread(self, spread: Tensor, cols: Tensor) -> Tensor:
        return spread.double() * self._at(self.scale, cols)

    def of(self, cols: Tensor) -> tuple[Tensor, Tensor]:
        """Each column's centre and scale."""
        return self._at(self.centre, cols).expand_as(cols), self._at(self.scale, cols).expand_as(cols)

    def _at(self, figure: Tensor, cols: Tensor) -> Tensor:
        return figure[cols] if self.by_column else figure
