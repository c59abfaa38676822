"""Soft nearest neighbours, with a distance that each column of a table learns for itself."""

import torch
from torch import Tensor, nn

from mcdl.models.table.masked_table import MaskedTable, availability
from mcdl.nn.dense import minimise

STEPS = 40
CHUNK = 2**19
Curve = tuple[Tensor, Tensor]


class Neighbours(nn.Module):
    """Cell (i, j) is the mean of column j over the remembered rows r, weighted by softmax(−d_j(i, r)).

    d_j sums over the columns that row i has. Each adds learned multiples of the gap g between the two rows' quantiles,
    and of g / (g + 0.02), which tells a repeated value from any other. So it finds, as a forest does, the rows that
    share a site, a batch or a recipe. It is trained to predict each observed cell from the other rows.

    Args:
        shape: The shape (m, n) of the table to remember.
    """

    cells: Tensor
    seen: Tensor
    ordered: Tensor
    quantiles: Tensor
    weights: Tensor

    def __init__(self, shape: tuple[int, int]) -> None:
        super().__init__()
        m, n = shape
        for name in "cells", "seen", "ordered", "quantiles":
            self.register_buffer(name, torch.zeros(n, m))
        self.register_buffer("weights", torch.zeros(2, n, n))

    def fit(self, table: MaskedTable, filled: Tensor) -> None:
        """Remember a table. `filled` stands in for its missing cells in distances only."""
        (m, n), device = filled.shape, filled.device
        self.cells.copy_(table.cells.T)
        self.seen.copy_(table.seen.T)
        self.ordered.copy_(table.cells.where(table.seen, torch.inf).T.sort().values)
        self.quantiles.copy_(self._quantiles(filled).T)
        # Columns that go missing with the target are dropped as often in training.
        chance = 1.2 * availability(table.seen)
        # Log weights: shared by all, by a target, by a source, and for one pair.
        terms = [filled.new_zeros(2, *shape) for shape in ((1, 1), (n, 1), (1, n), (n, n))]

        columns, curve = torch.arange(n, device=device)[None], self._curve()

        def weights() -> Tensor:
            return (terms[0] + terms[1] + terms[2] + terms[3]).exp() * 4 / n

        def loss() -> Tensor:
            rows = torch.randperm(m, device=device)[: 48 if m * n < 2**16 else 24]
            kept = weights() * (torch.rand_like(chance) < chance)
            found = self._attend(self.quantiles.T[rows], table.seen[rows], kept, columns, rows, curve)
            errors = found - table.cells[rows]
            fit = (2 * errors.square().log1p() * table.seen[rows]).sum() * m / len(rows)
            return fit + 2 * sum(term.square().sum() for term in terms[1:])

        minimise(loss, terms, STEPS, lr=0.15)
        self.weights.copy_(weights())

    def forward(self, table: MaskedTable, sources: Tensor | None = None) -> Tensor:
        """(k, n) predictions at the table's gaps. `sources` (k,) names for each row a remembered one to ignore."""
        quantiles, found = self._quantiles(table.cells), torch.zeros_like(table.cells)
        size, curve = max(1, CHUNK // self.cells.numel()), self._curve()
        for block in table.blocks:
            for rows, gaps in zip(block.rows.split(size), block.gaps.split(size), strict=True):
                ignored = None if sources is None else sources[rows]
                found[rows[:, None], gaps] = self._attend(
                    quantiles[rows], table.seen[rows], self.weights, gaps, ignored, curve
                )
        return found

    def _quantiles(self, cells: Tensor) -> Tensor:
        ranks = sum(torch.searchsorted(self.ordered, cells.T.contiguous() + margin) for margin in (-1e-5, 1e-5))
        return (ranks / (2 * self.seen.sum(1, keepdim=True).clamp(min=1))).T

    def _curve(self) -> Curve:
        """a and b of the mismatch a + b / (g + 0.02). It runs from 0 to 1, but for a filled cell from 0.4 to 0.9."""
        return 0.9 + 0.1 * self.seen, -0.01 * (1 + self.seen)

    def _attend(
        self, quantiles: Tensor, seen: Tensor, weights: Tensor, targets: Tensor, ignored: Tensor | None, curve: Curve
    ) -> Tensor:
        """(b, k) predictions for b rows in the columns `targets`, which is (b, k), or (1, k) if they share them."""
        gap = (quantiles[:, :, None] - self.quantiles).abs_()
        mismatch = torch.addcdiv(*curve, gap + 0.02)
        weights = weights[:, targets] * seen[:, None]
        scores = torch.baddbmm(1e4 * (self.seen[targets] - 1), weights[0], gap, alpha=-4)
        scores = scores.baddbmm_(weights[1], mismatch, alpha=-1)
        if ignored is not None:
            scores = scores.scatter_(2, ignored[:, None, None].expand(-1, targets.shape[1], 1), -2e4)
        return (scores.softmax(2) * self.cells[targets]).sum(2)
