"""Every pass gives each entry once, whatever the feed, the batch size and the number of ranks."""

from functools import partial
from itertools import chain, islice, repeat
from types import SimpleNamespace

import pytest
import torch

from mcdl.models.base.batches import Batches, Epochs
from mcdl.nn.sparse import Entries

DENSE = torch.arange(1.0, 100).view(11, 9) * (torch.rand(11, 9, generator=torch.Generator().manual_seed(0)) < 0.6)
DENSE[3], DENSE[:, 8] = 0, 0


def learner(feed, batch_size, seed=0, rank=0, world_size=1):
    """All that the loader asks of a model. An entry's time is minus its value."""
    rows, cols = DENSE.nonzero().T
    entries = Entries(rows, cols, DENSE[rows, cols], DENSE.shape)
    entries.times = -entries.values.double()
    sampler = partial(Batches, entries, feed, batch_size, seed, rank, world_size)
    trainer = SimpleNamespace(accumulate_grad_batches=1)
    return SimpleNamespace(configure_sampler=sampler, validate_every=4, step_count=0, trainer=trainer)


def steps(model, count):
    """The next batches, as a training loop would take them."""
    return list(islice(chain.from_iterable(repeat(Epochs(model))), count))


def placed(batch, feed):
    """A batch's entries at their places in the whole matrix."""
    if feed == "entries":
        return batch.to_dense()
    whole = torch.zeros_like(DENSE)
    (whole if feed == "rows" else whole.T)[batch.examples] = batch.to_dense()
    return whole


@pytest.mark.parametrize("world_size", [1, 2])
@pytest.mark.parametrize("batch_size", [None, 4, 1000])
@pytest.mark.parametrize("feed", ["entries", "rows", "columns"])
def test_a_pass_gives_every_entry_once(feed, batch_size, world_size):
    units = {"entries": int(DENSE.count_nonzero()), "rows": 10, "columns": 8}[feed]  # empty examples are left out
    per_pass = -(-units // (batch_size or units))
    ranks = [steps(learner(feed, batch_size, 0, rank, world_size), per_pass) for rank in range(world_size)]
    assert torch.equal(sum(placed(batch, feed) for batches in ranks for batch in batches), DENSE)
    for together in zip(*ranks, strict=True):
        assert sum(len(batch if feed == "entries" else batch.examples) for batch in together) <= (batch_size or units)
        for batch in together:  # the products rely on sorted rows
            assert torch.equal(batch @ torch.eye(batch.shape[1]), batch.to_dense())
            assert torch.equal(batch.times, -batch.values.double())


def test_every_rank_gets_all_the_entries_where_the_model_asks_for_all():
    assert all(torch.equal(steps(learner("all", 4, 0, rank, 2), 1)[0].to_dense(), DENSE) for rank in range(2))


@pytest.mark.parametrize("feed", ["entries", "rows"])
def test_no_rank_gets_an_empty_batch(feed):
    assert all(len(batch) for rank in range(3) for batch in steps(learner(feed, 1, 0, rank, 3), 5))


def test_a_batch_depends_only_on_the_seed_and_the_step():
    def values(seed, start, count):
        model = learner("entries", 30, seed)
        model.step_count = start
        return [batch.values.tolist() for batch in steps(model, count)]

    whole = values(0, 0, 9)
    assert whole[5:] == values(0, 5, 4)
    assert whole != values(1, 0, 9)
    assert len(set(map(tuple, whole))) == 9  # each pass has its own order


def test_an_epoch_is_the_steps_between_validations():
    assert len(list(Epochs(learner("rows", 2)))) == 4
