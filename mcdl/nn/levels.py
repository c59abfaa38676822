"""Rating levels, for models that treat a value as one of a few classes."""

import torch
from torch import Tensor, nn


def quantile_levels(values: Tensor, most: int) -> Tensor:
    """The distinct values in rising order, or evenly spaced quantiles if there are more than `most`."""
    if len(levels := values.unique()) <= most:
        return levels
    return values.sort().values[torch.arange(most) * (len(values) - 1) // (most - 1)].unique()


class Levels(nn.Module):
    """At most `most` classes of values. Called with values, it gives the class of each.

    Ratings keep a class for each distinct value. Other values go to the nearest of `most` quantiles.

    Attributes:
        means: The mean of each class's training values.
    """

    bounds: Tensor
    means: Tensor

    def __init__(self, values: Tensor, most: int) -> None:
        super().__init__()
        levels = quantile_levels(values, most).double()
        self.register_buffer("bounds", (levels[1:] + levels[:-1]) / 2)
        means = levels.scatter_reduce(0, self(values), values.double(), "mean", include_self=False)
        self.register_buffer("means", means.to(values.dtype))

    def forward(self, values: Tensor) -> Tensor:
        return torch.bucketize(values.double(), self.bounds)

    @property
    def count(self) -> int:
        return len(self.means)
