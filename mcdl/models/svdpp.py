"""SVD++: a factorisation in which a row's factors also depend on which columns it has entries in."""

from typing import Any

import torch
from torch import Tensor, nn

from mcdl.errors import require
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Completer, Schedule, Stats
from mcdl.nn.fold_in import regress_rows
from mcdl.nn.ridge import offset_factors
from mcdl.nn.sparse import Entries, SparseMatrix


class SVDpp(Completer):
    """SVD++ (Koren, 2008). With N(i) the columns in which row i has an entry,

        y_ij ≈ μ + b_i + c_j + q_j · (p_i + Σ_{k ∈ N(i)} z_k / √|N(i)|)

    for P (m, rank), and Q and Z (n, rank). Adam minimises the mean over the entries of

        (error_ij)² + penalty · (‖p_i‖² + ‖q_j‖²) + implicit_penalty · ‖z_j‖²

    plus `offset_penalty` · (‖b‖² + ‖c‖²) over their number. The paper takes one entry at a time, and updates all of
    a row's z for each. Here a step takes them all, in time linear in their number.

    Args:
        rank: The number of factors.
        penalty: The regularisation of P and Q, for each entry. By default from 0.02 for dense data to 0.15.
        implicit_penalty: The regularisation of Z, for each entry. By default ten times the default `penalty`.
        offset_penalty: The regularisation of each offset.
    """

    side_information = ()
    search_space = {"rank": [10, 20, 50], "penalty": (0.02, 0.3), "implicit_penalty": (0.05, 10.0)}
    penalty: Any
    implicit_penalty: Any

    def __init__(
        self,
        rank: int = 20,
        penalty: float | None = None,
        implicit_penalty: float | None = None,
        offset_penalty: float = 5.0,
        lr: float = 0.03,
        budget: int = 100,
        schedule: Schedule = "cosine",
        patience: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(lr, budget, schedule=schedule, patience=patience, **kwargs)
        require(rank >= 1, f"rank must be at least 1, got {rank}")
        require(min(penalty or 0, implicit_penalty or 0, offset_penalty) >= 0, "a penalty must not be negative")
        self.rank, self.penalty = rank, penalty
        self.implicit_penalty, self.offset_penalty = implicit_penalty, offset_penalty

    def defaults_for(self, stats: Stats) -> dict[str, Any]:
        penalty = min(0.15, max(0.02, 4.5 / stats.entries_per_node))
        return {"penalty": penalty, "implicit_penalty": 10 * penalty}

    def build(self, matrix: PartialMatrix) -> None:
        (m, n), entries = matrix.shape, self.entries
        self.rated = entries.with_values(entries.counts()[entries.rows].rsqrt())
        # A row or column without entries gets no gradient, so it starts at zero.
        self.p, self.q = (
            nn.Parameter(0.03 * torch.randn(side.shape[0], self.rank) * side.counts()[:, None].sign())
            for side in (entries, entries.T)
        )
        self.z = nn.Parameter(torch.zeros(n, self.rank))
        self.b, self.c = nn.Parameter(torch.zeros(m, 1)), nn.Parameter(torch.zeros(n, 1))

    def factors(self) -> tuple[Tensor, Tensor]:
        return offset_factors(torch.cat([self.p + self.rated @ self.z, self.b], 1), torch.cat([self.q, self.c], 1))

    def loss(self, batch: Entries) -> Tensor:
        p, q, z, b, c = (x.square().sum(1) for x in (self.p, self.q, self.z, self.b, self.c))
        rows, cols = self.entries.counts(), self.entries.T.counts()
        size = self.penalty * (rows * p).sum() + (cols * (self.penalty * q + self.implicit_penalty * z)).sum()
        return super().loss(batch) + (size + self.offset_penalty * (b.sum() + c.sum())) / len(self.entries)

    def complete_rows(self, entries: SparseMatrix) -> Tensor:
        return regress_rows(entries, *self.current_factors(), self.entries)
