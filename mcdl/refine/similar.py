"""Each row's and each column's most similar others, by several distances at once."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcdl.graphs import CELLS_PER_CHUNK
from mcdl.matrix import PartialMatrix
from mcdl.nn.spectral import smooth_eigenvectors

DISTANCES = 6
POOL = 4096  # neighbours are sought among this many of the fullest nodes, which keeps the search linear
MAX_ANCHORS = 512


class Similar(nn.Module):
    """The k-NN lists of one side.

    A node is described by its cells at the anchors, which are the other side's fullest nodes. The distances are between
    the filled-in cells, their directions, the masks, the residuals, the given features and the graph's smooth
    eigenvectors. A list is ordered by the sum of their inverse squares.

    Attributes:
        nearest: (n, k) the neighbours of each node.
        distances: (n, k, 6) the logarithm of each distance over its usual size; 0 for one that the data lacks.
    """

    nearest: Tensor
    distances: Tensor

    def __init__(self, size: int, count: int, device: torch.device) -> None:
        super().__init__()
        shape = size, min(count, size - 1, POOL - 1)
        self.register_buffer("nearest", torch.zeros(shape, dtype=torch.int32, device=device))
        self.register_buffer("distances", torch.zeros(*shape, DISTANCES, dtype=torch.float16, device=device))

    def fit(self, matrix: PartialMatrix, side: int, predicted: Tensor) -> None:
        """Search, given the first stage's (n, a) predictions at the `anchors`. Side 0 is the rows."""
        size, count = self.nearest.shape
        if not count:
            return
        pool = fullest(matrix, side, POOL)
        spaces = [(k, points) for k, points in enumerate(_spaces(matrix, side, predicted)) if points is not None]
        usual = [
            torch.cdist(p[pool[:256]], p[pool]).topk(min(9, len(pool)), largest=False)[0][:, -1] for _, p in spaces
        ]
        spaces = [
            (k, p / far.mean().clamp(min=1e-3 * p.std(0).norm() + 1e-9))
            for (k, p), far in zip(spaces, usual, strict=True)
        ]
        for nodes in torch.arange(size, device=pool.device).split(CELLS_PER_CHUNK // 4 // len(pool)):
            gaps = torch.stack([torch.cdist(points[nodes], points[pool]) for _, points in spaces]).add_(0.05)
            best = gaps.pow(-2).sum(0).masked_fill_(nodes[:, None] == pool, -1).topk(count).indices
            self.nearest[nodes] = pool[best].int()
            for (k, _), gap in zip(spaces, gaps, strict=True):
                self.distances[nodes, :, k] = gap.gather(1, best).log().half()


def fullest(matrix: PartialMatrix, side: int, count: int) -> Tensor:
    """The nodes of a side with the most entries."""
    degrees = (matrix.rows, matrix.cols)[side].bincount(minlength=matrix.shape[side])
    return degrees.argsort(descending=True, stable=True)[:count]


def anchors(matrix: PartialMatrix, side: int) -> Tensor:
    """The nodes of the other side that describe this one's."""
    return fullest(matrix, 1 - side, min(MAX_ANCHORS, max(32, 2**22 // matrix.shape[side])))


def _spaces(matrix: PartialMatrix, side: int, predicted: Tensor) -> list[Tensor | None]:
    own, other = (matrix.rows, matrix.cols)[:: 1 - 2 * side]
    chosen = anchors(matrix, side)
    slots = other.new_full((matrix.shape[1 - side],), -1).scatter(0, chosen, torch.arange(len(chosen)).to(chosen))[
        other
    ]
    cells = own[slots >= 0], slots[slots >= 0]
    filled = predicted.index_put(cells, matrix.values[slots >= 0])
    mask = torch.zeros_like(filled).index_put(cells, filled.new_ones(()))
    centred = filled - filled.mean(0)
    directions = (F.normalize(x, dim=1) for x in (centred - centred.mean(1, keepdim=True), mask, filled - predicted))
    features, graph = ((matrix.row_features, matrix.row_graph), (matrix.col_features, matrix.col_graph))[side]
    if features is not None:
        features = (features - features.mean(0)) / (features.amax(0) - features.amin(0)).clamp(min=1e-30)
    return [centred, *directions, features, graph and smooth_eigenvectors(graph, len(filled), 16)[1]]
