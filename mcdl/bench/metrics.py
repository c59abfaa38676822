"""What is measured on one run's predictions."""

import hashlib
from typing import Any

import numpy as np
import pandas as pd
import torch
from torchmetrics.functional import retrieval

from mcdl.bench.migration import BLOCKS
from mcdl.errors import require
from mcdl.matrix import PartialMatrix, labels
from mcdl.models.base import Completer
from mcdl.nn.metrics import Metrics

DIGEST_BLOCKS = 2048  # as in the first release, whose runs `scored` must still pair with


def scores(predictions: np.ndarray, scored: PartialMatrix, metrics: Metrics) -> dict[str, Any]:
    """Each metric over all entries; and under `metrics`, its direction and its shift when each block is left out."""
    parts = torch.tensor(predictions, dtype=torch.float64), scored.values, scored.rows

    def measure(keep: torch.Tensor) -> dict[str, float]:
        metrics.reset()
        metrics.update(*(part[keep] for part in parts))
        return {name: float(value) for name, value in metrics.compute().items()}

    block = torch.from_numpy(_blocks(scored) % BLOCKS)
    whole, occupied = measure(torch.arange(len(block))), block.unique().tolist()
    without = {k: measure((block != k).nonzero()[:, 0]) for k in occupied if len(occupied) >= 3}
    details = {
        name: {
            "higher_is_better": metrics.metrics[name].higher_is_better,
            "jackknife": [float(f"{without.get(k, whole)[name] - value:.6g}") for k in range(BLOCKS) if without],
        }
        for name, value in whole.items()
    }
    return whole | {"metrics": details}


def breakdown(predictions: np.ndarray, scored: PartialMatrix, train: PartialMatrix) -> dict[str, Any]:
    """Which entries were scored, and the RMSE by the row's number of training entries."""
    squares = (predictions - scored.values.numpy()) ** 2
    degrees, col_degrees = (
        np.append(np.bincount(known.numpy(), minlength=size), 0)[asked.numpy()]  # -1 is an unseen label
        for known, asked, size in zip((train.rows, train.cols), scored.indices_in(train), train.shape, strict=True)
    )
    bins = pd.Series(squares).groupby(2 ** np.frexp(degrees)[1] // 2).agg(["mean", "size"])  # 0, 1, 2-3, 4-7, ...
    return {
        "entries": len(scored),
        "unseen": int(((degrees == 0) | (col_degrees == 0)).sum()),
        "scored": hashlib.sha256(np.sort(_blocks(scored) + 1j * scored.values.numpy()).tobytes()).hexdigest()[:16],
        "density": len(train) / (train.shape[0] * train.shape[1]),
        "by_degree": [[int(low), mean**0.5, int(size)] for low, mean, size in bins.itertuples()],
    }


def _blocks(matrix: PartialMatrix) -> np.ndarray:
    """A random block for each entry, from its labels alone: a cell has the same block in every run and split."""
    rows, cols = (
        pd.util.hash_array(side.astype("str").to_numpy(object)) for side in (matrix.row_labels, matrix.col_labels)
    )
    cells = pd.util.hash_array(3 * rows[matrix.rows.numpy()] + cols[matrix.cols.numpy()])
    return (cells % DIGEST_BLOCKS).astype(np.int64)


def ranking(model: Completer, scored: PartialMatrix, k: int, relevant: float | None) -> dict[str, float]:
    """Precision, recall and NDCG of each row's top `k` among all the columns in which it has no training entry.

    A held-out entry is relevant if its value is at least `relevant`, by default the mean of the training values.
    The metrics are means over the rows that the model knows and that have a relevant entry.
    """
    train = model.matrix
    threshold = float(train.values.mean()) if relevant is None else relevant
    rows, cols = scored.indices_in(train)
    keep = (scored.values >= threshold) & (rows >= 0)
    require(keep.any(), f"no held-out value is at least {threshold:g}, so there is nothing to rank")
    rows, cols, width = rows[keep], cols[keep], train.shape[1] + 1
    asked, counts = rows.unique(return_counts=True)
    top = model.recommend(train.row_labels[asked.numpy()], k)
    i, j = (torch.from_numpy(labels.locate(getattr(train, f"{s}_labels"), top[s])) for s in ("row", "col"))
    hits = torch.zeros(len(asked), k, dtype=torch.bool)
    ranks = torch.tensor(top.groupby("row").cumcount().to_numpy())
    hits[torch.searchsorted(asked, i), ranks] = torch.isin(i * width + j + 1, rows * width + cols + 1)

    # A row's metrics depend only on its hits and its number of relevant entries, so equal rows are scored once.
    cases, repeats = torch.column_stack([hits, counts]).unique(dim=0, return_counts=True)
    measures = retrieval.retrieval_precision, retrieval.retrieval_recall, retrieval.retrieval_normalized_dcg
    totals = torch.zeros(len(measures), dtype=torch.float64)
    for case, repeat in zip(cases, repeats, strict=True):
        target = torch.cat([case[:k], case.new_ones(int(case[k] - case[:k].sum()))])  # the misses come last
        scores = torch.arange(len(target), 0, -1.0)
        totals += repeat * torch.stack([measure(scores, target, top_k=k) for measure in measures])
    return {
        f"{name}@{k}": float(total / len(asked))
        for name, total in zip(("precision", "recall", "ndcg"), totals, strict=True)
    }
