"""Neural network matrix factorisation: a learned function in place of the inner product."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from mcdl.errors import require
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Completer, Schedule, Stats
from mcdl.nn.sparse import Entries


class NNMF(Completer):
    """Neural network matrix factorisation (Dziugaite and Roy, 2015):

        y_ij ≈ f(u_i, v_j, u′_i ∘ v′_j)

    where f is a network of sigmoid layers, u and v have `rank` features, and u′ and v′ have `products`. It minimises

        Σ (error_ij)² + penalty · (‖U‖² + ‖V‖² + ‖U′‖² + ‖V′‖²).

    The paper alternates between f and the features, by RMSProp on all entries. Here Adam moves both, on minibatches.

    Args:
        rank: The features D that the network reads as they are.
        products: The features D′ of which it reads the products.
        hidden: The sizes of the hidden layers.
        penalty: The regularisation λ of the features. By default 0.13 √entries, up to 35.
        budget: The number of steps. By default 18 passes over the entries, and at least 400 steps.
        validate_every: The steps between validations. By default a sixteenth of the budget.
        batch_size: Entries per batch. By default a sixteenth of them, from 512 to 4,096.
    """

    side_information = ()
    search_space = {"rank": [5, 10, 20], "products": [20, 60, 100], "penalty": (5.0, 200.0), "lr": (1e-3, 3e-2)}
    penalty: Any

    def __init__(
        self,
        rank: int = 10,
        products: int = 60,
        hidden: Sequence[int] = (50, 50, 50),
        penalty: float | None = None,
        lr: float = 0.01,
        budget: int | None = None,
        schedule: Schedule = "cosine",
        validate_every: int | None = None,
        patience: int | None = 5,
        eval_batch_size: int | None = 2**14,
        **kwargs: Any,
    ) -> None:
        kwargs |= {"validate_every": validate_every, "patience": patience, "eval_batch_size": eval_batch_size}
        super().__init__(lr, budget, schedule=schedule, **kwargs)
        require(min(rank, products, *hidden) >= 1, "rank, products and the hidden sizes must be at least 1")
        require((penalty or 0) >= 0, "penalty must not be negative")
        self.rank, self.products, self.hidden, self.penalty = rank, products, hidden, penalty

    def defaults_for(self, stats: Stats) -> dict[str, Any]:
        batch_size = self.batch_size or min(4096, max(512, stats.entries // 16))
        budget = self.budget or max(400, 18 * stats.entries // batch_size)
        penalty = min(35.0, 0.13 * stats.entries**0.5)
        return {"batch_size": batch_size, "budget": budget, "validate_every": max(1, budget // 16), "penalty": penalty}

    def build(self, matrix: PartialMatrix) -> None:
        self.u, self.v = (nn.Parameter(0.1 * torch.randn(size, self.rank + self.products)) for size in matrix.shape)
        self.layers: Any = nn.ModuleList(
            nn.Linear(*sizes) for sizes in pairwise([2 * self.rank + self.products, *self.hidden, 1])
        )
        layer: Any
        for layer in self.layers:
            nn.init.xavier_uniform_(layer.weight, gain=4)
            nn.init.zeros_(layer.bias)

    def forward(self, rows: Tensor, cols: Tensor) -> Tensor:
        u, u_prime = self.u.index_select(0, rows).split([self.rank, self.products], 1)
        v, v_prime = self.v.index_select(0, cols).split([self.rank, self.products], 1)
        x = self.layers[0](torch.cat([u, v, u_prime * v_prime], 1))
        for layer in self.layers[1:]:
            x = layer(x.sigmoid() - 0.5)  # centring only moves the biases, and speeds up training
        return x[:, 0].float()

    def loss(self, batch: Entries) -> Tensor:
        return super().loss(batch) + self.penalty * (self.u.square().sum() + self.v.square().sum()) / len(self.entries)
