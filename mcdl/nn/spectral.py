"""Leading singular vectors and smooth eigenvectors of sparse matrices, by subspace iteration on any device.

Both start from torch's global random generator, and both pad with zeros when more vectors are asked for than exist.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from mcdl.graphs import normalized_adjacency
from mcdl.matrix.sides import Graph
from mcdl.nn.sparse import SparseMatrix

OVERSAMPLING = 8


def truncated_svd(matrix: SparseMatrix, rank: int, iterations: int = 4) -> tuple[Tensor, Tensor, Tensor]:
    """U (m, rank), s (rank,) and V (n, rank) with matrix ≈ U diag(s) Vᵀ (Halko, Martinsson and Tropp, 2011)."""
    basis = matrix.values.new_empty(matrix.shape[0], min(rank + OVERSAMPLING, *matrix.shape)).normal_()
    for _ in range(iterations):
        basis = torch.linalg.qr(matrix @ (matrix.T @ basis)).Q
    v, s, rotation = torch.linalg.svd(matrix.T @ basis, full_matrices=False)
    return _resize(basis @ rotation.T, rank), _resize(s, rank), _resize(v, rank)


def smooth_eigenvectors(graph: Graph, size: int, count: int, iterations: int = 3) -> tuple[Tensor, Tensor]:
    """The `count` lowest eigenvalues of the normalised Laplacian, roughly, and their vectors (size, count)."""
    adjacency = SparseMatrix.from_edges(*normalized_adjacency(graph, size), size)
    basis = adjacency.values.new_empty(size, min(count + OVERSAMPLING, size)).normal_()
    for _ in range(iterations):
        # A Chebyshev polynomial that stays within ±1 for the adjacency's eigenvalues in [-1, 0.6], and grows above.
        previous, basis = basis, (adjacency @ basis + 0.2 * basis) / 0.8
        for _ in range(7):
            previous, basis = basis, (adjacency @ basis).add_(basis, alpha=0.2).mul_(2.5).sub_(previous)
        basis = torch.linalg.qr(basis).Q
    values, rotation = torch.linalg.eigh(-basis.T @ (adjacency @ basis))
    return _resize(1 + values, count), _resize(basis @ rotation, count)


def _resize(x: Tensor, width: int) -> Tensor:
    return F.pad(x, (0, width - x.shape[-1]))
