"""Ranking metrics on held-out entries. Each user's list is taken from all the items that the user has not had."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch

from mcdl.errors import require
from mcdl.matrix import PartialMatrix, labels
from mcdl.models.base.loop import Scoring
from mcdl.nn.ranking import list_metrics


def evaluate(model: Any, held_out: PartialMatrix, cutoffs: Iterable[int] = (20,)) -> pd.DataFrame:
    """A line for each user with a held-out entry, under the user's label: "recall@K", "ndcg@K" and "precision@K".

    Their means are the usual figures. An item that the model does not know is a miss, and a user whom it does not
    know gets the most popular items. An entry that is a training entry too is left out, since no list may hold it.

    Args:
        model: A fitted `Ranker`.
        held_out: The entries to find. Their values play no part.
        cutoffs: The values of K.
    """
    require(getattr(model, "one_class", False), f"{type(model).__name__} is not a Ranker")
    require(model.is_built, f"this {type(model).__name__} is not fitted yet")
    require(cutoffs := list(cutoffs), "give at least one cutoff")
    train, width = model.matrix, model.matrix.shape[1] + 1
    held_out = held_out.select(~train.contains(held_out))
    require(len(held_out), "there is no held-out entry to rank, apart from training entries")
    users, numbers, counts = held_out.rows.unique(return_inverse=True, return_counts=True)
    names = held_out.row_labels[users.numpy()]
    scores, cols = model.top(torch.from_numpy(labels.positions(train.row_labels, names)), max(cutoffs))
    wanted = numbers * width + held_out.indices_in(train)[1] + 1
    listed = torch.arange(len(users))[:, None] * width + cols.cpu() + 1
    hits = torch.isin(listed, wanted) & (scores.cpu() > -torch.inf)
    return pd.DataFrame({name: part.numpy() for name, part in list_metrics(hits, counts, cutoffs).items()}, names)


def sample_users(held_out: PartialMatrix, count: int | None, seed: int = 0) -> PartialMatrix:
    """The entries of at most `count` random users."""
    users = held_out.rows.unique().numpy()
    if count is None or len(users) <= count:
        return held_out
    chosen = np.random.default_rng(seed).choice(users, count, replace=False)
    return held_out.select(torch.isin(held_out.rows, torch.from_numpy(chosen)))


class ListScoring(Scoring):
    """Logs the ranking metrics of the DataModule's validation and test entries. Every rank scores them all."""

    def on_validation_batch_end(self, *args: Any, **kwargs: Any) -> None:
        """A user's entries are scored together, at the end."""

    def on_validation_epoch_end(self, trainer: Any, model: Any) -> None:
        data, part = trainer.datamodule, "test" if trainer.testing else "val"
        if not hasattr(data, "train"):
            return  # the user's own loader and step
        held_out = data.test if trainer.testing else sample_users(data.val, model.validation_rows, data.seed)
        self.predictions = [torch.empty(0)]
        for name, value in evaluate(model, held_out, self.metrics.cutoffs).mean().items():
            value = torch.tensor(value, dtype=torch.float64, device=model.device)
            model.log(f"{part}/{name}", value, prog_bar=name == self.metrics.monitor, sync_dist=True)

    on_test_batch_end: Any = on_validation_batch_end
    on_test_epoch_end: Any = on_validation_epoch_end
