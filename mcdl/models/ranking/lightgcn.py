"""LightGCN: embeddings that are smoothed on the graph of users and items."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcdl.errors import require
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Stats
from mcdl.models.base.completer import Schedule
from mcdl.models.ranking.base import Ranker
from mcdl.nn.sparse import Entries, SparseMatrix


class LightGCN(Ranker):
    """LightGCN (He et al., 2020), equal in values and gradients to PyG's. E (m + n, k) holds users, then items.

        Z = (E + A E + … + A^L E) / (L + 1),   A = [0 R̃; R̃ᵀ 0],   R̃ = D_u^−½ R D_i^−½,   score_ui = z_u·z_i

    The loss is BPR, plus λ ‖e‖² for the user, the item and the negative of each pair. Every step propagates over the
    whole graph, so the default batches are much larger than the paper's 1,024 pairs, and the learning rate higher.
    A new user has no embedding of its own, and gets the part of z_u that comes from its items.

    Args:
        rank: k.
        layers: L.
        penalty: λ. The paper's λ is twice this.
    """

    search_space = {"rank": [64, 128], "layers": (1, 4), "penalty": (3e-5, 2e-3), "lr": (0.02, 0.15)}
    scale: Tensor

    def __init__(
        self,
        rank: int = 64,
        layers: int = 3,
        penalty: float = 3e-4,
        lr: float = 0.06,
        budget: int = 600,
        schedule: Schedule = "cosine",
        validate_every: int = 50,
        patience: int | None = 4,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            lr=lr, budget=budget, schedule=schedule, validate_every=validate_every, patience=patience, **kwargs
        )
        require(min(rank, layers, self.negatives) >= 1, "rank, layers and negatives must be at least 1")
        require(penalty >= 0, "penalty must not be negative")
        self.rank, self.layers, self.penalty = rank, layers, penalty

    def defaults_for(self, stats: Stats) -> dict[str, Any]:
        return {"batch_size": max(4096, stats.entries // 12)}

    def build(self, matrix: PartialMatrix) -> None:
        size, edges = sum(matrix.shape), torch.stack([matrix.rows, matrix.shape[0] + matrix.cols])
        edges = torch.cat([edges, edges.flip(0)], 1)
        self.register_buffer("scale", edges[0].bincount(minlength=size).clamp(min=1).rsqrt(), persistent=False)
        self.graph = SparseMatrix.from_edges(edges, self.scale[edges].prod(0), size)
        self.embedding = nn.Parameter(0.1 * torch.randn(size, self.rank))

    def propagate(self, layers: int) -> Tensor:
        """E + A E + … + A^layers E, by Horner's rule."""
        total = self.embedding
        for _ in range(layers):
            total = self.embedding + self.graph @ total
        return total

    def factors(self) -> tuple[Tensor, Tensor]:
        return (self.propagate(self.layers) / (self.layers + 1)).split(self.matrix.shape)  # type: ignore[return-value]

    def loss(self, batch: Entries) -> Tensor:
        items = torch.column_stack([batch.cols, batch.negatives])
        rows, cols = batch.rows.repeat_interleave(items.shape[1]), items.flatten()
        scores = SparseMatrix(rows, cols, torch.ones_like(cols), batch.shape).sample(*self.factors()).view(items.shape)
        of_users, of_items = self.embedding.square().sum(1).split(batch.shape)
        sizes = of_users[batch.rows] + of_items[batch.cols] + of_items[batch.negatives].mean(1)
        return F.softplus(scores[:, 1:] - scores[:, :1]).mean() + self.penalty * sizes.mean()

    def complete_rows(self, entries: SparseMatrix) -> Tensor:
        sent = self.cached("sent", lambda: self.scale[:, None] * self.propagate(self.layers - 1))
        users = entries @ sent[self.matrix.shape[0] :] * entries.counts().clamp(min=1).rsqrt()[:, None]
        return users / (self.layers + 1) @ self.current_factors()[1].T
