"""Ridge regression on the entries that a denoising step leaves visible, and its gradient.

It is `ridge` for weights that belong to columns. Whatever has one number per entry is then made a block at a time,
so it stays in the cache, and none of it is kept for the backward pass.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mcdl.nn.ridge import block_size, cholesky_blocks, offset_design, offset_factors, substitute
from mcdl.nn.sparse import SparseMatrix


class MaskedEntries:
    """The `entries` y_ij that may be read: those where `mask` is 1, and not 0.

    A row is x_i = (u_i, b_i) and a column is z_j = (v_j, c_j), both (k,). The error is y_ij − u_i·v_j − b_i − c_j.
    """

    def __init__(self, entries: SparseMatrix, mask: SparseMatrix) -> None:
        self.entries, self.mask = entries, mask
        self.values = mask.with_values(mask.values * entries.values)
        self.degree = mask.sums()[:, None]

    @cached_property
    def T(self) -> "MaskedEntries":
        return MaskedEntries(self.entries.T, self.mask.T)

    def errors(self, x: Tensor, z: Tensor) -> Iterator[tuple[slice, SparseMatrix, SparseMatrix]]:
        """For each block of rows: its place, its mask, and its errors, which are 0 at hidden entries."""
        left, right = offset_factors(x, z)
        size = block_size(x)
        for (rows, mask), (_, values) in zip(self.mask.blocks(size), self.values.blocks(size), strict=True):
            fitted = mask.sample(left[rows], right)
            yield rows, mask, mask.with_values(torch.addcmul(values.values, fitted, mask.values, value=-1))

    @torch.no_grad()
    def squared_errors(self, x: Tensor, z: Tensor) -> Tensor:
        """(m, 1) each row's sum."""
        return torch.cat([e.with_values(e.values.square_()).sums() for _, _, e in self.errors(x, z)])[:, None]

    def ridge(self, z: Tensor, trust: Tensor, precision: Tensor, mean: Tensor) -> Tensor:
        """The x (m, k) that minimises Σ_j t_j error_ij² + Σ_a p_ia (x_ia − μ_ia)², for the columns' `trust` (n,)."""
        with torch.autocast(z.device.type, enabled=False):
            return _Ridge.apply(self, z, trust[:, None], precision, mean)


class _Ridge(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, visible: MaskedEntries, z: Tensor, trust: Tensor, precision: Tensor, mean: Tensor) -> Tensor:
        design = offset_design(z)
        weighted = design * trust
        right = visible.values @ weighted - visible.mask @ (weighted * z[:, -1:]) + precision * mean
        ctx.visible = visible
        ctx.factors = list(cholesky_blocks(visible.mask, design * trust.sqrt(), precision[:, None]))
        x = torch.cat([substitute(factor, right[rows]) for rows, factor in ctx.factors])
        ctx.save_for_backward(x, z, trust, precision, mean)
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, Tensor, Tensor, Tensor]:
        # With g_i = A_i⁻¹ grad_i, this differentiates Σ t_j error_ij g_i·(v_j, 1) + Σ g_i·p_i (μ_i − x_i) at fixed x.
        x, z, trust, precision, mean = ctx.saved_tensors
        g = torch.cat([substitute(factor, grad[rows]) for rows, factor in ctx.factors])
        design, other_design, by_z, by_trust = offset_design(z), offset_design(x), [], []
        for cols, mask, errors in ctx.visible.T.errors(z, x):
            pull, slopes = errors @ g, mask.with_values(mask.sample(design[cols], g).mul_(mask.values))
            by_trust.append((pull * design[cols]).sum(1, keepdim=True))
            by_z.append(F.pad(pull[:, :-1], (0, 1)) - slopes @ other_design)
        return None, trust * torch.cat(by_z), torch.cat(by_trust), g * (mean - x), g * precision
