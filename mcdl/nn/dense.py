"""Small dense problems: inverting positive definite matrices, and minimising over a few tensors."""

from collections.abc import Callable, Sequence
from itertools import chain, repeat

import torch
from torch import Tensor


def inverse(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The inverses and log-determinants of positive definite matrices (..., k, k)."""
    factor = torch.linalg.cholesky_ex(matrix.mT).L
    volume = 2 * factor.diagonal(dim1=-2, dim2=-1).log().sum(-1)
    if matrix.is_cpu and matrix.shape[-1] > 16:  # up to 3× faster, but on a GPU it waits for a status
        return torch.cholesky_inverse(factor).mT, volume
    half = torch.linalg.solve_triangular(factor, torch.eye(matrix.shape[-1], out=matrix.new_empty(0)), upper=False)
    return half.mT @ half, volume


def minimise(
    loss: Callable[[], Tensor], tensors: Sequence[Tensor], steps: int, lr: float, decay: Sequence[float] = ()
) -> None:
    """Change a few small tensors in place by Adam, with a rate that falls to zero over the second half.

    `decay` has a decoupled weight decay for each of the first tensors.
    """
    groups: dict[float, list[Tensor]] = {}
    for tensor, rate in zip(tensors, chain(decay, repeat(0.0)), strict=False):
        groups.setdefault(rate, []).append(tensor.requires_grad_())
    settings = [{"params": members, "weight_decay": rate} for rate, members in groups.items()]
    optimizer = torch.optim.AdamW(settings, lr, betas=(0.8, 0.95), fused=True)
    for step in range(steps):
        for group in optimizer.param_groups:
            group["lr"] = lr * min(1, 2 * (1 - step / steps))
        with torch.enable_grad():
            loss().backward()
        optimizer.step()
        optimizer.zero_grad()
    for tensor in tensors:
        tensor.requires_grad_(False)
