"""What the multi-graph networks share: their graphs, their scheme, and the matrix after each diffusion step."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor, nn

from mcdl.errors import require, require_choice
from mcdl.graphs import knn_graph, laplacian
from mcdl.matrix import PartialMatrix, labels
from mcdl.matrix.sides import Graph
from mcdl.models.base import Completer, Stats
from mcdl.models.geometric.increment import Cell, cell_class
from mcdl.models.geometric.schemes import SCHEMES, CrossFitting, Half
from mcdl.nn.bases import Expansion
from mcdl.nn.filters import Filter, FilterKind, make_basis
from mcdl.nn.fold_in import regress_rows
from mcdl.nn.sparse import SparseMatrix

Start = Literal["folds", "half", "paper"]


class GraphSide(nn.Module):
    """The graph of the rows or of the columns, and a filter basis on it.

    A side without a graph gets the nearest neighbours of its features, or else no edges.
    """

    edge_index: Tensor
    edge_weight: Tensor

    def __init__(
        self, graph: Graph | None, features: Tensor | None, size: int, kind: Filter, order: int, channels: int
    ) -> None:
        super().__init__()
        if graph is None and features is not None and size > 1:
            features = features.cpu()  # so that ties fall the same way wherever the model is built
            graph = knn_graph((features - features.mean(0)) / features.std(0).clamp(min=1e-12))
        graph = graph or Graph(torch.zeros(2, 0, dtype=torch.long), torch.zeros(0))
        self.size, self.has_edges = size, bool(len(graph.edge_weight))
        kind = kind if self.has_edges or kind in get_args(FilterKind) else "chebyshev"
        self.basis = make_basis(kind, order if self.has_edges else 1, channels)
        self.register_buffer("edge_index", graph.edge_index.clone(), persistent=False)
        self.register_buffer("edge_weight", graph.edge_weight.clone(), persistent=False)

    @cached_property
    def laplacian(self) -> SparseMatrix:
        return SparseMatrix.from_edges(*laplacian(Graph(self.edge_index, self.edge_weight), self.size), self.size)

    def expansion(self) -> Expansion:
        return self.basis.on(self.edge_index, self.edge_weight, self.size)

    def energy(self, x: Tensor) -> Tensor:
        """The Dirichlet energy tr(xᵀ L x)."""
        return (x * (self.laplacian @ x)).sum()


class DiffusionNetwork(Completer):
    """The base of the networks that improve an initial matrix in small, graph-filtered steps.

    Args:
        rank: The number of factors in the initialisation.
        steps: The number of diffusion steps. With 0, only the initialisation and its learned scale remain.
        order: The number of coefficients in each filter: one more than its degree, as `ChebConv`'s `K`.
        features: The width of the convolution and of the LSTM.
        filter: The graph filter: "chebyshev", "cayley", "cayley-exact" or "cayley-jacobi"; or a PyG convolution, as a
            class or by name, such as "GATConv".
        start: The initialisation. "paper" is the authors': a random half of the entries, with the loss on them all,
            and an output whose cells are rescaled to the values' range. "half" rescales by the training entries alone.
            "folds" is cross-fitting: offsets and factors are fitted once without each fold, and a training step takes
            one such fit and its loss on that fold. Predictions then start from all entries.
        folds: The number of folds, for cross-fitting.
        smoothness: The weight of the Dirichlet energies in the loss.
        cell: The recurrent cell: "lstm"; "sigmoid", the authors' variant of it; or a class that works as `nn.GRUCell`
            or `nn.LSTMCell` does, or its name in `torch.nn`.
        batch_size: Not used, since every step diffuses the whole graph.
    """

    feed = "all"
    fold: Tensor
    is_loading = False

    def __init__(
        self,
        rank: int,
        steps: int,
        order: int,
        features: int,
        filter: Filter,
        start: Start = "folds",
        folds: int = 10,
        smoothness: float = 0.0,
        cell: Cell = "lstm",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(min(rank, order, features) >= 1, "rank, order and features must be at least 1")
        require(min(steps, smoothness) >= 0, "steps and smoothness must not be negative")
        require(2 <= folds <= 100, f"folds must be from 2 to 100, got {folds}")
        require_choice("start", start, SCHEMES)
        cell_class(cell)
        make_basis(filter, order)
        self.rank, self.steps, self.order, self.features, self.filter = rank, steps, order, features, filter
        self.start, self.folds, self.smoothness, self.cell = start, folds, smoothness, cell

    @property
    def scheme(self) -> Half | CrossFitting:
        require_choice("start", self.start, SCHEMES)
        return SCHEMES[self.start]

    @property
    def filter_channels(self) -> int:
        """How many channels a filter mixes."""
        return 1

    def defaults_for(self, stats: Stats) -> dict[str, Any]:
        return dict(self.scheme.defaults)

    def build(self, matrix: PartialMatrix) -> None:
        basis: Any = (self.filter, self.order, self.filter_channels) if self.steps else ("chebyshev", 1, 1)
        self.row_side = GraphSide(matrix.row_graph, matrix.row_features, matrix.shape[0], *basis)
        self.col_side = GraphSide(matrix.col_graph, matrix.col_features, matrix.shape[1], *basis)
        self.register_buffer("fold", (torch.randperm(len(matrix)) % self.scheme.fold_count(self)).to(torch.uint8))
        self.fold_entries: list[SparseMatrix] = []  # cut at the first training step

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.is_loading = True
        try:
            super().on_load_checkpoint(checkpoint)
        finally:
            self.is_loading = False

    def complete_rows(self, entries: SparseMatrix) -> Tensor:
        """A new row has no edges to diffuse along, so it is a regression on the columns as the diffusion left them."""
        return regress_rows(entries, *self.current_factors(), self.entries)

    def matrices(self, rows: Tensor, cols: Tensor) -> Iterator[Tensor]:
        """The standardised block of the given rows and columns, initially and after each step."""
        raise NotImplementedError

    def diffusion(self, rows: Any = None, cols: Any = None) -> np.ndarray:
        """(steps + 1, rows, cols) the matrix initially and after each diffusion step, in the user's units.

        `rows` and `cols` are the labels of a block; by default, all labels.
        """
        with self.predicting():
            indices = []
            for known, wanted in (self.matrix.row_labels, rows), (self.matrix.col_labels, cols):
                found = np.arange(len(known)) if wanted is None else labels.locate(known, wanted)
                require((found >= 0).all(), "the block names a label that the matrix lacks")
                indices.append(torch.from_numpy(found).to(self.device))
            cells = (self.steps + 1) * len(indices[0]) * len(indices[1])
            require(cells <= 2**28, f"that would be {cells:,} numbers; name fewer rows or cols")
            return torch.stack(
                [self.restore(x, indices[1], indices[0][:, None]).cpu() for x in self.matrices(*indices)]
            ).numpy()
