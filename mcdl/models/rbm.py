"""The restricted Boltzmann machine for collaborative filtering, and the deep belief network that stacks on it."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcdl.errors import require, require_choice
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Completer, Schedule, Stats
from mcdl.nn.levels import Levels
from mcdl.nn.sparse import Entries, SparseMatrix, pair_products

Examples = Literal["columns", "rows"]


class RBM(Completer):
    """A restricted Boltzmann machine with softmax visible units (Salakhutdinov, Mnih and Hinton, 2007).

    An example is a row or a column. It has a visible unit for each of its entries, which takes one of K levels, and
    binary hidden units h. All examples share the weights W (visible, K, hidden):

        p(h_f = 1 | v) = σ(c_f + Σ_j W[j, v_j, f]),    p(v_j = k | h) ∝ exp(b[j, k] + W[j, k] · h)

    Contrastive divergence follows the gradient of F(v) − F(v′), where F is the free energy and v′ is v after a few
    Gibbs steps. Adam takes the steps. The prediction is the expected level after one mean-field pass.

    With several `hidden` sizes it is a deep belief network (Hinton, Osindero and Teh, 2006). Each further layer is a
    binary RBM on the hidden units below it, from which no gradient flows down. All layers train at once, and a
    prediction passes up to the top and down again.

    Args:
        hidden: The number of hidden units in each layer.
        gibbs_steps: The Gibbs steps T of contrastive divergence, CD-T.
        penalty: The regularisation λ in λ / 2 · ‖W‖², against the free energy summed over the examples. By
            default 0.005 √entries.
        examples: "columns" (items), or the paper's "rows" (users), with which it can predict new rows.
        levels: The most levels. Where there are more distinct values, the levels are quantiles.
    """

    side_information = ()
    search_space = {"hidden": [[50], [100], [200]], "penalty": (0.3, 30.0), "gibbs_steps": [1, 3]}
    penalty: Any

    def __init__(
        self,
        hidden: Sequence[int] = (100,),
        gibbs_steps: int = 1,
        penalty: float | None = None,
        examples: Examples = "columns",
        levels: int = 10,
        lr: float = 0.02,
        budget: int = 150,
        schedule: Schedule = "cosine",
        patience: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(lr, budget, schedule=schedule, patience=patience, **kwargs)
        require(isinstance(hidden, Sequence) and hidden and min(hidden) >= 1, "hidden must list sizes, such as [100]")
        require(gibbs_steps >= 1 and levels >= 2, "gibbs_steps must be at least 1, and levels at least 2")
        require((penalty or 0) >= 0, "penalty must not be negative")
        require_choice("kind of examples", examples, get_args(Examples))
        self.hidden, self.gibbs_steps, self.penalty = hidden, gibbs_steps, penalty
        self.examples, self.levels = examples, levels

    def defaults_for(self, stats: Stats) -> dict[str, Any]:
        return {"penalty": 0.005 * stats.entries**0.5}

    def build(self, matrix: PartialMatrix) -> None:
        self.feed = self.examples
        self.given = given = self.entries.T if self.examples == "columns" else self.entries
        self.classes = Levels(matrix.values, self.levels)
        # The visible biases start at the log of each unit's base rates, smoothed toward those of all units.
        counts = (self.one_hot(given).T.sums()).view(given.shape[1], -1)
        self.visible_bias = nn.Parameter((counts + 10 * counts.sum(0) / len(given)).log().log_softmax(1))
        self.weight = nn.Parameter(0.01 * torch.randn(*counts.shape, self.hidden[0]))
        self.hidden_bias = nn.Parameter(torch.zeros(self.hidden[0]))
        self.stack: Any = nn.ModuleList(BinaryRBM(*sizes) for sizes in pairwise(self.hidden))

    def one_hot(self, entries: SparseMatrix, levels: Tensor | None = None) -> SparseMatrix:
        """(examples, visible · K) with a 1 at each entry's level: by default that of its value."""
        levels, count = self.classes(entries.values) if levels is None else levels, self.classes.count
        shape = entries.shape[0], entries.shape[1] * count
        return SparseMatrix(entries.rows, entries.cols * count + levels, entries.mask.values, shape)

    def up(self, visible: SparseMatrix) -> Tensor:
        """(examples, hidden) the logits of p(h | v)."""
        return visible @ self.weight.flatten(0, 1) + self.hidden_bias

    def free_energy(self, visible: SparseMatrix, logits: Tensor) -> Tensor:
        return -(visible @ self.visible_bias.flatten()).sum() - F.softplus(logits).sum()

    def loss(self, batch: Entries) -> Tensor:
        data = self.one_hot(batch)
        logits = dreamt = self.up(data)
        for _ in range(self.gibbs_steps):
            with torch.no_grad():
                h = dreamt.sigmoid().bernoulli()
                scores = torch.stack([batch.sample(h, weight) for weight in self.weight.unbind(1)])
                below = (scores + self.visible_bias.T.index_select(1, batch.cols)).softmax(0).cumsum(0)[:-1]
            dream = self.one_hot(batch, (below < torch.rand_like(batch.values)).sum(0))
            dreamt = self.up(dream)
        contrast, h = self.free_energy(data, logits) - self.free_energy(dream, dreamt), logits.detach().sigmoid()
        for layer in self.stack:
            contrast, h = contrast + layer.contrast(h, self.gibbs_steps), layer.up(h).detach().sigmoid()
        return contrast / len(batch) + self.penalty / 2 * self.weight.square().sum() / len(self.entries)

    def codes(self, entries: SparseMatrix) -> Tensor:
        """(examples, hidden) the first layer's mean field, after a pass to the top of the stack and back."""
        h = self.up(self.one_hot(entries)).sigmoid()
        for layer in self.stack:
            h = layer.up(h).sigmoid()
        for layer in reversed(self.stack):
            h = layer.down(h).sigmoid()
        return h

    def forward(self, rows: Tensor, cols: Tensor) -> Tensor:
        examples, units = (cols, rows) if self.examples == "columns" else (rows, cols)
        h = self.cached("codes", lambda: self.codes(self.given.to(self.device)))
        scores = torch.stack([pair_products(h, weight, examples, units) for weight in self.weight.unbind(1)], 1)
        return (scores + self.visible_bias[units]).softmax(1) @ self.classes.means

    def complete_rows(self, entries: SparseMatrix) -> Tensor:
        if self.examples == "columns":
            return super().complete_rows(entries)
        scores = torch.einsum("if,jkf->ijk", self.codes(entries), self.weight) + self.visible_bias
        return scores.softmax(2) @ self.classes.means


class BinaryRBM(nn.Module):
    """An RBM whose visible and hidden units are both binary. `up` and `down` give the logits of each from the other."""

    def __init__(self, visible: int, hidden: int) -> None:
        super().__init__()
        self.up, self.visible_bias = nn.Linear(visible, hidden), nn.Parameter(torch.zeros(visible))

    def down(self, h: Tensor) -> Tensor:
        return h @ self.up.weight + self.visible_bias

    def free_energy(self, v: Tensor) -> Tensor:
        return -(v @ self.visible_bias).float().sum() - F.softplus(self.up(v).float()).sum()

    def contrast(self, v: Tensor, gibbs_steps: int) -> Tensor:
        """F(v) − F(v′), summed over the examples."""
        dream = v
        with torch.no_grad():
            for _ in range(gibbs_steps):
                dream = self.down(self.up(dream).sigmoid().bernoulli()).sigmoid()
        return self.free_energy(v) - self.free_energy(dream)
