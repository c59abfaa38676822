"""Bayesian factorisation with informed priors."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from mcdl.errors import require
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Stats
from mcdl.models.bayes.average import AverageProduct
from mcdl.models.bayes.gibbs import GibbsSide, affine, conditional, gamma
from mcdl.models.solver import Solver
from mcdl.nn.features import entries_per_node, node_features, with_spare
from mcdl.nn.ridge import offset_factors
from mcdl.nn.sparse import Entries, SparseMatrix, pair_products

SWEEPS = 500
SPARSE = 10  # below this many entries per row and column, heavy tails and many features only add noise


class BayesianFactors(Solver):
    """Block Gibbs sampling of y_ij ~ N(u_i·v_j + b_i + c_j, 1 / (τ α_i β_j)).

    It extends Salakhutdinov and Mnih (2008) and Macau (Simm et al., 2017). The prior of (u_i, b_i), with u_i (rank,),
    is centred on a regression on `NodeFeatures`; see `GibbsSide`. The prediction is the average over sweeps, weighted
    by the sweep's number squared, so that the start fades without a fixed burn-in. Nothing grows with the chain.

    Settings left at None follow the number of entries per row and column.

    Args:
        rank: The number of factors, by default from 2 to 32.
        width: The number of singular vectors of the mask, and of eigenvectors of each graph.
        landmarks: The number of kernel features.
        noise_shape: α and β are Gamma with this shape and mean 1. Larger means more equal noise.
        tail: The degrees of freedom of the Student prior on each row and column.
        draws: How many samples are kept for standard deviations and new rows.
        budget: The number of sweeps. By default from 500 to 100 on the largest.
    """

    needs_validation = False
    search_space = {"rank": (2, 48), "width": (8, 128), "noise_shape": (3.0, 50.0), "tail": (3.0, 30.0)}
    row_noise: Tensor
    col_noise: Tensor
    tau: Tensor

    def __init__(
        self,
        rank: int | None = None,
        width: int | None = None,
        landmarks: int | None = None,
        noise_shape: float = 10.0,
        tail: float | None = None,
        draws: int = 16,
        budget: int | None = None,
        validate_every: int = 50,
        patience: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(budget, validate_every, patience, **kwargs)
        counts = rank, width, landmarks, draws
        require(all(n is None or n >= 1 for n in counts), "rank, width, landmarks and draws must be at least 1")
        require(noise_shape > 1 and (tail is None or tail > 2), "noise_shape must be above 1, and tail above 2")
        self.rank: Any = rank
        self.width: Any = width
        self.landmarks: Any = landmarks
        self.tail: Any = tail
        self.noise_shape, self.draws = noise_shape, draws

    def defaults_for(self, stats: Stats) -> dict[str, Any]:
        density = stats.entries_per_node
        width, landmarks, tail = (16, 16, 1000.0) if density < SPARSE else (64, 128, 5.0)
        rank = max(2, math.ceil(min(32, density, 3.5 * density**0.5)))
        budget = min(SWEEPS, max(100, 10**9 // stats.entries))
        return {"rank": rank, "width": width, "landmarks": landmarks, "tail": tail, "budget": budget}

    def build(self, matrix: PartialMatrix) -> None:
        self.padded = entries = with_spare(self.entries)
        density, rank = entries_per_node(entries), self.rank
        features = node_features(entries.mask, matrix, self.width, self.landmarks)
        self.sides: Any = nn.ModuleList(GibbsSide(side, rank, penalty=0.4 / density) for side in features)
        self.average = AverageProduct(entries.shape, rank + 2)
        self.register_buffer("tau", torch.tensor(2.0))
        self.register_buffer("row_noise", torch.ones(entries.shape[0]))
        self.register_buffer("col_noise", torch.ones(entries.shape[1]))
        self.kept: Any = nn.Module()
        for name, value in self._draw().items():
            self.kept.register_buffer(name, value.expand(self.draws, *value.shape).clone())

    def sweep(self, entries: Entries) -> None:
        step, by_row = self.step_count, self.padded.to(self.device)
        rows, cols = self.sides
        for side, other, given in (cols, rows, by_row.T), (rows, cols, by_row):
            # The features' Gram matrix is the dearest part of the prior, so its weights are drawn every fourth sweep.
            prior_mean = side.draw_prior(given.counts() > 0, refresh=step % 4 == 0, settled=step >= 30)
            if step % 4 == 3:
                side.draw_tightness(prior_mean, self.tail)
            weight = self.tau * side.noise_weight
            noise = torch.randn_like(side.x) / weight.sqrt()[:, None]
            part = self.global_rank, self.ranks
            prior = prior_mean, side.precision, side.tightness / weight
            both = conditional(given, other.x, other.noise_weight, *prior, noise, part)
            if self.ranks > 1:
                torch.distributed.all_reduce(both)
            mean, draw = both
            side.move_to(mean, draw, overrelax=step >= 5)

        errors = by_row.with_values(by_row.sample(*offset_factors(rows.x, cols.x)).sub_(by_row.values).square_())
        for side, other, squares in (cols, rows, errors.T), (rows, cols, errors):
            sums = squares @ other.noise_weight
            side.noise_weight.copy_(
                gamma(self.noise_shape + squares.counts() / 2, self.noise_shape + self.tau * sums / 2)
            )
        self.tau.copy_(gamma(1 + len(errors) / 2, 0.2 + rows.noise_weight @ sums / 2))

        share = 3 / (step + 3)
        self.average.add(
            *offset_factors(mean, cols.x), share, step
        )  # the rows' conditional mean has less noise than a draw
        self.row_noise.lerp_(1 / (self.tau * rows.noise_weight), share)
        self.col_noise.lerp_(1 / cols.noise_weight, share)
        for slot in (torch.rand(self.draws) < share).nonzero()[:, 0].tolist():  # a reservoir with the same weights
            for name, value in self._draw().items():
                self.kept.get_buffer(name)[slot] = value

    def _draw(self) -> dict[str, Tensor]:
        rows, cols = self.sides
        prior = {"coefficients": rows.coefficients, "precision": rows.precision}
        return {"rows": rows.x, "cols": cols.x, "weight": self.tau * cols.noise_weight} | prior

    def factors(self) -> tuple[Tensor, Tensor]:
        return self.average.left[:-1], self.average.right[:-1]

    def cold(self, rows: Tensor, cols: Tensor) -> Tensor:
        m, n = self.padded.shape
        return pair_products(self.average.left, self.average.right, rows % m, cols % n)

    def deviation(self, rows: Tensor, cols: Tensor) -> Tensor:
        m, n = self.padded.shape
        rows, cols = rows % m, cols % n
        mean, variance = self.cold(rows, cols), self.row_noise[rows] * self.col_noise[cols]
        for u, v in zip(self.kept.rows, self.kept.cols, strict=True):
            variance += (pair_products(*offset_factors(u, v), rows, cols) - mean).square() / self.draws
        return variance.sqrt()

    def complete_rows(self, entries: SparseMatrix) -> Tensor:
        """The exact posterior mean of each new row under each kept sample of the columns, averaged."""
        features = self.sides[0].features.new_rows(with_spare(entries).mask)[:-1]
        used, cols = entries.cols.unique(return_inverse=True)
        given = SparseMatrix(entries.rows, cols, entries.values, (entries.shape[0], len(used)))
        kept, cells = self.kept, features.new_zeros(entries.shape)
        for v, weight, coefficients, precision in zip(
            kept.cols, kept.weight, kept.coefficients, kept.precision, strict=True
        ):
            prior = affine(features, coefficients), precision, features.new_ones(len(features))
            left, right = offset_factors(conditional(given, v[used], weight[used], *prior), v[:-1])
            cells.addmm_(left, right.T, alpha=1 / self.draws)
        return cells
