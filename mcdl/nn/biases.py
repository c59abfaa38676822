"""Row and column offsets whose ridge penalties tune themselves."""

from typing import Self

import torch
from torch import Tensor, nn

from mcdl.nn.ridge import offset_factors
from mcdl.nn.sparse import SparseMatrix


class Biases(nn.Module):
    """y_ij ≈ μ + b_i + c_j, by alternating ridge regression.

    Each side's penalty is the noise variance over that side's variance, both re-estimated at every sweep by MacKay's
    evidence updates. So no validation entries are needed. Index -1, an unseen label, has offset 0.
    """

    mean: Tensor
    row: Tensor
    col: Tensor
    penalties: Tensor

    def __init__(self, shape: tuple[int, int]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(()))
        self.register_buffer("row", torch.zeros(shape[0]))
        self.register_buffer("col", torch.zeros(shape[1]))
        self.register_buffer("penalties", torch.full((2,), 5.0))

    @classmethod
    def fit(cls, entries: SparseMatrix, sweeps: int = 15) -> Self:
        biases = cls(entries.shape).to(entries.values.device)
        for _ in range(sweeps):
            biases.sweep(entries)
        return biases

    def sweep(self, entries: SparseMatrix) -> None:
        """Update the columns' offsets, the rows', the mean, and then the penalties."""
        freedoms = []
        for side, own, other, penalty in (
            (entries.T, self.col, self.row, self.penalties[1]),
            (entries, self.row, self.col, self.penalties[0]),
        ):
            counts = side.counts()
            totals, shrink = side.sums() - side.mask @ other, 1 / (counts + penalty)
            self.mean.copy_((totals * shrink).sum() / (counts * shrink).sum())  # exact, jointly with this side
            own.copy_((totals - counts * self.mean) * shrink)
            freedoms.append((counts * shrink).sum())
        residuals = entries.values - entries.sample(*self.factors())
        # One pseudo-observation on each variance keeps tiny and constant matrices well posed.
        spread = entries.values.var(correction=0) + 1e-12
        noise = (residuals.square().sum() + spread / 2) / ((len(entries) - freedoms[0] - freedoms[1]).clamp(min=0) + 1)
        for k, (own, freedom) in enumerate(zip((self.row, self.col), reversed(freedoms), strict=True)):
            self.penalties[k] = noise * (freedom + 1) / (own.square().sum() + spread / 4)

    def forward(self, rows: Tensor, cols: Tensor) -> Tensor:
        return self.mean + self.row[rows] * (rows >= 0) + self.col[cols] * (cols >= 0)

    def factors(self) -> tuple[Tensor, Tensor]:
        """U (m, 2) and V (n, 2) whose product is the prediction, to put beside a model's own factors."""
        return offset_factors((self.row + self.mean)[:, None], self.col[:, None])

    def residuals(self, entries: SparseMatrix) -> SparseMatrix:
        """What the offsets leave unexplained."""
        return entries.with_values(entries.values - self(entries.rows, entries.cols))

    def new_rows(self, entries: SparseMatrix) -> Tensor:
        """(k,) the offsets of k new rows, from their entries."""
        counts = entries.counts()
        return (entries.sums() - entries.mask @ self.col - counts * self.mean) / (counts + self.penalties[0])
