"""What a fitted model gives beside predictions: the completed matrix, embeddings, similar labels and draws."""

from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from mcdl.errors import UnsupportedError, require, require_choice
from mcdl.matrix import labels
from mcdl.models.base import prediction
from mcdl.models.base.randomness import own_randomness, reseed

if TYPE_CHECKING:
    from mcdl.models.base.completer import Completer

Side = Literal["rows", "columns"]
MAX_CELLS = 2**28
EMBEDDING_SIZE = 32


def completed(model: "Completer", rows: Any, keep_observed: bool) -> pd.DataFrame:
    """See `Completer.completed_matrix`."""
    matrix = model.matrix
    indices = torch.arange(matrix.shape[0]) if rows is None else _known(matrix.row_labels, rows, "row")
    cells = _cells(model, indices, model.estimate, "give `rows`, a part at a time").cpu()
    if keep_observed and not model.one_class:
        seen = matrix.take_rows(indices)
        cells[seen.rows, seen.cols] = seen.values.to(cells.dtype)
    return pd.DataFrame(cells.numpy(), matrix.row_labels[indices.numpy()], matrix.col_labels, copy=False)


def embeddings(model: "Completer", side: Side, size: int | None) -> pd.DataFrame:
    """See `Completer.get_embeddings`."""
    require_choice("side", side, get_args(Side))
    require(size is None or size >= 1, f"size must be at least 1, got {size}")
    both = model.cached(f"embeddings {size}", lambda: _principal_factors(model, size or EMBEDDING_SIZE))
    found, names = (both[0], model.matrix.row_labels) if side == "rows" else (both[1], model.matrix.col_labels)
    return pd.DataFrame(found.cpu().numpy(), names, copy=True)


def similar(model: "Completer", label: Any, k: int, side: Side) -> pd.Series:
    """See `Completer.most_similar`."""
    require(k >= 1, f"k must be at least 1, got {k}")
    table = embeddings(model, side, None)
    place = _known(table.index, [label], side[:-1])
    directions = F.normalize(torch.tensor(table.to_numpy()))
    cosines = pd.Series((directions @ directions[place[0]]).numpy(), table.index, name="similarity")
    # A label without entries has only the embedding that the model guessed for it.
    entries = model.entries if side == "rows" else model.entries.T
    return cosines[(entries.counts() > 0).cpu().index_fill(0, place, False).numpy()].nlargest(k)


def draws(model: "Completer", rows: Any, cols: Any, count: int, seed: int) -> np.ndarray:
    """See `Completer.posterior_draws`."""
    i, j = (side.to(model.device) for side in prediction.pairs(model, rows, cols))
    require(count >= 1 and count * len(i) <= MAX_CELLS, f"count must be from 1 to {MAX_CELLS // max(1, len(i)):,}")
    with own_randomness(model.device):
        reseed(model.device, seed)
        return model.draw_values(i, j, count).cpu().numpy()


def independent_draws(model: "Completer", rows: Tensor, cols: Tensor, count: int) -> Tensor:
    """(count, N) Gaussian values with each pair's predictive mean and standard deviation."""
    std = model.estimate_std(rows, cols)
    return model.estimate(rows, cols) + std * torch.randn(count, len(rows), device=std.device)


def _known(known: pd.Index, wanted: Any, side: str) -> Tensor:
    found = labels.locate(known, wanted)
    if (found < 0).any():
        require(False, f"the model has no {side} {labels.as_vector(wanted).tolist()[found.argmin()]!r}")
    return torch.from_numpy(found)


def _cells(model: "Completer", rows: Tensor, function: Any, way_out: str) -> Tensor:
    """(k, n) `function(rows, cols)` at every cell of those rows."""
    n = model.matrix.shape[1]
    require(len(rows) * n <= MAX_CELLS, f"that takes {len(rows):,} × {n:,} cells, over {MAX_CELLS:,}; {way_out}")
    blocks = rows.split(prediction.PAIRS_PER_CHUNK // n + 1)
    return torch.cat([function(b.repeat_interleave(n), torch.arange(n).repeat(len(b))).view(-1, n) for b in blocks])


def _principal_factors(model: "Completer", size: int) -> tuple[Tensor, Tensor]:
    """U √S and V √S, from the SVD of the outputs less their row and column means."""
    if model.has_factors:
        (left, a), (right, b) = (torch.linalg.qr(x.double() - x.double().mean(0)) for x in model.current_factors())
        u, s, vt = torch.linalg.svd(a @ b.T, full_matrices=False)
        u, v = left @ u, right @ vt.T
    else:

        def outputs(rows: Tensor, cols: Tensor) -> Tensor:
            found = model.estimate(rows, cols)
            return model.likelihood.standardize(found, rows.to(model.device), cols.to(model.device))

        rows = torch.arange(model.matrix.shape[0])
        x = _cells(model, rows, model.estimate if model.one_class else outputs, "take a model with factors").float()
        x -= x.mean(0)
        with own_randomness(model.device):
            reseed(model.device, model.seed)
            u, s, v = torch.svd_lowrank(x.sub_(x.mean(1, keepdim=True)), min(size + 10, *x.shape), niter=4)
    count = min(size, int((s > 1e-5 * s[0].clamp(min=(len(u) * len(v)) ** 0.5 * (not model.one_class))).sum()))
    if not count:
        raise UnsupportedError(f"this {type(model).__name__} has learned only offsets, so it has no embeddings")
    scale = s[:count].sqrt() * v.gather(0, v.abs().argmax(0, keepdim=True))[0, :count].sign()
    return u[:, :count] * scale, v[:, :count] * scale
