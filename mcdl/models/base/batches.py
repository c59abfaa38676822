"""Training batches, cut from whole tensors on the model's device."""

from collections.abc import Iterator
from typing import Literal, Protocol

import numpy as np
import torch
from torch import Tensor

from mcdl.nn.sparse import Entries


class Learner(Protocol):
    """What batching asks of a model."""

    feed: Literal["entries", "rows", "columns", "all"]
    batch_size: int | None
    validate_every: int
    step_count: int
    seed: int
    entries: Entries


class Batches:
    """One epoch is the steps between two validations. A batch depends only on the seed, the step and the rank.

    `batch_size` counts entries, rows or columns over all ranks, and each rank takes its share. A model that is fed
    "all" gets every entry on every rank.
    """

    def __init__(self, model: Learner, rank: int = 0, world_size: int = 1) -> None:
        self.model, self.rank, self.world_size = model, rank, world_size
        self.source = model.entries.T if model.feed == "columns" else model.entries
        self.by_example = model.feed in ("rows", "columns")
        self.units = len(self.source)
        if self.by_example:
            self.starts = self.source.pattern.csr[0].cpu().long()
            self.filled = self.starts.diff().nonzero()[:, 0]
            self.units = len(self.filled)
        self.per_pass = -(-self.units // (model.batch_size or self.units))
        self.shuffled: tuple[int, Tensor] | None = None
        self.only: Entries | None = None
        if model.feed == "all" or (self.per_pass == world_size == 1 and not self.by_example):
            self.only = model.entries
        elif self.per_pass == 1:
            self.only = self.take(torch.arange(self.units))

    def __len__(self) -> int:
        return self.model.validate_every

    def __iter__(self) -> Iterator[Entries]:
        for _ in range(len(self)):
            yield self.at(self.model.step_count) if self.only is None else self.only

    def at(self, step: int) -> Entries:
        """The batch of a step. Every pass over the data has its own order."""
        lap, k = divmod(step, self.per_pass)
        if self.shuffled is None or self.shuffled[0] != lap:
            self.shuffled = lap, torch.from_numpy(np.random.default_rng([self.model.seed, lap]).permutation(self.units))
        return self.take(self.shuffled[1][k * self.units // self.per_pass : (k + 1) * self.units // self.per_pass])

    def take(self, chosen: Tensor) -> Entries:
        """This rank's share of the chosen entries or examples."""
        if len(chosen) >= self.world_size:
            chosen = chosen[self.rank :: self.world_size]
        chosen, source, device = chosen.sort().values, self.source, self.source.values.device
        if not self.by_example:
            chosen = chosen.to(device, non_blocking=True)
            return Entries(source.rows[chosen], source.cols[chosen], source.values[chosen], source.shape)
        examples = self.filled[chosen]
        counts = self.starts[examples + 1] - self.starts[examples]
        total, shifts = int(counts.sum()), self.starts[examples] - counts.cumsum(0) + counts
        examples, counts, shifts = (part.to(device, non_blocking=True) for part in (examples, counts, shifts))
        rows = torch.repeat_interleave(counts, output_size=total)
        places = torch.arange(total, device=device) + shifts.index_select(0, rows)
        cols, values = source.cols.index_select(0, places), source.values.index_select(0, places)
        batch = Entries(rows, cols, values, (len(examples), source.shape[1]))
        batch.examples = examples
        return batch
