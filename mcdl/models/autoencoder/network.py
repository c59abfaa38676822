"""An encoder and its mirror image, whose outer layers touch observed cells only."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import torch
from torch import Tensor, nn

from mcdl.nn.sparse import SparseMatrix, dense_pair_products

Activation = Literal["relu", "gelu", "tanh", "sigmoid", "linear"]
ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid, "linear": nn.Identity}
DENSE_FROM = 0.15  # the share of observed cells from which dense products are faster


def read(entries: SparseMatrix, weight: Tensor) -> Tensor:
    """`entries @ weight`, by whichever product is faster."""
    return entries.to_dense() @ weight if _is_dense(entries) else entries @ weight


def write(entries: SparseMatrix, u: Tensor, v: Tensor) -> Tensor:
    """`entries.sample(u, v)`, by whichever product is faster."""
    if _is_dense(entries):
        return dense_pair_products(u, v, entries.rows, entries.cols).float()
    return entries.sample(u, v)


def _is_dense(entries: SparseMatrix) -> bool:
    return len(entries) > DENSE_FROM * entries.shape[0] * entries.shape[1]


class Pair(nn.Module):
    """A layer from `wide` units to `narrow` ones, and the layer back. Tied, they share one (wide, narrow) weight."""

    def __init__(self, wide: int, narrow: int, tied: bool, spread: float, back_spread: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(spread * torch.randn(wide, narrow))
        self.untied = None if tied else nn.Parameter(back_spread * torch.randn(wide, narrow))
        self.bias, self.back_bias = nn.Parameter(torch.zeros(narrow)), nn.Parameter(torch.zeros(wide))

    @property
    def back_weight(self) -> Tensor:
        return self.weight if self.untied is None else self.untied

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(self.bias, x, self.weight)

    def back(self, x: Tensor) -> Tensor:
        return torch.addmm(self.back_bias, x, self.back_weight.T)


class EncoderDecoder(nn.Module):
    """Layers of `hidden` units from k examples of n cells to their codes, and the same widths back.

    The code of a deep stack is linear, so that none of its few units can die.
    """

    def __init__(self, n: int, hidden: Sequence[int], activation: Activation, tied: bool, mask_input: bool) -> None:
        super().__init__()
        self.outer = Pair(n, hidden[0], tied, 0.05, 0.0)
        self.inner = nn.ModuleList(Pair(a, b, tied, a**-0.5, b**-0.5) for a, b in pairwise(hidden))
        self.mask_weight = nn.Parameter(0.025 * torch.randn(n, hidden[0])) if mask_input else None
        # Added to every cell's output weights, so that rare cells shrink to a common rule and not to zero.
        self.common = nn.Parameter(torch.zeros(hidden[0]))
        self.activation = ACTIVATIONS[activation]()

    @property
    def output_weight(self) -> Tensor:
        """(n, hidden[0])."""
        return self.outer.back_weight + self.common

    def first(self, values: SparseMatrix, visible: Tensor, scale: Tensor) -> Tensor:
        """(k, hidden[0]) from the values, ones where they are visible, and a (k, 1) factor on each example's input."""
        total = read(values, self.outer.weight)
        if self.mask_weight is not None:
            total = total.add(read(values.with_values(visible), self.mask_weight), alpha=2)
        return self.activation(torch.addcmul(self.outer.bias, total, scale))

    def down(self, x: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
        """From the first hidden layer to the code, or from one depth to another."""
        for pair in self.inner[start:stop]:
            x = pair(x) if pair is self.inner[-1] else self.activation(pair(x))
        return x

    def up(self, x: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
        """The way back through the layers that `down` takes."""
        pairs: list[Any] = list(self.inner[start:stop])
        for pair in reversed(pairs):
            x = self.activation(pair.back(x))
        return x

    def cells(self, last: Tensor, at: SparseMatrix | None = None) -> Tensor:
        """The output from the last hidden layer: (k, n), or only at the positions of `at`."""
        if at is None:
            return torch.addmm(self.outer.back_bias, last, self.output_weight.T)
        return write(at, last, self.output_weight) + self.outer.back_bias.index_select(0, at.cols)
