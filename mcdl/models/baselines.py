"""The two baselines that every table shows."""

from typing import Any

import torch
from torch import Tensor

from mcdl.matrix import PartialMatrix
from mcdl.models.base import AcrossBlocks
from mcdl.models.solver import Solver
from mcdl.nn.biases import Biases
from mcdl.nn.sparse import Entries, SparseMatrix


class Mean(Solver):
    """The mean of the training values, for every cell: the constant with the least squared error."""

    needs_validation = False
    side_information = ()
    scaling = "global"

    def __init__(self, budget: int = 1, across_blocks: AcrossBlocks = "model", **kwargs: Any) -> None:
        super().__init__(budget=budget, across_blocks=across_blocks, **kwargs)

    def sweep(self, entries: Entries) -> None:
        """Standardising has already found the mean."""

    def forward(self, rows: Tensor, cols: Tensor) -> Tensor:
        return torch.zeros(len(rows), device=rows.device)

    cold = forward

    def complete_rows(self, entries: SparseMatrix) -> Tensor:
        return entries.values.new_zeros(entries.shape)


class Bias(Solver):
    """The mean plus a row offset and a column offset (Koren, Bell and Volinsky, 2009).

    With offsets b (m,) and c (n,), it minimises

        Σ (y_ij − μ − b_i − c_j)² + λ_r ‖b‖² + λ_c ‖c‖²

    A sweep solves for each side in closed form, and tunes both penalties on the training entries by maximising the
    evidence (empirical Bayes); see `mcdl.nn.Biases`.
    """

    needs_validation = False
    side_information = ()

    def __init__(self, budget: int = 15, **kwargs: Any) -> None:
        super().__init__(budget=budget, **kwargs)

    def build(self, matrix: PartialMatrix) -> None:
        self.biases = Biases(matrix.shape)

    def sweep(self, entries: Entries) -> None:
        self.biases.sweep(entries)

    def factors(self) -> tuple[Tensor, Tensor]:
        return self.biases.factors()
