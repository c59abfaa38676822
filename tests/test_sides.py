"""Graphs and features reach the rows that the user meant, or are refused."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from torch_geometric.data import Data

from mcdl import InputError, PartialMatrix


def matrix(rows, **options):
    return PartialMatrix.from_entries(rows, [0] * len(rows), range(len(rows)), **options)


def edges(found):
    sources, targets = found.row_labels.to_numpy()[found.row_graph.edge_index.numpy()]
    return {frozenset(pair) for pair in zip(sources, targets, strict=True)}


def adjacency(size, *pairs):
    return scipy.sparse.coo_array((np.ones(len(pairs)), tuple(zip(*pairs, strict=True))), shape=(size, size))


def index(*pairs):
    return torch.tensor(pairs).T


PATH = (0, 1), (1, 2)
NUMBERED = [
    adjacency(3, *PATH),
    torch.sparse_coo_tensor(index(*PATH), [1.0, 1.0], (3, 3)),
    index(*PATH),
    (index(*PATH), torch.ones(2)),
    Data(edge_index=index(*PATH)),
    Data(x=torch.ones(3, 1), edge_index=index(*PATH)),
]


@pytest.mark.parametrize("graph", NUMBERED)
@pytest.mark.parametrize("names", [[1, 2, 3], [30, 10, 20], ["b", "c", "a"]])
def test_numbered_nodes_follow_the_given_labels_and_are_refused_without_them(graph, names):
    assert edges(matrix(names, row_graph=graph, row_labels=names)) == {frozenset(names[:2]), frozenset(names[1:])}
    with pytest.raises(InputError, match=r"cannot tell which row each node.*row_labels"):
        matrix(names, row_graph=graph)


@pytest.mark.parametrize(
    ("names", "graph", "pairs"),
    [
        ([2, 0, 1], adjacency(3, *PATH), PATH),
        ([0, 2], adjacency(3, *PATH), PATH),
        ([1, 2], adjacency(3, *PATH), PATH),
        ([0, 1, 3], index(*PATH), PATH),
        ([1, 2, 3], adjacency(4, (1, 3)), [(1, 3)]),
        ([1, 2, 3], index((1, 3), (3, 9)), [(1, 3), (3, 9)]),
        ([1, 2, 3], ([0, 1], [1, 2]), PATH),
    ],
)
def test_nodes_that_are_labels_stay_labels(names, graph, pairs):
    assert edges(matrix(names, row_graph=graph)) == set(map(frozenset, pairs))


@pytest.mark.parametrize(
    ("names", "graph", "options"),
    [
        ([1, 2, 3], adjacency(3, (1, 2)), {}),
        ([1, 2, 3], index((1, 2)), {}),
        ([1, 2, 4], adjacency(4, *PATH), {}),
        ([2, 0, 1], adjacency(3, *PATH), {"row_labels": [2, 0, 1]}),
    ],
)
def test_nodes_that_may_be_either_are_refused(names, graph, options):
    with pytest.raises(InputError, match="cannot tell which row"):
        matrix(names, row_graph=graph, **options)


@pytest.mark.parametrize("shape", [(2,), (2, 1)])
def test_edge_attr_holds_the_weights(shape):
    graph = Data(edge_index=index(*PATH), edge_attr=torch.tensor([2.0, 3.0]).view(shape))
    assert matrix([0, 1, 2], row_graph=graph).row_graph.edge_weight.tolist() == [2, 2, 3, 3]
    with pytest.raises(InputError, match="edge_attr"):
        matrix([0, 1, 2], row_graph=Data(edge_index=index(*PATH), edge_attr=torch.ones(2, 4)))


@pytest.mark.parametrize(
    ("title", "ids"),
    [("user_id", [2, 0, 1]), ("id", [3, 1, 2]), ("userId", [0, 1, 2]), ("who", ["c", "a", "b"]), ("user", [9.0, 7, 8])],
)
def test_features_with_their_ids_in_a_column(title, ids):
    frame = pd.DataFrame({"age": [30.0, 10, 20], title: ids})
    expected = matrix(ids, row_features=frame.set_index(title))
    for features in frame, frame.iloc[::-1, ::-1]:
        assert matrix(ids, row_features=features).checksum() == expected.checksum()


def test_an_index_that_fits_better_stays_the_label():
    features = pd.DataFrame({"user_id": [1, 5, 9], "age": [30, 10, 20]})
    assert matrix([0, 1, 2], row_features=features).row_features[:, 1].tolist() == [30, 10, 20]


def test_a_column_that_may_hold_the_ids_is_refused():
    features = pd.DataFrame({"sku": [2, 0, 1], "price": [30, 10, 20]})
    with pytest.raises(InputError, match=r"set_index\('sku'\)"):
        matrix([0, 1, 2], row_features=features)
    assert matrix([0, 1, 2], row_features=features.rename_axis("row")).row_features[0].tolist() == [2, 30]
