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
from mcdl.models.geometric.initialization import joined, pattern_features, subset, svd_factors
from mcdl.nn.filters import FilterKind
from mcdl.nn.sparse import Entries, SparseMatrix

PATTERN_VECTORS = 8
NODES_PER_CHUNK = 2**13  # so that the LSTM's gates stay in a CPU's cache


class SeparableRMGCNN(DiffusionNetwork):
    """sRMGCNN (Monti, Bronstein and Bresson, 2017): X = W Hᵀ, with each factor diffused on its own graph.

    In each step, a graph filter turns W (m, rank) into features (m, features), and an LSTM turns those into a small
    change of W; H (n, rank) likewise. The loss is the squared error of the last W Hᵀ on observed entries, plus
    `smoothness` · (tr WᵀL_r W + tr HᵀL_c H). Time and memory are linear in the nodes, edges and entries.

    Unless `start` is "half", each side has an offset as one more channel, and the filter also reads what the positions
    of a node's entries say about it. `DiffusionNetwork` describes the other arguments.

    Args:
        dropout: The chance that training hides each of those position features.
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
        filter: FilterKind = "chebyshev",
        dropout: float = 0.3,
        **kwargs: Any,
    ) -> None:
        super().__init__(rank, steps, order, features, filter, **kwargs)
        require(0 <= dropout < 1, f"dropout must be at least 0 and below 1, got {dropout}")
        self.dropout = dropout

    def build(self, matrix: PartialMatrix) -> None:
        super().build(matrix)
        self._hidden: list[SparseMatrix] = []  # each fold's entries, from the first step on
        if self.as_published:
            starts = [x[None] for x in svd_factors(self.first_half(), self.rank)]
            contexts = [x.new_ones(x.shape[1], 0) for x in starts]
        else:
            starts = list(self.cross_fitted_starts())
            contexts = list(pattern_features(self.entries, PATTERN_VECTORS))
        sides = self.row_side, self.col_side
        self.w, self.h = (_Factor(*parts, self) for parts in zip(starts, contexts, sides, strict=True))

    def factors(self) -> tuple[Tensor, Tensor]:
        return self._product_form(*self._trajectory(-1)[-1])

    def loss(self, batch: Entries) -> Tensor:
        fold = self.draw_fold()
        w, h = self._trajectory(fold)[-1]
        if self.as_published:
            loss = self.error(batch.sample(w, h), batch.values, fold)
        else:
            self._hidden = self._hidden or [subset(batch, self.fold == k) for k in range(self.fold_count)]
            loss = self._hidden[fold].squared_error(*joined(w, h)) / len(self._hidden[fold])
        if self.smoothness:
            loss = loss + self.smoothness * (self.row_side.energy(w) + self.col_side.energy(h))
        return loss

    def matrices(self, rows: Tensor, cols: Tensor) -> Iterator[Tensor]:
        for w, h in self._trajectory(-1):
            u, v = self._product_form(w, h)
            yield u[rows] @ v[cols].T

    def _trajectory(self, start: int) -> list[tuple[Tensor, Tensor]]:
        with torch.autocast(self.device.type, enabled=False):
            return list(zip(self.w(self.row_side, start), self.h(self.col_side, start), strict=True))

    def _product_form(self, w: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        if not self.as_published:
            return joined(w, h)
        scale, shift = self.stretch(self.entries.sample(w, h))
        return torch.cat([scale * w, shift.expand(len(w), 1)], 1), F.pad(h, (0, 1), value=1.0)


class _Factor(nn.Module):
    """W or H: its starts (k, size, channels), and the network that moves it."""

    starts: Tensor
    context: Tensor

    def __init__(self, starts: Tensor, context: Tensor, side: GraphSide, model: SeparableRMGCNN) -> None:
        super().__init__()
        self.steps, self.stride, self.dropout = model.steps, model.stride, model.dropout
        channels = starts.shape[2]
        self.register_buffer("starts", starts)
        self.register_buffer("context", context.T.contiguous())
        self.gain = nn.Parameter(torch.ones(channels))
        self.free, self.increment = None, None
        if model.as_published and not side.has_edges:  # the paper learns such a factor directly
            self.free = nn.Parameter(torch.zeros_like(starts[0]))
        elif self.steps:
            self.increment = Increment(side.basis.terms * channels, model.features, channels, context.shape[1])

    def forward(self, side: GraphSide, start: int) -> list[Tensor]:
        """The factor at the start and after each step."""
        x = self.starts[start] * self.gain
        if self.increment is None:
            return [x if self.free is None else x + self.free] * (self.steps + 1)
        expand, path = side.expansion(), [x]
        context = F.dropout(self.context, self.dropout, self.training)
        count = 1 + len(x) // NODES_PER_CHUNK * x.is_cpu
        biases = [self.increment.bias(part) for part in context.tensor_split(count, 1)]
        states: Any = [None] * count
        for _ in range(self.steps):
            terms = expand(x).flatten(1)
            chunks = terms.split([bias.shape[1] for bias in biases]) if count > 1 else [terms]
            changes, states = zip(*map(self.increment, chunks, biases, states), strict=True)
            path.append(x := torch.add(x, torch.cat(changes) if count > 1 else changes[0], alpha=self.stride))
        return path
