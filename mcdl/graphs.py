"""Graphs on the rows or columns of a matrix: k nearest neighbours and Laplacians."""

from dataclasses import replace

import torch
from torch import Tensor

from mcdl.matrix import PartialMatrix
from mcdl.matrix.sides import Graph

CELLS_PER_CHUNK = 2**22


def knn_graph(points: Tensor, k: int = 10) -> Graph:
    """Join each of the (n, d) points to its `k` nearest others. It works in chunks, so memory is O(nk)."""
    size, k = len(points), min(k, len(points) - 1)
    points = points.float() - points.float().mean(0)
    # Ties are common among one-hot features. Without jitter, all of them would go to the same few nodes.
    jitter = torch.randn(size, 4, generator=torch.Generator().manual_seed(0), device="cpu").to(points.device)
    points = torch.cat([points, 0.01 * points.square().sum(1).mean().sqrt().clamp(min=1e-12) * jitter], 1)
    half_norms = points.square().sum(1) / 2
    nodes = torch.arange(size, device=points.device)
    nearest = []
    for chunk in nodes.split(max(1, CELLS_PER_CHUNK // size)):
        closeness = torch.addmm(-half_norms, points[chunk], points.T)
        nearest.append(closeness.scatter_(1, chunk[:, None], -torch.inf).topk(k, sorted=False).indices)
    return Graph.undirected(nodes.repeat_interleave(k), torch.cat(nearest).flatten())


def with_knn_graphs(matrix: PartialMatrix, k: int = 10) -> PartialMatrix:
    """The matrix with the k-NN graph of each side that has features."""
    rows, cols = (None if side is None else knn_graph(side, k) for side in (matrix.row_features, matrix.col_features))
    return replace(matrix, row_graph=rows, col_graph=cols)


def normalized_adjacency(graph: Graph, size: int) -> Graph:
    """D^-½ A D^-½ without self-loops. An isolated node's row is zero."""
    index, weight, degree = _without_loops(graph, size)
    scale = degree.rsqrt().nan_to_num(posinf=0)
    return Graph(index, scale[index[0]] * weight * scale[index[1]])


def laplacian(graph: Graph, size: int, normalized: bool = True) -> Graph:
    """The entries of I − D^-½ A D^-½, or of D − A, sorted by row. Every diagonal entry is stored.

    As in PyG, self-loops are dropped, and an isolated node's diagonal entry is 1 when normalised and 0 otherwise.
    """
    if normalized:
        (index, weight), diagonal = normalized_adjacency(graph, size), graph.edge_weight.new_ones(size)
    else:
        index, weight, diagonal = _without_loops(graph, size)
    index = torch.cat([index, torch.arange(size, device=index.device).expand(2, -1)], 1)
    order = (index[0] * size + index[1]).argsort(stable=True)
    return Graph(index[:, order], torch.cat([-weight, diagonal])[order])


def _without_loops(graph: Graph, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """The edges between distinct nodes, their weights, and each node's degree."""
    keep = graph.edge_index[0] != graph.edge_index[1]
    index, weight = graph.edge_index[:, keep], graph.edge_weight[keep]
    return index, weight, weight.new_zeros(size).index_add(0, index[0], weight)
