"""A likelihood for each column of a table of mixed types (Nazábal et al., 2020)."""

import torch
from torch import Tensor, nn
from torch.distributions import NegativeBinomial

from mcdl.matrix import PartialMatrix
from mcdl.nn.scaling import Moments, Scaler
from mcdl.nn.sparse import SparseMatrix
from mcdl.nn.variables import Layout

LEAST_VARIANCE = 1e-3  # of a cell given the code: without a floor, a constant column has an infinite likelihood


class ColumnLikelihoods(nn.Module):
    """What a network's outputs o (k, n) say about standardised cells. Outputs of 0 give each column's mean.

    - A number is Gaussian with mean o, and a variance that is learned.
    - A count is negative binomial with a mean proportional to exp(s o), and a dispersion that is learned. One that
      varies less than a Poisson count can, such as a year or a rating, is Gaussian.
    - A category or a boolean has a softmax over its indicators.

    Args:
        matrix: The entries, with their `variables`. A count may be in any units: it counts steps from its least value.
        scaler: What standardises them.
    """

    is_count: Tensor
    counts: Tensor
    centre: Tensor
    scale: Tensor
    slope: Tensor
    offset: Tensor

    def __init__(self, matrix: PartialMatrix, scaler: Scaler) -> None:
        super().__init__()
        self.layout = layout = Layout(matrix)
        is_count = torch.tensor([kind == "count" for kind in layout.variables])[layout.owner]
        origin, step = _lattices(matrix)
        centre, scale = ((scaler.centre[:-1] - origin) / step).float(), (scaler.scale[:-1] / step).float()
        is_count &= (centre > 0) & (scale.square() > 0.7 * centre)
        shares = Moments.of(matrix.values.float(), matrix.cols, matrix.shape[1]).mean.nan_to_num()
        slope = (scale / centre).square().log1p().sqrt().where(is_count, 1 + layout.is_indicator.float())
        offset = torch.where(is_count, centre, torch.where(layout.is_indicator, shares + 1e-3, 1)).log()
        parts = {"is_count": is_count, "centre": centre, "scale": scale.where(is_count, 1), "slope": slope}
        for name, part in (parts | {"offset": offset}).items():
            self.register_buffer(name, part.clone())
        self.register_buffer("counts", is_count.nonzero()[:, 0], persistent=False)
        self.log_noise = nn.Parameter(torch.full_like(centre, -0.5))

    def deviance(self, outputs: Tensor, targets: SparseMatrix) -> Tensor:
        """Twice each entry's negative log-likelihood, less a constant."""
        links, values, noise = self._links(outputs), targets.to_dense(), self._noise()
        numbers, counts = self.layout.numbers, self.counts
        measured = (links[:, numbers] - values[:, numbers]).square() / noise[numbers] + noise[numbers].log()
        whole = (self.centre[counts] + self.scale[counts] * values[:, counts]).round().clamp(min=0)
        counted = -2 * self._counts(links[:, counts], noise[counts], counts).log_prob(whole)
        found = (-2 * values * links).index_copy(1, numbers, measured).index_copy(1, counts, counted)
        return found.flatten().index_select(0, targets.rows * found.shape[1] + targets.cols)

    def mean(self, outputs: Tensor) -> Tensor:
        links = self._links(outputs)
        return torch.where(self.is_count | self.layout.is_indicator, self._standardized(links.exp()), links)

    def variance(self, outputs: Tensor) -> Tensor:
        links, noise = self._links(outputs), self._noise()
        counted = self._counts(links, noise).variance / self.scale.square()
        return torch.where(self.layout.is_indicator, -links.exp() * links.expm1(), counted.where(self.is_count, noise))

    def draw(self, outputs: Tensor) -> Tensor:
        links, noise = self._links(outputs), self._noise()
        scores = links - torch.empty_like(links).exponential_().log()  # the Gumbel trick
        counted = self._standardized(self._counts(links * self.is_count, noise).sample())
        numbers = counted.where(self.is_count, links + noise.sqrt() * torch.randn_like(links))
        return torch.where(self.layout.is_indicator, (scores == self.layout.largest(scores)).float(), numbers)

    def _links(self, outputs: Tensor) -> Tensor:
        """A number's mean, a count's log mean, and an indicator's log probability."""
        links = self.offset + (self.slope * outputs.float()).clamp(-30, 15)
        totals = self.layout.totals(links.exp()).index_select(1, self.layout.owner)
        return links - totals.log() * self.layout.is_indicator

    def _counts(self, links: Tensor, noise: Tensor, cols: Tensor | slice = slice(None)) -> NegativeBinomial:
        size = 1 / (noise * self.slope[cols].square())
        return NegativeBinomial(size, logits=links - size.log(), validate_args=False)

    def _noise(self) -> Tensor:
        return self.log_noise.exp() + LEAST_VARIANCE

    def _standardized(self, means: Tensor) -> Tensor:
        return (means - self.centre * self.is_count) / self.scale


def _lattices(matrix: PartialMatrix) -> tuple[Tensor, Tensor]:
    """Each column's least value, and the least distance between two of its values."""
    order = matrix.values.argsort()
    order = order[matrix.cols[order].argsort(stable=True)]
    values, cols, n = matrix.values[order], matrix.cols[order], matrix.shape[1]
    steps = values.diff().where((cols.diff() == 0) & (values.diff() > 0), torch.inf)
    return Moments.of(values, cols, n).low.nan_to_num(), Moments.of(steps, cols[1:], n).low.nan_to_num(1, 1)
