"""One Gaussian process per column of a table, regressing it on the others (Rasmussen and Williams, 2006)."""

import torch
from torch import Tensor, nn

from mcdl.models.table.masked_table import MaskedTable, availability
from mcdl.nn.dense import inverse, minimise

STEPS, BATCH = 20, 112


class ColumnProcesses(nn.Module):
    """The kernel is s² exp(−‖D (x − x′)‖) + t² x·x′ + a constant, with a diagonal D that finds the relevant columns.

    Each column learns its own D, s, t and noise by the marginal likelihood of random batches of rows.

    Args:
        seen: (m, n) the observed cells of the rows to remember.
    """

    inputs: Tensor
    usable: Tensor
    relevance: Tensor
    scales: Tensor
    weights: Tensor

    def __init__(self, seen: Tensor) -> None:
        super().__init__()
        m, n = seen.shape
        self.known = seen.T.nonzero()[:, 1].split(seen.sum(0).tolist())
        self.register_buffer("usable", (availability(seen) > 0.5).float()[:, None], persistent=False)
        self.register_buffer("inputs", torch.zeros(n, m, n))
        self.register_buffer("relevance", torch.zeros(n, 1, n))
        self.register_buffer("scales", torch.zeros(n, 4, 1, 1))  # logs of D's size, s², t² and the noise
        self.register_buffer("weights", torch.zeros(n, m))

    def kernel(self, first: Tensor, second: Tensor, columns: slice) -> Tensor:
        """(c, a, b) from inputs (c, a, n) and (c, b, n), for c columns."""
        zoom, signal, linear, _ = self.scales[columns].exp().unbind(1)
        stretch = self.relevance[columns].exp() * zoom / first.shape[2] ** 0.5
        a, b = first * stretch, second * stretch
        squares = torch.baddbmm(a.square().sum(2)[:, :, None] + b.square().sum(2)[:, None], a, b.mT, alpha=-2)
        near = torch.exp(signal.log() - squares.clamp(min=1e-5).sqrt())
        return torch.baddbmm(near + 0.1, first * (linear / first.shape[2]), second.mT)

    def covariance(self, inputs: Tensor, columns: slice) -> Tensor:
        """The kernel with the noise, and a floor that keeps it positive definite in float32."""
        kernel = self.kernel(inputs, inputs, columns)
        diagonal = kernel.diagonal(dim1=1, dim2=2)
        diagonal += self.scales[columns, 3, 0].exp() + 1e-3 * (1 + diagonal.detach())
        return kernel

    def fit(
        self, table: MaskedTable, inputs: Tensor, trial: MaskedTable, trial_filled: Tensor, sources: Tensor
    ) -> Tensor:
        """Learn from `table`, and predict the gaps of `trial` as if its rows had not been among those of `table`.

        Args:
            table: The rows to remember.
            inputs: (n, m, n) at [j], those rows filled without the help of column j.
            trial: Copies of some of those rows, with more gaps.
            trial_filled: (t, n) their first fill.
            sources: (t,) the row that each is a copy of.
        """
        self.inputs.copy_(inputs * self.usable)
        seen = table.seen.T.float()
        errors = (inputs.diagonal(dim1=0, dim2=2) - table.cells).T.square()
        unexplained = ((errors * seen).sum(1) / seen.sum(1).clamp(min=1) + 1e-3).log()
        start = torch.stack([0 * unexplained, unexplained + 0.5, 0 * unexplained - 1.7, unexplained - 0.7], 1)
        start = start[..., None, None]
        self.scales.copy_(start)

        def loss() -> Tensor:
            rows = (torch.rand_like(seen) + seen).topk(min(BATCH, seen.shape[1])).indices
            real, targets = seen.gather(1, rows), table.cells.T.gather(1, rows)[..., None]
            kernel = self.covariance(self.inputs.take_along_dim(rows[..., None], 1), slice(None))
            both = real[:, :, None] * real[:, None]
            precision = inverse(kernel.detach() * both + (1 - real).diag_embed())[0]
            weights = precision @ targets
            slope = (precision - weights * weights.mT) * both  # twice the gradient of the negative log likelihood
            fit = (kernel * slope).sum((1, 2)) @ (seen.sum(1) / real.sum(1).clamp(min=1))
            return fit + 1.5 * self.relevance.square().sum() + 0.1 * (self.scales - start).square().sum()

        minimise(loss, [self.relevance, self.scales], STEPS, lr=0.2)
        found = torch.zeros_like(trial_filled)
        for j, (known, missing) in enumerate(zip(self.known, trial.missing, strict=True)):
            if not len(known):
                continue
            column, inputs = slice(j, j + 1), self.inputs[j, known][None]
            precision = inverse(self.covariance(inputs, column)[0])[0]
            weights = self.weights[j, known] = precision @ table.cells[known, j]
            similarity = self.kernel(trial_filled[missing][None] * self.usable[j], inputs, column)[0]
            own = torch.searchsorted(known, sources[missing]).clamp(max=len(known) - 1)
            own_part = (similarity * precision[own]).sum(1) * weights[own] / precision.diagonal()[own]
            found[missing, j] = similarity @ weights - own_part
        return found

    def forward(self, table: MaskedTable, filled: Tensor) -> Tensor:
        """(m, n) predictions at the table's gaps, from its first fill."""
        found = torch.zeros_like(filled)
        for j, missing in enumerate(table.missing):
            for rows in missing.split(512):
                similarity = self.kernel(filled[rows][None] * self.usable[j], self.inputs[j : j + 1], slice(j, j + 1))
                found[rows, j] = similarity[0] @ self.weights[j]
        return found
