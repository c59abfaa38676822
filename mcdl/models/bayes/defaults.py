"""How `BayesianFactors` chooses its link and its sizes from the data."""

import math
from typing import Any

import torch
from torch import Tensor

from mcdl.matrix import PartialMatrix
from mcdl.models.base import Stats
from mcdl.models.base.randomness import own_randomness, reseed
from mcdl.nn.ridge import solve
from mcdl.nn.scaling import Moments, Scaler, Scaling
from mcdl.nn.sparse import SparseMatrix
from mcdl.nn.spectral import truncated_svd

SWEEPS, SMALL = 500, 20_000  # beyond this many entries the posterior narrows, and fewer sweeps are as accurate
SPARSE = 10  # below this many entries per row and column, heavy tails and many features only add noise
SAMPLE = 30_000  # values, from which the link is chosen
USUAL_RANK, MAX_RANK = 32, 256


def defaults(stats: Stats, link: str | None, scaling: Scaling | None, rank: int | None) -> dict[str, Any]:
    """Every setting that follows the data, given those of the arguments that the user has chosen."""
    values = _sample(stats.matrix.values).double()
    shares = values.unique(return_counts=True)[1] / len(values)
    if link is None:
        varied = bool(stats.matrix.values.min() < stats.matrix.values.max())
        odd = len(values) >= 50 and varied and _is_far_from_gaussian(values, shares)
        one_unit = scaling == "global" if scaling else odd and _has_one_unit(stats.matrix, stats.scaling)
        link = "ordinal" if odd and one_unit else "identity"
    # Where nearly all entries have one value, only the others say much.
    worth = min(1, 4 * (1 - float(shares.max()))) if link == "ordinal" else 1
    density = stats.entries_per_node * worth
    if rank is None:
        rank = max(2, math.ceil(min(USUAL_RANK, density, 3.5 * density**0.5)))
        if link == "identity":
            rank = supported_rank(stats.matrix, scaling or stats.scaling, rank)
    width, landmarks, tail = (16, 16, 1000.0) if density < SPARSE else (64, 128, 5.0)
    work = stats.entries * max(1, rank / USUAL_RANK) ** 2
    found = {"link": link, "rank": rank, "width": width, "landmarks": landmarks, "tail": tail}
    budget = min(SWEEPS, max(100, round(SWEEPS * (SMALL / work) ** (1 / 3))))
    found |= {"noise_shape": 10.0 if worth == 1 else 30.0, "budget": budget}
    return found | ({"draws": 32, "scaling": "global"} if link == "ordinal" else {"draws": 16})


def _sample(values: Tensor) -> Tensor:
    """All the values, or `SAMPLE` random ones."""
    if len(values) <= SAMPLE:
        return values
    chosen = torch.randint(len(values), (SAMPLE,), generator=torch.Generator().manual_seed(0), device="cpu")
    return values[chosen]


def _is_far_from_gaussian(values: Tensor, shares: Tensor) -> bool:
    """Whether the values have one long tail, or mostly the same, or pile up at their floor or their ceiling."""
    scores = (values - values.mean()) / values.std(correction=0)
    # With a long tail on both sides, the skew comes from a few outliers, and the bulk is near enough to Gaussian.
    skew = scores.pow(3).mean().abs() * (min(scores.max(), -scores.min()) < 2.5)
    at_an_end = int(shares.argmax()) in (0, len(shares) - 1)
    return bool(skew > 1 + 3 * (6 / len(values)) ** 0.5 or shares.max() >= (0.3 if at_an_end else 0.5))


def _has_one_unit(matrix: PartialMatrix, scaling: Scaling) -> bool:
    """Whether any rows or columns that differ in scale do so as counts do: from one floor, with ranges that meet."""
    if scaling == "global":
        return True
    values = matrix.values.double()
    groups, size = (matrix.rows, matrix.shape[0]) if scaling == "rows" else (matrix.cols, matrix.shape[1])
    count, _, _, low, high = Moments.of(values, groups, size)
    ample = (count >= 10) & (high > low)
    overlap = bool(ample.any()) and low[ample].max() <= high[ample].min()
    return bool(overlap and values.mean() - values.min() < 2 * values.std())


def supported_rank(matrix: PartialMatrix, scaling: Scaling, rank: int) -> int:
    """`rank`, raised for as long as a quick fit leaves structure in its residuals and the entries can bear more."""
    m, n = (int(side.bincount().count_nonzero()) for side in (matrix.rows, matrix.cols))
    # A matrix of rank r has r (m + n − r) degrees of freedom, which must stay below the number of entries.
    limit = min(MAX_RANK, m, n, int((m + n - math.sqrt((m + n) ** 2 - 3.6 * len(matrix))) / 2))
    if rank >= limit:
        return rank
    matrix = matrix.to("cpu")
    values = Scaler(matrix, scaling).standardize(matrix.values, matrix.rows, matrix.cols).float()
    entries, cpu = SparseMatrix(matrix.rows, matrix.cols, values, matrix.shape), torch.device("cpu")
    with own_randomness(cpu), torch.autocast("cpu", enabled=False):
        reseed(cpu, 0)
        while rank < limit and (missed := _missed_factors(entries, rank)):
            rank = min(limit, rank + missed + 4)
    return rank


def _missed_factors(entries: SparseMatrix, rank: int) -> int:
    """Parallel analysis (Buja and Eyuboglu, 1992) of what two sweeps of alternating least squares leave.

    It counts the residuals' singular values that clearly exceed the largest one of the same residuals with random
    signs. Directions that the fit already has do not count, since the ridge leaves a little of each.
    """
    v, penalty = truncated_svd(entries, rank, iterations=1)[2] * entries.shape[1] ** 0.5 / rank**0.25, torch.eye(rank)
    for _ in range(2):
        u = solve(entries.mask, v, penalty, entries @ v)
        v = solve(entries.mask.T, u, penalty, entries.T @ u)
    residuals = entries.values - entries.sample(u, v)
    squares = entries.with_values(residuals.square())
    if squares.values.mean() < 0.02**2:
        return 0
    residuals /= (squares.sums()[entries.rows] * squares.T.sums()[entries.cols] + 1e-12) ** 0.25
    _, found, directions = truncated_svd(entries.with_values(residuals), rank, iterations=2)
    by_chance = truncated_svd(entries.with_values(residuals.copysign(torch.randn_like(residuals))), 1)[1]
    is_new = (torch.linalg.qr(v).Q.T @ directions).square().sum(0) < 0.5
    return int(((found > 1.2 * by_chance) & is_new).sum())
