"""Training batches: the default sampler, and the loader that cuts any sampler's passes into epochs."""

from collections.abc import Iterator
from itertools import count, islice
from operator import length_hint
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from torch import Tensor

from mcdl.errors import require
from mcdl.matrix.sorting import gather_rows
from mcdl.models.base.randomness import reseed
from mcdl.nn.sparse import Entries

if TYPE_CHECKING:
    from mcdl.models.base.completer import Completer

Feed = Literal["entries", "rows", "columns", "all"]


class Batches:
    """One shuffled pass over the entries, cut on their device. It depends only on the seed, the pass and the rank.

    Args:
        entries: What to cut.
        feed: A batch holds "entries", whole "rows" or whole "columns"; or "all" entries, on every rank.
        batch_size: The number of those over all ranks, each of which takes its share. None is all of them.
    """

    def __init__(
        self, entries: Entries, feed: Feed, batch_size: int | None, seed: int = 0, rank: int = 0, world_size: int = 1
    ) -> None:
        self.seed, self.rank, self.world_size, self.lap = seed, rank, world_size, 0
        self.source, self.times = entries.T if feed == "columns" else entries, entries.times
        if feed == "columns" and self.times is not None:
            self.times = self.times[entries.pattern.transposed[1]]
        self.by_example, self.units = feed in ("rows", "columns"), len(entries)
        if self.by_example:
            self.counts = self.source.counts().cpu().long()
            self.filled = self.counts.nonzero()[:, 0]
            self.units = len(self.filled)
        self.length = 1 if feed == "all" else -(-self.units // (batch_size or self.units))
        self.only: Entries | None = None
        if feed == "all" or (self.length == world_size == 1 and not self.by_example):
            self.only = entries
        elif self.length == 1:
            self.only = self.take(torch.arange(self.units))

    def set_epoch(self, lap: int) -> None:
        """Choose the pass, as for torch's `DistributedSampler`."""
        self.lap = lap

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Entries]:
        if self.only is not None:
            return iter([self.only])
        order = torch.from_numpy(np.random.default_rng([self.seed, self.lap]).permutation(self.units))
        return map(self.take, order.tensor_split([k * self.units // self.length for k in range(1, self.length)]))

    def take(self, chosen: Tensor) -> Entries:
        """This rank's share of the chosen entries or examples."""
        if len(chosen) >= self.world_size:
            chosen = chosen[self.rank :: self.world_size]
        chosen, source, device = chosen.sort().values, self.source, self.source.values.device
        if self.by_example:
            examples, total = (
                self.filled[chosen].to(device, non_blocking=True),
                int(self.counts[self.filled[chosen]].sum()),
            )
            (rows, places), shape = gather_rows(source.rows, examples, total), (len(examples), source.shape[1])
        else:
            places, shape = chosen.to(device, non_blocking=True), source.shape
            rows = source.rows.index_select(0, places)
        batch = Entries(rows, source.cols.index_select(0, places), source.values.index_select(0, places), shape)
        batch.times = None if self.times is None else self.times.index_select(0, places)
        if self.by_example:
            batch.examples = examples
        return batch


class Epochs:
    """The training loader. An epoch is `validate_every` steps, however long a pass of the model's sampler is."""

    def __init__(self, model: "Completer") -> None:
        self.model, self.per_step = model, model.trainer.accumulate_grad_batches
        self.stream = self._stream()

    def __len__(self) -> int:
        return self.model.validate_every * self.per_step

    def __iter__(self) -> Iterator[Any]:
        return islice(self.stream, len(self))

    def _stream(self) -> Iterator[Any]:
        """Pass after pass, from the model's current step. A resumed fit replays the pass that it was in."""
        model, sampler, end = self.model, self.model.configure_sampler(), object()
        start, length = model.step_count * self.per_step, 0 if isinstance(sampler, Iterator) else length_hint(sampler)
        first_lap = start // length if length else 0
        position = first_lap * length
        for lap in count(first_lap):
            for part in sampler, getattr(sampler, "sampler", None):
                if hasattr(part, "set_epoch"):
                    part.set_epoch(lap)  # type: ignore[union-attr]
            batches, before = None, position
            while True:
                if not isinstance(sampler, Batches):
                    reseed(model.device, model.seed, position, model.global_rank, 1)
                batches = iter(sampler) if batches is None else batches
                if (batch := next(batches, end)) is end:
                    break
                if (position := position + 1) > start:
                    yield batch
            require(position > before, f"the sampler of {type(model).__name__} gives no batch")
            if isinstance(sampler, Iterator):  # a generator is used up
                sampler = model.configure_sampler()
