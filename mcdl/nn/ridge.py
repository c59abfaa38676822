"""One small ridge regression per row of a sparse matrix, all at once.

Row i solves (P_i + Σ_j w_ij d_j d_jᵀ) x_i = b_i, where j runs over its entries and d_j is row j of a design matrix.
"""

from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from mcdl.nn.sparse import SparseMatrix

Part = tuple[int, int]  # (rank, number of ranks): take only that share of the rows


def offset_design(z: Tensor) -> Tensor:
    """(v, 1) from factors and offsets z = (v, c): what the other side's factors and offset are multiplied by."""
    return F.pad(z[:, :-1], (0, 1), value=1.0)


def offset_factors(x: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
    """(u, b, 1) and (v, 1, c) from x = (u, b) and z = (v, c). Their product is u·v + b + c."""
    return F.pad(x, (0, 1), value=1.0), torch.cat([offset_design(z), z[:, -1:]], 1)


def right_side(values: SparseMatrix, weights: SparseMatrix, design: Tensor, offsets: Tensor) -> Tensor:
    """b_i = Σ_j w_ij (y_ij − c_j) d_j (m, k), from the `values` w_ij y_ij and the columns' `offsets` c (n, 1)."""
    return values @ design - weights @ (design * offsets)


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
    targets, design = targets.to(design.device), design if design.dtype == torch.float64 else design.float()
    entries = WeightedEntries(targets, targets.mask if weights is None else targets.with_values(weights))
    zeros, ones = design.new_zeros(targets.shape[0], design.shape[1]), design.new_ones(len(design), 1)
    x, factors = entries.regress(design, 0 * ones, ones, precision + zeros, mean + zeros)
    return x, torch.cat([factor.mT for _, factor in factors]).mT


class WeightedEntries:
    """Targets y_ij with weights w_ij, for any number of differentiable ridge regressions.

    A regression keeps no number per entry for its backward pass, and makes its errors a block of rows at a time.
    """

    def __init__(self, entries: SparseMatrix, weights: SparseMatrix) -> None:
        self.entries, self.weights = entries, weights
        self.values = weights.with_values((weights.values * entries.values).detach())

    @cached_property
    def T(self) -> Self:
        return type(self)(self.entries.T, self.weights.T)

    def errors(self, u: Tensor, v: Tensor) -> Iterator[tuple[slice, SparseMatrix, SparseMatrix]]:
        """For each block of rows: its place, its weights, and w_ij (y_ij − u_i·v_j), for u = (x, 1) and v = (d, c)."""
        size = block_size(u[:, 1:])
        for (rows, weights), (_, values) in zip(self.weights.blocks(size), self.values.blocks(size), strict=True):
            fitted = weights.sample(u[rows], v)
            yield rows, weights, weights.with_values(torch.addcmul(values.values, fitted, weights.values, value=-1))

    def regress(
        self, design: Tensor, offsets: Tensor, trust: Tensor, precision: Tensor, mean: Tensor
    ) -> tuple[Tensor, list[tuple[slice, Tensor]]]:
        """The x (m, k) that minimises Σ_j w_ij t_j (y_ij − c_j − x_i·d_j)² + Σ_a p_ia (x_ia − μ_ia)², and its factors.

        The columns have a `design` d (n, k), `offsets` c (n, 1) and a `trust` t (n, 1).
        """
        with torch.autocast(design.device.type, enabled=False):
            with torch.no_grad():
                factors = list(cholesky_blocks(self.weights, design * trust.sqrt(), precision[:, None]))
            inputs = torch.cat([design, offsets], 1), trust, precision, mean, self.entries.values, self.weights.values
            return _Ridge.apply(self, factors, *inputs), factors


class _Ridge(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, data: WeightedEntries, factors: list[tuple[slice, Tensor]], *inputs: Tensor) -> Tensor:
        v, trust, precision, mean, _, _ = inputs
        right = right_side(data.values, data.weights, v[:, :-1] * trust, v[:, -1:]) + precision * mean
        x = torch.cat([substitute(factor, right[rows]) for rows, factor in factors])
        ctx.data, ctx.factors = data, factors
        ctx.save_for_backward(x, v, trust, precision, mean)
        return x

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        # With g_i = A_i⁻¹ grad_i, this differentiates Σ w_ij t_j error_ij g_i·d_j + Σ g_i·p_i (μ_i − x_i) at fixed x.
        x, v, trust, precision, mean = ctx.saved_tensors
        g = torch.cat([substitute(factor, grad[rows]) for rows, factor in ctx.factors])
        u, design, by_v, by_trust = F.pad(x, (0, 1), value=1.0), v[:, :-1], [], []
        for cols, weights, errors in ctx.data.T.errors(v, u):
            pull, slopes = errors @ g, weights.with_values(weights.sample(design[cols], g).mul_(weights.values))
            by_trust.append((pull * design[cols]).sum(1, keepdim=True))
            by_v.append(F.pad(pull, (0, 1)) - slopes @ u)
        entries, by_values, by_weights = ctx.data.entries, None, None
        if any(ctx.needs_input_grad[-2:]):
            slope = entries.sample(g, design * trust)
            by_values, by_weights = slope * ctx.data.weights.values, slope * (entries.values - entries.sample(u, v))
        by_prior = g * (mean - x), g * precision
        return None, None, trust * torch.cat(by_v), torch.cat(by_trust), *by_prior, by_values, by_weights


@cache
def _unpacking(k: int, device: torch.device) -> Tensor:
    """Where each cell of a symmetric k × k matrix lies in its packed upper triangle."""
    with torch.inference_mode(False):
        a = torch.arange(k, device=device)
        low, high = torch.minimum(a[:, None], a), torch.maximum(a[:, None], a)
        return (low * k - low * (low + 1) // 2 + high).flatten()
