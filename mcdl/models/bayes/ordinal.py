"""The likelihood of binary, ordinal, censored, count and skewed values: a latent Gaussian behind a step function."""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from mcdl.matrix import PartialMatrix
from mcdl.nn.likelihoods import Gaussian

LEVELS = 256
FAR = 1e4  # stands for an infinite cut


class Ordinal(Gaussian):
    """y is at level k if c_(k-1) < z ≤ c_k, for a latent Gaussian z: ordered probit (Albert and Chib, 1993).

    Each distinct value is a level; very many are binned, most finely in the tails. The cuts c are learned, so the link
    can become a threshold, a floor, a root or a logarithm. They solve the estimating equation of Chen, Jin and Ying
    (2002), that the model expects as many entries at each level as there are, which keeps its mean unbiased.

    With a learned probability s_k, an entry is a stray at level k, whatever its z. Strays take up outliers and
    inflated zeros. The model's outputs are the standardised means that `moments` gives.

    Attributes:
        edges: (K − 1,) the standardised values that part the K levels.
        powers: (K, 2) the mean and the mean square of each level's values.
        shares: (K,) each level's share of the entries.
        cuts: (K − 1,) c in the chain, and `mean_cuts` its running average.
        strays: (K,) s in the chain, and `mean_strays` its running average.
    """

    edges: Tensor
    powers: Tensor
    shares: Tensor
    levels: Tensor
    cuts: Tensor
    mean_cuts: Tensor
    strays: Tensor
    mean_strays: Tensor

    def fit(self, matrix: PartialMatrix) -> Self:
        super().fit(matrix)
        values = self.standardize(matrix.values, matrix.rows, matrix.cols)
        distinct, counts = values.unique(return_counts=True)
        grid = normal_cdf(torch.linspace(-4.5, 4.5, LEVELS, device=values.device).double()) * len(values)
        last = torch.searchsorted(counts.cumsum(0).double(), grid).unique()
        last = last[last < len(distinct) - 1]
        self.register_buffer("edges", (distinct[last].double() + distinct[last + 1]) / 2)
        self.register_buffer("levels", self.level_of(values), persistent=False)
        sums = self._sums(values.double()[:, None] ** torch.arange(3, device=values.device))
        self.register_buffer("powers", sums[:, 1:] / sums[:, :1])
        self.register_buffer("shares", sums[:, 0] / len(values))
        for name, start in ("cuts", torch.special.ndtri(self.shares.cumsum(0)[:-1])), ("strays", self.shares / 200):
            self.register_buffer(name, start.float())
            self.register_buffer(f"mean_{name}", start.float())
        return self

    def level_of(self, values: Tensor) -> Tensor:
        return torch.bucketize(values.double(), self.edges)

    def sweep(self, mean: Tensor, std: Tensor, share: Tensor | float) -> Tensor:
        """Update s and c, and draw z for the training entries, whose latent `mean` and `std` are given.

        z and c are then standardised together, since the values say nothing of their location and scale.
        """
        size = len(mean)
        chance = stray_chance(self.levels, mean, std, self.cuts, self.strays)
        strays = self._sums(chance.double()) / size
        self.strays.copy_(strays + 1e-4 * self.shares)  # neither part of a level may die out
        regular = (self.shares - strays).clamp(min=0) + 1e-2 * self.shares
        places = (regular.cumsum(0)[:-1] / regular.sum() * size - 0.5).clamp(0, size - 1)
        free = torch.addcmul(mean, std, torch.randn_like(mean))
        ordered = free.sort().values
        cuts = ordered[places.floor().long()].lerp(ordered[places.ceil().long()], places.frac().float())

        latent = free.where(torch.rand_like(mean) < chance, within(self.levels, mean, std, cuts, torch.rand_like(mean)))
        scale, centre = torch.std_mean(latent, correction=0)
        scale = scale.clamp(min=1e-3)
        self.cuts.copy_((cuts - centre) / scale)
        self.mean_cuts.lerp_(self.cuts, share)
        self.mean_strays.lerp_(self.strays, share)
        return (latent - centre) / scale

    def draw(self, levels: Tensor, mean: Tensor, std: Tensor, uniform: Tensor) -> Tensor:
        """z for new entries at `levels`, from (2, N) `uniform` numbers."""
        stray = uniform[0] < stray_chance(levels, mean, std, self.mean_cuts, self.mean_strays)
        free = torch.addcmul(mean, std, normal_quantile(uniform[1]))
        return free.where(stray, within(levels, mean, std, self.mean_cuts, uniform[1]))

    def sample(self, z: Tensor) -> Tensor:
        """The standardised y for draws of z: the mean of its level, or now and then of a stray one."""
        stray = torch.bucketize(torch.rand_like(z), self.mean_strays.cumsum(0))
        return self.powers[stray.where(stray < len(self.powers), torch.bucketize(z, self.mean_cuts)), 0]

    def moments(self, mean: Tensor, std: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the standard deviation of the standardised y, for z ~ N(mean, std²) of any shape."""
        size, steps, strays = 2**17 // len(self.powers), self.powers.diff(dim=0), self.mean_strays.double()
        chunks = zip(*(part.reshape(-1, 1).double().split(size) for part in (mean, std)), strict=True)
        regular = self.powers[0] + torch.cat([normal_cdf((m - self.mean_cuts) / s) @ steps for m, s in chunks])
        first, second = ((1 - strays.sum()) * regular + strays @ self.powers).T.reshape(2, *mean.shape)
        return first.float(), (second - first.square()).clamp(min=0).sqrt().float()

    def _sums(self, terms: Tensor) -> Tensor:
        return terms.new_zeros(len(self.edges) + 1, *terms.shape[1:]).index_add_(0, self.levels, terms)


def normal_cdf(x: Tensor) -> Tensor:
    """Φ, which unlike torch's `ndtr` keeps its precision in the lower tail."""
    return torch.erfc(x * -(0.5**0.5)).div_(2)


def normal_quantile(p: Tensor) -> Tensor:
    return torch.special.ndtri(p.clamp(1e-37, 1 - 1e-7))


def within(levels: Tensor, mean: Tensor, std: Tensor, cuts: Tensor, uniform: Tensor) -> Tensor:
    """Draws from N(mean, std²), each truncated to its level's interval, by inverting the distribution function."""
    low, high, signed = _intervals(levels, mean, std, cuts)
    chance = normal_cdf((low - mean) / signed).lerp(normal_cdf((high - mean) / signed), uniform)
    return torch.addcmul(mean, signed, normal_quantile(chance)).clamp(low, high)


def stray_chance(levels: Tensor, mean: Tensor, std: Tensor, cuts: Tensor, strays: Tensor) -> Tensor:
    """The posterior probability that each entry is a stray."""
    low, high, signed = _intervals(levels, mean, std, cuts)
    regular = (normal_cdf((high - mean) / signed) - normal_cdf((low - mean) / signed)).abs()
    stray = strays.index_select(0, levels)
    return stray / (stray + (1 - strays.sum()).clamp(min=1e-6) * regular)


def _intervals(levels: Tensor, mean: Tensor, std: Tensor, cuts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each level's ends, and `std` with the sign that mirrors the interval into the lower tail."""
    low, high = (F.pad(cuts, pad, value=end).index_select(0, levels) for pad, end in (((1, 0), -FAR), ((0, 1), FAR)))
    return low, high, std.copysign(2 * mean - low - high)
