"""One side, rows or columns, of the Gibbs sampler behind `BayesianFactors`."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.linalg import cholesky_ex, solve_triangular

from mcdl.nn.features import NodeFeatures
from mcdl.nn.ridge import offset_design, right_side, solve
from mcdl.nn.sparse import SparseMatrix

OVERRELAXATION = 0.6
EXTRA_FREEDOM = 4  # of the Wishart prior: enough for finite variances, which is all that a tiny matrix has to go on


def gamma(shape: Tensor | float, rate: Tensor) -> Tensor:
    """Draws from Gamma(shape, rate)."""
    return torch.distributions.Gamma(shape + torch.zeros_like(rate), rate, validate_args=False).sample()


class GibbsSide(nn.Module):
    """Each row's factors and offset x_i (k + 1,), with the prior N(Bᵀf_i, (t_i Λ)⁻¹) and a noise weight α_i.

    B is matrix normal, with one Gamma precision per block of features, so a useless block switches itself off.
    t_i is Gamma, which gives the prior heavy tails. Λ is Wishart; its scale has one Gamma term per factor (Huang and
    Wand, 2013), so a factor that nothing needs shrinks away. Rows without entries inform none of these.

    `penalty` is a fixed ridge on the factors, added to Λ. Without it, a long chain on very sparse ratings drifts to
    large factors that only mimic the shape of the noise.
    """

    x: Tensor
    noise_weight: Tensor
    tightness: Tensor
    coefficients: Tensor
    precision: Tensor
    factor_scale: Tensor
    block_precision: Tensor
    feature_gram: Tensor

    def __init__(self, features: NodeFeatures, rank: int, penalty: float) -> None:
        super().__init__()
        self.features, self.penalty, (size, width) = features, penalty, features.table.shape
        self.register_buffer("x", 0.5 / rank**0.25 * torch.randn(size, rank + 1))  # a small start grows slowly
        self.register_buffer("noise_weight", torch.ones(size))
        self.register_buffer("tightness", torch.ones(size))
        self.register_buffer("coefficients", torch.zeros(width + 1, rank + 1))  # the last row is the intercept
        self.register_buffer("precision", torch.eye(rank + 1))
        self.register_buffer("factor_scale", torch.ones(rank + 1))
        self.register_buffer("block_precision", torch.ones(features.n_blocks + 1))
        self.register_buffer("feature_gram", torch.zeros(width + 1, width + 1))

    def draw_prior(self, filled: Tensor, refresh: bool, settled: bool) -> Tensor:
        """Draw Λ and B jointly, then their own scales, and return the prior means.

        Args:
            filled: (m,) whether each row has entries.
            refresh: `tightness` has changed since the last call.
            settled: The factors have had time to grow, so their scales may be drawn too.
        """
        table, k = self.features.table, self.x.shape[1]
        block = F.pad(self.features.block, (0, 1), value=self.features.n_blocks)
        weight, penalty = (self.tightness * filled)[:, None], self.block_precision[block]

        def moments(y: Tensor) -> Tensor:
            return torch.cat([table.T @ y, y.sum(0, keepdim=True)])

        if refresh:
            self.feature_gram.copy_(torch.cat([moments(table * weight), moments(weight)], 1))
        root = cholesky_ex(self.feature_gram + torch.diag(penalty + 1e-5 * self.feature_gram.diag())).L
        half = solve_triangular(root, moments(self.x * weight), upper=False)
        best = solve_triangular(root.T, half, upper=True)
        misfit = torch.cat([(self.x - affine(table, best)) * weight.sqrt(), best * penalty.sqrt()[:, None]])
        scatter = misfit.T @ misfit
        least = 1e-5 * scatter.diag().max()  # keeps Λ positive definite in float32 as unused factors vanish
        scatter += torch.diag((self.factor_scale + 1e-6 * scatter.diag()).maximum(least))

        # Bartlett's decomposition: Λ = C Cᵀ.
        freedom = filled.sum() + k + EXTRA_FREEDOM - torch.arange(k, device=table.device)
        bartlett = (
            torch.randn_like(scatter).tril(-1) + gamma(freedom / 2, torch.full_like(scatter[0], 0.5)).sqrt().diag()
        )
        scatter_root = cholesky_ex(scatter).L
        c = solve_triangular(scatter_root.T, bartlett, upper=True)
        noise = solve_triangular(bartlett, torch.randn_like(half), upper=False, left=False) @ scatter_root.T
        self.precision.copy_(c @ c.T).diagonal()[:-1] += self.penalty
        self.coefficients.copy_(solve_triangular(root.T, half + noise, upper=True))

        members = F.one_hot(block, len(self.block_precision)).float()
        sizes = (self.coefficients @ c).square().sum(1) @ members
        self.block_precision.copy_(gamma(1 + k * members.sum(0) / 2, 0.005 + sizes / 2))
        if settled:
            self.factor_scale.copy_(gamma(1 + (k + EXTRA_FREEDOM) / 2, 1 + self.precision.diag() / 2))
        return affine(table, self.coefficients)

    def draw_tightness(self, prior_mean: Tensor, freedom: float) -> None:
        gap = self.x - prior_mean
        distance = ((gap @ self.precision) * gap).sum(1).clamp(min=0)
        self.tightness.copy_(gamma((freedom + gap.shape[1]) / 2, (freedom + distance) / 2))

    def move_to(self, mean: Tensor, draw: Tensor, overrelax: bool) -> None:
        """Take a draw. Overrelaxation (Adler, 1981) steps past the mean: the same distribution, faster mixing."""
        pull = OVERRELAXATION * overrelax
        self.x.copy_(mean - pull * (self.x - mean) + (1 - pull**2) ** 0.5 * (draw - mean))


def affine(table: Tensor, coefficients: Tensor) -> Tensor:
    return torch.addmm(coefficients[-1], table, coefficients[:-1])


def conditional(
    entries: SparseMatrix,
    other: Tensor,
    other_weight: Tensor,
    prior_mean: Tensor,
    precision: Tensor,
    ratio: Tensor,
    noise: Tensor | None = None,
    part: tuple[int, int] = (0, 1),
) -> Tensor:
    """The rows' Gaussian posterior given the `other` side. `ratio` (m,) is each row's prior weight over its data's."""
    design = offset_design(other)
    right = right_side(entries, entries.mask, design * other_weight[:, None], other[:, -1:])
    right += prior_mean @ precision * ratio[:, None]
    return solve(entries.mask, design * other_weight.sqrt()[:, None], precision, right, noise, ratio, part)
