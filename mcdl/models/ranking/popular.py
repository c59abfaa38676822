"""The baseline that every ranking table shows."""

from typing import Any

from torch import Tensor

from mcdl.models.ranking.base import Ranker
from mcdl.models.solver import Solver
from mcdl.nn.sparse import Entries, SparseMatrix


class Popular(Ranker, Solver):
    """The same order for every user: an item's score is the share of the training users who have it."""

    needs_validation = False

    def __init__(self, budget: int = 1, **kwargs: Any) -> None:
        super().__init__(budget=budget, **kwargs)

    def sweep(self, entries: Entries) -> None:
        """There is nothing to learn beyond the counts."""

    def complete_rows(self, entries: SparseMatrix) -> Tensor:
        return self.popularity.expand(entries.shape)
