"""A network that predicts the hidden cells of a row from its other cells, as a distribution for each."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcdl.models.table.masked_table import MaskedTable, Moments
from mcdl.nn.dense import minimise
from mcdl.nn.variables import Layout

WIDTH, BATCH, HIDDEN_SHARE = 128, 256, 0.3
LEVELS = 0, 0.03, 0.13, 0.25, 0.37, 0.5, 0.63, 0.75, 0.87, 0.95, 0.99, 1


class Network(nn.Module):
    """A residual network with a softmax for each variable, trained on cells that are hidden at random.

    A number is read as its value and as its place between 12 knots (Gorishniy et al., 2022). It is predicted as weights
    on those knots, whose mean is its expectation. So a floor or a few levels cost the network no effort.
    """

    knots: Tensor  # (12, q) for q numbers
    levels: Tensor
    centre: Tensor
    membership: Tensor  # (indicators, p)

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout, q, indicators = layout, len(layout.numbers), len(layout.indicators)
        self.register_buffer("knots", torch.zeros(len(LEVELS), q))
        self.register_buffer("levels", torch.tensor(LEVELS), persistent=False)
        self.register_buffer("centre", torch.zeros(len(LEVELS) - 1, q))
        categories = layout.owner[layout.indicators].unique(return_inverse=True)[1]
        membership = categories[:, None] == categories.unique()
        self.register_buffer("membership", membership.float(), persistent=False)
        sizes = [(len(LEVELS) + 1) * q + indicators, WIDTH, WIDTH, WIDTH, len(LEVELS) * q + indicators]
        for k in range(4):  # buffers, since no optimiser of Lightning's trains them
            spread = (k < 3) * (3 * sizes[k]) ** -0.5
            self.register_buffer(f"weight{k}", spread * torch.randn(sizes[k + 1], sizes[k]))
            self.register_buffer(f"bias{k}", torch.zeros(sizes[k + 1]))

    def fit(self, cells: Tensor, seen: Tensor, steps: int) -> None:
        """Learn from rows (m, n), where `seen` is true."""
        layout, device = self.layout, cells.device
        cells, there = cells * seen, seen[:, layout.numbers].float()[:, None]
        self.knots.copy_(self._knots(cells[:, layout.numbers].T, seen[:, layout.numbers].T))
        ramps, indicators = self._ramps(cells), cells[:, layout.indicators]
        self.centre.copy_((ramps * there).sum(0) / there.sum(0).clamp(min=1))
        shares = -F.pad(F.pad(ramps, (0, 0, 1, 0), value=1), (0, 0, 0, 1)).diff(dim=1) * there
        targets = torch.cat([shares.flatten(1), indicators], 1)
        self.get_buffer("bias3").copy_(((targets.sum(0) + 0.1) / len(cells)).log())
        inputs = self._inputs(cells, seen)
        owners = layout.owner[layout.numbers], layout.owner[layout.indicators]
        read, written = (torch.cat([owners[0].repeat(len(LEVELS) + extra), owners[1]]) for extra in (1, 0))

        def loss() -> Tensor:
            rows = torch.randint(len(cells), (BATCH,), device=device)
            hidden = (torch.rand(len(layout.first), BATCH, device=device) < HIDDEN_SHARE).float()
            logs = self._log_shares(inputs.index_select(0, rows) * (1 - hidden).index_select(0, read).T)
            return -(logs * (targets.index_select(0, rows) * hidden.index_select(0, written).T)).sum() / BATCH

        tensors = [self.get_buffer(f"{kind}{k}") for kind in ("weight", "bias") for k in range(4)]
        minimise(loss, tensors, steps, lr=0.01, decay=[0.2] * 4)

    def forward(self, table: MaskedTable) -> Moments:
        mean, variance = torch.zeros_like(table.cells), torch.zeros_like(table.cells)
        for start in range(0, len(mean), 4096):
            rows = slice(start, start + 4096)
            shares = self._log_shares(self._inputs(table.cells[rows], table.seen[rows])).exp()
            on_knots = shares[:, : self.knots.numel()].unflatten(1, self.knots.shape)
            mean[rows, self.layout.numbers] = expected = (on_knots * self.knots).sum(1)
            variance[rows, self.layout.numbers] = (on_knots * (self.knots - expected[:, None]).square()).sum(1)
            mean[rows, self.layout.indicators] = shares[:, self.knots.numel() :]
        return Moments(mean, variance)

    def _knots(self, columns: Tensor, seen: Tensor) -> Tensor:
        """Quantiles, in which a value that is repeated c times counts √c times, so that it takes few of them."""
        ordered = columns.where(seen, torch.inf).contiguous().sort().values
        repeats = torch.searchsorted(ordered, ordered, right=True) - torch.searchsorted(ordered, ordered)
        mass = (repeats.rsqrt() * ordered.isfinite()).cumsum(1)
        places = torch.searchsorted(mass, mass[:, -1:] * self.levels)
        return ordered.gather(1, places.clamp(max=ordered.shape[1] - 1)).nan_to_num(posinf=0).T

    def _ramps(self, cells: Tensor) -> Tensor:
        """(k, 11, q) how far each number is from one knot to the next."""
        rises = cells[:, None, self.layout.numbers] - self.knots[:-1]
        return rises.div_(self.knots.diff(dim=0).clamp(min=1e-6)).clamp_(0, 1)

    def _inputs(self, cells: Tensor, seen: Tensor) -> Tensor:
        values, there = cells[:, None, self.layout.numbers].clamp(-4, 4), seen[:, None, self.layout.numbers]
        numbers = torch.cat([self._ramps(cells) - self.centre, values, torch.full_like(values, 0.5)], 1) * there
        return torch.cat([numbers.flatten(1), cells[:, self.layout.indicators]], 1)

    def _log_shares(self, inputs: Tensor) -> Tensor:
        def layer(k: int, x: Tensor) -> Tensor:
            return F.linear(x, self.get_buffer(f"weight{k}"), self.get_buffer(f"bias{k}"))

        x = layer(0, inputs)
        for k in 1, 2:
            x = x + layer(k, F.silu(x))
        numbers, levels = layer(3, F.silu(x)).tensor_split([self.knots.numel()], 1)
        levels = levels.clamp(-60, 60)
        levels = levels - (levels.exp() @ self.membership).log() @ self.membership.T
        return torch.cat([numbers.unflatten(1, self.knots.shape).log_softmax(1).flatten(1), levels], 1)
