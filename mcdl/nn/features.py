"""What is known of a row before its values are read: which columns it has entries in, its graph, its features."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcdl.matrix import PartialMatrix
from mcdl.matrix.sides import Graph
from mcdl.nn.sparse import SparseMatrix
from mcdl.nn.spectral import smooth_eigenvectors, truncated_svd

MAX_GIVEN_FEATURES = 128
DEGREE_POWER = -0.25  # the mask's cell ij is weighted by (degree i × degree j) to this power


class NodeFeatures(nn.Module):
    """One side's features, in blocks that are each centred and scaled to a mean squared length of 1.

    The blocks: the row's direction among the mask's singular vectors, in bands of doubling width; its log degree;
    how popular its columns are; an RBF kernel on direction and degree, through `landmarks` rows (Nyström); smooth
    eigenvectors of the graph; the graph neighbours' mean direction; the given features.

    Attributes:
        table: (m, p) the features.
        block: (p,) each feature's block.
    """

    table: Tensor
    block: Tensor
    directions: Tensor
    other_degree: Tensor
    landmarks: Tensor
    whitening: Tensor
    low: Tensor
    high: Tensor
    centre: Tensor
    scale: Tensor

    def __init__(
        self, mask: SparseMatrix, directions: Tensor, graph: Graph | None, given: Tensor | None, landmarks: int
    ) -> None:
        super().__init__()
        size, width = mask.shape[0], directions.shape[1]
        self.register_buffer("other_degree", mask.T.counts().float())
        self.register_buffer("directions", directions * self.other_degree.clamp(min=1)[:, None] ** DEGREE_POWER)
        places = self._places(mask)
        chosen = (mask.counts() / torch.empty(size).exponential_()).topk(min(landmarks, size)).indices
        self.register_buffer("landmarks", places[chosen])
        values, vectors = torch.linalg.eigh(self._kernel(self.landmarks).double())
        self.register_buffer("whitening", (vectors / (values + 1e-3).sqrt()).float())

        # Empty and new rows are held to the range of the rows with entries, so that no model extrapolates.
        blocks = self._from_mask(mask)
        seen = torch.cat(blocks, 1)[mask.counts() > 0]
        self.register_buffer("low", seen.amin(0))
        self.register_buffer("high", seen.amax(0))
        if graph is not None:
            adjacency = SparseMatrix.from_edges(*graph, size)
            neighbours = adjacency.with_values(adjacency.values / adjacency.values.mean())
            leading = torch.cat([places[:, :-1][:, :16], places[:, -1:] - places[:, -1].mean()], 1)
            blocks += [
                smooth_eigenvectors(graph, size, width)[1],
                neighbours @ leading / (neighbours.sums()[:, None] + 0.5),
            ]
        if given is not None and given.shape[1]:
            blocks.append(F.pad(_condensed(given), (0, 0, 0, size - len(given))))
        blocks = [block for block in blocks if block.shape[1]]
        self.n_blocks = len(blocks)
        self.register_buffer("block", torch.cat([torch.full(b.shape[1:], k) for k, b in enumerate(blocks)]))
        table = torch.cat(blocks, 1)
        table[:, : len(self.low)].clamp_(self.low, self.high)
        self.register_buffer("centre", table.mean(0))
        table -= self.centre
        spread = torch.zeros(len(blocks)).index_add(0, self.block, table.var(0, correction=0)).sqrt()
        self.register_buffer("scale", (1 / spread).where(spread > 1e-5, 0)[self.block])
        self.register_buffer("table", table.mul_(self.scale))

    @property
    def side_information(self) -> Tensor:
        """The part of `table` that comes from the graph and the given features."""
        return self.table[:, len(self.low) :]

    def new_rows(self, mask: SparseMatrix) -> Tensor:
        """(k, p) for rows that were not in training. Their graph blocks and given features take the mean."""
        known = torch.cat(self._from_mask(mask), 1).clamp_(self.low, self.high)
        width = known.shape[1]
        return F.pad((known - self.centre[:width]) * self.scale[:width], (0, len(self.centre) - width))

    def _places(self, mask: SparseMatrix) -> Tensor:
        """A unit direction, then the log degree on a like scale."""
        return torch.cat([F.normalize(mask @ self.directions, dim=1), 0.15 * mask.counts()[:, None].log1p()], 1)

    def _kernel(self, places: Tensor) -> Tensor:
        return torch.cdist(places, self.landmarks).square_().div_(-1.2).exp_()

    def _from_mask(self, mask: SparseMatrix) -> list[Tensor]:
        places, counts = self._places(mask), mask.counts()[:, None]
        popularity = self.other_degree.log1p()
        popularity = popularity - popularity @ self.other_degree / self.other_degree.sum()
        taste = mask @ torch.stack([popularity, popularity.square() / 2], 1) / (counts + 1)
        bands = places[:, :-1].tensor_split([4, 8, 16, 32, 64], 1)
        return [*bands, places[:, -1:], taste, self._kernel(places) @ self.whitening]


def node_features(
    mask: SparseMatrix, matrix: PartialMatrix, width: int, landmarks: int
) -> tuple[NodeFeatures, NodeFeatures]:
    """The rows' and the columns' features, with `width` singular vectors. The mask may have extra empty rows."""
    weight = (mask.counts()[mask.rows].float() * mask.T.counts()[mask.cols]) ** DEGREE_POWER
    u, s, v = truncated_svd(mask.with_values(weight), min(width, *mask.shape), iterations=3)
    real = s > 1e-4 * s[0]  # the others are rounding noise
    return (
        NodeFeatures(mask, v * real, matrix.row_graph, matrix.row_features, landmarks),
        NodeFeatures(mask.T, u * real, matrix.col_graph, matrix.col_features, landmarks),
    )


def with_spare(entries: SparseMatrix) -> SparseMatrix:
    """The entries with an empty last row and column, which stand for any unseen label."""
    return SparseMatrix(entries.rows, entries.cols, entries.values, (entries.shape[0] + 1, entries.shape[1] + 1))


def entries_per_node(entries: SparseMatrix) -> float:
    """Entries over the number of rows and columns that have any: what decides how large a model the data can bear."""
    return len(entries) / int((entries.counts() > 0).sum() + (entries.T.counts() > 0).sum())


def _condensed(given: Tensor) -> Tensor:
    """Each feature over its range, so that units do not matter; very many are cut to their principal components."""
    given = (given - given.mean(0)) / (given.amax(0) - given.amin(0)).clamp(min=1e-30)
    given = given * (given.amax(0) > given.amin(0))
    if given.shape[1] <= MAX_GIVEN_FEATURES:
        return given
    u, s, _ = torch.svd_lowrank(given, min(MAX_GIVEN_FEATURES, len(given)))
    return u * s
