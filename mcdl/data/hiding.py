"""Hiding known cells of a table or a set of images, to be scored on later."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
import pandas as pd
import torch

from mcdl.errors import require, require_choice
from mcdl.matrix import PartialMatrix

Hiding = Literal["random", "patches", "modalities", "mar", "mnar"]


def hide(
    matrix: PartialMatrix,
    pattern: Hiding = "random",
    fraction: float = 0.2,
    seed: int = 0,
    modalities: Sequence[int] | np.ndarray | None = None,
) -> tuple[PartialMatrix, PartialMatrix]:
    """The entries that stay visible, and the hidden ones. The values play a part under "mar" and "mnar" only.

    Args:
        matrix: One example in each row.
        pattern: "random" hides single cells. "patches" hides one rectangle of each image, in all channels, or one run
            of adjacent columns in each row of a table. "modalities" hides whole groups of columns, and leaves each row
            at least one group. "mar" (missing at random) keeps 30% of the columns whole, and hides the others' cells
            by a logistic model on those. "mnar" (not at random) hides a cell by a logistic model on its own value.
        fraction: The share of cells to hide; for "modalities", the chance that a row loses each group.
        seed: Decides what is hidden.
        modalities: (n,) each column's group. By default, the first and the second half of the columns.
    """
    require_choice("pattern", pattern, get_args(Hiding))
    require(0 <= fraction < 1, f"the hidden fraction must be at least 0 and below 1, got {fraction}")
    if pattern == "random":
        return matrix.split(fraction, seed)
    rng = np.random.default_rng(seed)
    if pattern == "patches":
        hidden = _patches(matrix, fraction, rng)
    elif pattern in ("mar", "mnar"):
        hidden = _logistic(matrix, fraction, rng, pattern == "mnar")
    else:
        halves = 2 * np.arange(matrix.shape[1]) // matrix.shape[1]
        hidden = _modalities(matrix, fraction, rng, halves if modalities is None else np.asarray(modalities))
    return matrix.select(torch.from_numpy(~hidden)), matrix.select(torch.from_numpy(hidden))


def _logistic(matrix: PartialMatrix, fraction: float, rng: np.random.Generator, own_value: bool) -> np.ndarray:
    """Each column loses the cells whose score, plus logistic noise, is highest. The scores have unit variance."""
    table, n = pd.DataFrame(matrix.to_dense()), matrix.shape[1]
    scores, whole = ((table - table.mean()) / table.std()).fillna(0), rng.permutation(n)[: max(1, round(0.3 * n))]
    if own_value:
        scores *= rng.choice([-1, 1], n)
    else:
        require(fraction * n < n - len(whole), f"with {len(whole)} of {n} columns whole, {fraction} cannot be hidden")
        scores, fraction = scores[whole] @ rng.normal(size=(len(whole), n)), fraction * n / (n - len(whole))
        scores = (scores / scores.std()).fillna(0)
        table[whole] = np.nan
    ranks = (scores + rng.logistic(size=table.shape)).where(table.notna()).rank(pct=True)
    return (ranks > 1 - fraction).to_numpy()[matrix.rows.numpy(), matrix.cols.numpy()]


def _patches(matrix: PartialMatrix, fraction: float, rng: np.random.Generator) -> np.ndarray:
    rows, cols = matrix.rows.numpy(), matrix.cols.numpy()
    height, width = matrix.image_shape[1:] if matrix.image_shape else (1, matrix.shape[1])
    tall = max(1, round(height * fraction**0.5))
    wide = round(fraction * height * width / tall)
    hidden = np.ones(len(matrix), bool)
    for places, size, extent in (cols // width % height, height, tall), (cols % width, width, min(wide, width)):
        starts = rng.integers(size - extent + 1, size=matrix.shape[0])[rows]
        hidden &= (starts <= places) & (places < starts + extent)
    return hidden


def _modalities(matrix: PartialMatrix, fraction: float, rng: np.random.Generator, groups: np.ndarray) -> np.ndarray:
    require(groups.shape == matrix.shape[1:], f"modalities must name a group for each of the {matrix.shape[1]} columns")
    names, groups = np.unique(groups, return_inverse=True)
    require(len(names) > 1, "hiding a modality needs at least two")
    draws = rng.random((matrix.shape[0], len(names)))
    lost = (draws < fraction) & (draws < draws.max(1, keepdims=True))
    return lost[matrix.rows.numpy(), groups[matrix.cols.numpy()]]
