"""The orthonormal basis of each axis of a grid."""

import math

import torch
from torch import Tensor, nn


class Axis(nn.Module):
    """The base, whose `bands` (n, b) say how much each basis vector belongs to each octave of its `frequencies`."""

    bands: Tensor

    def __init__(self, frequencies: Tensor) -> None:
        super().__init__()
        self.size, octaves = len(frequencies), (1 + frequencies).log2()[:, None]
        centres = torch.arange(math.ceil(math.log2(len(frequencies))) + 3)
        self.register_buffer("bands", (1 - (octaves - centres).abs()).clamp(min=0), persistent=False)

    def transform(self, x: Tensor, dim: int, inverse: bool) -> Tensor:
        """The coefficients of x along `dim`, or with `inverse` the array that has x as its coefficients."""
        raise NotImplementedError


class Path(Axis):
    """The eigenvectors of a path graph's Laplacian, which are cosines."""

    cosines: Tensor

    def __init__(self, size: int) -> None:
        steps = torch.arange(size)
        super().__init__(steps)
        cosines = torch.cos(math.pi / size * (steps[:, None] + 0.5) * steps)
        self.register_buffer("cosines", cosines / cosines.norm(dim=0), persistent=False)

    def transform(self, x: Tensor, dim: int, inverse: bool) -> Tensor:
        return along(x, self.cosines.T if inverse else self.cosines, dim)


class Ring(Axis):
    """The eigenvectors of a ring graph's Laplacian, applied in O(n log n) as Hartley's transform, its own inverse."""

    def __init__(self, size: int) -> None:
        super().__init__(torch.arange(size).minimum(size - torch.arange(size)))

    def transform(self, x: Tensor, dim: int, inverse: bool) -> Tensor:
        waves = torch.fft.fft(x, dim=dim, norm="ortho")
        return waves.real - waves.imag


class Learned(Axis):
    """The `rank` leading eigenvectors of a learned covariance, then any basis of the rest, which is one band.

    The basis is a product of Householder reflections, kept as I − left rightᵀ (Bischof and Van Loan, 1987).
    """

    left: Tensor
    right: Tensor

    def __init__(self, size: int, rank: int) -> None:
        self.rank = min(rank, size)
        super().__init__(torch.arange(size).where(torch.arange(size) < rank, 2 ** (self.rank.bit_length() + 1) - 1))
        self.register_buffer("left", torch.zeros(size, self.rank))
        self.register_buffer("right", torch.zeros(size, self.rank))

    def transform(self, x: Tensor, dim: int, inverse: bool) -> Tensor:
        if not self.rank:
            return x
        first, second = (self.right, self.left) if inverse else (self.left, self.right)
        return x - along(along(x, first, dim), second.T, dim)

    def fit(self, samples: Tensor) -> None:
        """Turn to the principal directions of (n, k) samples, by subspace iteration from the present ones."""
        basis = torch.eye(self.size, self.rank, device=samples.device) - self.left @ self.right[: self.rank].T
        for _ in range(2):
            basis = torch.linalg.qr(samples @ (samples.T @ basis)).Q
        scores = samples.T @ basis
        basis = basis @ torch.linalg.eigh((scores.T @ scores).double()).eigenvectors.flip(1).float()
        normals = torch.geqrf(basis)[0].tril(-1) + torch.eye(*basis.shape, device=basis.device)
        gram = normals.T @ normals
        self.left.copy_(torch.linalg.solve_triangular(gram - gram.diag().diag() / 2, normals, upper=True, left=False))
        self.right.copy_(normals)


def along(x: Tensor, matrix: Tensor, dim: int) -> Tensor:
    """Σ_i x[..., i, ...] matrix[i, j] along the negative `dim`."""
    if dim == -1:
        return x @ matrix
    return (matrix.T @ x.flatten(dim + 1)).unflatten(-1, x.shape[dim + 1 :])
