"""A mixture of Student's t distributions, fitted by EM on rows with missing cells (Peel and McLachlan, 2000)."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mcdl.models.table.masked_table import Block, MaskedTable
from mcdl.nn.dense import inverse

FREEDOM = 6.0  # degrees of freedom: an outlying row does not own the covariance
TEMPERATURE = 1.5  # fitted components are overconfident about new rows


class Posterior(NamedTuple):
    """What each of K components believes about a block of b rows.

    Attributes:
        offsets: (K, b, n) each cell less the component's mean; for a missing cell, its expectation.
        spread: (K, b, k, k) the covariance of the missing cells.
        evidence: (K, b) the log joint density of the component and the observed cells, up to a constant.
        typicality: (K, b) the weight that the t distribution gives the row.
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

    def forward(self, table: MaskedTable) -> Tensor:
        """(m, n) the table, with each missing cell's expectation."""
        filled = torch.empty_like(table.cells)
        for block, posterior in self.posteriors(table.blocks, inverse(self.covariance)):
            share = (posterior.evidence / TEMPERATURE).softmax(0)
            filled[block.rows] = (share[..., None] * (posterior.offsets + self.mean[:, None])).sum(0).float()
        return filled

    def without_each_column(self, table: MaskedTable) -> Tensor:
        """(n, m, n) at [j], the table as the first component would fill it if column j were missing too.

        Hiding one more cell changes a row's posterior by a term of rank one, so nothing is solved again.
        """
        filled, inverted = table.cells.new_empty(table.cells.shape[1], *table.cells.shape), inverse(self.covariance)
        precision = inverted[0][0]
        for block, posterior in self.posteriors(table.blocks, inverted):
            offsets, coupling = posterior.offsets[0], precision[block.gaps]
            response = posterior.spread[0] @ coupling
            errors = (offsets @ precision / (precision.diagonal() - (response * coupling).sum(1))).where(
                block.seen > 0, 0
            )
            rows = (offsets + self.mean[0])[:, None] - errors.diag_embed()
            rows.scatter_add_(2, block.gaps[:, None].expand(-1, len(precision), -1), (response * errors[:, None]).mT)
            filled[:, block.rows] = rows.transpose(0, 1).float()
        return filled


def _pairs(block: Block) -> Tensor:
    """Where each pair of a row's gaps lies in a flattened n × n matrix."""
    return (block.gaps[:, :, None] * block.cells.shape[1] + block.gaps[:, None]).flatten()
