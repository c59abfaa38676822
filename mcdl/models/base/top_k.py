"""The best unseen columns for each row, a block of rows at a time."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mcdl.errors import require
from mcdl.matrix import PartialMatrix, labels
from mcdl.models.base import prediction, shrinkage

if TYPE_CHECKING:
    from mcdl.models.base.completer import Completer

CELLS_PER_BLOCK = 2**21
SHORTLIST = 100  # beyond twice the list's length


def recommendations(model: "Completer", rows: Any = None, k: int = 10) -> Iterator[pd.DataFrame]:
    """`Completer.recommend` as a stream of frames. Columns are ranked before clipping, which would tie the best."""
    require(isinstance(k, int | np.integer) and k >= 1, f"k must be a whole number from 1, got {k!r}")
    require(model.is_built, f"this {type(model).__name__} is not fitted yet")
    matrix, is_new = model.matrix, isinstance(rows, PartialMatrix)
    if is_new:
        names, indices = rows.row_labels, torch.arange(rows.shape[0])
    else:
        codes, distinct = labels.encode(matrix.row_labels if rows is None else rows)
        names, indices = distinct[codes], torch.from_numpy(labels.locate(matrix.row_labels, distinct[codes]))
    size = max(1, CELLS_PER_BLOCK // (min(k, matrix.shape[1]) if model.one_class else matrix.shape[1]))
    for start in range(0, max(1, len(indices)), size):
        block = indices[start : start + size]
        with model.predicting():
            if model.one_class:
                found = _ranked(model, rows.take_rows(block) if is_new else block, k)
            else:
                found = _for_newcomers(model, rows.take_rows(block), k) if is_new else _for_known_rows(model, block, k)
        places, ranks, cols, values = (part.cpu().numpy() for part in found)
        yield pd.DataFrame(
            {"row": names[start + places], "rank": ranks + 1, "col": matrix.col_labels[cols], "prediction": values}
        )


def _ranked(model: Any, users: Tensor | PartialMatrix, k: int) -> tuple[Tensor, ...]:
    """A `Ranker` makes its own lists."""
    is_new = isinstance(users, PartialMatrix)
    top, best = model.top(model.histories(prediction.new_entries(model, users)) if is_new else users, k)  # type: ignore[arg-type]
    places, ranks = (top != -torch.inf).nonzero().T
    return places, ranks, best[places, ranks], top[places, ranks]


def _for_known_rows(model: "Completer", rows: Tensor, k: int) -> tuple[Tensor, ...]:
    seen, rows = model.matrix.take_rows(rows), rows.to(model.device)
    cols = torch.arange(model.matrix.shape[1], device=model.device)
    if model.has_factors and (rows >= 0).all():
        u, v = model.current_factors()
        outputs = u[rows] @ v.T
    else:
        pairs = rows.repeat_interleave(len(cols)), cols.repeat(len(rows))
        outputs = prediction.in_chunks(type(model).rough, model, *pairs).view(len(rows), len(cols))
    direct = model.likelihood.keeps_order and not shrinkage.is_active(model)
    direct = direct and prediction.uninformed(model, rows[:, None], cols) is None
    scores = outputs.clone() if direct else prediction.means(model, outputs, rows[:, None], cols)
    if model.overrides("rough"):
        places, _, best = _best(scores, seen, 2 * k + SHORTLIST)
        outputs[places, best] = exact = prediction.in_chunks(type(model).standardized, model, rows[places], best).to(
            outputs
        )
        scores.fill_(-torch.inf)[places, best] = prediction.means(model, exact, rows[places], best).to(scores)
    places, ranks, best = _best(scores, seen, k)
    values = prediction.means(model, outputs[places, best], rows[places], best)
    return places, ranks, best, prediction.clipped(model, values, rows[places], best)


def _for_newcomers(model: "Completer", newcomers: PartialMatrix, k: int) -> tuple[Tensor, ...]:
    seen = prediction.new_entries(model, newcomers)
    values, likelihood = prediction.new_row_means(model, seen)
    places, ranks, best = _best(values, seen, k)
    return places, ranks, best, prediction.clipped(model, values[places, best], places, best, likelihood)


def _best(scores: Tensor, seen: PartialMatrix, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """The row, rank and column of the best cells that are not `seen`. Those are overwritten in `scores`."""
    scores[seen.rows, seen.cols] = -torch.inf
    top, best = scores.topk(min(k, scores.shape[1]))
    places, ranks = (top != -torch.inf).nonzero().T
    return places, ranks, best[places, ranks]
