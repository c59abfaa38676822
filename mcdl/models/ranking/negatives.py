"""Negative sampling: for each entry of a batch, columns in which its row has no entry."""

from collections.abc import Iterator

import torch
from torch import Tensor

from mcdl.models.base.batches import Batches
from mcdl.nn.sparse import Entries


class NegativeSampler:
    """Gives each batch of entries its `negatives`, (B, count) columns drawn uniformly from the row's unseen ones.

    The draw is exact, with no rejection: it takes a number r below the row's count of unseen columns, and finds the
    r-th of them by binary search. A row that has every column gets the last one.

    Args:
        batches: The batches of entries.
        count: The negatives for each entry.
    """

    def __init__(self, batches: Batches, count: int = 1) -> None:
        self.batches, self.count, entries = batches, count, batches.source
        self.width, self.starts = entries.shape[1], entries.pattern.csr[0].long()
        self.unseen = self.width - entries.counts()
        seen_before = torch.arange(len(entries), device=entries.rows.device) - self.starts[entries.rows]
        self.keys = entries.rows * self.width + entries.cols - seen_before  # by row, then by unseen columns before

    def draw(self, rows: Tensor) -> Tensor:
        """(B, count) unseen columns for B row indices, from torch's random generator."""
        rows = rows[:, None]
        nth = torch.randint(2**62, (len(rows), self.count), device=rows.device) % self.unseen[rows].clamp(min=1)
        skipped = torch.searchsorted(self.keys, rows * self.width + nth, right=True) - self.starts[rows]
        return (nth + skipped).clamp(max=self.width - 1)

    def set_epoch(self, lap: int) -> None:
        self.batches.set_epoch(lap)

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Entries]:
        for given in self.batches:
            batch = Entries(given.rows, given.cols, given.values, given.shape)
            batch.times, batch.negatives = given.times, self.draw(given.rows)
            yield batch
