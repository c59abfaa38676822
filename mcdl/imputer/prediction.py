"""A fitted model's predictions for the gaps of encoded rows."""

from dataclasses import replace

import numpy as np
import torch

from mcdl.matrix import PartialMatrix
from mcdl.models.base import Completer, prediction
from mcdl.models.table import TableEnsemble

CELLS_PER_CHUNK = 2**21


def means(model: Completer, cells: np.ndarray, are_training_rows: bool = False) -> np.ndarray:
    """(k, n) the cells with their gaps filled. A model that cannot predict new rows must be given its own."""
    filled, gaps = cells.copy(), np.isnan(cells)
    for rows in _chunks(gaps):
        if are_training_rows:
            i, j = np.nonzero(gaps[rows])
            filled[rows[i], j] = model.predict(rows[i], j)
        else:
            found = model.fold_in(_as_matrix(model, cells[rows])).to_numpy()[:-1]
            filled[rows] = np.where(gaps[rows], found, cells[rows])
    return filled


def moments(model: Completer, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The filled cells, unclipped, and their standard deviations. A model that gives none has ones."""
    if not isinstance(model, TableEnsemble):
        return means(model, cells), np.ones_like(cells)
    filled, spread, gaps = cells.copy(), np.zeros_like(cells), np.isnan(cells)
    for rows in _chunks(gaps):
        with model.predicting():
            new = prediction.new_entries(model, _as_matrix(model, cells[rows]))
            entries, likelihood = prediction.standardized_entries(model, new)
            mean, variance = model.row_moments(entries)
            i, j = (torch.arange(size, device=model.device) for size in mean.shape)
            found = likelihood.mean(mean, i[:, None], j), likelihood.std(mean, variance.sqrt(), i[:, None], j)
        mean, std = (part[:-1].cpu().numpy() for part in found)
        filled[rows], spread[rows] = np.where(gaps[rows], mean, cells[rows]), std * gaps[rows]
    return filled, spread


def _chunks(gaps: np.ndarray) -> list[np.ndarray]:
    incomplete, size = np.flatnonzero(gaps.any(1)), max(1, CELLS_PER_CHUNK // gaps.shape[1])
    return [incomplete[start : start + size] for start in range(0, len(incomplete), size)]


def _as_matrix(model: Completer, cells: np.ndarray) -> PartialMatrix:
    """A last row of zeros keeps the matrix from being empty."""
    matrix = PartialMatrix.from_dense(np.vstack([cells, np.zeros(cells.shape[1])]))
    return replace(matrix, variables=model.matrix.variables)
