"""One Gaussian process per variable of a table, regressing it on the others (Rasmussen and Williams, 2006)."""

import torch
from torch import Tensor, nn

from mcdl.models.table.masked_table import MaskedTable, availability
from mcdl.nn.dense import inverse, minimise
from mcdl.nn.variables import Layout

STEPS, BATCH = 20, 112


class ColumnProcesses(nn.Module):
    """The kernel is s² exp(−‖D (x − x′)‖) + t² x·x′ + a constant, with a diagonal D that finds the relevant columns.

    Each variable learns its own D, s, t and noise by the marginal likelihood of random batches of rows. The indicators
    of a category share them.

    Args:
        seen: (m, n) the observed cells of the rows to remember.
        layout: The table's variables.
    """

    inputs: Tensor
    usable: Tensor
    relevance: Tensor
    scales: Tensor
    weights: Tensor
    centre: Tensor

    def __init__(self, seen: Tensor, layout: Layout) -> None:
        super().__init__()
        (m, n), p, first, self.layout = seen.shape, len(layout.first), layout.first, layout
        self.known = seen.T[first].nonzero()[:, 1].split(seen.sum(0)[first].tolist())
        usable = (availability(seen) > 0.5) & (layout.owner[:, None] != layout.owner)
        self.register_buffer("usable", usable.float()[first, None], persistent=False)
        self.register_buffer("inputs", torch.zeros(p, m, n))
        self.register_buffer("relevance", torch.zeros(p, 1, n))
        self.register_buffer("scales", torch.zeros(p, 4, 1, 1))  # logs of D's size, s², t² and the noise
        self.register_buffer("weights", torch.zeros(n, m))
        self.register_buffer("centre", torch.zeros(n))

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
            inputs: (p, m, n) at [j], those rows filled without the help of variable j.
            trial: Copies of rows, with more gaps.
            trial_filled: (t, n) their first fill.
            sources: (t,) the row that each is a copy of, which may lie beyond `table`.
        """
        self.inputs.copy_(inputs * self.usable)
        layout, owner = self.layout, self.layout.owner
        seen, (centre, unit, freedom) = table.seen.T[layout.first].float(), self._units(table.cells, table.seen)
        cells, columns = (table.cells - centre) * table.seen / unit, torch.arange(len(owner), device=owner.device)
        errors = layout.totals(((inputs[owner, :, columns].T - table.cells) / unit).square()).T / freedom[:, None]
        unexplained = ((errors * seen).sum(1) / seen.sum(1).clamp(min=1) + 1e-3).log()
        padded = cells.new_zeros(*seen.shape, max(span.stop - span.start for span in layout.spans))
        padded[owner, :, columns - layout.first[owner]] = cells.T
        start = torch.stack([0 * unexplained, unexplained + 0.5, 0 * unexplained - 1.7, unexplained - 0.7], 1)
        start = start[..., None, None]
        self.scales.copy_(start)

        def loss() -> Tensor:
            rows = (torch.rand_like(seen) + seen).topk(min(BATCH, seen.shape[1])).indices
            real, targets = seen.gather(1, rows), padded.take_along_dim(rows[..., None], 1)
            kernel = self.covariance(self.inputs.take_along_dim(rows[..., None], 1), slice(None))
            both = real[:, :, None] * real[:, None]
            precision = inverse(kernel.detach() * both + (1 - real).diag_embed())[0]
            weights = precision @ targets
            # Twice the gradient of the negative log likelihood.
            slope = torch.baddbmm(freedom[:, None, None] * precision, weights, weights.mT, alpha=-1) * both
            fit = (kernel * slope).sum((1, 2)) @ (seen.sum(1) / real.sum(1).clamp(min=1))
            return fit + 1.5 * self.relevance.square().sum() + 0.1 * (self.scales - start).square().sum()

        minimise(loss, [self.relevance, self.scales], STEPS, lr=0.2)
        self.centre.copy_(centre)
        found = centre.repeat(len(trial_filled), 1)
        for j, (known, span) in enumerate(zip(self.known, layout.spans, strict=True)):
            if not len(known):
                continue
            column, inputs, missing = slice(j, j + 1), self.inputs[j, known][None], trial.missing[span.start]
            precision = inverse(self.covariance(inputs, column)[0])[0]
            weights = precision @ (cells * unit)[known, span]
            self.weights[span, known] = weights.T
            similarity = self.kernel(trial_filled[missing][None] * self.usable[j], inputs, column)[0]
            own = torch.searchsorted(known, sources[missing]).clamp(max=len(known) - 1)
            share = (similarity * precision[own]).sum(1) / precision.diagonal()[own] * (known[own] == sources[missing])
            found[missing, span] += similarity @ weights - share[:, None] * weights[own]
        return found

    def _units(self, cells: Tensor, seen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each column's centre and unit, and each variable's effective number of outputs. A number has 0, 1 and 1."""
        layout = self.layout
        shares = cells.sum(0) / seen.sum(0).clamp(min=1) * layout.is_indicator
        total, second, third = layout.totals(torch.stack([shares - shares**2, shares**2, shares**3]))
        freedom = (total.square() / (second - 2 * third + second**2).clamp(min=1e-6)).clamp(min=1)
        unit = (total / freedom + 1e-4).sqrt()[layout.owner]
        return shares, unit.where(layout.is_indicator, 1), freedom

    def forward(self, table: MaskedTable, filled: Tensor) -> Tensor:
        """(m, n) predictions at the table's gaps, from its first fill."""
        found = self.centre.repeat(len(filled), 1)
        for j, span in enumerate(self.layout.spans):
            for rows in table.missing[span.start].split(512):
                similarity = self.kernel(filled[rows][None] * self.usable[j], self.inputs[j : j + 1], slice(j, j + 1))
                found[rows, span] += similarity[0] @ self.weights[span].T
        return found
