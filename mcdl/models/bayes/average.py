"""The running average of low-rank matrices, in bounded memory."""

import torch
from torch import Tensor, nn


class AverageProduct(nn.Module):
    """A weighted average of products U Vᵀ of one width, kept as `left` (m, r) times `right` (n, r) transposed.

    New terms fill the second half of the columns. When that is full, one step of subspace iteration, started from the
    first half, folds the whole sum into the first half. What it drops is mostly sampling noise.
    """

    left: Tensor
    right: Tensor

    def __init__(self, shape: tuple[int, int], width: int) -> None:
        super().__init__()
        self.width, self.slots = width, max(4, 64 // width)
        self.register_buffer("left", torch.zeros(shape[0], 2 * self.slots * width))
        self.register_buffer("right", torch.zeros(shape[1], 2 * self.slots * width))

    def add(self, u: Tensor, v: Tensor, share: Tensor | float, count: int) -> None:
        """Give U Vᵀ the weight `share`, and the `count` earlier terms the rest."""
        if count >= 2 * self.slots and count % self.slots == 0:
            self._fold()
        slot = count if count < self.slots else self.slots + count % self.slots
        columns = slice(slot * self.width, (slot + 1) * self.width)
        self.left *= 1 - share
        self.left[:, columns], self.right[:, columns] = share * u, v

    def _fold(self) -> None:
        left, right = self.left, self.right
        guess = right.T @ right[:, : self.slots * self.width]
        basis = torch.linalg.qr(right @ (left.T @ (left @ guess))).Q
        for factor, folded in (left, left @ (right.T @ basis)), (right, basis):
            factor.zero_()[:, : basis.shape[1]] = folded
