"""The learned part of one diffusion step: from filtered signals to a small change of the signal."""

import torch
from torch import Tensor, nn

from mcdl.models.geometric.lstm import FusedStep, State


class Increment(nn.Module):
    """tanh(Linear(LSTM(ReLU(Linear(terms))))), with the same weights at every node or cell (Monti et al., 2017).

    The last layer starts at zero, so an untrained network leaves its input as it is.

    Args:
        terms: The number of inputs: every function of the basis, on every channel.
        features: The width of the convolution and of the LSTM.
        channels: The number of outputs.
        context: The number of further inputs, which are the same at every step.
        recurrent: False leaves out the LSTM and the tanh.
    """

    def __init__(self, terms: int, features: int, channels: int, context: int = 0, recurrent: bool = True) -> None:
        super().__init__()
        self.convolution = nn.Parameter(nn.init.xavier_uniform_(torch.empty(features, terms)))
        self.offsets = nn.Parameter(0.2 * torch.randn(features, 1 + context))
        self.lstm = nn.Parameter(torch.randn(4 * features, 1 + 2 * features) / features**0.5) if recurrent else None
        self.output = nn.Linear(features, channels)
        for parameter in self.output.parameters():
            nn.init.zeros_(parameter)

    def bias(self, context: Tensor | None = None) -> Tensor:
        """The convolution's bias: (features, 1), or (features, n) with a context of shape (context, n)."""
        return self.offsets if context is None else self.offsets[:, :1].addmm(self.offsets[:, 1:], context)

    def forward(self, terms: Tensor, bias: Tensor, state: State | None) -> tuple[Tensor, State | None]:
        """The increment (n, channels) and the next state, from terms (n, terms)."""
        if self.lstm is None:
            return self.output(torch.addmm(bias, self.convolution, terms.T).relu_().T), None
        change, hidden, cell = FusedStep.apply(
            terms, self.convolution, bias, *(state or (None, None)), self.lstm, self.output.weight, self.output.bias
        )
        return change.T, (hidden, cell)
