"""The embarrassingly shallow autoencoder."""

from typing import Any

import psutil
import torch
from torch import Tensor

from mcdl.errors import require
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Stats
from mcdl.models.ranking.base import Ranker
from mcdl.models.solver import Solver
from mcdl.nn.dense import inverse
from mcdl.nn.sparse import Entries, SparseMatrix

COPIES = 3  # of an n × n array: the Gram matrix, its Cholesky factor, and its inverse


class EASE(Ranker, Solver):
    """EASE^R (Steck, 2019): a ridge regression of each item on all the others. The scores are R B, for R (m, n).

        minimise ‖R − R B‖² + λ ‖B‖²   subject to   diag B = 0

    With P = (RᵀR + λ I)⁻¹, the solution is B_ij = −P_ij / P_jj off the diagonal. It takes O(n³) time and O(n²) memory.

    Args:
        penalty: λ. By default it grows with the users' mean number of items.
        max_gib: Refuse, before any work, a matrix that needs more memory than this, or more than is free.
    """

    needs_validation = False
    search_space = {"penalty": (1.0, 1e4)}
    weights: Tensor

    def __init__(self, penalty: float | None = None, max_gib: float = 8.0, budget: int = 1, **kwargs: Any) -> None:
        super().__init__(budget=budget, **kwargs)
        require(penalty is None or penalty > 0, "penalty must be positive")
        self.penalty: Any = penalty
        self.max_gib = max_gib

    def defaults_for(self, stats: Stats) -> dict[str, Any]:
        return {"penalty": float(round(10 + 4 * stats.entries / len(stats.whole.rows.unique())))}

    def build(self, matrix: PartialMatrix) -> None:
        items, device = matrix.shape[1], matrix.values.device
        free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available
        needed, free = COPIES * 4 * items**2 / 2**30, free / 2**30
        require(
            needed <= min(free, self.max_gib),
            f"EASE would need about {needed:,.1f} GiB for {items:,} items, but max_gib is {self.max_gib:g} and "
            f"{free:.1f} GiB are free; raise max_gib, or use chebycf or auto, which stay sparse",
        )
        self.register_buffer("weights", torch.zeros(items, items))

    def sweep(self, entries: Entries) -> None:
        if self.step_count:  # the first sweep is exact
            return
        gram = self.weights
        for items, users in entries.T.blocks(64):
            gram[items] = (entries.T @ users.to_dense().T).T
        gram.diagonal().add_(self.penalty)
        precision = inverse(gram)[0]
        torch.div(precision, -precision.diagonal(), out=self.weights).diagonal().zero_()

    def complete_rows(self, entries: SparseMatrix) -> Tensor:
        return entries @ self.weights
