"""Ways to hold out about a `share` of a matrix's entries. Each gives a boolean for every entry, and reads no value."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from mcdl.errors import require
from mcdl.matrix import PartialMatrix


def per_user(matrix: PartialMatrix, share: float, rng: np.random.Generator) -> Tensor:
    """That share of each row's entries, rounded up or down at random. A row keeps at least one."""
    counts = np.floor(share * np.bincount(matrix.rows.numpy()) + rng.random(int(matrix.rows[-1]) + 1))
    return _last_in_rows(matrix, counts, rng.random(len(matrix)))


def leave_last_out(matrix: PartialMatrix, share: float, rng: np.random.Generator) -> Tensor:
    """The latest entry of each row that has two or more, whatever the share. Ties are broken at random."""
    return _last_in_rows(matrix, 1, rng.random(len(matrix)), _times(matrix))


def latest(matrix: PartialMatrix, share: float, rng: np.random.Generator) -> Tensor:
    """The latest entries of all. Ties are broken at random."""
    order = np.lexsort([rng.random(len(matrix)), -_times(matrix)])
    return torch.from_numpy(order.argsort() < round(share * len(matrix)))


def cold_rows(matrix: PartialMatrix, share: float, rng: np.random.Generator) -> Tensor:
    """All the entries of that share of the rows."""
    return _whole(matrix.rows, share, rng)


def cold_columns(matrix: PartialMatrix, share: float, rng: np.random.Generator) -> Tensor:
    """All the entries of that share of the columns."""
    return _whole(matrix.cols, share, rng)


SPLITS: dict[str, Callable[[PartialMatrix, float, np.random.Generator], Tensor]] = {
    "per-user": per_user,
    "leave-last-out": leave_last_out,
    "cold-rows": cold_rows,
    "cold-columns": cold_columns,
}


def _last_in_rows(matrix: PartialMatrix, counts: np.ndarray | int, *keys: np.ndarray) -> Tensor:
    """The last `counts` of each row's entries, but never all, when they are sorted by `keys`, the last one first."""
    rows = matrix.rows.numpy()
    sizes = np.bincount(rows)
    from_end = sizes.cumsum()[rows] - np.lexsort([*keys, rows]).argsort()
    return torch.from_numpy(from_end <= np.minimum(counts, sizes - 1)[rows])


def _whole(side: Tensor, share: float, rng: np.random.Generator) -> Tensor:
    present = side.unique()
    require(len(present) >= 2, "a cold split needs at least three rows or columns with entries")
    count = min(max(1, round(share * len(present))), len(present) - 1)
    return torch.isin(side, present[rng.choice(len(present), count, replace=False)])


def _times(matrix: PartialMatrix) -> np.ndarray:
    assert matrix.times is not None
    require(not matrix.times.isnan().any(), "a split by time needs a time for every entry")
    return matrix.times.numpy()
