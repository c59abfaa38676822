"""The blocks of a matrix that share nothing, or too little to align their factors."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from mcdl.matrix import PartialMatrix
from mcdl.nn.sparse import SparseMatrix

LEAST_ENTRIES_PER_NODE = 2  # a sparser block cannot support factors, so no model learns much from it
DIFFUSION_STEPS = 12
ALIGNED = 0.85  # the cosine above which two nodes' diffused vectors count as the same
FEW_LINKS = 80  # for each further block; more entries than these can align its factors
LINKS_PER_NODE = 4  # the most that one shared row or column counts for


def separate_blocks(matrix: PartialMatrix) -> tuple[Tensor, Tensor] | None:
    """Each row's and each column's block, from 1, if there are several. Scraps have 0, and so has index -1."""
    bridges = _bridges(matrix)
    if bridges is None:
        return None
    block = _components(matrix, ~bridges)
    ends = matrix.rows[bridges], matrix.cols[bridges]
    shared = torch.maximum(*(side.bincount()[side] for side in ends))
    if (LINKS_PER_NODE / shared).clamp(max=1).sum() > FEW_LINKS * (block.max() - 1).clamp(min=0):
        block = _components(matrix, torch.ones_like(bridges))
    rows, cols = (F.pad(side, (0, 1)) for side in block.split(matrix.shape))
    return (rows, cols) if block.max() > 1 else None


def _bridges(matrix: PartialMatrix) -> Tensor | None:
    """Whether each entry crosses a bottleneck; None if the matrix is well connected.

    Random vectors are averaged along the entries again and again. They soon agree within a block, but not across one.
    """
    mask = SparseMatrix(matrix.rows, matrix.cols, torch.ones_like(matrix.rows, dtype=torch.float32), matrix.shape)
    cols = torch.from_numpy(np.random.default_rng(0).standard_normal((matrix.shape[1], 32), np.float32))
    row_counts, col_counts = mask.counts()[:, None], mask.T.counts()[:, None]
    for _ in range(DIFFUSION_STEPS):
        rows = mask @ cols / row_counts.clamp(min=1)
        cols = mask.T @ rows / col_counts.clamp(min=1)
        directions = F.normalize(cols[col_counts[:, 0] > 0])
        if (directions @ directions[0]).min() > ALIGNED:
            return None
    return mask.sample(F.normalize(rows), F.normalize(cols)) < ALIGNED


def _components(matrix: PartialMatrix, chosen: Tensor) -> Tensor:
    """(m + n,) the connected components of the `chosen` entries and the graphs, from 1; 0 for the very sparse ones."""
    (m, n), rows = matrix.shape, matrix.rows[chosen]
    edges = [torch.stack([rows, m + matrix.cols[chosen]]).int()]
    edges += [(g.edge_index + start).int() for g, start in ((matrix.row_graph, 0), (matrix.col_graph, m)) if g]
    ends = torch.cat(edges, 1).numpy()
    count, block = connected_components(coo_array((np.ones(ends.shape[1], bool), ends), (m + n,) * 2), False)
    large = np.bincount(block[rows.numpy()], minlength=count) >= LEAST_ENTRIES_PER_NODE * np.bincount(block)
    return torch.from_numpy((large.cumsum() * large)[block])
