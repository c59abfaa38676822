"""A mixture of Student's t distributions, fitted by EM on rows with missing cells (Peel and McLachlan, 2000)."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mcdl.models.table.masked_table import Block, MaskedTable, Moments
from mcdl.nn.dense import inverse
from mcdl.nn.variables import Layout

FREEDOM = 6.0  # degrees of freedom: an outlying row does not own the covariance
TEMPERATURE = 1.5  # fitted components are overconfident about new rows


class Posterior(NamedTuple):
    """What each of K components believes about a block of b rows.

    Attributes:
        offsets: (K, b, n) each cell less the component's mean; for a missing cell, its expectation.
        spread: (K, b, k, k) the covariance of the missing cells.
        evidence: (K, b) the log joint density of the component and the observed cells, up to a constant.
        typicality: (K, b) the weight that the t distribution gives the row. The missing cells' variance falls with it.
    """

    offsets: Tensor
    spread: Tensor
    evidence: Tensor
    typicality: Tensor


class Mixture(nn.Module):
    """K components with full covariances over n columns. A row with k gaps costs O(K (k³ + n²))."""

    log_size: Tensor
    mean: Tensor
    covariance: Tensor

    def __init__(self, components: int, columns: int) -> None:
        super().__init__()
        self.register_buffer("log_size", torch.zeros(components).double())
        self.register_buffer("mean", torch.zeros(components, columns).double())
        self.register_buffer("covariance", torch.eye(columns).double().repeat(components, 1, 1))

    def start_independent(self, cells: Tensor, seen: Tensor) -> None:
        """Start from each column's own mean and variance."""
        count = seen.sum(0) + 1
        mean = cells.sum(0) / count
        self.mean.copy_(mean)
        self.covariance.copy_(((((cells - mean) * seen).square().sum(0) + 1) / count).diag())

    def start(self, filled: Tensor, covariance: Tensor) -> None:
        """Place the components by two rounds of k-means on complete rows, from random ones."""
        count, device = len(self.mean), filled.device
        centres = filled[torch.randperm(max(count, len(filled)), device=device)[:count] % len(filled)]
        for _ in range(2):
            members = (torch.cdist(filled, centres).argmin(1) == torch.arange(count, device=device)[:, None]).float()
            centres = members @ filled / members.sum(1, keepdim=True).clamp(min=1)
        self.log_size.copy_(members.sum(1).log1p())
        self.mean.copy_(centres)
        self.covariance.copy_(covariance)

    def fit(self, blocks: Sequence[Block], prior: Tensor, strength: float, rounds: int) -> None:
        """Rounds of EM. Each covariance is shrunk as if `strength` more rows had the covariance `prior`."""
        for _ in range(rounds):
            size, mass = torch.zeros_like(self.log_size), torch.full_like(self.log_size, 1e-3)
            shift, scatter = torch.zeros_like(self.mean), torch.zeros_like(self.covariance)
            for block, posterior in self.posteriors(blocks, inverse(self.covariance)):
                share = posterior.evidence.softmax(0)
                weighted = (share * posterior.typicality)[..., None] * posterior.offsets
                size += share.sum(1)
                mass += (share * posterior.typicality).sum(1)
                shift += weighted.sum(1)
                scatter.baddbmm_(weighted.mT, posterior.offsets)
                spread = posterior.spread.mul_(share[..., None, None]).flatten(1)
                scatter.flatten(1).scatter_add_(1, _pairs(block).expand_as(spread), spread)
            scatter -= shift[:, :, None] * shift[:, None] / mass[:, None, None]
            self.log_size.copy_(size.log1p())
            self.mean += shift / mass[:, None]
            self.covariance.copy_((scatter + strength * prior) / (size[:, None, None] + strength))

    def posteriors(self, blocks: Sequence[Block], inverted: tuple[Tensor, Tensor]) -> Iterator[tuple[Block, Posterior]]:
        """Conditioning through the precision P, so that only the gaps' part of P is factorised."""
        precision, volume = inverted
        for block in blocks:
            real = 1 - block.seen.gather(1, block.gaps)
            both, gaps = real[:, :, None] * real[:, None], block.gaps.expand(len(precision), -1, -1)
            part = precision.flatten(1).gather(1, _pairs(block).expand(len(precision), -1)).view(-1, *both.shape)
            part.mul_(both).diagonal(dim1=2, dim2=3).add_(1 - real)
            spread, part_volume = inverse(part)
            offsets = (block.cells - self.mean[:, None]) * block.seen
            pull = offsets @ precision
            pull_on_gaps = pull.gather(2, gaps)
            moves = (spread.mul_(both) * pull_on_gaps[:, :, None]).sum(3)
            distance = ((offsets * pull).sum(2) - (moves * pull_on_gaps).sum(2)).clamp(min=0)
            freedom = FREEDOM + block.seen.sum(1)
            surprise = volume[:, None] + part_volume + freedom * (distance / FREEDOM).log1p()
            evidence, typicality = self.log_size[:, None] - surprise / 2, freedom / (FREEDOM + distance)
            yield block, Posterior(offsets.scatter_add_(2, gaps, -moves), spread, evidence, typicality)

    def forward(self, table: MaskedTable) -> Moments:
        """(m, n) the table with each missing cell's expectation, and their variances."""
        filled, variance = torch.empty_like(table.cells), torch.zeros_like(table.cells)
        for block, posterior in self.posteriors(table.blocks, inverse(self.covariance)):
            share, means = (
                (posterior.evidence / TEMPERATURE).softmax(0)[..., None],
                posterior.offsets + self.mean[:, None],
            )
            mean = (share * means).sum(0)
            within = posterior.spread.diagonal(dim1=2, dim2=3) / posterior.typicality[..., None]
            between = (means - mean).gather(2, block.gaps.expand_as(within)).square()
            filled[block.rows] = mean.float()
            variance[block.rows[:, None], block.gaps] = (share * (within + between)).sum(0).float()
        return Moments(filled, variance)

    def without_each_variable(self, table: MaskedTable, layout: Layout) -> Tensor:
        """(p, m, n) at [j], the table as the first component would fill it if variable j were missing too.

        Hiding a few more cells changes a row's posterior by a term of low rank, so nothing is solved again.
        """
        spans, owner = layout.spans, layout.owner
        filled, inverted = table.cells.new_empty(len(spans), *table.cells.shape), inverse(self.covariance)
        precision, (_, n) = inverted[0][0], table.cells.shape
        for block, posterior in self.posteriors(table.blocks, inverted):
            offsets, coupling = posterior.offsets[0], precision[block.gaps]
            response, pull = posterior.spread[0] @ coupling, offsets @ precision
            errors = pull / (precision.diagonal() - (response * coupling).sum(1))
            for span in (span for span in spans if span.stop - span.start > 1):
                own = precision[span, span] - coupling[..., span].mT @ response[..., span]
                errors[:, span] = torch.linalg.solve_ex(own, pull[:, span]).result
            errors = errors.where(block.seen > 0, 0)
            moves = errors.new_zeros(len(spans), *block.gaps.shape)
            moves.index_add_(0, owner, (response * errors[:, None]).permute(2, 0, 1))
            rows = (offsets + self.mean[0]).repeat(len(spans), 1, 1).scatter_add_(2, block.gaps.expand_as(moves), moves)
            rows[owner, :, torch.arange(n, device=owner.device)] -= errors.T
            filled[:, block.rows] = rows.float()
        return filled


def _pairs(block: Block) -> Tensor:
    """Where each pair of a row's gaps lies in a flattened n × n matrix."""
    return (block.gaps[:, :, None] * block.cells.shape[1] + block.gaps[:, None]).flatten()
