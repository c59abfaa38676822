"""Soft nearest neighbours, with a distance that each column of a table learns for itself."""

import torch
from torch import Tensor, nn

from mcdl.models.table.masked_table import MaskedTable, Moments, availability
from mcdl.nn.dense import minimise
from mcdl.nn.variables import Layout

STEPS = 40
CHUNK = 2**19
Curve = tuple[Tensor, Tensor]


class Neighbours(nn.Module):
    """Cell (i, j) is the mean of column j over the remembered rows r, weighted by softmax(−d_j(i, r)).

    d_j sums over the columns that row i has. Each adds learned multiples of the gap g between the two rows' quantiles,
    and of g / (g + 0.02), which tells a repeated value from any other. So it finds, as a forest does, the rows that
    share a site, a batch or a recipe. It is trained to predict each observed cell from the other rows.

    A category counts as one column of codes, and its levels' probabilities are their shares of the weight.

    Args:
        rows: The number of rows to remember.
        layout: The table's variables.
    """

    cells: Tensor
    seen: Tensor
    ordered: Tensor
    quantiles: Tensor
    weights: Tensor

    def __init__(self, rows: int, layout: Layout) -> None:
        super().__init__()
        self.layout, m, n = layout, rows, len(layout.first)
        for name in "cells", "seen", "ordered", "quantiles":
            self.register_buffer(name, torch.zeros(n, m))
        self.register_buffer("weights", torch.zeros(2, n, n))

    def fit(self, table: MaskedTable, filled: Tensor) -> None:
        """Remember a table. `filled` stands in for its missing cells in distances only."""
        table, filled = (table.coded, self.layout.codes(filled)) if table.coded else (table, filled)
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
        is_category = self.layout.is_indicator[self.layout.first]

        def weights() -> Tensor:
            return (terms[0] + terms[1] + terms[2] + terms[3]).exp() * 4 / n

        def loss() -> Tensor:
            rows = torch.randperm(m, device=device)[: max(24, min(48, 2**19 // (m * n)))]
            kept = weights() * (torch.rand_like(chance) < chance)
            shares = self._attend(self.quantiles.T[rows], table.seen[rows], kept, columns, rows, curve)
            errors = self.cells - table.cells[rows, :, None]
            if self.layout.has_categories:  # for which the error is the weight of the other levels
                errors = errors.where(~is_category[:, None], errors.sign().abs_())
            errors = (shares * errors).sum(2)
            losses = torch.where(is_category, -0.5 * (1.05 - errors * is_category).log(), errors.square().log1p())
            fit = (2 * losses * table.seen[rows]).sum() * m / len(rows)
            return fit + 2 * sum(term.square().sum() for term in terms[1:])

        minimise(loss, terms, STEPS, lr=0.15)
        self.weights.copy_(weights())

    def forward(self, table: MaskedTable, sources: Tensor | None = None) -> Moments:
        """(k, n) predictions at the table's gaps. `sources` (k,) names for each row a remembered one to ignore."""
        mean, square, table = torch.zeros_like(table.cells), torch.zeros_like(table.cells), table.coded or table
        quantiles, squares = self._quantiles(table.cells), self.cells.square()
        size, curve, levels = max(1, CHUNK // self.cells.numel()), self._curve(), self._levels()
        for block in table.blocks:
            for rows, gaps in zip(block.rows.split(size), block.gaps.split(size), strict=True):
                ignored = None if sources is None else sources[rows]
                shares = self._attend(quantiles[rows], table.seen[rows], self.weights, gaps, ignored, curve)
                mean[rows] = self._average(shares, gaps, *levels)
                square[rows[:, None], self.layout.first[gaps]] = (shares * squares[gaps]).sum(2)
        return Moments(mean, square - mean.square())

    def _levels(self) -> tuple[Tensor, Tensor]:
        """(p, m) for each remembered cell, what it adds to a prediction, and in which column."""
        first = self.layout.first[:, None]
        is_category = self.layout.is_indicator[first]
        return self.cells.where(~is_category, 1), first + (self.cells * is_category).long()

    def _average(self, shares: Tensor, targets: Tensor, values: Tensor, places: Tensor) -> Tensor:
        """(b, n) from the (b, k, m) weights of the remembered rows."""
        terms, found = shares * values[targets], shares.new_zeros(len(shares), len(self.layout.owner))
        if not self.layout.has_categories:  # the same, faster
            return found.scatter_add(1, targets.expand(len(shares), -1), terms.sum(2))
        return found.scatter_add(1, places[targets].flatten(1).expand(len(shares), -1), terms.flatten(1))

    def _quantiles(self, cells: Tensor) -> Tensor:
        ranks = sum(torch.searchsorted(self.ordered, cells.T.contiguous() + margin) for margin in (-1e-5, 1e-5))
        return (ranks / (2 * self.seen.sum(1, keepdim=True).clamp(min=1))).T

    def _curve(self) -> Curve:
        """a and b of the mismatch a + b / (g + 0.02). It runs from 0 to 1, but for a filled cell from 0.4 to 0.9."""
        return 0.9 + 0.1 * self.seen, -0.01 * (1 + self.seen)

    def _attend(
        self, quantiles: Tensor, seen: Tensor, weights: Tensor, targets: Tensor, ignored: Tensor | None, curve: Curve
    ) -> Tensor:
        """(b, k, m) weights for b rows in the variables `targets`, which is (b, k), or (1, k) if they share them."""
        gap = (quantiles[:, :, None] - self.quantiles).abs_()
        mismatch = torch.addcdiv(*curve, gap + 0.02)
        weights = weights[:, targets] * seen[:, None]
        scores = torch.baddbmm(1e4 * (self.seen[targets] - 1), weights[0], gap, alpha=-4)
        scores = scores.baddbmm_(weights[1], mismatch, alpha=-1)
        if ignored is not None:  # a row beyond the memory has nothing to ignore
            last = scores.shape[2] - 1
            places, penalty = ignored.clamp(max=last), -2e4 * (ignored <= last)
            scores = scores.scatter_add_(
                2, *(x[:, None, None].expand(-1, targets.shape[1], 1) for x in (places, penalty))
            )
        return scores.softmax(2)
