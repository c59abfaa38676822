"""A matrix as a signal on two graphs at once: its Fourier transform, and the terms of a fast convolution."""

import torch
from torch import Tensor

from mcdl.errors import require
from mcdl.matrix.sides import Graph
from mcdl.nn.bases import Expansion, Laplacian

CELLS_PER_BLOCK = 2**17


class MultiGraphFourier:
    """X̂ = Φ_rᵀ X Φ_c, where Φ_r and Φ_c are the eigenvectors of the two Laplacians (Monti et al., 2017).

    It is dense and cubic in the size: a reference for the fast filters. Matrices are (..., m, n).

    Attributes:
        row_eigenvalues: (m,) the frequency of each row of X̂, rising; `col_eigenvalues` (n,) likewise.
    """

    def __init__(self, row_graph: Graph, col_graph: Graph, shape: tuple[int, int], normalized: bool = True) -> None:
        self.shape = tuple(shape)
        self.row_eigenvalues, self.row_vectors = Laplacian(row_graph, shape[0], normalized).spectrum
        self.col_eigenvalues, self.col_vectors = Laplacian(col_graph, shape[1], normalized).spectrum

    def transform(self, x: Tensor) -> Tensor:
        return self.row_vectors.T @ self._checked(x) @ self.col_vectors

    def inverse(self, spectrum: Tensor) -> Tensor:
        return self.row_vectors @ self._checked(spectrum) @ self.col_vectors.T

    def filter(self, x: Tensor, gains: Tensor) -> Tensor:
        """Φ_r (X̂ ∘ gains) Φ_cᵀ: scale each pair of frequencies."""
        return self.inverse(self.transform(x) * gains)

    def convolve(self, x: Tensor, y: Tensor) -> Tensor:
        """X ∗ Y = Φ_r (X̂ ∘ Ŷ) Φ_cᵀ."""
        return self.filter(x, self.transform(y))

    def _checked(self, x: Tensor) -> Tensor:
        require(x.shape[-2:] == self.shape, f"expected a matrix of shape {self.shape}, got {tuple(x.shape)}")
        return x.to(self.row_vectors.dtype)


def multigraph_terms(x: Tensor, rows: Expansion, cols: Expansion) -> Tensor:
    """Every f_j(L_r) X g_k(L_c) as (m, j, k, channels, n), from X (channels, m, n) and a basis on each graph."""
    channels, m, n = x.shape
    by_columns = _in_blocks(cols, x.reshape(-1, n).T).unflatten(2, (channels, m))
    return _in_blocks(rows, by_columns.permute(3, 1, 2, 0).reshape(m, -1)).unflatten(2, (-1, channels, n))


def _in_blocks(expand: Expansion, x: Tensor) -> Tensor:
    """On a CPU, a few columns at a time, so that the recurrence stays in the cache."""
    blocks = x.split(max(64, CELLS_PER_BLOCK // len(x)) if x.is_cpu else x.shape[1], 1)
    return torch.cat([expand(block.contiguous()) for block in blocks], 2) if len(blocks) > 1 else expand(x.contiguous())
