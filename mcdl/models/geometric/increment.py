"""The learned part of one diffusion step: from filtered signals to a small change of the signal."""

from typing import Any

import torch
from torch import Tensor, nn

from mcdl.errors import require
from mcdl.models.geometric.lstm import FusedStep

CELLS = "lstm", "sigmoid"
Cell = type[nn.Module] | str


def cell_class(cell: Cell | None) -> type[nn.Module] | None:
    """The class that a `cell` setting gives or names in `torch.nn`; None for the fused cells."""
    if cell is None or cell in CELLS:
        return None
    cls: Any = getattr(nn, cell, None) if isinstance(cell, str) else cell
    is_layer = isinstance(cls, type) and issubclass(cls, nn.Module)
    require(is_layer, f"cell must be lstm, sigmoid, or the class or name of a cell such as GRUCell; got {cell!r}")
    return cls


class Increment(nn.Module):
    """tanh(Linear(Cell(ReLU(Linear(terms))))), with the same weights at every node or cell (Monti et al., 2017).

    The last layer starts at zero, so an untrained network leaves its input as it is. The "sigmoid" cell starts as in
    the authors' notebooks, with Glorot's weights and no biases.

    Args:
        terms: The number of inputs: every function of the basis, on every channel.
        features: The width of the convolution and of the cell.
        channels: The number of outputs.
        context: The number of further inputs, which are the same at every step.
        cell: "lstm", "sigmoid", or a class such as `nn.GRUCell`. None leaves out the cell and the tanh.
    """

    def __init__(self, terms: int, features: int, channels: int, context: int = 0, cell: Cell | None = "lstm") -> None:
        super().__init__()
        self.convolution = nn.Parameter(nn.init.xavier_uniform_(torch.empty(features, terms)))
        self.offsets = nn.Parameter(0.2 * torch.randn(features, 1 + context))
        self.lstm = nn.Parameter(torch.randn(4 * features, 1 + 2 * features) / features**0.5) if cell in CELLS else None
        self.cell, self.sigmoid = cls(features, features) if (cls := cell_class(cell)) else None, cell == "sigmoid"
        self.output = nn.Linear(features, channels)
        for parameter in self.output.parameters():
            nn.init.zeros_(parameter)
        if self.sigmoid and self.lstm is not None:
            nn.init.xavier_uniform_(self.output.weight)
            for bias in self.offsets, self.lstm:
                nn.init.zeros_(bias[:, 0])

    def bias(self, context: Tensor | None = None) -> Tensor:
        """The convolution's bias: (features, 1), or (features, n) with a context of shape (context, n)."""
        return self.offsets if context is None else self.offsets[:, :1].addmm(self.offsets[:, 1:], context)

    def forward(self, terms: Tensor, bias: Tensor, state: Any) -> tuple[Tensor, Any]:
        """The increment (n, channels) and the next state, from terms (n, terms). The first state is None."""
        if self.lstm is not None:
            weights = self.lstm, self.output.weight, self.output.bias, self.sigmoid
            change, *state = FusedStep.apply(terms, self.convolution, bias, *(state or (None, None)), *weights)
            return change.T, state
        features = torch.addmm(bias, self.convolution, terms.T).relu_().T
        if self.cell is None:
            return self.output(features), None
        state = self.cell(features, state)
        return self.output(state[0] if isinstance(state, tuple) else state).tanh(), state
