"""New rows for any model whose output is U Vᵀ."""

import torch
from torch import Tensor

from mcdl.nn.ridge import solve
from mcdl.nn.sparse import SparseMatrix

MAX_DIRECTIONS = 32


def regress_rows(new: SparseMatrix, u: Tensor, v: Tensor, training: SparseMatrix) -> Tensor:
    """(k, n) the posterior mean of k `new` rows, with V (n, r) fixed.

    The prior of a row's factors is the Gaussian of the trained rows' U (m, r), in the directions that move U Vᵀ most.
    The noise is the error on the `training` entries, enlarged for the factors that were fitted to them.
    """
    training = training.to(u.device)
    trained = u[training.counts() > 0]
    mean = trained.mean(0)
    root = torch.linalg.qr((trained - mean) / len(trained) ** 0.5, mode="r").R
    directions, sizes, _ = torch.linalg.svd(v @ root.T, full_matrices=False)
    design, usual = (directions * sizes)[:, :MAX_DIRECTIONS].contiguous(), v @ mean
    fitted = min(1, design.shape[1] * len(trained) / len(training))
    noise = (training.squared_error(u, v) / len(training) * (1 + fitted)).clamp(min=1e-4)
    right = new.with_values(new.values - usual[new.cols]) @ design
    return usual + solve(new.mask, design, noise.expand(design.shape[1]).diag(), right) @ design.T
