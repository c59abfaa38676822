"""Inductive graph-based matrix completion: a graph network on the subgraph that encloses each pair."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import RGCNConv

from mcdl.errors import require
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Completer, Schedule, Stats
from mcdl.nn.levels import Levels
from mcdl.nn.sparse import Entries, SparseMatrix

ROLES = 4  # the pair's row, its column, another row, another column


class Subgraphs:
    """The one-hop enclosing subgraphs of a bipartite graph, cut on the CPU.

    A pair's subgraph has its row and column, the column's other rows, the row's other columns, and every entry among
    those but the pair's own.

    Args:
        types: (m, n) each entry's level plus 1.
        most: The most neighbours that a node brings. They are drawn once, at random.
        known: Only this many first rows are anyone's neighbours.
    """

    def __init__(self, types: sparse.csr_array, most: int, known: int, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self.types, self.rows_of, self.cols_of = types, _thinned(types[:known].T, most, rng), _thinned(types, most, rng)

    def __call__(self, rows: np.ndarray, cols: np.ndarray) -> Data:
        """One graph that holds a subgraph for each pair. Its first nodes are the pairs' rows, then their columns."""
        count, n = len(rows), self.types.shape[1]
        row_pair, row = _with_neighbours(rows, self.rows_of[cols])
        col_pair, col = _with_neighbours(cols, self.cols_of[rows])
        members = sparse.csr_array((np.ones(len(col), self.types.dtype), (col_pair, col)), (count, n))
        edges = self.types[row].multiply(members[row_pair]).tocoo()
        order = np.argsort(keys := col_pair * n + col)
        i, j = edges.row.astype(np.int64), order[np.searchsorted(keys[order], row_pair[edges.row] * n + edges.col)]
        keep = (i >= count) | (j >= count)
        ends = np.stack([i + count * (i >= count), j + np.where(j >= count, len(row), count)])[:, keep]
        roles = np.repeat(np.arange(ROLES), [count, count, len(row) - count, len(col) - count])
        return Data(
            x=F.one_hot(torch.from_numpy(roles), ROLES).float(),
            edge_index=torch.from_numpy(np.hstack([ends, ends[::-1]])),
            edge_type=torch.from_numpy(np.tile(edges.data[keep] - 1, 2)).long(),
        )


def _thinned(matrix: Any, most: int, rng: np.random.Generator) -> sparse.csr_array:
    """With at most `most` entries in each row."""
    cells = matrix.tocoo()
    order = np.argsort(cells.row + rng.random(cells.nnz))
    kept = order[np.arange(cells.nnz) - np.searchsorted(cells.row[order], cells.row[order]) < most]
    return sparse.csr_array((cells.data[kept], (cells.row[kept], cells.col[kept])), cells.shape)


def _with_neighbours(own: np.ndarray, neighbours: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Each node's pair and index: first the pairs' `own` nodes, and then the others."""
    cells = neighbours.tocoo()
    other = cells.col != own[cells.row]
    return np.r_[np.arange(len(own)), cells.row[other]], np.r_[own, cells.col[other]]


class SparseRGCNConv(RGCNConv):
    """PyG's R-GCN layer, with one sparse product in place of its loop over the relations."""

    def forward(self, x: Tensor, adjacency: SparseMatrix) -> Tensor:  # type: ignore[override]
        """Row i · R + r of `adjacency` weights node i's neighbours of type r. It may stop after the first nodes."""
        weight = (self.comp @ self.weight.flatten(1)).view(-1, self.out_channels)
        sums = (adjacency @ x).view(-1, len(weight))
        return torch.addmm(self.bias, x[: len(sums)], self.root) + sums @ weight


class IGMC(Completer):
    """Inductive graph-based matrix completion (Zhang and Chen, 2020). No weight belongs to a row or a column.

    A node of a pair's enclosing subgraph starts from its role alone. Each R-GCN layer, with a matrix W_r for each
    level, computes

        x_i ← tanh(W_0 x_i + Σ_r Σ_{j ∈ N_r(i)} W_r x_j / (degree_i + 3))

    and a network with one hidden layer reads the pair's own two nodes after every layer. Adam minimises the mean
    squared error, plus `smoothness` · Σ_r ‖W_{r+1} − W_r‖², the paper's adjacent rating regularisation.

    Args:
        hidden: The width of each R-GCN layer.
        bases: Each W_r is a mix of this many matrices.
        levels: The most levels. Where there are more distinct values, the levels are quantiles.
        neighbours: The most rows, and the most columns, that join a pair in its subgraph.
        edge_dropout: The dropout rate on a subgraph's edges.
        dropout: The dropout rate on the last hidden layer.
        smoothness: The weight of the adjacent rating regularisation.
        budget: The number of steps. By default four passes over the entries, within 200 to 3,000 steps.
    """

    side_information = ()
    search_space = {"edge_dropout": (0.0, 0.4), "smoothness": (1e-4, 1e-2), "lr": (1e-3, 1e-2)}

    def __init__(
        self,
        hidden: Sequence[int] = (32, 32, 32, 32),
        bases: int = 4,
        levels: int = 10,
        neighbours: int = 100,
        edge_dropout: float = 0.2,
        dropout: float = 0.5,
        smoothness: float = 0.001,
        lr: float = 0.005,
        budget: int | None = None,
        batch_size: int | None = 50,
        schedule: Schedule = "cosine",
        validate_every: int = 200,
        patience: int | None = None,
        eval_batch_size: int | None = 128,
        **kwargs: Any,
    ) -> None:
        kwargs |= {"validate_every": validate_every, "patience": patience, "eval_batch_size": eval_batch_size}
        super().__init__(lr, budget, batch_size, schedule=schedule, **kwargs)
        require(hidden and min(bases, levels - 1, neighbours, *hidden) >= 1, "sizes start from 1, and levels from 2")
        require(0 <= edge_dropout < 1 and 0 <= dropout < 1, "edge_dropout and dropout must be at least 0 and below 1")
        self.hidden, self.bases, self.levels, self.neighbours = hidden, bases, levels, neighbours
        self.edge_dropout, self.dropout, self.smoothness = edge_dropout, dropout, smoothness

    def defaults_for(self, stats: Stats) -> dict[str, Any]:
        return {"budget": min(3000, max(200, 4 * stats.entries // (self.batch_size or stats.entries)))}

    def build(self, matrix: PartialMatrix) -> None:
        self.classes = Levels(matrix.values, self.levels)
        self.subgraphs = Subgraphs(self.types(self.entries), self.neighbours, matrix.shape[0], self.seed)
        self.convolutions: Any = nn.ModuleList(
            SparseRGCNConv(*sizes, self.classes.count, self.bases, aggr="add")
            for sizes in pairwise([ROLES, *self.hidden])
        )
        self.head = nn.Sequential(
            nn.Linear(2 * sum(self.hidden), 128), nn.ReLU(), nn.Dropout(self.dropout), nn.Linear(128, 1)
        )

    def types(self, entries: SparseMatrix) -> sparse.csr_array:
        rows, cols, levels = (x.cpu().numpy() for x in (entries.rows, entries.cols, self.classes(entries.values)))
        return sparse.csr_array((levels.astype(np.int32) + 1, (rows, cols)), entries.shape)

    def score(self, subgraphs: Subgraphs, rows: Tensor, cols: Tensor) -> Tensor:
        graph = subgraphs(rows.cpu().numpy(), cols.cpu().numpy())
        x, count, own = graph.x.to(self.device), self.classes.count, 2 * len(rows)
        # Each edge is listed once in each direction, and both are dropped together.
        kept = F.dropout(torch.ones(graph.num_edges // 2), self.edge_dropout, self.training).repeat(2)
        (source, target), types, weights = graph.edge_index[:, kept > 0], graph.edge_type[kept > 0], kept[kept > 0]
        weights = weights / (target.bincount(weights, len(x))[target] + 3)
        places, order = (target * count + types).sort(stable=True)
        source, weights, end = source[order], weights[order], int((target < own).sum())
        whole = SparseMatrix(places, source, weights, (len(x) * count, len(x)))
        first = SparseMatrix(places[:end], source[:end], weights[:end], (own * count, len(x)))
        states = []
        for convolution in self.convolutions:
            x = convolution(x, first if convolution is self.convolutions[-1] else whole).tanh()
            states.append(x[:own])
        return self.head(torch.cat(torch.cat(states, 1).chunk(2), 1))[:, 0].float()

    def forward(self, rows: Tensor, cols: Tensor) -> Tensor:
        return self.score(self.subgraphs, rows, cols)

    def loss(self, batch: Entries) -> Tensor:
        steps = sum((layer.comp.diff(dim=0) @ layer.weight.flatten(1)).square().sum() for layer in self.convolutions)
        return super().loss(batch) + self.smoothness * steps

    def complete_rows(self, entries: SparseMatrix) -> Tensor:
        (k, n), m = entries.shape, self.matrix.shape[0]
        types = sparse.vstack([self.subgraphs.types, self.types(entries)], "csr")
        subgraphs, cells = Subgraphs(types, self.neighbours, m, self.seed), torch.arange(k * n)
        found = [self.score(subgraphs, m + part // n, part % n) for part in cells.split(self.eval_batch_size or 128)]
        return torch.cat(found).view(k, n)
