"""Item-based nearest neighbours."""

from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from mcdl.errors import require
from mcdl.matrix import PartialMatrix
from mcdl.models.ranking.base import Ranker
from mcdl.models.solver import Solver
from mcdl.nn.ranking import largest
from mcdl.nn.sparse import Entries, SparseMatrix

CELLS_PER_BLOCK = 2**22


class ItemKNN(Ranker, Solver):
    """Each of a user's items votes for its nearest neighbours (Deshpande and Karypis, 2004).

    The similarity is Aiolli's (2013) asymmetric cosine, with shrinkage. With d for degrees, and U_i for i's users:

        s_ij = Σ_{u ∈ U_i ∩ U_j} d_u^−β / (d_i^α d_j^(1−α) + h)          score_uj = Σ_{i of u, j among i's nearest} s_ij

    α = ½ and β = h = 0 give the plain cosine. SciPy does the sparse products, on the CPU; no n × n array is formed.

    Args:
        neighbours: The neighbours that each item keeps.
        asymmetry: α. A lower one discounts popular candidates more.
        damping: β, which discounts the users who have many items.
        shrinkage: h, which discounts similarities between rare items.
    """

    needs_validation = False
    search_space = {"neighbours": (10, 1000), "asymmetry": (0.0, 1.0), "damping": (0.0, 1.5), "shrinkage": (0.1, 100.0)}
    nearest: Tensor
    similarities: Tensor

    def __init__(
        self,
        neighbours: int = 200,
        asymmetry: float = 0.5,
        damping: float = 0.8,
        shrinkage: float = 0.0,
        budget: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(budget=budget, **kwargs)
        require(neighbours >= 1 and shrinkage >= 0, "neighbours must be at least 1, and shrinkage not negative")
        self.neighbours, self.asymmetry, self.damping, self.shrinkage = neighbours, asymmetry, damping, shrinkage

    def build(self, matrix: PartialMatrix) -> None:
        shape = matrix.shape[1], min(self.neighbours, matrix.shape[1])
        self.register_buffer("nearest", torch.zeros(shape, dtype=torch.int32))
        self.register_buffer("similarities", torch.zeros(shape))

    def sweep(self, entries: Entries) -> None:
        if self.step_count:  # the first sweep is exact
            return
        degrees = entries.T.counts().cpu().clamp(min=1).numpy().astype(np.float32)
        own, theirs = degrees**self.asymmetry, degrees ** (1 - self.asymmetry)
        weighted = _to_scipy(entries.with_values(entries.counts()[entries.rows].float() ** -self.damping))
        count = self.nearest.shape[1]
        for items, users in entries.T.blocks(max(1, CELLS_PER_BLOCK // len(degrees))):
            shared = _to_scipy(users) @ weighted
            sizes, others = np.diff(shared.indptr), shared.indices
            shared.data /= own[items].repeat(sizes) * theirs[others] + self.shrinkage
            shared.data[others == np.arange(items.start, items.stop, dtype=others.dtype).repeat(sizes)] = 0
            # Each item's candidates, packed to the left of a dense block.
            filled = np.arange(max(count, sizes.max())) < sizes[:, None]
            packed, names = np.zeros(filled.shape, np.float32), np.zeros(filled.shape, np.int32)
            packed[filled], names[filled] = shared.data, others
            best, places = largest(torch.from_numpy(packed), count)
            self.similarities[items].copy_(best)
            self.nearest[items].copy_(torch.from_numpy(names).gather(1, places))

    def complete_rows(self, entries: SparseMatrix) -> Tensor:
        return torch.from_numpy((_to_scipy(entries) @ self.cached("votes", self._votes)).toarray()).to(self.device)

    def _votes(self) -> csr_array:
        size, count = self.nearest.shape
        values, cols = (part.cpu().numpy().flatten() for part in (self.similarities, self.nearest))
        require(cols.min() >= 0 and cols.max() < size, "the stored neighbours do not fit the items")
        return csr_array((values, cols, count * np.arange(size + 1, dtype=np.int32)), (size, size))


def _to_scipy(matrix: SparseMatrix) -> csr_array:
    starts, cols = matrix.pattern.csr
    return csr_array(tuple(part.cpu().numpy() for part in (matrix.values, cols, starts)), matrix.shape)
