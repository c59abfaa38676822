"""One side of a matrix, its rows or its columns, from what a user gives: labels, a graph and features."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mcdl.errors import InputError, require
from mcdl.matrix import columns, labels

MAX_CATEGORIES = 2000  # each becomes a column


class Graph(NamedTuple):
    """An undirected graph in PyG's form: `edge_index` (2, E) holds each edge in both directions, sorted."""

    edge_index: Tensor
    edge_weight: Tensor

    @classmethod
    def undirected(cls, sources: Tensor, targets: Tensor, weights: Tensor | None = None) -> "Graph":
        """From node indices. An edge given twice, in either direction, counts once with its larger weight."""
        weights = torch.ones(len(sources), device=sources.device) if weights is None else weights.float()
        sources, targets = torch.cat([sources, targets]).long(), torch.cat([targets, sources]).long()
        keys, places = (sources << 32 | targets).unique(return_inverse=True)
        merged = weights.new_zeros(len(keys)).scatter_reduce(0, places, weights.repeat(2), "amax")
        keys, merged = keys[merged > 0], merged[merged > 0]
        return cls(torch.stack([keys >> 32, keys & 0xFFFFFFFF]), merged)

    def to(self, device: torch.device | str) -> "Graph":
        return Graph(self.edge_index.to(device), self.edge_weight.to(device))


class Side(NamedTuple):
    """Each entry's index on this side, the side's labels, and its graph and features by index."""

    indices: np.ndarray
    labels: pd.Index
    graph: Graph | None
    features: Tensor | None


def numbers(values: Any, what: str) -> np.ndarray:
    """`values` as float64, with NaN for a missing or masked one."""
    if isinstance(values, Tensor):
        values = values.detach().cpu().double().numpy()
    try:
        dtypes = values.dtypes if isinstance(values, pd.DataFrame) else [getattr(values, "dtype", np.dtype(float))]
        kinds = {dtype.kind for dtype in dtypes}
        require(not kinds & {*"cmM"}, "they are complex numbers or times")
        if isinstance(values, pd.Series | pd.DataFrame):
            values = values.where(values.notna(), np.nan) if "O" in kinds and values.ndim == 2 else values
            return values.to_numpy(np.float64, na_value=np.nan)
        return np.ma.filled(np.ma.asarray(values, dtype=np.float64), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be real numbers: {error}") from None


def read_side(name: str, entry_labels: Any, fixed: Any, graph: Any, features: Any) -> Side:
    """Without `fixed` labels, a label that only the graph or the features name is added, with no entries."""
    named = {"entries": labels.encode(entry_labels)}
    if graph is not None:
        sources, targets, weights = _edges(graph, f"{name}_graph")
        named |= {"sources": labels.encode(sources), "targets": labels.encode(targets)}
    if isinstance(features, pd.DataFrame):
        named["features"] = labels.encode(features.index)
        require(len(named["features"][1]) == len(features), f"{name}_features lists a label twice")

    if fixed is None:
        known = labels.union(*(distinct for _, distinct in named.values()))
    else:
        known = labels.encode(fixed)[1]
        require(len(known) == len(fixed), f"the {name} labels are not distinct")
    found = {}
    for part, (codes, distinct) in named.items():
        places = labels.positions(known, distinct)
        if (places < 0).any():
            raise InputError(f"the {part} name {name} {distinct[places < 0].tolist()[0]!r}, which the matrix lacks")
        found[part] = places[codes]

    def check_overlap(what: str, indices: np.ndarray) -> None:
        matches = fixed is not None or not len(indices) or not len(found["entries"])
        require(matches or np.isin(indices, found["entries"]).any(), f"no label in {name}_{what} is a {name} label")

    if graph is not None:
        check_overlap("graph", np.concatenate([found["sources"], found["targets"]]))
        graph = Graph.undirected(*(torch.tensor(part) for part in (found["sources"], found["targets"], weights)))
    if isinstance(features, pd.DataFrame):
        check_overlap("features", found["features"])
        for title, column in features.items():
            count = column.nunique() if column.dtype.kind not in "biuf" else 0
            require(count <= MAX_CATEGORIES, f"{name}_features {title!r} has {count:,} categories; drop names and text")
        features = pd.get_dummies(features.set_axis(found["features"]), dtype=float).reindex(range(len(known)))
    elif features is not None:
        require(fixed is not None, f"{name}_features must be a DataFrame indexed by label")
    return Side(found["entries"], known, graph, None if features is None else _features(features, name, len(known)))


def _edges(graph: Any, what: str) -> tuple[Any, Any, np.ndarray]:
    if hasattr(graph, "edge_index"):
        weights = getattr(graph, "edge_weight", None)
        graph = (*graph.edge_index, *([] if weights is None else [weights]))
    elif isinstance(graph, Tensor) and graph.layout != torch.strided:
        graph = graph.to_sparse_coo()
        graph = (*graph._indices(), graph._values())
    elif hasattr(graph, "tocoo"):
        graph = graph.tocoo()
        graph = (graph.row, graph.col, graph.data)
    elif isinstance(graph, pd.DataFrame):
        roles = ("source", "target", "weight")[: max(2, graph.shape[1])]
        places = columns.find(graph.head(200), roles, advice=f"give {what} as (sources, targets, weights)")
        graph = [graph.iloc[:, place] for place in places]
    elif isinstance(graph, np.ndarray | Tensor) and graph.shape == (len(graph),) * 2 and len(graph) > 2:
        raise InputError(f"{what} looks like an adjacency matrix; give it as a sparse one, with scipy.sparse.coo_array")
    elif len(graph) == 2 and np.ndim(graph[0]) == 2:
        graph = (*graph[0], graph[1])
    shaped = len(graph) in (2, 3) and len({len(labels.as_vector(part)) for part in graph}) == 1
    require(shaped, f"{what} must be (sources, targets) or (sources, targets, weights), all of one length")
    weights = numbers(graph[2], f"the weights of {what}") if len(graph) == 3 else np.ones(len(graph[0]))
    usable = (weights >= 0) & (weights <= np.finfo(np.float32).max)
    require(usable.all(), f"the weights of {what} must be finite and not negative, got {weights[~usable][:1]}")
    return graph[0], graph[1], weights


def _features(features: Any, name: str, size: int) -> Tensor:
    table = torch.tensor(numbers(features, f"{name}_features"))
    require(table.ndim == 2 and len(table) == size, f"{name}_features must have shape ({size}, k)")
    require(not table.isinf().any(), f"{name}_features holds an infinite value")
    return table.where(~table.isnan(), table.nanmean(0).nan_to_num()).float()
