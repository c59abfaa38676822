"""The best unseen columns for each row, a block of rows at a time."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mcdl.errors import require
from mcdl.matrix import PartialMatrix, labels

if TYPE_CHECKING:
    from mcdl.models.base.predictor import Predictor

CELLS_PER_BLOCK = 2**21


def recommend(model: "Predictor", rows: Any = None, k: int = 10) -> pd.DataFrame:
    """`row`, `rank`, `col` and `prediction`: for each row, the `k` best columns in which it has no entry.

    Args:
        model: A fitted model.
        rows: Row labels; by default all. An unseen one gets the columns that are best in general. A `PartialMatrix`
            holds new rows, which are folded in.
        k: A row with fewer unseen columns gets fewer lines.
    """
    return pd.concat(recommendations(model, rows, k), ignore_index=True)


def recommendations(model: "Predictor", rows: Any = None, k: int = 10) -> Iterator[pd.DataFrame]:
    """`recommend` as a stream of frames. Columns are ranked before clipping, which would tie the best ones."""
    require(isinstance(k, int | np.integer) and k >= 1, f"k must be a whole number from 1, got {k!r}")
    require(model.is_built, f"this {type(model).__name__} is not fitted yet")
    matrix = model.matrix
    if isinstance(rows, PartialMatrix):
        source, names, indices = rows, rows.row_labels, torch.arange(rows.shape[0])
    else:
        codes, distinct = labels.encode(matrix.row_labels if rows is None else rows)
        source, names, indices = (
            matrix,
            distinct[codes],
            torch.from_numpy(labels.locate(matrix.row_labels, distinct[codes])),
        )
    size = max(1, CELLS_PER_BLOCK // matrix.shape[1])
    for start in range(0, max(1, len(indices)), size):
        block = indices[start : start + size]
        seen = take_rows(source, block)
        with model.predicting():
            if source is matrix:
                scores, seen_cols = _scores(model, block.to(model.device)), seen.cols
            else:
                scores, seen_cols = model.standardized_rows(seen), seen.indices_in(matrix)[1]
            places, ranks, cols, values = _best(model, scores, seen.rows[seen_cols >= 0], seen_cols[seen_cols >= 0], k)
        found = {"row": names[start + places], "rank": ranks + 1, "col": matrix.col_labels[cols], "prediction": values}
        yield pd.DataFrame(found)


def take_rows(matrix: PartialMatrix, indices: Tensor, names: pd.Index | None = None) -> PartialMatrix:
    """The entries of some rows, numbered in that order and called `names`. An index of -1 gives an empty row."""
    starts = torch.searchsorted(matrix.rows, indices)
    counts = torch.searchsorted(matrix.rows, indices, right=True) - starts
    rows = torch.repeat_interleave(counts)
    places = torch.arange(len(rows)) + (starts + counts - counts.cumsum(0))[rows]
    names = pd.RangeIndex(len(indices)) if names is None else names
    return PartialMatrix(rows, matrix.cols[places], matrix.values[places], names, matrix.col_labels)


def _scores(model: "Predictor", rows: Tensor) -> Tensor:
    """(len(rows), n) standardised predictions."""
    cols = torch.arange(model.matrix.shape[1], device=rows.device)
    if not len(rows):
        return torch.empty(0, len(cols), device=rows.device)
    if not model.has_factors:
        return model.standardized(rows.repeat_interleave(len(cols)), cols.repeat(len(rows))).view(len(rows), -1)
    u, v = model.current_factors()
    scores = u[rows.clamp(min=0)] @ v.T
    if (rows < 0).any():
        scores[rows < 0] = model.cold(torch.full_like(cols, -1), cols).to(scores.dtype)
    return scores


def _best(model: "Predictor", scores: Tensor, rows: Tensor, cols: Tensor, k: int) -> list[np.ndarray]:
    """The row, rank, column and prediction of the best cells, apart from those at `rows` and `cols`."""
    scaler, width = model.scaler, scores.shape[1]
    order = scores * scaler.scale[:width] + scaler.centre[:width] if scaler.by_column else scores.clone()
    order[rows, cols] = -torch.inf
    top, best = order.topk(min(k, width))
    places, ranks = (top != -torch.inf).nonzero().T
    best = best[places, ranks]
    return [part.cpu().numpy() for part in (places, ranks, best, model.restore(scores[places, best], best))]
