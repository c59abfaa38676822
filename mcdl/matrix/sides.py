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
    given = named["entries"][1] if fixed is None else labels.encode(fixed)[1]
    require(fixed is None or len(given) == len(fixed), f"the {name} labels are not distinct")
    if isinstance(features, pd.DataFrame):
        features = _indexed_by_label(features, given, name)
        named["features"] = labels.encode(features.index)
        require(len(named["features"][1]) == len(features), f"{name}_features lists a label twice")
    if graph is not None:
        sources, targets, weights, size = _edges(graph, f"{name}_graph")
        if size is not None and len(sources):
            so_far = labels.union(*(distinct for _, distinct in named.values())) if fixed is None else given
            sources, targets = _node_labels(np.stack([sources, targets]), size, so_far, fixed is not None, name)
        named |= {"sources": labels.encode(sources), "targets": labels.encode(targets)}

    known = labels.union(*(distinct for _, distinct in named.values())) if fixed is None else given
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


def _indexed_by_label(features: pd.DataFrame, known: pd.Index, name: str) -> pd.DataFrame:
    """An unnamed index of integers may be mere line numbers. A column of ids that fits as well takes its place."""
    if features.index.name is not None or features.index.dtype.kind != "i":
        return features

    def matches(ids: Any) -> int:
        return int((labels.positions(labels.encode(ids)[1], known) >= 0).sum())

    best, by_index = None, matches(features.index)
    most = by_index
    for k, (title, column) in enumerate(features.items()):
        usual = columns.is_usual(title, ("row", "col")) or columns.plain(title) == "id"
        if not (usual or k == 0 or column.dtype.kind == "O" or columns.plain(title).endswith("id")):
            continue
        count, is_text = matches(column.dropna()), column.dtype.kind == "O"
        if not count or count < most or not (column.is_unique or (usual and count > most)):
            continue
        if usual or is_text or column.tolist() == features.index.tolist():
            best, most = (k, count) if best is None or count > most else (best, most)
        elif (
            best is None and column.dtype.kind in "iu" and len(column) > 2 and isinstance(features.index, pd.RangeIndex)
        ):
            advice = f"call set_index({title!r}) if it does, and rename_axis({name!r}) if the index does"
            raise InputError(f"{name}_features {title!r} may hold the labels; {advice}")
    return features if best is None else features.set_index(features.columns[best])


def _node_labels(nodes: np.ndarray, size: int, known: pd.Index, ordered: bool, name: str) -> np.ndarray:
    """The labels of a graph's numbered nodes. A number is either a label or a position in `known`.

    Args:
        nodes: (2, E) each edge's ends.
        size: The number of nodes, or 0 if the graph does not say.
        known: The side's labels.
        ordered: Whether the user gave `known`, and so its order.
        name: "row" or "col".
    """
    count, values = len(known), pd.to_numeric(known, errors="coerce").to_numpy(float)
    if np.array_equal(values if ordered else np.sort(values), np.arange(count)):
        return nodes  # both readings agree
    all_known = np.isin(nodes, values).all()
    if size:
        every_label_is_a_node = ((values >= 0) & (values < size)).all()
        by_label, by_position = every_label_is_a_node or (all_known and size != count), size == count
    else:
        by_position = nodes.min() >= 0 and nodes.max() < count
        if not ordered and values.min() == 0 and values.max() < 2 * count:
            by_position = False  # the labels count from 0 too, and some have no entry
        by_label = all_known or not by_position
    if by_label != by_position and (by_label or ordered):
        return nodes if by_label else known.to_numpy()[nodes]
    order = "" if ordered else f", or list the nodes' labels in order as {name}_labels"
    raise InputError(
        f"cannot tell which {name} each node of {name}_graph is: the nodes are numbered from 0, and the labels are "
        f"{', '.join(map(repr, known[:3].tolist()))}, ...; give the graph as (sources, targets) in labels{order}"
    )


def _edges(graph: Any, what: str) -> tuple[Any, Any, np.ndarray, int | None]:
    """Sources, targets and weights; and if the nodes are numbered, as SciPy and PyG do, how many there are, or 0."""
    size = None
    if hasattr(graph, "edge_index"):
        weights: Any = getattr(graph, "edge_weight", None)
        weights = getattr(graph, "edge_attr", None) if weights is None else weights
        single = weights is None or weights.numel() == len(weights)
        require(single, f"{what} has several numbers for each edge in edge_attr; set its edge_weight")
        size = graph.num_nodes if hasattr(graph, "keys") and {"num_nodes", "x"} & {*graph.keys()} else 0
        graph = (*graph.edge_index.cpu(), *([] if weights is None else [weights.flatten()]))
    elif isinstance(graph, Tensor) and graph.layout != torch.strided:
        graph = graph.to_sparse_coo().cpu()
        size, graph = max(graph.shape), (*graph._indices(), graph._values())
    elif hasattr(graph, "tocoo"):
        graph = graph.tocoo()
        size, graph = max(graph.shape), (graph.row, graph.col, graph.data)
    elif isinstance(graph, pd.DataFrame):
        roles = ("source", "target", "weight")[: max(2, graph.shape[1])]
        places = columns.find(graph.head(200), roles, advice=f"give {what} as (sources, targets, weights)")
        graph = [graph.iloc[:, place] for place in places]
    elif isinstance(graph, np.ndarray | Tensor) and graph.shape == (len(graph),) * 2 and len(graph) > 2:
        raise InputError(f"{what} looks like an adjacency matrix; give it as a sparse one, with scipy.sparse.coo_array")
    elif isinstance(graph, Tensor) and not graph.is_floating_point():
        size, graph = 0, graph.cpu()
    elif len(graph) == 2 and np.ndim(graph[0]) == 2:
        size, graph = (
            (0, (*graph[0].cpu(), graph[1])) if isinstance(graph[0], Tensor) else (None, (*graph[0], graph[1]))
        )
    shaped = len(graph) in (2, 3) and len({len(labels.as_vector(part)) for part in graph}) == 1
    require(shaped, f"{what} must be (sources, targets) or (sources, targets, weights), all of one length")
    weights = numbers(graph[2], f"the weights of {what}") if len(graph) == 3 else np.ones(len(graph[0]))
    usable = (weights >= 0) & (weights <= np.finfo(np.float32).max)
    require(usable.all(), f"the weights of {what} must be finite and not negative, got {weights[~usable][:1]}")
    return graph[0], graph[1], weights, size


def _features(features: Any, name: str, size: int) -> Tensor:
    table = torch.tensor(numbers(features, f"{name}_features"))
    require(table.ndim == 2 and len(table) == size, f"{name}_features must have shape ({size}, k)")
    require(not table.float().isinf().any(), f"{name}_features holds a value that is infinite, or too large")
    return table.where(~table.isnan(), table.nanmean(0).nan_to_num()).float()
