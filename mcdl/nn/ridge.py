"""One small ridge regression per row of a sparse matrix, all at once.

Row i solves (P_i + Σ_j w_ij d_j d_jᵀ) x_i = b_i, where j runs over its entries and d_j is row j of a design matrix.
"""

from collections.abc import Iterator
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from mcdl.nn.sparse import SparseMatrix

Part = tuple[int, int]  # (rank, number of ranks): take only that share of the rows


def offset_design(z: Tensor) -> Tensor:
    """(v, 1) from factors and offsets z = (v, c): what the other side's factors and offset are multiplied by."""
    return F.pad(z[:, :-1], (0, 1), value=1.0)


def offset_factors(x: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
    """(u, b, 1) and (v, 1, c) from x = (u, b) and z = (v, c). Their product is u·v + b + c."""
    return F.pad(x, (0, 1), value=1.0), torch.cat([offset_design(z), z[:, -1:]], 1)


def block_size(x: Tensor) -> int:
    """How many rows' k × k systems fit the cache, for factors x (..., k)."""
    return (2**26 if x.is_cuda else 2**19) // x.shape[-1] ** 2 + 1


def gram_blocks(weights: SparseMatrix, design: Tensor, part: Part = (0, 1)) -> Iterator[tuple[slice, Tensor]]:
    """Σ_j w_ij d_j d_jᵀ for design (n, k), as (rows, k, k) blocks that fit the cache. It is not differentiable.

    Each block is one sparse product with the upper triangles of the d_j d_jᵀ.
    """
    design, k = design.detach(), design.shape[1]
    # On a CPU, slabs of 64 columns fit the registers and the cache, which more than doubles the product's speed.
    pairs = torch.triu_indices(k, k, device=design.device).split(k * k if design.is_cuda else 64, 1)
    slabs = [
        design.gather(1, a.expand(len(design), -1)).mul_(design.gather(1, b.expand(len(design), -1))) for a, b in pairs
    ]
    # A slab serves many blocks while it is in the cache. Ranks take turns, which evens out their entries.
    size, (rank, ranks), unpacking = block_size(design), part, _unpacking(k, design.device)
    length = min(size * (1 if design.is_cuda else 16), weights.shape[0] // (1 if ranks == 1 else 4 * ranks) + 1)
    for rows, run in weights.to(design.device).blocks(length)[rank::ranks]:
        products = [run.pattern.multiply(run.values.to(design.dtype), slab) for slab in slabs]
        for start in range(0, run.shape[0], size):
            packed = torch.cat([product[start : start + size] for product in products], 1)
            place = slice(rows.start + start, rows.start + start + len(packed))
            yield place, packed.gather(1, unpacking.expand(len(packed), -1)).view(-1, k, k)


def cholesky_blocks(
    weights: SparseMatrix, design: Tensor, prior: Tensor, scale: Tensor | None = None, part: Part = (0, 1)
) -> Iterator[tuple[slice, Tensor]]:
    """The lower Cholesky factors of the rows' systems.

    `prior` is (m, 1, k) diagonals, or one P (k, k), which each row multiplies by its `scale` (m,) if that is given.
    """
    for rows, gram in gram_blocks(weights, design, part):
        diagonal = gram.diagonal(dim1=1, dim2=2)
        diagonal.mul_(1 + 8 * torch.finfo(gram.dtype).eps)  # rounding must not make a system indefinite
        if scale is not None:
            gram.addcmul_(scale[rows, None, None], prior)
        elif prior.ndim == 2:
            gram += prior.detach()
        else:
            diagonal += prior.detach()[rows, 0]
        yield rows, torch.linalg.cholesky_ex(gram.mT).L  # symmetric, and LAPACK wants columns


def substitute(factor: Tensor, right: Tensor, noise: Tensor | None = None) -> Tensor:
    """A⁻¹b for A = L Lᵀ. With standard normal `noise` it returns (2, m, k): that mean, and a draw from N(A⁻¹b, A⁻¹)."""
    half = torch.linalg.solve_triangular(factor, right[..., None], upper=False)
    if noise is None:
        return torch.linalg.solve_triangular(factor.mT, half, upper=True)[..., 0]
    both = torch.stack([half[..., 0], half[..., 0] + noise], 1).mT
    return torch.linalg.solve_triangular(factor.mT, both, upper=True).movedim(-1, 0)


def solve(
    weights: SparseMatrix,
    design: Tensor,
    prior: Tensor,
    right: Tensor,
    noise: Tensor | None = None,
    scale: Tensor | None = None,
    part: Part = (0, 1),
) -> Tensor:
    """Every row's solution (m, k) for the right-hand sides (m, k), without gradients. See `substitute` for `noise`.

    Rows outside `part` are zero, so a sum over the ranks is the whole.
    """
    solutions = right.new_zeros(right.shape if noise is None else (2, *right.shape))
    for rows, factor in cholesky_blocks(weights, design, prior, scale, part):
        solutions[..., rows, :] = substitute(factor, right[rows], None if noise is None else noise[rows])
    return solutions


def ridge(
    targets: SparseMatrix,
    design: Tensor,
    precision: Tensor | float,
    mean: Tensor | float = 0.0,
    weights: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Minimise Σ_j w_ij (y_ij − x_i·d_j)² + Σ_a p_ia (x_ia − μ_ia)² for every row, differentiably in all inputs.

    `precision` and `mean` broadcast to (m, k), and `weights` has one number per entry. It returns the solutions
    (m, k), and the Cholesky factors (m, k, k) of their systems, which carry no gradient.
    """
    with torch.autocast(design.device.type, enabled=False):
        design = design if design.dtype == torch.float64 else design.float()
        precision = precision + design.new_zeros(targets.shape[0], design.shape[1])
        weights = targets.to(design.device).mask.values if weights is None else weights
        with torch.no_grad():
            blocks = cholesky_blocks(targets.with_values(weights.detach()), design, precision[:, None])
            factor = torch.cat([L.mT for _, L in blocks]).mT
            x = substitute(factor, targets.with_values(weights * targets.values) @ design + precision * mean)
        if torch.is_grad_enabled():
            # A Newton step from the solution moves nothing, but its gradient is the solution's, at O(entries × k).
            errors = targets.with_values(weights * (targets.values - targets.sample(x, design)))
            x = x + substitute(factor, errors @ design + precision * (mean - x))
    return x, factor


@cache
def _unpacking(k: int, device: torch.device) -> Tensor:
    """Where each cell of a symmetric k × k matrix lies in its packed upper triangle."""
    with torch.inference_mode(False):
        a = torch.arange(k, device=device)
        low, high = torch.minimum(a[:, None], a), torch.maximum(a[:, None], a)
        return (low * k - low * (low + 1) // 2 + high).flatten()
