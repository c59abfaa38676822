"""The item graph of a one-class matrix, as an operator. No items × items matrix is ever formed."""

import math
from collections.abc import Iterator
from itertools import islice

import torch
import torch.nn.functional as F
from torch import Tensor

from mcdl.nn.chebyshev import recurrence
from mcdl.nn.sparse import SparseMatrix

COLUMNS_PER_PRODUCT = 64  # wider signals leave the cache
MAX_GAIN = 1e5  # between two orthogonalisations, of the top eigenvector over the last; float32 bears no more


class ItemGraph:
    """P = R̃ᵀ R̃ for the binary matrix R, with R̃ = D_u^−½ R D_i^−½. Its eigenvalues lie in [0, 1].

    Signals on the items are (n, k), one column for each user.

    Attributes:
        entries: R.
        normalized: R̃.
        user_degrees: (m,) D_u, where an empty row counts as 1; `item_degrees` (n,) likewise.
    """

    def __init__(self, entries: SparseMatrix) -> None:
        self.entries = entries
        self.user_degrees, self.item_degrees = (side.counts().clamp(min=1).float() for side in (entries, entries.T))
        self.normalized = entries.with_values(
            (self.user_degrees[entries.rows] * self.item_degrees[entries.cols]).rsqrt()
        )

    def weighted(self, histories: SparseMatrix, power: float) -> SparseMatrix:
        """(k, n) r D_i^−power for some users' entries r."""
        return histories.with_values(self.item_degrees[histories.cols] ** -power)

    @staticmethod
    def dense(histories: SparseMatrix) -> Tensor:
        """(n, k) the rows of `histories` as signals."""
        zeros = histories.values.new_zeros(histories.shape[::-1])
        return zeros.index_put_((histories.cols, histories.rows), histories.values)

    def smooth(self, x: Tensor) -> Tensor:
        """P x, as two sparse products."""
        return self.normalized.T @ (self.normalized @ x)

    def terms(self, histories: SparseMatrix, order: int) -> Iterator[Tensor]:
        """T_k(L) x for k = 0 … `order`, with L = I − 2P, where the columns of x are the rows of `histories`."""
        return islice(recurrence(self._laplacian, self.dense(histories)), order + 1)

    def _laplacian(self, x: Tensor) -> Tensor:
        smoothed = self.smooth(x)
        return torch.sub(x, smoothed, alpha=2, out=smoothed)

    def eigenvectors(self, count: int, rounds: int = 4) -> tuple[Tensor, Tensor]:
        """P's `count` largest eigenvalues and their vectors V (n, count), which are R̃'s right singular vectors.

        This is subspace iteration with a Chebyshev polynomial that damps the eigenvalues below the subspace's own
        (Zhou, Saad, Tiago and Chelikowsky, 2006). It starts from torch's random generator. Beyond P's rank, V is zero.
        """
        (m, n), like = self.entries.shape, self.item_degrees
        if not count:
            return like.new_zeros(0), like.new_zeros(n, 0)
        basis = self._amplified(like.new_empty(n, min(count + count // 8 + 8, m, n)).normal_(), 0.0, 1)
        for _ in range(rounds):
            basis = torch.linalg.qr(basis).Q
            floor = max(float((self.normalized @ basis[:, -1]).square().sum()), 1e-4)
            degree = math.acosh(MAX_GAIN) / math.acosh(max(2 / floor - 1, 1.2))
            basis = self._amplified(basis, floor, max(1, int(degree)))
        basis = torch.linalg.qr(basis).Q
        images = torch.cat([self.normalized @ part for part in basis.split(COLUMNS_PER_PRODUCT, 1)], 1)
        values, rotation = (part.flip(-1)[..., :count] for part in torch.linalg.eigh((images.T @ images).double()))
        vectors, padding = basis @ (rotation * (values > 1e-6)).float(), (0, count - len(values))
        return F.pad(values.float().clamp(0, 1), padding), F.pad(vectors, padding)

    def _amplified(self, basis: Tensor, floor: float, degree: int) -> Tensor:
        """T_degree(2P / floor − I) times the basis, which stays within ±1 for eigenvalues up to `floor`."""

        def operator(x: Tensor) -> Tensor:
            return self.smooth(x).sub_(x, alpha=floor / 2).mul_(2 / (floor or 2))

        parts = (recurrence(operator, part.contiguous()) for part in basis.split(COLUMNS_PER_PRODUCT, 1))
        return torch.cat([next(islice(terms, degree, None)) for terms in parts], 1)
