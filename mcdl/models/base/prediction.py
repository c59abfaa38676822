"""From a model's outputs for indices to predictions for the user's labels, in the user's units."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from mcdl.errors import DivergenceError, InputError, require
from mcdl.matrix import PartialMatrix, labels
from mcdl.matrix.times import seconds
from mcdl.models.base import shrinkage
from mcdl.nn.likelihoods import Likelihood
from mcdl.nn.sparse import SparseMatrix

if TYPE_CHECKING:
    from mcdl.models.base.completer import Completer

PAIRS_PER_CHUNK = 2**20


def predict(model: "Completer", rows: Any, cols: Any, times: Any, return_std: bool) -> Any:
    """See `Completer.predict`."""
    i, j = pairs(model, rows, cols)
    if times is not None:
        times = torch.tensor(seconds(times))
        require(len(times) in (1, len(i)), f"got {len(times)} times for {len(i)} pairs")
        times = times.expand(len(i))
    mean = model.estimate(i, j, times).cpu().numpy()
    return (mean, model.estimate_std(i, j, times).cpu().numpy()) if return_std else mean


def pairs(model: "Completer", rows: Any, cols: Any) -> tuple[Tensor, Tensor]:
    """The indices of pairs of labels; -1 is an unseen label."""
    i = torch.from_numpy(labels.locate(model.matrix.row_labels, rows))
    j = torch.from_numpy(labels.locate(model.matrix.col_labels, cols))
    require(len(i) == len(j) or 1 in (len(i), len(j)), f"got {len(i)} row labels and {len(j)} column labels")
    i, j = torch.broadcast_tensors(i, j)
    if len(i) > 1 and (i < 0).all() and (j < 0).all():
        row, col = model.matrix.row_labels[:1].tolist()[0], model.matrix.col_labels[:1].tolist()[0]
        hint = f"its rows are like {row!r} and its columns like {col!r}; are yours swapped, or spelled otherwise?"
        require(False, f"the model knows no label of these {len(i):,} pairs: {hint}")
    return i, j


@torch.compiler.disable
def in_chunks(function: Callable[..., Tensor], model: "Completer", *parts: Tensor | None) -> Tensor:
    """`function(model, rows, cols, times)` for `eval_batch_size` pairs at a time."""
    size, found = model.eval_batch_size or PAIRS_PER_CHUNK, []
    with model.predicting():
        for start in range(0, len(parts[0]), size):  # type: ignore[arg-type]
            chunk = (None if part is None else part[start : start + size].to(model.device) for part in parts)
            found.append(function(model, *chunk))
    return torch.cat(found) if found else torch.empty(0, dtype=torch.float64, device=model.device)


def estimate(model: "Completer", rows: Tensor, cols: Tensor, times: Tensor | None) -> Tensor:
    return clipped(model, means(model, model.standardized(rows, cols, times), rows, cols), rows, cols)


def estimate_std(model: "Completer", rows: Tensor, cols: Tensor, times: Tensor | None) -> Tensor:
    deviation = model.deviation(rows, cols, **time_argument(model.deviation, times))
    std = model.likelihood.std(model.standardized(rows, cols, times), deviation, rows, cols).double()
    apart = across_blocks(model, rows, cols)
    return std if apart is None else std.where(~apart, model.offset_fallback().std(rows, cols))


def means(model: "Completer", found: Tensor, rows: Tensor, cols: Tensor) -> Tensor:
    """Outputs in the user's units, before clipping. The offsets stand in where the model cannot know."""
    values = shrinkage.apply(model, model.likelihood.mean(checked(model, found), rows, cols).double(), rows, cols)
    blind = uninformed(model, rows, cols)
    return values if blind is None else values.where(~blind, model.offset_fallback().mean(rows, cols))


def uninformed(model: "Completer", rows: Tensor, cols: Tensor) -> Tensor | None:
    """The pairs that the offsets predict, if there are any."""
    blind, unseen = across_blocks(model, rows, cols), (rows < 0).any() or (cols < 0).any()
    if unseen and not model.overrides("cold"):
        return (rows < 0) | (cols < 0) | (False if blind is None else blind)
    return blind


def across_blocks(model: "Completer", rows: Tensor, cols: Tensor) -> Tensor | None:
    return model.offset_fallback().across_blocks(rows, cols) if model.across_blocks == "offsets" else None


def one_per_pair(model: "Completer", found: Tensor, rows: Tensor) -> Tensor:
    """Another shape, such as a linear layer's (N, 1), would broadcast against the values."""
    if found.shape != rows.shape:
        shapes = f"shape {tuple(found.shape)} for {len(rows)} pairs"
        raise InputError(f"{type(model).__name__}.forward must return one number for each pair, but gave {shapes}")
    return found


def checked(model: "Completer", found: Tensor) -> Tensor:
    if not found.isfinite().all():
        raise DivergenceError(f"{type(model).__name__} diverged: its predictions are not finite; try a lower lr")
    return found


def clipped(model: "Completer", values: Tensor, rows: Tensor, cols: Tensor, likelihood: Any = None) -> Tensor:
    return (likelihood or model.likelihood).clip(values, rows, cols) if model.clip else values


def new_entries(model: "Completer", newcomers: PartialMatrix) -> PartialMatrix:
    """The new rows' entries in the model's columns and on its device. Those in other columns are left out."""
    if newcomers.one_class:
        model.check_matrix(newcomers)
    cols = newcomers.indices_in(model.matrix)[1]
    require(not len(cols) or (cols >= 0).any(), "the new rows have no entry in a column that the model knows")
    moved = replace(newcomers.without_graphs(), cols=cols, col_labels=model.matrix.col_labels).select(cols >= 0)
    keys = moved.rows * moved.shape[1] + moved.cols
    return (moved if (keys.diff() > 0).all() else moved.select(keys.argsort())).to(model.device)


def standardized_entries(model: "Completer", new: PartialMatrix) -> tuple[SparseMatrix, Any]:
    """The result of `new_entries` as the model takes it, and the likelihood of those rows."""
    likelihood = model.likelihood.for_new_rows(new)
    return SparseMatrix(
        new.rows, new.cols, likelihood.standardize(new.values, new.rows, new.cols), new.shape
    ), likelihood


def restored_rows(model: "Completer", cells: Tensor, likelihood: Likelihood) -> Tensor:
    """Outputs (k, n) for new rows, in the user's units."""
    rows, cols = _grid(cells)
    return clipped(model, likelihood.mean(checked(model, cells), rows, cols).double(), rows, cols, likelihood)


def new_row_means(model: "Completer", new: PartialMatrix) -> tuple[Tensor, Likelihood]:
    """(k, n) predictions before clipping for the result of `new_entries`, and the likelihood of those rows."""
    entries, likelihood = standardized_entries(model, new)
    rows, cols = _grid(cells := checked(model, model.complete_rows(entries)))
    return shrinkage.apply(model, likelihood.mean(cells, rows, cols).double(), rows, cols, new), likelihood


def completed_rows(model: "Completer", new: PartialMatrix) -> Tensor:
    values, likelihood = new_row_means(model, new)
    return clipped(model, values, *_grid(values), likelihood)


def _grid(cells: Tensor) -> tuple[Tensor, Tensor]:
    rows, cols = (torch.arange(size, device=cells.device) for size in cells.shape)
    return rows[:, None], cols


@torch.compiler.disable
def time_argument(method: Any, times: Tensor | None) -> dict[str, Tensor | None]:
    """The keyword `times`, for a method that takes it."""
    return {"times": times} if "times" in inspect.signature(method).parameters else {}
