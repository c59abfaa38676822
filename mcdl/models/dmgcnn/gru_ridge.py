"""One side, rows or columns, of the denoising multi-graph network."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcdl.matrix.sides import Graph
from mcdl.models.dmgcnn.masked_entries import MaskedEntries
from mcdl.nn.features import NodeFeatures
from mcdl.nn.filters import GraphFilter


class Nodes(NamedTuple):
    """Each row's GRU state, its factors with its offset last, and the weight that the other side gives its entries."""

    state: Tensor
    x: Tensor
    trust: Tensor


class GRURidge(nn.Module):
    """A GRU that sets each row's prior, and an exact ridge solve that sets its factors. No weight belongs to a row."""

    edge_index: Tensor
    edge_weight: Tensor

    def __init__(
        self, features: NodeFeatures, graph: Graph | None, filter: GraphFilter, state: int, extra: int, dropout: float
    ) -> None:
        super().__init__()
        k = filter.in_channels
        self.features, self.dropout, self.filter = features, dropout, None if graph is None else filter
        for name, part in zip(Graph._fields, graph or (None, None), strict=True):
            self.register_buffer(name, part, persistent=False)
        self.first_state, self.first_x = nn.Linear(features.table.shape[1], state), nn.Linear(state, k)
        self.cell = nn.GRUCell((2 if graph is None else 3) * k + state + 2, state)
        self.prior, self.last = nn.Linear(state, 2 * k + 1), nn.Linear(state, k + extra)
        nn.init.normal_(self.first_state.weight, std=0.1)
        nn.init.normal_(self.last.weight, std=0.01)

    def start(self, table: Tensor) -> Nodes:
        state = self.first_state(F.dropout(table, self.dropout, self.training)).float().tanh()
        return Nodes(state, self.first_x(state).float(), torch.ones_like(state[:, 0]))

    def forward(self, own: Nodes, other: Nodes, visible: MaskedEntries, new: bool = False) -> Nodes:
        """One round. `new` rows have no edges."""
        degree = visible.degree
        misfit = ((visible.squared_errors(own.x, other.x) + 2) / (degree + 3)).log()
        neighbours = visible.mask @ torch.cat([other.x, other.state], 1) / (degree + 1)
        inputs = [own.x, neighbours, degree.log1p() / 2 - 1, misfit + 0.5]
        if self.filter is not None and new:
            inputs.append(self.filter.isolated(own.x))
        elif self.filter is not None:
            inputs.append(self.filter(own.x, self.edge_index, self.edge_weight).float())
        state = self.cell(torch.cat(inputs, 1), own.state).float()
        mean, precision, trust = self.prior(state).float().split(own.x.shape[1], 1)
        x = visible.ridge(other.x, other.trust, (2 * precision + 1.5).clamp(-5, 12).exp(), mean)
        return Nodes(state, x, 2 * trust[:, 0].sigmoid())

    def finish(self, nodes: Nodes) -> tuple[Tensor, Tensor]:
        """The factors, each rescaled by the state, with `extra` more that come from the state alone; and the offset."""
        k, last = nodes.x.shape[1], self.last(nodes.state).float()
        x = nodes.x * (1 + last[:, :k])
        return torch.cat([x[:, :-1], last[:, k:]], 1), x[:, -1:]
