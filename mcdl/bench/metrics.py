"""What is measured on one run's predictions."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch

from mcdl.bench.migration import BLOCKS
from mcdl.matrix import PartialMatrix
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
        name: _details(
            metrics.metrics[name].higher_is_better,
            (without.get(k, whole)[name] - value for k in range(BLOCKS) if without),
        )
        for name, value in whole.items()
    }
    return whole | {"metrics": details}


def breakdown(predictions: np.ndarray | None, scored: PartialMatrix, train: PartialMatrix) -> dict[str, Any]:
    """Which entries were scored; and, given their predictions, the RMSE by the row's number of training entries."""
    degrees, col_degrees = (
        np.append(np.bincount(known.numpy(), minlength=size), 0)[asked.numpy()]  # -1 is an unseen label
        for known, asked, size in zip((train.rows, train.cols), scored.indices_in(train), train.shape, strict=True)
    )
    squares = pd.Series(
        np.nan if predictions is None else (predictions - scored.values.numpy()) ** 2, range(len(scored))
    )
    bins = squares.groupby(2 ** np.frexp(degrees)[1] // 2).agg(["mean", "size"])  # 0, 1, 2-3, 4-7, ...
    return {
        "entries": len(scored),
        "unseen": int(((degrees == 0) | (col_degrees == 0)).sum()),
        "scored": hashlib.sha256(np.sort(_blocks(scored) + 1j * scored.values.numpy()).tobytes()).hexdigest()[:16],
        "density": len(train) / (train.shape[0] * train.shape[1]),
        "by_degree": [
            [int(low), mean**0.5, int(size)] for low, mean, size in bins.itertuples() if predictions is not None
        ],
    }


def _blocks(matrix: PartialMatrix) -> np.ndarray:
    """A random block for each entry, from its labels alone: a cell has the same block in every run and split."""
    rows, cols = (
        pd.util.hash_array(side.astype("str").to_numpy(object)) for side in (matrix.row_labels, matrix.col_labels)
    )
    cells = pd.util.hash_array(3 * rows[matrix.rows.numpy()] + cols[matrix.cols.numpy()])
    return (cells % DIGEST_BLOCKS).astype(np.int64)


def list_scores(by_user: pd.DataFrame) -> dict[str, Any]:
    """As `scores`, for a line of ranking metrics for each user. A block is a random set of users."""
    blocks = by_user.groupby(pd.util.hash_array(by_user.index.astype("str").to_numpy(object)) % BLOCKS)
    whole, sizes = by_user.mean(), blocks.size()
    shifts = ((by_user.sum() - blocks.sum()).div(len(by_user) - sizes, axis=0) - whole).reindex(
        range(BLOCKS), fill_value=0
    )
    details = {name: _details(True, shifts[name] if len(sizes) >= 3 else []) for name in by_user}
    return whole.to_dict() | {"users": len(by_user), "metrics": details}


def _details(higher_is_better: bool | None, shifts: Iterable[float]) -> dict[str, Any]:
    return {"higher_is_better": higher_is_better, "jackknife": [float(f"{shift:.6g}") for shift in shifts]}
