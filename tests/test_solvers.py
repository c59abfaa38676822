"""SoftImpute, GMC and GRALS against dense algebra."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.linalg import fractional_matrix_power
from scipy.sparse import csgraph

import mcdl
from mcdl.data import Monti, Synthetic
from mcdl.matrix.sides import Graph
from mcdl.models import GMC, GRALS, SoftImpute
from mcdl.testing import CompleterContract, predictions, ratings, rmse

PLAIN = {"weighting": 0, "scaling": "uncentred", "clip": False}


class TestSoftImpute(CompleterContract):
    def model(self):
        return SoftImpute(rank=4, budget=30)


class TestGMC(CompleterContract):
    def model(self):
        return GMC(rank=4, budget=30)


class TestGRALS(CompleterContract):
    def model(self):
        return GRALS(rank=4, budget=30)


def cells(model):
    m, n = model.matrix.shape
    return model.predict(np.repeat(np.arange(m), n), np.tile(np.arange(n), m)).reshape(m, n)


def dense_laplacian(graph, size):
    adjacency = np.zeros((size, size))
    adjacency[tuple(graph.edge_index)] = graph.edge_weight
    laplacian = csgraph.laplacian(adjacency)
    return laplacian / laplacian.diagonal().mean()


@pytest.fixture(scope="module")
def small():
    """A matrix of unit mean square, so that standardising changes nothing, and its two Laplacians."""
    matrix, _ = Synthetic(rows=14, cols=12, rank=2, density=0.6, communities=2, noise=0.3).splits()
    matrix = replace(matrix, values=matrix.values / matrix.values.square().mean().sqrt())
    return matrix, dense_laplacian(matrix.row_graph, 14), dense_laplacian(matrix.col_graph, 12)


def proximal_gradient(gradient, shape, penalty, step):
    """Soft-threshold the singular values after each gradient step. With a step of 1, this is the paper's SoftImpute."""
    x = np.zeros(shape)
    for _ in range(3000):
        u, s, vh = np.linalg.svd(x - step * gradient(x), full_matrices=False)
        x = u * np.maximum(s - step * penalty, 0) @ vh
    return x


def test_softimpute_matches_the_dense_algorithm(small):
    y = small[0].to_dense()
    expected = proximal_gradient(lambda x: np.nan_to_num(x - y), y.shape, 0.8, 1)
    np.testing.assert_allclose(cells(mcdl.fit(SoftImpute(penalty=0.8, **PLAIN), small[0])), expected, atol=5e-3)


@pytest.mark.parametrize("nuclear", [1, 0])
def test_gmc_solves_the_convex_problem(small, nuclear):
    matrix, left, right = small
    y, weight = matrix.to_dense(), 0.8 * 4 / np.sqrt(14 * 12)
    expected = proximal_gradient(
        lambda x: np.nan_to_num(x - y) + weight * (left @ x + x @ right), y.shape, 0.8 * nuclear, 0.4
    )
    model = mcdl.fit(GMC(penalty=0.8, smoothing=4, nuclear=nuclear, **PLAIN), matrix)
    np.testing.assert_allclose(cells(model), expected, atol=5e-3)


def test_grals_minimises_the_nuclear_norm_weighted_by_the_graphs(small):
    matrix, *laplacians = small
    a, b = (fractional_matrix_power(np.eye(len(part)) + 2 * part, -0.5) for part in laplacians)
    y = matrix.to_dense()
    expected = a @ proximal_gradient(lambda z: a @ np.nan_to_num(a @ z @ b - y) @ b, y.shape, 0.3, 1) @ b
    np.testing.assert_allclose(cells(mcdl.fit(GRALS(penalty=0.3, smoothing=2, **PLAIN), matrix)), expected, atol=5e-3)


@pytest.mark.parametrize("penalty", [1e-3, 0])
def test_softimpute_completes_a_rank_one_matrix(penalty):
    matrix = mcdl.PartialMatrix.from_dense([[1, 2, np.nan], [np.nan, np.nan, 3], [np.nan, 2, 3]])
    model = mcdl.fit(SoftImpute(penalty=penalty, scaling="uncentred", clip=False), matrix)
    np.testing.assert_allclose(cells(model), [[1, 2, 3]] * 3, atol=0.01)
    assert float(model.current_penalty) == pytest.approx(penalty, abs=1e-5)


@pytest.mark.parametrize(("name", "scale"), [("gmc", 1e-6), ("grals", 1e9)])
def test_halves_the_error_of_bias_on_communities(name, scale):
    train, test = (replace(part, values=scale * (part.values + 10)) for part in Synthetic(seed=1).splits())
    assert rmse(mcdl.fit(name, train), test) < 0.25 * rmse(mcdl.fit("bias", train), test)


@pytest.mark.parametrize("validation", [0.1, 0])
@pytest.mark.parametrize("name", ["softimpute", "gmc", "grals"])
def test_fits_little_noise_where_only_offsets_are_real(name, validation):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(200, 1)) + rng.normal(size=(1, 150)) + rng.normal(size=(200, 150))
    train, test = mcdl.PartialMatrix.from_dense(values).split(0.85)
    assert rmse(mcdl.fit(name, train, validation=validation), test) < 1.005 * rmse(mcdl.fit("bias", train), test)


def test_the_graph_predicts_a_row_without_entries():
    train, _ = Synthetic().splits()
    lonely = train.rows % 20 == 7
    rest, held = train.select(~lonely), train.select(lonely)
    assert rmse(mcdl.fit("grals", rest), held) < 0.8 * rmse(mcdl.fit("bias", rest), held)


@pytest.mark.parametrize("cls", [GMC, GRALS])
def test_self_loops_the_scale_of_weights_and_an_empty_graph_change_nothing(cls):
    train, test = ratings()

    def found(graph):
        return predictions(
            mcdl.fit(cls(rank=4, smoothing=5, budget=20), replace(train, row_graph=graph), validation=0), test
        )

    edges = train.row_graph.edge_index[:, (train.row_graph.edge_index > 9).all(0)]  # ten nodes are isolated
    weights, nodes = 1.0 + edges.sum(0) % 3, torch.arange(60)
    looped = Graph.undirected(*torch.cat([edges, nodes.expand(2, -1)], 1), torch.cat([1e6 * weights, nodes + 1.0]))
    weighted = found(Graph(edges, weights))
    np.testing.assert_allclose(found(looped), weighted, atol=2e-3)
    np.testing.assert_allclose(found(Graph(edges[:, :0], weights[:0])), found(None), atol=1e-6)
    assert np.abs(weighted - found(Graph(edges, torch.ones_like(weights)))).max() > 0.01


@pytest.mark.parametrize("cls", [SoftImpute, GMC, GRALS])
def test_never_forms_the_dense_matrix(cls):
    train, _ = Synthetic(rows=200_000, cols=200_000, density=1e-6, communities=0).splits()  # 149 GiB if dense
    assert np.isfinite(mcdl.fit(cls(rank=2, budget=1), train, validation=0).predict([0], [0])).all()


@pytest.mark.parametrize(
    "setting", [{"rank": 0}, {"penalty": -1}, {"weighting": 2}, {"scaling": "none"}, {"smoothing": -1}]
)
@pytest.mark.parametrize("cls", [GMC, GRALS])
def test_names_a_bad_setting(cls, setting):
    with pytest.raises(mcdl.InputError, match=next(iter(setting))):
        cls(**setting)


@pytest.mark.real_data
@pytest.mark.parametrize("name", ["gmc", "grals"])
def test_recovers_the_synthetic_netflix_matrix(name):
    data = Monti("synthetic-netflix")
    assert rmse(mcdl.fit(name, data.train), data.val) < 0.1
