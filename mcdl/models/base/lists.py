"""Ranking metrics on held-out entries. Each user's list is taken from all the items that the user has not had."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch

from mcdl.errors import require
from mcdl.matrix import PartialMatrix, labels
from mcdl.nn.ranking import list_metrics


def evaluate(model: Any, held_out: PartialMatrix, cutoffs: Iterable[int] = (20,)) -> pd.DataFrame:
    """A line for each user with a held-out entry, under the user's label: "recall@K", "ndcg@K" and "precision@K".

    Their means are the usual figures. An item that the model does not know is a miss, and a user whom it does not
    know gets the items that are best in general. An entry that is a training entry too is left out, since no list may
    hold it.

    Args:
        model: A fitted model.
        held_out: The entries to find. Their values play no part.
        cutoffs: The values of K.
    """
    require(model.is_built, f"this {type(model).__name__} is not fitted yet")
    require(cutoffs := list(cutoffs), "give at least one cutoff")
    held_out = to_find(held_out, model.matrix, -np.inf)
    return score_lists(model.recommend(users_of(held_out), max(cutoffs)), held_out, cutoffs)


def to_find(held_out: PartialMatrix, train: PartialMatrix, relevant: float | None = None) -> PartialMatrix:
    """The entries that count as hits: those that `train` lacks, and whose value is `relevant` or higher.

    By default that is the mean of the training values. In one-class data, every entry is relevant.
    """
    held_out = held_out.select(~train.contains(held_out))
    require(len(held_out), "there is no held-out entry to rank, apart from training entries")
    if train.is_constant:
        return held_out
    relevant = float(train.values.mean()) if relevant is None else relevant
    require(
        held_out.values.max() >= relevant, f"no held-out value is at least {relevant:g}, so there is nothing to rank"
    )
    return held_out.select(held_out.values >= relevant)


def users_of(held_out: PartialMatrix) -> pd.Index:
    return held_out.row_labels[held_out.rows.unique_consecutive().numpy()]


def score_lists(lists: pd.DataFrame, wanted: PartialMatrix, cutoffs: Iterable[int]) -> pd.DataFrame:
    """`evaluate` for lists of `row`, `rank` and `col`, as `recommend` gives them."""
    users, cutoffs, width = users_of(wanted), list(cutoffs), wanted.shape[1] + 1
    _, numbers, counts = wanted.rows.unique_consecutive(return_inverse=True, return_counts=True)
    places = (
        labels.locate(users, lists["row"]),
        labels.locate(wanted.col_labels, lists["col"]),
        lists["rank"].to_numpy(),
    )
    rows, cols, ranks = map(torch.tensor, places)
    found = torch.isin(rows * width + cols, numbers * width + wanted.cols)  # a label that is not there has -1
    hits = torch.zeros(len(users), int(ranks.max()) if len(ranks) else 0, dtype=torch.bool)
    hits[rows[found], ranks[found] - 1] = True
    return pd.DataFrame({name: part.numpy() for name, part in list_metrics(hits, counts, cutoffs).items()}, users)


def sample_users(held_out: PartialMatrix, count: int | None, seed: int = 0) -> PartialMatrix:
    """The entries of at most `count` random users."""
    users = held_out.rows.unique().numpy()
    if count is None or len(users) <= count:
        return held_out
    chosen = np.random.default_rng(seed).choice(users, count, replace=False)
    return held_out.select(torch.isin(held_out.rows, torch.from_numpy(chosen)))
