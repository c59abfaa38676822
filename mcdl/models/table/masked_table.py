"""A dense table with missing cells, indexed for the estimators that fill it."""

from bisect import bisect_left
from typing import NamedTuple

import torch
from torch import Tensor

from mcdl.nn.sparse import SparseMatrix
from mcdl.nn.variables import Layout

BLOCK_SIZE = 2**17
FARTHEST = 1e4  # standard deviations; a wilder cell in a new row would overflow float32 kernels


class Moments(NamedTuple):
    """What an estimator predicts for some cells."""

    mean: Tensor
    variance: Tensor


class Block(NamedTuple):
    """b rows that miss at most k cells each.

    Attributes:
        rows: (b,) their places in the table.
        cells: (b, n) with 0 for a missing cell.
        seen: (b, n) 1 for an observed cell, else 0.
        gaps: (b, k) the missing columns, padded with observed ones.
    """

    rows: Tensor
    cells: Tensor
    seen: Tensor
    gaps: Tensor


class MaskedTable:
    """Cells (m, n), of which those where the boolean `seen` is false are missing.

    Making one reads sizes back from the device. Using one does not.

    Attributes:
        blocks: The rows, grouped by their number of gaps so that little is padding. They are in float64.
        missing: For each column, the rows that lack it.
        coded: The same table with one column for each variable of the `layout`, where that has categories.
    """

    def __init__(self, cells: Tensor, seen: Tensor, layout: Layout | None = None) -> None:
        self.cells, self.seen, self.blocks = cells.clamp(-FARTHEST, FARTHEST) * seen, seen, []
        self.missing = (~seen).T.nonzero()[:, 1].split((~seen).sum(0).tolist())
        counts, order = (~seen).sum(1).sort(descending=True, stable=True)
        start, widths = 0, counts.clamp(min=1).tolist()
        while start < len(order):
            size = max(1, BLOCK_SIZE // (widths[start] ** 2 + 2 * seen.shape[1]))
            alike = bisect_left(widths, -0.7 * widths[start], start, key=lambda width: -width) - start
            rows = order[start : start + min(size, max(alike, 2**12 // widths[start] ** 2, 1))]
            gaps = seen[rows].byte().argsort(dim=1, stable=True)[:, : widths[start]].clone()
            self.blocks.append(Block(rows, self.cells[rows].double(), seen[rows].double(), gaps))
            start += len(rows)
        self.coded = (
            MaskedTable(layout.codes(self.cells), seen[:, layout.first]) if layout and layout.has_categories else None
        )


def dense_rows(entries: SparseMatrix, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Some rows' cells (with 0 for a missing one), and which of them are observed."""
    taken = entries.take_rows(rows)
    cells = taken.values.new_full(taken.shape, torch.nan).index_put_((taken.rows, taken.cols), taken.values)
    return cells.nan_to_num(), ~cells.isnan()


def availability(seen: Tensor) -> Tensor:
    """(n, n) how often column a is there when column j is missing, relative to when j is there, at [j, a].

    It is near 1 when cells go missing independently, and near 0 within a group of columns that go missing together.
    """
    there = seen.float()
    with_it = (there.T @ there + 1) / (there.sum(0)[:, None] + 1)
    without_it = ((1 - there).T @ there + 5 * with_it) / ((1 - there).sum(0)[:, None] + 5)
    return (without_it / with_it).fill_diagonal_(0)
