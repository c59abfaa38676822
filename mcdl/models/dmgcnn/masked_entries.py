"""The entries that a denoising step leaves visible."""

import torch
from torch import Tensor

from mcdl.nn.ridge import WeightedEntries, offset_design, offset_factors
from mcdl.nn.sparse import SparseMatrix


class MaskedEntries(WeightedEntries):
    """The `entries` y_ij that may be read: those where `mask` is 1, and not 0.

    A row is x_i = (u_i, b_i) and a column is z_j = (v_j, c_j), both (k,). The error is y_ij − u_i·v_j − b_i − c_j.
    """

    def __init__(self, entries: SparseMatrix, mask: SparseMatrix) -> None:
        super().__init__(entries, mask)
        self.mask, self.degree = mask, mask.sums()[:, None]

    @torch.no_grad()
    def squared_errors(self, x: Tensor, z: Tensor) -> Tensor:
        """(m, 1) each row's sum."""
        blocks = self.errors(*offset_factors(x, z))
        return torch.cat([e.with_values(e.values.square_()).sums() for _, _, e in blocks])[:, None]

    def ridge(self, z: Tensor, trust: Tensor, precision: Tensor, mean: Tensor) -> Tensor:
        """The x (m, k) that minimises Σ_j t_j error_ij² + Σ_a p_ia (x_ia − μ_ia)², for the columns' `trust` (n,)."""
        return self.regress(offset_design(z), z[:, -1:], trust[:, None], precision, mean)[0]
