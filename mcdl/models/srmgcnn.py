"""The separable recurrent multi-graph CNN."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcdl.errors import require
from mcdl.matrix import PartialMatrix
from mcdl.models.geometric import DiffusionNetwork, GraphSide
from mcdl.models.geometric.increment import Increment
from mcdl.nn.filters import Filter
from mcdl.nn.sparse import Entries

NODES_PER_CHUNK = 2**13  # so that the LSTM's gates stay in a CPU's cache
MAX_COLD_SHARE = 0.1


class SeparableRMGCNN(DiffusionNetwork):
    """The separable recurrent multi-graph CNN, sRMGCNN (Monti, Bronstein and Bresson, 2017).

    X = W Hᵀ, and each factor diffuses on its own graph. In each step, a graph filter turns W (m, rank) into features
    (m, features), and an LSTM that all rows share turns those into an increment. H (n, rank) moves likewise.

        W ← W + tanh(Linear(LSTM(ReLU(Σ_j f_j(L_r) W Θ_j))))

    AdamW minimises the mean squared error of the last W Hᵀ, plus `smoothness` · (tr WᵀL_r W + tr HᵀL_c H). Time and
    memory are linear in the nodes, edges and entries. With `start="paper"`, the energies are those of X, and the
    rescaling looks at all its cells.

    With cross-fitting, the increment is divided by `steps`, each side has an offset as one more channel, and the
    network also reads features of the positions of a node's entries. Where some rows or columns have no entry, each
    training step makes a few others look the same, so that the network learns a cold start from the graph.

    Args:
        dropout: The dropout rate on those position features.
    """

    search_space = {
        "rank": [5, 10, 15, 20],
        "steps": [2, 4, 10],
        "order": [2, 3, 5],
        "features": [8, 16, 32],
        "dropout": (0.0, 0.7),
        "lr": (1e-3, 3e-2),
    }

    def __init__(
        self,
        rank: int = 10,
        steps: int = 10,
        order: int = 5,
        features: int = 32,
        filter: Filter = "chebyshev",
        dropout: float = 0.3,
        **kwargs: Any,
    ) -> None:
        super().__init__(rank, steps, order, features, filter, **kwargs)
        require(0 <= dropout < 1, f"dropout must be at least 0 and below 1, got {dropout}")
        self.dropout = dropout

    @property
    def filter_channels(self) -> int:
        return self.rank + self.scheme.offset_channels

    def build(self, matrix: PartialMatrix) -> None:
        super().build(matrix)
        sides, counts = (self.row_side, self.col_side), (self.entries.counts(), self.entries.T.counts())
        parts = self.scheme.initial_factors(self), self.scheme.node_features(self), counts, sides
        self.w, self.h = (_Factor(*side, self) for side in zip(*parts, strict=True))

    def factors(self) -> tuple[Tensor, Tensor]:
        return self.scheme.output_factors(self, *self._trajectory(-1)[-1])

    def loss(self, batch: Entries) -> Tensor:
        fold, targets = self.scheme.draw_targets(self, batch)
        w, h = self._trajectory(fold)[-1]
        loss = self.scheme.factor_loss(w, h, targets)
        if self.smoothness:
            loss = loss + self.smoothness * self.scheme.factor_energy(self, w, h)
        return loss

    def matrices(self, rows: Tensor, cols: Tensor) -> Iterator[Tensor]:
        for w, h in self._trajectory(-1):
            u, v = self.scheme.output_factors(self, w, h)
            yield u[rows] @ v[cols].T

    def _trajectory(self, fold: int) -> list[tuple[Tensor, Tensor]]:
        """W and H initially and after each step, without seeing one fold's entries; -1 sees all."""
        with torch.autocast(self.device.type, enabled=False):
            return list(zip(self.w(self.row_side, fold), self.h(self.col_side, fold), strict=True))


class _Factor(nn.Module):
    """W or H: its initial values `starts` (initialisations, size, channels), and the network that moves it."""

    starts: Tensor
    context: Tensor

    def __init__(
        self, initial: Tensor, context: Tensor, counts: Tensor, side: GraphSide, model: SeparableRMGCNN
    ) -> None:
        super().__init__()
        self.steps, self.step_size, self.dropout = model.steps, model.scheme.step_size(model), model.dropout
        self.cold_share, self.cold_node = min(MAX_COLD_SHARE, float((counts == 0).float().mean())), int(counts.argmin())
        channels = initial.shape[2]
        self.register_buffer("starts", initial)
        self.register_buffer("context", context.T.contiguous())
        self.gain = nn.Parameter(torch.ones(channels), requires_grad=model.scheme.learns_gain)
        self.free, self.increment = None, None
        if model.scheme.learns_factors_without_graph and not side.has_edges:
            self.free = nn.Parameter(torch.zeros_like(initial[0]))
        elif self.steps:
            terms = side.basis.terms * channels
            self.increment = Increment(terms, model.features, channels, context.shape[1], model.cell)

    def forward(self, side: GraphSide, fold: int) -> list[Tensor]:
        """The factor initially and after each step."""
        x = self.starts[fold] * self.gain
        if self.increment is None:
            return [x if self.free is None else x + self.free] * (self.steps + 1)
        context = self.context
        if fold >= 0 and self.cold_share:
            cold = torch.rand_like(x[:, 0]) < self.cold_share
            x, context = (
                x[self.cold_node].where(cold[:, None], x),
                context[:, self.cold_node, None].where(cold, context),
            )
        expand, path, context = side.expansion(), [x], F.dropout(context, self.dropout, self.training)
        count = 1 + len(x) // NODES_PER_CHUNK * x.is_cpu
        biases = [self.increment.bias(part) for part in context.tensor_split(count, 1)]
        states: Any = [None] * count
        for _ in range(self.steps):
            terms = expand(x).flatten(1)
            chunks = terms.split([bias.shape[1] for bias in biases]) if count > 1 else [terms]
            changes, states = zip(*map(self.increment, chunks, biases, states), strict=True)
            path.append(x := torch.add(x, torch.cat(changes) if count > 1 else changes[0], alpha=self.step_size))
        return path
