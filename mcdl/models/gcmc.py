"""Graph convolutional matrix completion, on PyG's message passing."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing

from mcdl.errors import require
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Completer, Schedule
from mcdl.nn.levels import quantile_levels
from mcdl.nn.sparse import Entries, pair_products


class WeightedSum(MessagePassing):
    """Each node sums the weighted messages of its neighbours, in one sparse product."""

    SUPPORTS_FUSED_EDGE_INDEX = True  # type: ignore[misc]

    def forward(self, x: Tensor, edge_index: EdgeIndex, edge_weight: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return self.propagate(edge_index, x=x, edge_weight=edge_weight)

    def message_and_aggregate(self, edge_index: EdgeIndex, x: Tensor, edge_weight: Tensor) -> Tensor:
        return edge_index.flip(0).matmul(x, edge_weight)


class GCMC(Completer):
    """Graph convolutional matrix completion (van den Berg, Kipf and Welling, 2017).

    The m + n rows and columns are nodes, and each entry is an edge of one of R types, its level. Node i is encoded as
    z_i = W relu([Σ_j x_jr / √(d_i d_j) for each r]) over its type-r neighbours j, with messages x (m + n, R, hidden).
    The decoder is p(y_ij = level r) ∝ exp(z_iᵀ Q_r z_j), with Q_r (rank, rank). AdamW minimises its cross-entropy, and
    the prediction is the expected level.

    Args:
        hidden: The size of a message.
        rank: The size of the embedding z.
        bases: Each Q_r is a mix of this many matrices.
        levels: The most levels. Where there are more distinct values, the levels are quantiles.
        dropout: The dropout rate on whole nodes' messages, and on the hidden units.
        hide: The fraction of the edges that each step hides and predicts. With 0, as in the paper, it predicts all.
    """

    side_information = ()
    search_space = {"hidden": [20, 40, 80], "dropout": (0.0, 0.7), "hide": (0.0, 0.7), "weight_decay": (0.05, 2.0)}
    values: Tensor
    edges: EdgeIndex
    weights: Tensor
    trust: Tensor

    def __init__(
        self,
        hidden: int = 40,
        rank: int = 50,
        bases: int = 2,
        levels: int = 10,
        dropout: float = 0.35,
        hide: float = 0.4,
        lr: float = 0.04,
        budget: int = 800,
        weight_decay: float = 0.2,
        schedule: Schedule = "cosine",
        patience: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(lr, budget, weight_decay=weight_decay, schedule=schedule, patience=patience, **kwargs)
        require(min(hidden, rank, bases, levels - 1) >= 1, "hidden, rank and bases must be from 1, and levels from 2")
        require(0 <= dropout < 1 and 0 <= hide < 1, "dropout and hide must be at least 0 and below 1")
        self.hidden, self.rank, self.bases, self.levels = hidden, rank, bases, levels
        self.dropout, self.hide = dropout, hide

    def build(self, matrix: PartialMatrix) -> None:
        self.register_buffer("values", values := quantile_levels(matrix.values, self.levels))
        types, nodes = torch.bucketize(matrix.values, (values[1:] + values[:-1]) / 2), sum(matrix.shape)
        ends = torch.stack([matrix.rows, matrix.shape[0] + matrix.cols])
        ends = torch.cat([ends, ends.flip(0)], 1)
        # With a copy of each node for each type, one graph holds all the types.
        edges = EdgeIndex(ends * len(values) + types.repeat(2), sparse_size=(nodes * len(values),) * 2)
        edges, order = edges.sort_by("col")
        self.register_buffer("edges", edges.fill_cache_(), persistent=False)
        degrees = ends[0].bincount(minlength=nodes)
        self.register_buffer("weights", degrees[ends].prod(0).rsqrt()[order], persistent=False)
        self.register_buffer("trust", (degrees / (degrees + 12))[:, None, None], persistent=False)

        self.convolution = WeightedSum()
        self.messages = nn.Parameter(0.03 * torch.randn(nodes, len(values), self.hidden))
        self.common = nn.Parameter(0.1 * torch.randn(2, len(values), self.hidden))
        self.dense = nn.Linear(len(values) * self.hidden, self.rank)
        self.forms = nn.ParameterList(nn.init.orthogonal_(torch.empty(self.rank, self.rank)) for _ in range(self.bases))
        self.mix = nn.Linear(self.bases, len(values))
        nn.init.zeros_(self.mix.bias)

    def encode(self, weights: Tensor) -> tuple[Tensor, ...]:
        """z for the rows and for the columns."""
        # Each level shares the weights of those below it, and a rarely seen node sends mostly its side's message.
        rows, cols = (self.trust * self.messages).cumsum(1).split(self.matrix.shape)
        x = torch.cat([rows + self.common[0], cols + self.common[1]])
        x = x * F.dropout(x.new_ones(len(x), 1, 1), self.dropout, self.training)
        hidden = self.convolution(x.flatten(0, 1), self.edges, weights).view(len(x), -1).relu()
        return self.dense(F.dropout(hidden, self.dropout, self.training)).split(self.matrix.shape)

    def decode(self, scores: list[Tensor]) -> Tensor:
        """(R, N) log-probabilities, from N pairs' scores under each basis."""
        return torch.addmm(self.mix.bias[:, None], self.mix.weight, torch.stack(scores)).float().log_softmax(0)

    def forward(self, rows: Tensor, cols: Tensor) -> Tensor:
        u, v = self.encode(self.weights)
        return self.values @ self.decode([pair_products(u @ q, v, rows, cols) for q in self.forms]).exp()

    def loss(self, batch: Entries) -> Tensor:
        # An entry is hidden if its two nodes' random numbers say so, which an edge and a batch can both work out.
        luck = torch.rand(len(self.messages), device=self.device)
        visible = luck.repeat_interleave(len(self.values))[self.edges.as_tensor()].sum(0).frac() >= self.hide
        scored = (luck[batch.rows] + luck[batch.shape[0] + batch.cols]).frac() < (self.hide or 1)
        u, v = self.encode(self.weights * visible / (1 - self.hide))
        log_p = self.decode([batch.sample(u @ q, v) for q in self.forms])
        # A value between two levels counts for both, in the shares that make it their expectation.
        above = torch.bucketize(batch.values, self.values)
        around = torch.stack([(above - 1).clamp(min=0), above])
        low, high = self.values[around]
        share = ((batch.values - low) / (high - low)).nan_to_num(1.0)
        return -(log_p.gather(0, around) * torch.stack([1 - share, share]) * scored).sum(0).mean() / (self.hide or 1)
