"""`PartialMatrix` and its labels, from every kind of Python input."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mcdl import PartialMatrix
from mcdl.errors import InputError
from mcdl.matrix import labels

DENSE = np.array([[0.0, np.nan, 2], [np.nan, np.nan, np.nan], [np.nan, -1, np.nan]])
ROWS, COLS, VALUES = [0, 0, 2], [0, 2, 1], [0.0, 2.0, -1.0]
COO = scipy.sparse.coo_array((VALUES, (ROWS, COLS)), shape=(3, 3))
LONG = pd.DataFrame({"userId": ["b", "a", "a"], "movieId": [7, 7, 5], "rating": [1.0, 2, 3]})
SORTED = [["a", 5, 3], ["a", 7, 2], ["b", 7, 1]]


def entries(matrix):
    return matrix.to_frame().to_numpy().tolist()


@pytest.mark.parametrize(
    "table",
    [
        DENSE,
        DENSE.astype("float32"),
        DENSE.tolist(),
        [[0, None, 2], [None] * 3, [None, -1, None]],
        np.ma.array(np.nan_to_num(DENSE, nan=9).astype(int), mask=np.isnan(DENSE)),
        torch.tensor(DENSE, requires_grad=True).bfloat16(),
        pd.DataFrame(DENSE),
        pd.DataFrame(DENSE).astype("Int64"),
        pd.DataFrame(DENSE).astype("Int64").astype(object),
    ],
)
def test_dense_kinds(table):
    np.testing.assert_array_equal(PartialMatrix.from_dense(table).to_dense(), DENSE)


@pytest.mark.parametrize("form", ["coo", "csr", "csc", "matrix", "torch-coo", "torch-csr"])
def test_sparse_kinds_keep_a_stored_zero(form):
    coo = torch.sparse_coo_tensor([ROWS, COLS], VALUES, (3, 3))
    others = {"matrix": scipy.sparse.csr_matrix(COO), "torch-coo": coo, "torch-csr": coo.to_sparse_csr()}
    sparse = others[form] if form in others else COO.asformat(form)
    np.testing.assert_array_equal(PartialMatrix.from_sparse(sparse).to_dense(), DENSE)


def test_repeated_sparse_cells_are_never_summed():
    for sparse in scipy.sparse.coo_array(([4, 5], ([0, 0], [0, 0]))), torch.sparse_coo_tensor([[0, 0], [0, 0]], [4, 5]):
        with pytest.raises(InputError, match="two values, 4 and 5"):
            PartialMatrix.from_sparse(sparse)
        assert PartialMatrix.from_sparse(sparse, duplicates="last").values.tolist() == [5]


@pytest.mark.parametrize(
    "kind",
    [list, tuple, iter, np.array, np.uint8, np.float32, torch.tensor, pd.Index, pd.Categorical, pa.array]
    + [lambda x, dtype=dtype: pd.Series(x, [9, 8, 7], dtype) for dtype in ("Int64", "int64[pyarrow]", object)],
)
def test_sequence_kinds(kind):
    matrix = PartialMatrix.from_entries(kind([20, 3, 3]), kind([1, 1, 0]), kind([4, 5, 0]))
    assert entries(matrix) == [[3, 0, 0], [3, 1, 5], [20, 1, 4]]


@pytest.mark.parametrize(
    "frame",
    [
        LONG,
        LONG.iloc[:, ::-1].assign(timestamp=5),
        LONG.set_axis(["who", "what", "verdict"], axis=1),
        LONG.set_axis([0, 1, 2], axis=1),
        LONG.reset_index(),
        LONG.set_index("userId"),
        LONG.set_index(["userId", "movieId"]),
        LONG.set_index(["userId", "movieId"])["rating"],
        LONG.astype("category"),
        LONG.convert_dtypes(dtype_backend="pyarrow"),
    ],
)
def test_a_long_frame_finds_its_columns(frame):
    assert entries(PartialMatrix.from_frame(frame)) == SORTED


def test_named_columns_win():
    assert entries(PartialMatrix.from_frame(LONG, "movieId", "userId"))[0] == [5, "a", 3]
    with pytest.raises(InputError, match="no column 'stars' among 'userId'"):
        PartialMatrix.from_frame(LONG, value="stars")


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(DENSE),
        pd.DataFrame(np.ones((4, 6))),
        pd.DataFrame({"Heat": [1, 2], "Up": [3, 4], "Jaws": [5, 1]}, ["ann", "bob"]),
        pd.DataFrame({"a": [0.1, 0.2], "b": [0.3, 0.4], "c": [0.5, 0.6]}),
        LONG.pivot(index="userId", columns="movieId", values="rating"),
    ],
)
def test_a_wide_frame_is_sent_to_from_dense(frame):
    with pytest.raises(InputError, match="from_dense"):
        PartialMatrix.from_frame(frame)


def test_a_wide_frame_keeps_its_labels_and_a_long_one_is_sent_back():
    assert entries(PartialMatrix.from_dense(LONG.pivot(index="userId", columns="movieId", values="rating"))) == SORTED
    with pytest.raises(InputError, match="from_frame"):
        PartialMatrix.from_dense(LONG.assign(userId=[1, 2, 2]))


def test_graph_kinds():
    from torch_geometric.data import Data

    index, weights = torch.tensor([[0, 1], [1, 2]]), torch.tensor([2.0, 3.0])
    adjacency = scipy.sparse.csr_array(([2.0, 3.0], ([0, 1], [1, 2])), shape=(3, 3))
    frame = pd.DataFrame({"source": [0, 1], "target": [1, 2], "weight": [2, 3]})
    graphs = [([0, 1], [1, 2], [2, 3]), (index, weights), Data(edge_index=index, edge_weight=weights), adjacency]
    for graph in [*graphs, frame, frame.iloc[:, ::-1], torch.sparse_coo_tensor(index, weights, (3, 3))]:
        found = PartialMatrix.from_entries(ROWS, COLS, VALUES, graph).row_graph
        assert (found.edge_index.tolist(), found.edge_weight.tolist()) == ([[0, 1, 1, 2], [1, 0, 2, 1]], [2, 2, 3, 3])
    assert PartialMatrix.from_dense(DENSE, row_graph=index).row_graph.edge_weight.tolist() == [1] * 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1], [1], [np.nan]), "row '1', column '1' is nan"),
        (([1], [1], ["four"]), "real numbers"),
        (([1], [1], [1j]), "real numbers"),
        (([1], [1], np.array(["2024-01-31"], "datetime64[D]")), "real numbers"),
        (([1, None], [1, 2], [1, 2]), "position 1 is missing"),
        ((np.ma.array([1, 2], mask=[0, 1]), [1, 2], [1, 2]), "position 1 is missing"),
        (([1, 2], [1], [1, 2]), "one length"),
        (([], [], []), "empty"),
        (([1], [1], [1], (["x"], ["y"])), "no label in row_graph"),
        (([1], [1], [1], ([1], [2], [-1])), "not negative"),
        (([1], [1], [1], np.ones((3, 3))), "sparse"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(InputError, match=message):
        PartialMatrix.from_entries(*arguments)


@pytest.mark.parametrize("known", [[7, 196], ["196", "x"], [196.0, 2.5], [196, 2**70]])
@pytest.mark.parametrize("asked", [196, "196", 196.0, np.int16(196), torch.tensor(196), [196.0, "y"], [196.0, 0.5]])
def test_196_is_one_label_in_any_type(known, asked):
    index = labels.union(labels.encode(known)[1])
    assert str(index[place := labels.locate(index, asked)[0]]) == "196" and place >= 0


def test_labels_that_look_alike_stay_apart():
    names = ["007", "7", "NA", "nan", "", 2**63 + 1, 2**63 + 2]
    assert PartialMatrix.from_entries(names, [0] * 7, range(7)).shape == (7, 1)


def test_the_matrix_does_not_share_the_callers_memory():
    values = np.array([1.0, 2.0])
    matrix = PartialMatrix.from_entries([0, 1], [0, 1], values)
    values[:] = 9
    assert matrix.values.tolist() == [1, 2]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 3), st.integers(-3, 3)), min_size=1),
    st.sampled_from(["last", "mean"]),
)
def test_duplicates_agree_with_pandas_and_the_state_round_trips(lines, rule):
    frame = pd.DataFrame(lines, columns=["row", "col", "value"])
    matrix = PartialMatrix.from_frame(frame, duplicates=rule)
    expected = frame.groupby(["row", "col"], as_index=False).agg(rule)
    pd.testing.assert_frame_equal(matrix.to_frame(), expected, check_dtype=False)
    assert PartialMatrix.from_state(matrix.state()).checksum() == matrix.checksum()
    rest, held = matrix.split(0.5, seed=len(lines))
    assert sorted(entries(rest) + entries(held)) == entries(matrix)
