"""What the Gibbs sampler's averages and kept samples say about the latent z of a cell."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from mcdl.models.base.randomness import own_randomness, reseed
from mcdl.models.bayes.gibbs import affine, conditional
from mcdl.nn.biases import Biases
from mcdl.nn.cold_start import ColdStart
from mcdl.nn.features import with_spare
from mcdl.nn.ridge import offset_factors
from mcdl.nn.sparse import SparseMatrix, pair_products

if TYPE_CHECKING:
    from mcdl.models.bayes.model import BayesianFactors

FOLD_IN_STEPS = 8  # for each kept sample, under the ordinal link
PROBES = 2**16  # the training entries on which the error of a cold start is measured


class Posterior:
    """The predictive mean and variance of z, for a model that is not being changed. Index -1 is an unseen label."""

    def __init__(self, model: "BayesianFactors") -> None:
        self.model, self.mask = model, model.padded.to(model.device).mask
        self.average = model.average.left, model.average.right
        typical = model.cold_start == "typical"
        self.cold_rows, self.cold_cols = ((side.counts() == 0) & typical for side in (self.mask, self.mask.T))

    @cached_property
    def cold_start(self) -> ColdStart:
        sides = [side.features.side_information for side in self.model.sides]
        return ColdStart(*self.average, self.mask, sides, knows_rare=False)

    @cached_property
    def factors(self) -> tuple[Tensor, Tensor]:
        """Of the mean, with the spare row and column."""
        return self.cold_start.factors() if self.model.cold_start == "typical" else self.average

    def mean(self, rows: Tensor, cols: Tensor) -> Tensor:
        any_cold = (self.cold_rows[rows] | self.cold_cols[cols]).any()
        mean = self._products(self.factors if any_cold else self.average, rows, cols)
        apart = self.model.joined_by_graphs_alone(rows, cols)
        return mean if apart is None else mean.where(~apart, self._products(self.across_blocks, rows, cols))

    def variance(self, rows: Tensor, cols: Tensor, mean: Tensor) -> Tensor:
        spread = self._with_cold(self._spread(rows, cols, mean), self.cold_rows[rows], self.cold_cols[cols])
        if (apart := self.model.joined_by_graphs_alone(rows, cols)) is not None:
            spread = spread.where(~apart, self._typical_spread(self.across_blocks))
        return self.model.row_noise[rows] * self.model.col_noise[cols] + spread

    def deviates(self, rows: Tensor, cols: Tensor, variance: Tensor, count: int) -> Tensor:
        """(count, N) draws of z less its mean, in standard deviations. Each is one kept sample plus fresh noise."""
        kept = zip(self.model.kept.rows, self.model.kept.cols, strict=True)
        shared = torch.stack([self._products(offset_factors(u, v), rows, cols) for u, v in kept])
        shared -= shared.mean(0)
        shared /= variance.maximum(shared.square().mean(0)).sqrt()
        noise = torch.randn(count, len(rows), device=rows.device) * (1 - shared.square().mean(0)).clamp(min=0).sqrt()
        return shared[torch.randint(len(shared), (count,), device=rows.device)] + noise

    @cached_property
    def across_blocks(self) -> tuple[Tensor, Tensor]:
        """Factors for pairs that no chain of entries joins: the offsets, plus the interaction of the side information.

        The rest of a block's factors can be rotated at will, so it says nothing about another block's.
        """
        offsets = Biases.fit(self.mask.with_values(self.mask.sample(*self.average))).factors()
        left, right = (
            torch.cat([offset, side.fitted - side.weight @ side.fitted], 1)
            for offset, side in zip(offsets, (self.cold_start.rows, self.cold_start.cols), strict=True)
        )
        return left, right

    @cached_property
    def cold_spreads(self) -> Tensor:
        """(3,) for a cold start of the row, of the column, and of both."""
        cases = (True, False), (False, True), (True, True)
        return torch.stack([self._typical_spread(self.cold_start.factors(*case)) for case in cases])

    def new_rows(self, entries: SparseMatrix) -> Tensor:
        """(k, n) standardised predictions for new rows, averaged over the kept samples of the columns."""
        model, padded = self.model, with_spare(entries)
        with own_randomness(model.device):
            reseed(model.device, model.seed)
            samples = list(self._fold_in(padded))
        cells = entries.values.new_zeros(padded.shape)
        for centre, _, v in samples:
            left, right = offset_factors(centre, v)
            cells.addmm_(left, right.T, alpha=1 / model.draws)
        mean = self.cold_start.new_rows(cells, padded.mask) if model.cold_start == "typical" else cells
        if model.link != "ordinal":
            return mean[:-1, :-1]
        spread = torch.zeros_like(cells)
        for _, draw, v in samples:
            left, right = offset_factors(draw, v)
            spread += torch.addmm(cells, left, right.T, beta=-1).square_() / model.draws
        if model.cold_start == "typical":
            spread = self._with_cold(spread, padded.counts()[:, None] == 0, self.cold_cols)
        return model.likelihood.moments(mean, (model.row_noise[-1] * model.col_noise + spread).sqrt())[0][:-1, :-1]

    def _fold_in(self, entries: SparseMatrix) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """For each kept sample: the new rows' posterior mean, a draw from their posterior, and the columns.

        The identity link has the mean in closed form. The ordinal one takes a few Gibbs steps. All rows share their
        random numbers, so none depends on the others.
        """
        model, kept = self.model, self.model.kept
        features = model.sides[0].features.new_rows(entries.mask)
        used, cols = entries.cols.unique(return_inverse=True)
        given = SparseMatrix(entries.rows, cols, entries.values, (entries.shape[0], len(used)))
        levels = model.likelihood.level_of(given.values) if model.link == "ordinal" else None
        for index, (v, weights) in enumerate(zip(kept.cols, kept.weight, strict=True)):
            z, weight = v[used], weights[used]
            prior = affine(features, kept.coefficients[index]), kept.precision[index], features.new_ones(len(features))
            if levels is None:
                centre = conditional(given, z, weight, *prior)
                yield centre, centre, v
                continue
            centres = []
            for _ in range(FOLD_IN_STEPS * (1 if index else 3)):  # the first sample's also serve as the burn-in
                centre, draw = conditional(given, z, weight, *prior, torch.randn_like(v[0]).expand_as(prior[0]))
                uniform = torch.rand(2, len(v), device=v.device)[:, entries.cols]
                latent = given.sample(*offset_factors(draw, z)), weight[cols].rsqrt()
                given = given.with_values(model.likelihood.draw(levels, *latent, uniform))
                centres.append(centre)
            yield torch.stack(centres[-FOLD_IN_STEPS:]).mean(0), draw, v

    def _with_cold(self, spread: Tensor, cold_rows: Tensor, cold_cols: Tensor) -> Tensor:
        case = cold_rows + 2 * cold_cols
        return spread.where(case == 0, self.cold_spreads[case - 1]) if case.any() else spread

    def _typical_spread(self, factors: tuple[Tensor, Tensor]) -> Tensor:
        """The mean `_spread` around the product of `factors` at the training entries."""
        rows, cols = (side[:: len(self.mask) // PROBES + 1] for side in (self.mask.rows, self.mask.cols))
        return self._spread(rows, cols, self._products(factors, rows, cols)).mean()

    def _spread(self, rows: Tensor, cols: Tensor, mean: Tensor) -> Tensor:
        """The kept samples' mean squared distance from `mean`."""
        spread, kept = torch.zeros_like(mean), self.model.kept
        for u, v in zip(kept.rows, kept.cols, strict=True):
            spread += (self._products(offset_factors(u, v), rows, cols) - mean).square()
        return spread / self.model.draws

    def _products(self, factors: tuple[Tensor, Tensor], rows: Tensor, cols: Tensor) -> Tensor:
        return pair_products(*factors, rows % self.mask.shape[0], cols % self.mask.shape[1])
